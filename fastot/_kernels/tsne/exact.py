"""Forces summed over all pairs, in float64 and in any dimension."""

from typing import NamedTuple

import numpy as np

from fastot._kernels.base import elementary, simd
from fastot._kernels.base.intrinsics import scratch
from fastot._kernels.base.simd import WIDTH, fma
from fastot._kernels.base.types import Floats
from fastot._kernels.tsne.rows import SparseRows, row_of
from fastot._kernels.tsne.student import damping, log_weight
from fastot._runtime.compile import allocating, helper, kernel
from fastot._runtime.team import Team, share, spread, stopped

_FAR = 1e300  # the squared distance of a pair that does not count


class ForceSums(NamedTuple):
    """For each of some points, sums over the map's points j, with r = point − coords[j]."""

    pull: Floats  # of p·t·r
    push: Floats  # of w·t·r
    mass: Floats  # of w
    log_unit: Floats  # `push` and `mass` are in units of its exponential


class _AllPairs(NamedTuple):
    points: Floats
    axes: Floats  # the map's coordinates, axis by axis, padded to whole vectors
    n: int  # the map's points
    skip_self: bool
    P: SparseRows
    dof: float


@helper
def _measure(point: Floats, axes: Floats, squared: Floats) -> None:
    for j in range(0, len(squared), WIDTH):
        total = simd.double(0.0)
        for axis in range(len(point)):
            delta = point[axis] - simd.load(axes, axis * len(squared) + j)
            total = fma(delta, delta, total)
        simd.store(squared, j, total)


@helper
def _weigh(squared: Floats, present: Floats, affinity: Floats, dof: float) -> tuple[float, float]:
    """Turn `squared` into w·t and `affinity` into p·t. Returns the sum of w, and the log of the
    unit that w is counted in: the row's largest, since a light tail would underflow otherwise."""
    log_unit = 0.0
    if dof != 1:
        nearest = simd.double(_FAR)
        for j in range(0, len(squared), WIDTH):
            nearest = simd.minimum(simd.load(squared, j), nearest)
        log_unit = simd.greatest(log_weight(nearest, dof))
    total = simd.double(0.0)
    for j in range(0, len(squared), WIDTH):
        s = simd.load(squared, j)
        t = damping(s, dof)
        w = t if dof == 1 else elementary.exp(log_weight(s, dof) - log_unit)
        w = w * simd.load(present, j)
        total += w
        simd.store(squared, j, w * t)
        simd.store(affinity, j, simd.load(affinity, j) * t)
    return simd.total(total), log_unit


@helper
def _sum_rows(
    team: Team,
    rows: range,
    pairs: _AllPairs,
    out: ForceSums,
    repel: Floats,
    attract: Floats,
    present: Floats,
) -> None:
    for j in range(len(present)):
        present[j] = j < pairs.n
    for i in rows:
        if stopped(team):
            return
        _measure(pairs.points[i], pairs.axes, repel)
        for j in range(pairs.n, len(repel)):
            repel[j] = _FAR
        if pairs.skip_self:
            repel[i], present[i] = _FAR, 0.0
        for j in range(len(attract)):
            attract[j] = 0.0
        columns, values = row_of(pairs.P, i)
        for entry in range(len(columns)):
            attract[columns[entry]] = values[entry]
        out.mass[i], out.log_unit[i] = _weigh(repel, present, attract, pairs.dof)
        if pairs.skip_self:
            present[i] = 1.0
        for axis in range(len(pairs.axes)):
            inward = outward = simd.double(0.0)
            x, others = pairs.points[i, axis], pairs.axes[axis]
            for j in range(0, len(repel), WIDTH):
                delta = x - simd.load(others, j)
                inward = fma(delta, simd.load(attract, j), inward)
                outward = fma(delta, simd.load(repel, j), outward)
            out.pull[i, axis], out.push[i, axis] = simd.total(inward), simd.total(outward)


@allocating
def _sum_worker(team: Team, thread: int, pairs: _AllPairs, out: ForceSums) -> None:
    rows, width = share(team, thread, len(pairs.points)), pairs.axes.shape[1]
    _sum_rows(team, rows, pairs, out, np.empty(width), np.empty(width), np.empty(width))


@kernel
def sum_forces(
    team: Team,
    points: Floats,
    coords: Floats,
    skip_self: bool,
    P: SparseRows,
    dof: float,
    out: ForceSums,
) -> None:
    """Fill `out` for each of `points` against the map `coords`."""
    n, n_axes = coords.shape
    axes = np.zeros((n_axes, simd.padded(n)))
    for j in range(n):
        for axis in range(n_axes):
            axes[axis, j] = coords[j, axis]
    spread(team, _sum_worker, (_AllPairs(points, axes, n, skip_self, P, dof), out))


@helper
def _edge_rows(
    team: Team, thread: int, coords: Floats, P: SparseRows, dof: float, out: Floats
) -> None:
    squared, p = scratch(WIDTH), scratch(WIDTH)
    for i in share(team, thread, len(coords)):
        if stopped(team):
            return
        total, (columns, values) = simd.double(0.0), row_of(P, i)
        for start in range(0, len(values), WIDTH):
            for slot in range(WIDTH):
                squared[slot] = p[slot] = 0.0
                if start + slot < len(values):
                    p[slot], j = values[start + slot], columns[start + slot]
                    for axis in range(coords.shape[1]):
                        squared[slot] += (coords[i, axis] - coords[j, axis]) ** 2
            log_p = elementary.log(simd.maximum(simd.load(p, 0), 1e-300))
            total = fma(simd.load(p, 0), log_p - log_weight(simd.load(squared, 0), dof), total)
        out[i] = simd.total(total)


@kernel
def edge_divergence(team: Team, coords: Floats, P: SparseRows, dof: float, out: Floats) -> None:
    """Fill `out` with each row's sum of p·log(p / w)."""
    spread(team, _edge_rows, (coords, P, dof, out))
