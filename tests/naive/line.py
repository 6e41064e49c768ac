"""Transport on a line, as an integral over quantiles."""

import numpy as np


def line_cost(x, a, y, b, power):
    sides = [(np.sort(p), np.cumsum(w[np.argsort(p)]) / w.sum()) for p, w in ((x, a), (y, b))]
    levels = np.sort(np.r_[0, sides[0][1], sides[1][1]])
    middles = (levels[1:] + levels[:-1]) / 2
    u, v = (p[np.searchsorted(total[:-1], middles)] for p, total in sides)
    return np.diff(levels) @ np.abs(u - v) ** power
