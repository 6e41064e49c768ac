"""How the weights of samples relate to their rows, which decides how a test may deal them out."""

import numpy as np

from fastot._kernels.base.types import Floats

_INSPECTED_ROWS = 1000
_LENIENT_T = 1.65  # The 10% level, for the signs that mislead most if they are missed.
_STRICT_T = 3.3


def _inspected(rows: Floats, logs: Floats) -> tuple[Floats, Floats]:
    """The centred ranks and log weights of some rows. Ranks ignore units, outliers and shifts."""
    from scipy.stats import rankdata  # slow to import

    step = 1 + logs.size // _INSPECTED_ROWS
    ranks, logs = rankdata(rows[::step], axis=0) / logs[::step].size, logs[::step]
    return ranks - ranks.mean(axis=0), logs - logs.mean()


def _predict(ranks: Floats, logs: Floats) -> bool:
    """Whether the ranks of rows predict their log weights better than chance would.

    The predictors are the distance from the centre, a slope and a bend along each axis, the nearest
    row's weight, and a quadratic form. That is fitted to the earlier rows, so it cannot cheat.
    """
    gram = ranks @ ranks.T
    nearest = (gram.diagonal() - 2 * gram + np.diag(np.full(logs.size, np.inf))).argmin(axis=1)
    squares = gram**2
    quadratic = np.tril(squares - squares.mean(axis=1, keepdims=True), -1) @ logs
    predictors = np.c_[gram.diagonal(), ranks, ranks**2, logs[nearest], quadratic]
    terms = logs[:, None] * (predictors - predictors.mean(axis=0))
    sums = terms.sum(axis=0)
    sums[:-2] = abs(sums[:-2])  # The last two are guesses of the weight, so their sign counts.
    limits = np.full(sums.size, np.sqrt(2 * np.log(20 * sums.size)))
    limits[0] = _LENIENT_T
    return bool((sums > limits * np.sqrt(logs.size) * terms.std(axis=0)).any())


def follows_the_rows(rows: Floats, logs: Floats) -> bool:
    """Whether a sample's log weights have a pattern, so that they would not fit other rows."""
    return bool(np.ptp(logs)) and _predict(*_inspected(rows, logs))


def _differ(one: Floats, other: Floats, t: float) -> bool:
    """Whether two means are over `t` pooled standard errors apart."""
    error = np.sqrt(one.var() / other.size + other.var() / one.size)
    return bool(abs(one.mean() - other.mean()) > t * error)


def are_alike(rows: list[Floats], logs: list[Floats]) -> bool:
    """Whether the log weights of two samples agree in size, in spread and in their pattern."""
    if not np.ptp(np.concatenate(logs)):
        return True
    (x, one), (y, other) = map(_inspected, rows, logs)
    return not (
        _differ(logs[0], logs[1], _STRICT_T)
        or _differ(abs(one), abs(other), _LENIENT_T)
        # With opposite signs, a pattern that both share cancels.
        or _predict(np.r_[x, y], np.r_[one / one.size, -other / other.size])
    )


def thin(
    parts: list[Floats], weights: Floats, rng: np.random.Generator
) -> tuple[list[Floats], Floats]:
    """Keep each row with a chance in proportion to its weight, and share the mass out equally.

    This is rejection sampling: the rows that remain are a plain sample of the weighted law.
    """
    kept = np.flatnonzero(rng.random(weights.size) < weights / weights.max())
    return [part[kept] for part in parts], np.full(kept.size, weights.sum() / kept.size)
