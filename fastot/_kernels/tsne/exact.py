"""Forces summed over all pairs, in float64 and in any dimension."""

import numpy as np

from fastot._kernels.base import elementary, simd
from fastot._kernels.base.simd import WIDTH, fma
from fastot._kernels.base.types import Floats
from fastot._kernels.tsne.rows import SparseRows, row_of
from fastot._kernels.tsne.student import damping, log_weight
from fastot._runtime.compile import helper, kernel
from fastot._runtime.team import Team, share, spread, stopped

_FAR = 1e300  # the squared distance of a pair that does not count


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
    thread: int,
    points: Floats,
    sources: tuple[Floats, int, bool],
    P: SparseRows,
    dof: float,
    results: tuple[Floats, Floats, Floats, Floats],
    scratch: Floats,
) -> None:
    axes, n, skip_self = sources
    pull, push, mass, log_unit = results
    repel, attract, present = scratch[thread, 0], scratch[thread, 1], scratch[thread, 2]
    for j in range(len(present)):
        present[j] = j < n
    for i in share(team, thread, len(points)):
        if stopped(team):
            return
        _measure(points[i], axes, repel)
        for j in range(n, len(repel)):
            repel[j] = _FAR
        if skip_self:
            repel[i], present[i] = _FAR, 0.0
        for j in range(len(attract)):
            attract[j] = 0.0
        columns, values = row_of(P, i)
        for entry in range(len(columns)):
            attract[columns[entry]] = values[entry]
        mass[i], log_unit[i] = _weigh(repel, present, attract, dof)
        if skip_self:
            present[i] = 1.0
        for axis in range(len(axes)):
            inward = outward = simd.double(0.0)
            x, others = points[i, axis], axes[axis]
            for j in range(0, len(repel), WIDTH):
                delta = x - simd.load(others, j)
                inward = fma(delta, simd.load(attract, j), inward)
                outward = fma(delta, simd.load(repel, j), outward)
            pull[i, axis], push[i, axis] = simd.total(inward), simd.total(outward)


@kernel
def sum_forces(
    team: Team,
    points: Floats,
    coords: Floats,
    skip_self: bool,
    P: SparseRows,
    dof: float,
    results: tuple[Floats, Floats, Floats, Floats],
) -> None:
    """Fill (pull, push, mass, log_unit) for each of `points` against the map `coords`.

    With r = points[i] - coords[j], summed over j: pull is p·t·r, push is w·t·r and mass is w.
    The last two are in units of exp(log_unit[i]).
    """
    n, n_axes = coords.shape
    axes = np.zeros((n_axes, simd.padded(n)))
    for j in range(n):
        for axis in range(n_axes):
            axes[axis, j] = coords[j, axis]
    scratch = np.empty((team.n_threads, 3, simd.padded(n)))
    spread(team, _sum_rows, (points, (axes, n, skip_self), P, dof, results, scratch))


@helper
def _edge_rows(
    team: Team, thread: int, coords: Floats, P: SparseRows, dof: float, out: Floats, scratch: Floats
) -> None:
    starts, columns, values = P
    squared, p = scratch[thread, 0], scratch[thread, 1]
    for i in share(team, thread, len(coords)):
        if stopped(team):
            return
        total = simd.double(0.0)
        for start in range(starts[i], starts[i + 1], WIDTH):
            for slot in range(WIDTH):
                squared[slot] = p[slot] = 0.0
                if start + slot < starts[i + 1]:
                    p[slot], j = values[start + slot], columns[start + slot]
                    for axis in range(coords.shape[1]):
                        squared[slot] += (coords[i, axis] - coords[j, axis]) ** 2
            log_p = elementary.log(simd.maximum(simd.load(p, 0), 1e-300))
            total = fma(simd.load(p, 0), log_p - log_weight(simd.load(squared, 0), dof), total)
        out[i] = simd.total(total)


@kernel
def edge_divergence(team: Team, coords: Floats, P: SparseRows, dof: float, out: Floats) -> None:
    """Fill `out` with each row's sum of p·log(p / w)."""
    spread(team, _edge_rows, (coords, P, dof, out, np.empty((team.n_threads, 2, 2 * WIDTH))))
