"""A permutation test of whether two samples come from one distribution."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastot._kernels.base.types import Floats, Ints, frozen
from fastot._metrics.exact import EMD
from fastot._metrics.metrics import Metric, require_metric
from fastot._metrics.pairs import Shortfall
from fastot._model import dealing, inputs, labelling
from fastot._model.collection import cloud, cloud_columns
from fastot._model.costs import as_points
from fastot._model.distances import Named
from fastot._runtime import memory, threads
from fastot._runtime.progress import bar
from fastot._stored import Stored

_W1 = EMD("euclidean")
_CHUNK_ENTRIES = 1 << 21  # of the samples that are dealt at a time
_ROUNDING = 1e-12


@dataclass(frozen=True, eq=False, repr=False)
class TwoSampleResult(Stored):
    """What `two_sample_test` found.

    Attributes
    ----------
    statistic : float
        The metric's value between the two samples.
    pvalue : float
        The share of all dealings, the given one among them, whose value is at least as large.
    null_distribution : ndarray of shape (n_permutations,)
        The values that sampling alone gives. Where weights depend on the rows, they are found on
        thinned samples, and scaled by the ratio of `statistic` to the value between those.
    """

    _stored_as = "two-sample result"
    statistic: float
    pvalue: float
    null_distribution: Floats

    def __repr__(self) -> str:
        return f"TwoSampleResult(statistic={self.statistic:.6g}, pvalue={self.pvalue:.4g})"


class _Pool:
    """The rows of both samples: their points, and any features or prices."""

    def __init__(self, x: Any, y: Any, metric: Metric, rng: np.random.Generator) -> None:
        self.has_features = getattr(metric, "between", None) is not None
        self.has_prices = isinstance(getattr(metric, "unmatched", None), str)
        (x, a), (y, b) = self._read(x, "x"), self._read(y, "y")
        # Weights of equal sums were normalised, each sample's by its own count.
        raw = (a * a.size, b * b.size) if np.isclose(a.sum(), b.sum(), 1e-6, 0) else (a, b)
        rows, logs = [np.column_stack(x), np.column_stack(y)], [np.log(own) for own in raw]
        alike = dealing.are_alike(rows, logs)
        self.dealt_weights = np.concatenate(raw) if alike else None
        self.is_thinned = not alike and any(map(dealing.follows_the_rows, rows, logs))
        if self.is_thinned:
            (x, a), (y, b) = dealing.thin(x, a, rng), dealing.thin(y, b, rng)
        self.parts = [np.concatenate(both) for both in zip(x, y, strict=True)]
        self.size, self.weights = a.size + b.size, (a, b)

    def _read(self, sample: Any, name: str) -> tuple[list[Floats], Floats]:
        """The parts of its rows that have weight, and their weights."""
        more = []
        if self.has_features:
            more, sample = [as_points(sample[1], name)], (sample[0], (*sample, None)[2])
        elif self.has_prices:
            more, sample = [np.broadcast_to(sample[2], len(sample[0]))], sample[:2]
        points, given = cloud(sample, name)
        weights = inputs.floats(given, name)
        if (count := np.count_nonzero(weights)) < 2:
            raise ValueError(
                f"{name} has {count} row(s) with weight, but a sample needs at least 2"
            )
        return [part[weights > 0] for part in (points, *more)], weights[weights > 0]

    def deal(self, order: Ints) -> list[tuple[Floats, ...]]:
        """The two clouds that the rows make in this order, with the masses of those given."""
        dealt: list[tuple[Floats, ...]] = []
        cut = self.weights[0].size
        for rows, weights in zip((order[:cut], order[cut:]), self.weights, strict=True):
            points, *more = (part[rows] for part in self.parts)
            if self.dealt_weights is not None:
                weights = weights.sum() / (own := self.dealt_weights[rows]).sum() * own
            dealt.append(
                (points, *more, weights) if self.has_features else (points, weights, *more)
            )
        return dealt


def two_sample_test(
    x: Any,
    y: Any,
    *,
    metric: Metric = _W1,
    n_permutations: int = 999,
    random_state: "int | np.random.Generator | None" = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> TwoSampleResult:
    """Test whether two samples are further apart than sampling alone explains.

    The rows of both are pooled, and dealt out again at random into samples of the same sizes.

    Parameters
    ----------
    x, y : array_like of shapes (n, d) and (m, d), or (points, weights)
        Each row is one independent observation. A weight says how much its row counts within its
        sample, as a survey or importance weight does. It is no count of repeats: repeat those rows.
    metric : a transport metric for clouds
        Such as ``Sliced("euclidean")``, which is quick on large samples.
    n_permutations : int
        The least p-value is 1 / (n_permutations + 1).
    random_state : int, numpy Generator or None
        The same seed gives the same result for every `n_jobs`.
    n_jobs, progress
        As in `pairwise`.

    Returns
    -------
    TwoSampleResult
        With ``statistic``, ``pvalue`` and ``null_distribution``.

    Examples
    --------
    >>> import fastot, numpy as np
    >>> x, y = np.random.default_rng(0).normal(size=(2, 50, 3))
    >>> fastot.two_sample_test(x, y + 1).pvalue
    0.001
    """
    if not isinstance(require_metric(metric).cost, Named) or metric.cost == "precomputed":
        raise TypeError(
            'the samples bring their own points, so the metric takes a distance: EMD("euclidean")'
        )
    count, rng = (
        1 + inputs.integer(n_permutations, "n_permutations"),
        inputs.generator(random_state),
    )
    memory.require(16 * count, f"n_permutations={n_permutations:,}", "use fewer")
    labelling.require_same_columns(cloud_columns(x), "x", cloud_columns(y), "y")
    whole = metric._pairs(metric._one(x, "x"), metric._one(y, "y"))
    pool, values, shortfall = _Pool(x, y, metric, rng), np.empty(count), Shortfall()
    step = max(4 * threads.count(n_jobs), _CHUNK_ENTRIES // (pool.parts[0].size + 64))
    with bar(count, "permutation", progress) as advance:
        for first in range(0, count, step):
            places = np.arange(min(step, count - first))
            orders = (
                rng.permutation(pool.size) if k else np.arange(pool.size) for k in first + places
            )
            xs, ys = map(list, zip(*map(pool.deal, orders), strict=True))
            pairs = metric._pairs(metric._collect(xs, "x"), metric._collect(ys, "y"))
            values[first + places] = pairs.solve(places, places, n_jobs, advance)
            shortfall.add(pairs.shortfall)
    # Values that differ only by rounding, or by the solver's tolerance, are ties.
    margin = max(_ROUNDING, getattr(metric, "tol", 0)) * np.median(np.abs(values))
    pvalue = np.count_nonzero(values >= values[0] - margin) / count
    if pool.is_thinned:  # Report on the scale of the whole samples.
        statistic = whole.solve(np.arange(1), np.arange(1), n_jobs)[0]
        shortfall.add(whole.shortfall)
        values *= statistic / values[0] if values[0] > margin else 1
        values[0] = statistic
    shortfall.warn()
    return TwoSampleResult(float(values[0]), float(pvalue), frozen(values[1:]))
