"""Cost matrices under a `Distance`, by SciPy and the textbook."""

import numpy as np
from scipy.spatial.distance import cdist


def cost_matrix(x, y, distance):
    x, y = (np.reshape(points, (len(points), -1)).astype(float) for points in (x, y))
    if distance.name == "haversine":
        halves = np.sin((x[:, None] - y) / 2) ** 2
        share = halves[..., 0] + np.outer(np.cos(x[:, 0]), np.cos(y[:, 0])) * halves[..., 1]
        lengths = 2 * np.arcsin(np.sqrt(np.clip(share, 0, 1)))
    elif distance.name in ("cosine", "correlation"):  # SciPy's lose the digits of a small angle.
        x, y = (p - p.mean(axis=1)[:, None] * (distance.name != "cosine") for p in (x, y))
        lengths = cdist(*(p / np.linalg.norm(p, axis=1)[:, None] for p in (x, y))) ** 2 / 2
        lengths[lengths < 1e-26] = 0  # Between parallel rows, that is the rounding of the mean.
    elif distance.period is None:
        lengths = cdist(x, y, distance.name)
    else:
        periods = np.nan_to_num(np.array(distance.period, float), nan=np.inf)
        gaps = np.abs(x[:, None] - y) % periods
        gaps = np.minimum(gaps, periods - gaps).reshape(-1, x.shape[1])
        lengths = cdist(gaps, 0 * x[:1], distance.name).reshape(len(x), len(y))
    return np.maximum(lengths, 0) ** distance.power
