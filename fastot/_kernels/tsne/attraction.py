"""Attraction along the edges of a sparse P, in float32, eight edges at a time."""

from typing import NamedTuple

import numpy as np

from fastot._kernels.base import simd
from fastot._kernels.base.simd import WIDTH, fma
from fastot._kernels.base.types import Floats, Indices, Ints, Singles
from fastot._kernels.tsne.gather import Triple, flat_points, solid_points
from fastot._kernels.tsne.rows import SparseRows, row_of
from fastot._runtime.compile import helper, inline, kernel
from fastot._runtime.team import Team, share, spread, stopped

_NEGLIGIBLE = 1e-20  # Smaller weights would breed denormal numbers, which are slow.


class MapEdges(NamedTuple):
    """P with its points renumbered, and each row padded to whole vectors by edges of weight 0."""

    starts: Ints
    columns: Indices
    weights: Singles


def new_edges(starts: np.ndarray) -> tuple[MapEdges, Ints]:
    """Room for a P whose rows have these `starts`, and the padded length of each row."""
    lengths = (np.diff(starts).astype(np.int64) + WIDTH - 1) & -WIDTH
    columns, weights = np.empty(lengths.sum(), np.uint32), np.empty(lengths.sum(), np.float32)
    return MapEdges(np.zeros(starts.size, np.int64), columns, weights), lengths


@helper
def _renumber_rows(
    team: Team, thread: int, P: SparseRows, order: Indices, place: Indices, edges: MapEdges
) -> None:
    for i in share(team, thread, len(order)):
        if stopped(team):
            return
        old_columns, values = row_of(P, order[i])
        begin, end = edges.starts[i], edges.starts[i + 1]
        columns, weights = edges.columns[begin:end], edges.weights[begin:end]
        for k in range(len(values)):
            columns[k] = place[old_columns[k]]
            weights[k] = values[k] if values[k] > _NEGLIGIBLE else 0.0
        for k in range(len(values), len(columns)):
            columns[k], weights[k] = i, 0.0


@kernel
def renumber(team: Team, P: SparseRows, order: Indices, place: Indices, edges: MapEdges) -> None:
    """Fill `edges` so that its point i is ``order[i]`` of P. `place` is the inverse of `order`."""
    spread(team, _renumber_rows, (P, order, place, edges))


@helper
def _pack_points(team: Team, thread: int, coords: Floats, packed: Singles) -> None:
    own = share(team, thread, len(coords))
    source, target = coords[own.start : own.stop], packed[own.start : own.stop]
    for axis in range(coords.shape[1]):
        for i in range(len(source)):
            target[i, axis] = source[i, axis]


@inline
def _pull_on(i: int, edges: MapEdges, packed: Singles, solid: bool, dof: float) -> Triple:
    own_x, own_y, own_z = packed[i, 0], packed[i, 1], packed[i, 2 * solid]
    fx = fy = fz = simd.single(0.0)
    for k in range(edges.starts[i], edges.starts[i + 1], WIDTH):
        if solid:
            x, y, z = solid_points(packed, edges.columns, k)
        else:
            x, y, z = flat_points(packed, edges.columns, k)
        x, y, z = own_x - x, own_y - y, own_z - z
        squared = fma(x, x, fma(y, y, fma(z, z, dof) if solid else simd.single(dof)))
        strength = simd.load(edges.weights, k) / squared
        fx, fy = fma(strength, x, fx), fma(strength, y, fy)
        if solid:
            fz = fma(strength, z, fz)
    return fx, fy, fz


@helper
def _attract_rows(
    team: Team, thread: int, edges: MapEdges, packed: Singles, dof: float, pull: Floats
) -> None:
    for i in share(team, thread, len(pull)):
        if stopped(team):
            return
        if pull.shape[1] == 3:
            fx, fy, fz = _pull_on(i, edges, packed, True, dof)
            pull[i, 2] = dof * simd.total(fz)
        else:
            fx, fy, _ = _pull_on(i, edges, packed, False, dof)
        pull[i, 0] = dof * simd.total(fx)
        if pull.shape[1] > 1:
            pull[i, 1] = dof * simd.total(fy)


@kernel
def attract(
    team: Team, edges: MapEdges, coords: Floats, packed: Singles, dof: float, pull: Floats
) -> None:
    """Fill `pull` with each point's sum of p·t·r. `packed` is zeroed scratch: (n, 4) for a map of
    three dimensions, and (n, 2) otherwise."""
    spread(team, _pack_points, (coords, packed))
    spread(team, _attract_rows, (edges, packed, dof, pull))
