"""Collections of items, checked and compressed to their non-empty bins.

Dense rows, image stacks, DataFrames, sparse matrices and lists of point clouds all end up in the
same compressed rows, so that one kernel serves them all and gives the same bits.
"""

import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastot._kernels.base.types import Floats, Indices, Ints, frozen
from fastot._kernels.model.items import Items
from fastot._kernels.model.survey import compress_rows
from fastot._model import inputs, labelling
from fastot._model.costs import Layout, as_points, point_labels
from fastot._model.distances import Named, distance_of
from fastot._model.labelling import Labels
from fastot._model.weights import REMEDY, mass_tolerance, refuse_weights
from fastot._stored import Stored

_CHUNK_ENTRIES = 1 << 21
_CHUNK_POINTS, _FEWEST_CLOUDS, _MOST_CLOUDS = 1 << 19, 32, 1024


@dataclass(frozen=True)
class Collection(Stored):
    """Items that share no memory with the caller's. See `Items` for the first four fields."""

    _stored_as = "collection"
    name: str  # of the argument
    starts: Ints
    bins: Indices
    shares: Floats
    totals: Floats
    shape: tuple[int, ...]  # of one item, as it was given; () for clouds
    mass_tolerance: float
    points: Floats | None = None  # for clouds: the point behind each entry of `bins`
    labels: tuple[Any, ...] | None = None  # a DataFrame's columns
    item_labels: Labels = ()  # of an item's bins, or of a cloud's coordinates

    def __len__(self) -> int:
        return self.totals.size

    def items(self, first_bin: int = 0) -> Items:
        """The kernels' view, with the bins counted from `first_bin`."""
        bins = self.bins + np.uint32(first_bin) if first_bin else self.bins
        arrays: Any = map(frozen, (self.starts, bins, self.shares, self.totals))
        return Items._make((*arrays, int(np.diff(self.starts).max(initial=1))))

    def normalized(self) -> "Collection":
        return replace(self, totals=np.ones(len(self)))

    @property
    def layout(self) -> Layout:
        """What a cost must fit."""
        return f"each item of {self.name}", self.shape, self.item_labels


def _compress(
    weights: Floats, starts: Ints, name: str, first_row: int = 0
) -> tuple[Ints, Indices, Floats, Floats]:
    """For rows laid end to end: their sizes, the places within them, the shares and the totals."""
    rows = starts.size - 1
    places, shares = np.empty(weights.size, np.uint32), np.empty(weights.size)
    counts, totals = np.empty(rows, np.int64), np.empty(rows)
    starts = frozen(np.ascontiguousarray(starts, np.int64))
    kept = compress_rows(weights, starts, places, shares, counts, totals)
    if not counts.all():
        row = int(counts.argmin())
        refuse_weights(weights[starts[row] : starts[row + 1]], f"{name}[{first_row + row}]")
    return counts, places[:kept].copy(), shares[:kept].copy(), totals


def _starts(counts: Ints) -> Ints:
    return np.concatenate([np.zeros(1, np.int64), np.cumsum(counts, dtype=np.int64)])


def _dense(value: Any, name: str) -> Collection:
    array = inputs.real_array(value, name)
    if array.ndim < 2 or 0 in array.shape[1:]:
        raise ValueError(
            f"{name} has shape {array.shape}, but must hold one item in each row; "
            f"for a single item pass [{name}]"
        )
    bins = math.prod(array.shape[1:])
    height, chunks = max(1, _CHUNK_ENTRIES // bins), []
    for first in range(0, max(len(array), 1), height):
        rows = inputs.floats(array[first : first + height], name)
        starts = bins * np.arange(len(rows) + 1, dtype=np.int64)
        chunks.append(_compress(rows.reshape(-1), starts, name, first))
    counts, places, shares, totals = map(np.concatenate, zip(*chunks, strict=True))
    tolerance = mass_tolerance(array.dtype)
    labels = labelling.columns(value)
    fields = name, _starts(counts), places, shares, totals, array.shape[1:], tolerance
    item_labels = labelling.kept(labelling.of(value, name, same_bins=True)[1 - array.ndim :])
    return Collection(*fields, None, labels, item_labels)


def _sparse(value: Any, name: str) -> Collection:
    if value.ndim != 2:
        raise ValueError(f"{name} has shape {value.shape}, but must hold one item in each row")
    rows = inputs.checked_csr(value, name)
    rows.sum_duplicates()
    inputs.refuse_stored(rows, ~((rows.data >= 0) & (rows.data < np.inf)), name, REMEDY)
    counts, places, shares, totals = _compress(inputs.floats(rows.data, name), rows.indptr, name)
    bins = rows.indices[np.repeat(rows.indptr[:-1], counts) + places].astype(np.uint32)
    tolerance = mass_tolerance(value.dtype)
    return Collection(name, _starts(counts), bins, shares, totals, value.shape[1:], tolerance)


def histograms(value: Any, name: str) -> Collection:
    """Items over the bins of a cost."""
    return _sparse(value, name) if inputs.is_sparse(value) else _dense(value, name)


def cloud(item: Any, name: str) -> tuple[Floats, np.ndarray]:
    """The points and weights of one cloud. Bare points share a mass of 1."""
    if not isinstance(item, tuple):
        points = as_points(item, name)
        return points, np.full(len(points), 1 / len(points))
    if len(item) != 2:
        raise ValueError(
            f"{name} is a tuple, so it must be (points, weights); pass bare points as an array"
        )
    if item[1] is None:
        return cloud(inputs.real_array(item[0], name), name)
    points = as_points(item[0], f"{name}[0]")
    weights = inputs.real_array(item[1], f"{name}[1]")
    if weights.shape != (len(points),):
        raise ValueError(f"{name} has {len(points)} points, but weights of shape {weights.shape}")
    bins, of_weights = point_labels(item[0], name)[0], labelling.of(item[1], name)
    labelling.require_order((bins,), f"the points of {name}", of_weights, "their weights")
    return points, weights


def coordinate_labels(item: Any, name: str) -> Labels:
    """The labels of one cloud's coordinates."""
    return point_labels(item[0] if isinstance(item, tuple) else item, name)[1]


def require_cloud_list(value: Any, name: str, metric: Named) -> None:
    if not isinstance(value, list):
        raise TypeError(
            f"under a cost that is only a distance ({metric!r}), {name} must be a list of point "
            f"clouds, not {type(value).__name__}; pass list({name}) if each item is an (n, d) "
            "array of points, or give the metric a Grid if they are images"
        )


def _is_plain(item: Any) -> bool:
    """Whether a cloud is two fitting arrays of float64, whose values alone are left to check."""
    if type(item) is not tuple or len(item) != 2:
        return False
    points, weights = item
    if not (type(points) is type(weights) is np.ndarray and points.ndim == 2 and points.size):
        return False
    return points.dtype == weights.dtype == np.float64 and weights.shape == points.shape[:1]


def clouds(
    value: Any, name: str, metric: Named, first: int = 0, *, keep_empty: bool = False
) -> Collection:
    """Items that each bring their own points. Errors count them from `first`.

    Points of weight 0 are dropped, unless `keep_empty`; no bin refers to them in either case.
    """
    require_cloud_list(value, name, metric)
    parts, axes, distance = list(value), [()] * len(value), distance_of(metric)
    is_particular = distance._axes or distance._record.embedding
    for i, item in enumerate(value):
        if not _is_plain(item):
            own = f"{name}[{first + i}]"
            parts[i], axes[i] = cloud(item, own), coordinate_labels(item, own)
    for i, (points, _) in enumerate(parts):
        if points.shape[1] != parts[0][0].shape[1]:
            raise ValueError(
                f"{name}[{first + i}] has {points.shape[1]} coordinates a point, "
                f"but {name}[{first}] has {parts[0][0].shape[1]}"
            )
        if is_particular:
            distance._require(points, f"{name}[{first + i}]")
    given = _starts(np.array([len(points) for points, _ in parts], np.int64))
    stacked = np.concatenate([points for points, _ in parts]) if parts else np.empty((0, 1))
    if not np.isfinite(stacked).all():
        for i, (points, _) in enumerate(parts):
            inputs.require_finite(points, f"{name}[{first + i}][0]")
    weights = inputs.floats(np.concatenate([np.empty(0)] + [w for _, w in parts]), name)
    counts, places, shares, totals = _compress(weights, given, name, first)
    bins = np.arange(shares.size, dtype=np.uint32)
    if shares.size < weights.size:
        filled = (np.repeat(given[:-1], counts) + places).astype(np.uint32)
        stacked, bins = (stacked, filled) if keep_empty else (stacked[filled], bins)
    tolerance = max(map(mass_tolerance, {w.dtype for _, w in parts}), default=0.0)
    kept = inputs.for_kernels(stacked, False)
    labels = labelling.kept(labelling.shared(axes, name))
    return Collection(
        name, _starts(counts), bins, shares, totals, (), tolerance, kept, None, labels
    )


def cloud_chunks(
    value: Any, name: str, metric: Named, more: int
) -> Iterator[tuple[int, Collection]]:
    """`clouds` a part at a time, each with the index of its first. No copy of them all is needed.

    A part stays small even if each cloud takes the room of the largest, and of `more` points.
    """
    require_cloud_list(value, name, metric)
    first, earlier = 0, None
    while first < len(value):
        count = _FEWEST_CLOUDS
        while first + count < len(value) and count < _MOST_CLOUDS:
            widest = max(map(item_length, value[first : first + 2 * count]))
            if 2 * count * (widest + more) > _CHUNK_POINTS:
                break
            count *= 2
        chunk = clouds(value[first : first + count], name, metric, first)
        assert chunk.points is not None
        axes, labels = earlier = earlier or (chunk.points.shape[1], chunk.item_labels)
        if chunk.points.shape[1] != axes:
            raise ValueError(
                f"{name}[{first}] has {chunk.points.shape[1]} coordinates a point, "
                f"but {name}[0] has {axes}"
            )
        labelling.require_order(labels, f"{name}[0]", chunk.item_labels, f"{name}[{first}]")
        earlier = axes, labels or chunk.item_labels
        yield first, chunk
        first += count


def item_length(item: Any) -> int:
    """The points of a cloud that is not checked yet."""
    return operator.length_hint(item[0] if isinstance(item, tuple) and item else item)


def require_same_labels(x: Collection, y: Collection) -> None:
    if x.labels is not None and y.labels is not None and x.labels != y.labels:
        raise ValueError(
            f"the columns of {x.name} and {y.name} have different labels, or another order; "
            f"align them, as with {y.name}[{x.name}.columns], or pass .to_numpy() if you mean this"
        )
