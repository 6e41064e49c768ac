"""Collections of items, checked and compressed to their non-empty bins.

Dense rows, image stacks, DataFrames, sparse matrices and lists of point clouds all end up in the
same compressed rows, so that one kernel serves them all and gives the same bits.
"""

import math
import operator
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastot._kernels.base.types import Floats, Indices, Ints, frozen
from fastot._kernels.model.items import Items
from fastot._kernels.model.survey import compress_rows
from fastot._model import inputs, labelling
from fastot._model.costs import BinLayout, as_points, point_labels
from fastot._model.distances import Named, distance_of
from fastot._model.geometry import Geometry
from fastot._model.labelling import Labels
from fastot._model.point_sets import point_geometry
from fastot._model.staying import read_price
from fastot._model.weights import REMEDY, mass_tolerance, refuse_weights
from fastot._runtime import memory
from fastot._stored import State, Stored

if TYPE_CHECKING:
    from scipy.sparse import sparray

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
    labels: tuple[Hashable, ...] | None = None  # a DataFrame's columns
    item_labels: Labels = ()  # of an item's bins, or of a cloud's coordinates

    def __len__(self) -> int:
        return self.totals.size

    def _restore(self, state: State) -> None:
        points = state["points"]  # A pickle forgets that they were read-only.
        super()._restore(state | {"points": points if points is None else frozen(points)})

    def items(self, first_bin: int = 0) -> Items:
        """The kernels' view, with the bins counted from `first_bin`."""
        bins = self.bins + np.uint32(first_bin) if first_bin else self.bins
        starts, widest = frozen(self.starts), int(np.diff(self.starts).max(initial=1))
        return Items(starts, frozen(bins), frozen(self.shares), frozen(self.totals), widest)

    def after(self, points: Floats, cost: Named) -> Geometry:
        """One geometry for these `points` and then the clouds' own."""
        return point_geometry(frozen(np.concatenate([points, self.points])), None, cost)

    def normalized(self) -> "Collection":
        return replace(self, totals=np.ones(len(self)))

    @property
    def layout(self) -> BinLayout:
        return BinLayout(f"each item of {self.name}", self.shape, self.item_labels)


@dataclass(frozen=True)
class PricedClouds(Collection):
    """Clouds with a price for the mass that stays at each of their `points`."""

    _stored_as = "priced clouds"
    prices: Floats = field(kw_only=True)


class _Compressed(NamedTuple):
    """The non-empty entries of some rows of weights. Every kind of input is read into this."""

    counts: Ints
    places: Indices  # within each row
    shares: Floats
    totals: Floats

    @classmethod
    def of(
        cls, weights: Floats, starts: Ints, name: str, first_row: int, may_be_empty: bool
    ) -> "_Compressed":
        """From rows that are laid end to end."""
        rows = starts.size - 1
        places, shares = np.empty(weights.size, np.uint32), np.empty(weights.size)
        counts, totals = np.empty(rows, np.int64), np.empty(rows)
        starts = frozen(np.ascontiguousarray(starts, np.int64))
        kept = compress_rows(weights, starts, places, shares, counts, totals)
        for row in np.flatnonzero(counts == 0).tolist():
            if (own := weights[starts[row] : starts[row + 1]]).any() or not may_be_empty:
                refuse_weights(own, f"{name}[{first_row + row}]")
        return cls(counts, places[:kept].copy(), shares[:kept].copy(), totals)

    def entries(self, starts: Ints) -> Ints:
        """Where each entry was among all the weights."""
        return np.repeat(starts[:-1], self.counts) + self.places

    def fields(self, name: str, bins: np.ndarray) -> tuple[str, Ints, Indices, Floats, Floats]:
        """The first fields of a `Collection`, whose entries lie in these `bins`."""
        bins = bins.astype(np.uint32, copy=False)
        return name, _starts(self.counts), bins, self.shares, self.totals


def _starts(counts: Ints) -> Ints:
    return np.concatenate([np.zeros(1, np.int64), np.cumsum(counts, dtype=np.int64)])


def _dense(value: object, name: str, may_be_empty: bool) -> Collection:
    array = inputs.real_array(value, name)
    if array.ndim < 2 or 0 in array.shape[1:]:
        raise ValueError(
            f"{name} has shape {array.shape}, but must hold one item in each row; "
            f"for a single item pass [{name}]"
        )
    bins, chunks = math.prod(array.shape[1:]), []
    for block in memory.row_blocks(max(len(array), 1), bins):
        rows = inputs.floats(array[block], name)
        starts = bins * np.arange(len(rows) + 1, dtype=np.int64)
        chunks.append(_Compressed.of(rows.reshape(-1), starts, name, block.start, may_be_empty))
    read = _Compressed._make(map(np.concatenate, zip(*chunks, strict=True)))
    fields = *read.fields(name, read.places), array.shape[1:], mass_tolerance(array.dtype)
    item_labels = labelling.kept(labelling.of(value, name, same_bins=True)[1 - array.ndim :])
    return Collection(*fields, labels=labelling.columns(value), item_labels=item_labels)


def _sparse(value: "sparray", name: str, may_be_empty: bool) -> Collection:
    if value.ndim != 2:
        raise ValueError(f"{name} has shape {value.shape}, but must hold one item in each row")
    rows = inputs.checked_csr(value, name)
    rows.sum_duplicates()
    inputs.refuse_stored(rows, ~((rows.data >= 0) & (rows.data < np.inf)), name, REMEDY)
    read = _Compressed.of(inputs.floats(rows.data, name), rows.indptr, name, 0, may_be_empty)
    bins = rows.indices[read.entries(rows.indptr)]
    return Collection(*read.fields(name, bins), value.shape[1:], mass_tolerance(value.dtype))


def histograms(value: object, name: str, may_be_empty: bool = False) -> Collection:
    """Items over the bins of a cost."""
    return (_sparse if inputs.is_sparse(value) else _dense)(value, name, may_be_empty)


def cloud(item: object, name: str, may_be_empty: bool = False) -> tuple[Floats, np.ndarray]:
    """The points and weights of one cloud. Bare points share a mass of 1."""
    parts = [x for x in item if x is not None] if isinstance(item, tuple) else [item]
    if may_be_empty and parts and not any(operator.length_hint(part, 1) for part in parts):
        return np.empty((0, 0)), np.empty(0)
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


def coordinate_labels(item: object, name: str) -> Labels:
    """The labels of one cloud's coordinates."""
    return point_labels(item[0] if isinstance(item, tuple) else item, name)[1]


def cloud_columns(item: object) -> tuple[Hashable, ...] | None:
    """Those of a cloud whose points are a table."""
    return labelling.columns(item[0] if isinstance(item, tuple) and item else item)


def require_cloud_list(value: object, name: str, metric: Named) -> list:
    if not isinstance(value, list):
        raise TypeError(
            f"under a cost that is only a distance ({metric!r}), {name} must be a list of point "
            f"clouds, not {type(value).__name__}; pass list({name}) if each item is an (n, d) "
            "array of points, or give the metric a Grid if they are images"
        )
    return value


def _require_axes(count: int, name: str, k: int, wanted: int, first: int) -> None:
    """Raise unless cloud k has as many coordinates as the `first`."""
    if count != wanted:
        raise ValueError(
            f"{name}[{k}] has {count} coordinates a point, but {name}[{first}] has {wanted}"
        )


def _plain_cloud(item: object) -> tuple[np.ndarray, np.ndarray] | None:
    """`cloud` with no copy, if it is arrays of floats whose values alone are left to check."""
    points, weights = item if type(item) is tuple and len(item) == 2 else (item, None)
    if not (type(points) is np.ndarray and points.ndim == 2 and points.size):
        return None
    weights = np.full(len(points), 1 / len(points)) if weights is None else weights
    if type(weights) is not np.ndarray or weights.shape != points.shape[:1]:
        return None
    return (points, weights) if points.dtype.char in "fd" and weights.dtype.char == "d" else None


def clouds(
    value: object,
    name: str,
    metric: Named,
    first: int = 0,
    *,
    keep_empty: bool = False,
    may_be_empty: bool = False,
) -> Collection:
    """Items that each bring their own points. Errors count them from `first`.

    Points of weight 0 are dropped, unless `keep_empty`; no bin refers to them in either case.
    A cloud that `may_be_empty` needs no points, and no weight.
    """
    value = require_cloud_list(value, name, metric)
    parts, distance = list(value), distance_of(metric)
    axes: list[Labels] = [()] * len(value)
    is_particular = distance._axes or distance._record.embedding
    for i, item in enumerate(value):
        if (plain := _plain_cloud(item)) is not None:
            parts[i] = plain
        else:
            own = f"{name}[{first + i}]"
            parts[i], axes[i] = cloud(item, own, may_be_empty), coordinate_labels(item, own)
    filled = [(i, points) for i, (points, _) in enumerate(parts) if len(points)]
    for i, points in filled:
        _require_axes(points.shape[1], name, first + i, filled[0][1].shape[1], first + filled[0][0])
        if is_particular:
            distance._require(np.asarray(points, float), f"{name}[{first + i}]")
    given = _starts(np.array([len(points) for points, _ in parts], np.int64))
    stacked = np.concatenate([x for _, x in filled], dtype=float) if filled else np.empty((0, 1))
    if not np.isfinite(stacked).all():
        for i, item in enumerate(value):
            cloud(item, f"{name}[{first + i}]", may_be_empty)
    weights = inputs.floats(np.concatenate([np.empty(0)] + [w for _, w in parts]), name)
    read = _Compressed.of(weights, given, name, first, may_be_empty)
    bins: np.ndarray = np.arange(read.shares.size, dtype=np.uint32)
    if bins.size < weights.size:
        held = read.entries(given)
        stacked, bins = (stacked, held) if keep_empty else (stacked[held], bins)
    tolerance = max(map(mass_tolerance, {w.dtype for _, w in parts}), default=0.0)
    kept, labels = inputs.for_kernels(stacked, False), labelling.kept(labelling.shared(axes, name))
    return Collection(*read.fields(name, bins), (), tolerance, kept, item_labels=labels)


def priced_clouds(value: object, name: str, metric: Named, may_be_empty: bool) -> PricedClouds:
    """`clouds` that are each (points, weights, prices). A single price serves all of its points."""
    items, prices = require_cloud_list(value, name, metric), [np.empty(0)]
    for k, item in enumerate(items):
        if not isinstance(item, tuple) or len(item) != 3:
            raise ValueError(
                f'under unmatched="own", {name}[{k}] must be (points, weights, prices)'
            )
        own, count = read_price(item[2], f"{name}[{k}][2]"), item_length(item)
        if np.shape(own) not in ((), (count,)):
            raise ValueError(f"{name}[{k}] has {count} points, but prices of shape {np.shape(own)}")
        if labels := labelling.own(item[2]):
            bins = (point_labels(item[0], name)[0],)
            labelling.require_order(bins, f"the points of {name}[{k}]", labels, "their prices")
        prices.append(own if isinstance(own, np.ndarray) else np.full(count, own))
    read = clouds(
        [item[:2] for item in items], name, metric, keep_empty=True, may_be_empty=may_be_empty
    )
    return PricedClouds(**vars(read), prices=np.concatenate(prices))


def cloud_chunks(
    value: object, name: str, metric: Named, more: int
) -> Iterator[tuple[int, Collection]]:
    """`clouds` a part at a time, each with the index of its first. No copy of them all is needed.

    A part stays small even if each cloud takes the room of the largest, and of `more` points.
    """
    value = require_cloud_list(value, name, metric)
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
        _require_axes(chunk.points.shape[1], name, first, axes, 0)
        labelling.require_order(labels, f"{name}[0]", chunk.item_labels, f"{name}[{first}]")
        earlier = axes, labels or chunk.item_labels
        yield first, chunk
        first += count


def item_length(item: object) -> int:
    """The points of a cloud that is not checked yet."""
    return operator.length_hint(item[0] if isinstance(item, tuple) and item else item)


def require_same_labels(x: Collection, y: Collection) -> None:
    labelling.require_same_columns(x.labels, x.name, y.labels, y.name)
