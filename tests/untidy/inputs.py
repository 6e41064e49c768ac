"""The one set of untidy inputs, which the tests beside this file cross with every public call.

Each kind spoils two plain normal samples in one way. A test takes `every_kind`, and loops over
`seeds`: a few in `make test`, and many in `make test-long`.
"""

import os
from typing import NamedTuple

import numpy as np
import pytest


class Pair(NamedTuple):
    """Two clouds, (n, d) and (m, d), and their positive weights, of one mass up to rounding."""

    x: np.ndarray
    y: np.ndarray
    a: np.ndarray
    b: np.ndarray


def _weighted(x, y, a=None, b=None):
    a, b = np.ones(len(x)) if a is None else a, np.ones(len(y)) if b is None else b
    return Pair(x, y, a / a.sum(), b / b.sum())


def _plain(rng, x, y):
    return _weighted(x, y)


def _outlier(rng, x, y):
    x[rng.integers(len(x))] = rng.choice([-1, 1], x.shape[1]) * 10 ** rng.uniform(3, 7)
    return _weighted(x, y)


def _fill_value(rng, x, y):
    """Both sides have it in one column, so that a good plan need not pay for it."""
    fill, column = rng.choice([-9999, 1e16, 1e20, 9.96921e36]), rng.integers(x.shape[1])
    x[rng.integers(len(x)), column] = y[rng.integers(len(y)), column] = fill
    return _weighted(x, y)


def _heavy_tails(rng, x, y):
    return _weighted(rng.standard_cauchy(x.shape), rng.standard_cauchy(y.shape))


def _far_offset(rng, x, y):
    """Both lie far from the origin, as timestamps do. Every other time, they lie far apart too."""
    offset = 10 ** rng.uniform(5, 9, x.shape[1])
    return _weighted(x + offset, y + offset + rng.choice([0, 1000]))


def _ties(rng, x, y):
    return _weighted(np.round(2 * x), np.round(2 * y))


def _repeated_points(rng, x, y):
    few = np.vstack([x[: len(x) // 8 + 1], y[: len(y) // 8 + 1]])
    return _weighted(*(few[rng.integers(len(few), size=len(side))] for side in (x, y)))


def _whole_counts(rng, x, y):
    """A few large counts stand among small ones."""
    a = np.ceil(np.exp(rng.exponential(2, len(x)).clip(max=14)))
    return Pair(x, y, a, 1.0 + rng.multinomial(int(a.sum()) - len(y), rng.dirichlet(0.1 + 0 * a)))


def _uneven_weights(rng, x, y):
    return _weighted(x, y, *(10 ** rng.uniform(-12, 0, len(side)) for side in (x, y)))


def _near_copies(rng, x, y):
    return _weighted(x, rng.permutation(x) + 10 ** rng.uniform(-9, -4) * y)


def _one_point_fewer(rng, x, y):
    return _weighted(x, y[:-1])


KINDS = {
    "plain": _plain,
    "outlier": _outlier,
    "fill value": _fill_value,
    "heavy tails": _heavy_tails,
    "far offset": _far_offset,
    "ties": _ties,
    "repeated points": _repeated_points,
    "whole counts": _whole_counts,
    "uneven weights": _uneven_weights,
    "near copies": _near_copies,
    "one point fewer": _one_point_fewer,
}


def draw(kind, seed, n=None, axes=None):
    """A pair of this kind. The seed chooses `n`, from 3 to 40, and `axes` unless they are given."""
    rng = np.random.default_rng([seed, list(KINDS).index(kind)])
    shape = n or rng.integers(3, 41), axes or rng.choice([1, 2, 2, 3, 8, 30])
    return KINDS[kind](rng, rng.normal(size=shape), rng.normal(size=shape) + rng.random())


def seeds(quick, long):
    """So many seeds. ``UNTIDY_SEED`` names the first, to try fresh ones or to repeat a failure."""
    first = int(os.environ.get("UNTIDY_SEED", 0))
    return range(first, first + (long if os.environ.get("HYPOTHESIS_PROFILE") == "long" else quick))


def every_kind(test):
    return pytest.mark.untidy(pytest.mark.parametrize("kind", KINDS)(test))
