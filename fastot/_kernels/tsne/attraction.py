"""Attraction along the edges of a sparse P, in float32, eight edges at a time."""

from typing import NamedTuple

from fastot._kernels import simd
from fastot._kernels.simd import WIDTH, Vector, fma
from fastot._kernels.tsne.gather import flat_points, solid_points
from fastot._kernels.tsne.rows import SparseRows
from fastot._kernels.types import Floats, Indices, Ints, Singles
from fastot._runtime.compile import helper, inline, kernel
from fastot._runtime.lanes import Team, share, spread, stopped

_NEGLIGIBLE = 1e-20  # Smaller weights would breed denormal numbers, which are slow.


class Edges(NamedTuple):
    """P with its points renumbered, and each row padded to whole vectors by edges of weight 0."""

    starts: Ints
    columns: Indices
    weights: Singles


@helper
def _renumber_rows(
    team: Team, lane: int, P: SparseRows, order: Indices, place: Indices, edges: Edges
) -> None:
    first, last = share(team, lane, len(order))
    for i in range(first, last):
        if stopped(team):
            return
        begin, end = P[0][order[i]], P[0][order[i] + 1]
        old_columns, values = P[1][begin:end], P[2][begin:end]
        begin, end = edges.starts[i], edges.starts[i + 1]
        columns, weights = edges.columns[begin:end], edges.weights[begin:end]
        for k in range(len(values)):
            columns[k] = place[old_columns[k]]
            weights[k] = values[k] if values[k] > _NEGLIGIBLE else 0.0
        for k in range(len(values), len(columns)):
            columns[k], weights[k] = i, 0.0


@kernel
def renumber(team: Team, P: SparseRows, order: Indices, place: Indices, edges: Edges) -> None:
    """Fill `edges` so that its point i is ``order[i]`` of P. `place` is the inverse of `order`."""
    spread(team, _renumber_rows, (P, order, place, edges))


@helper
def _pack_points(team: Team, lane: int, coords: Floats, packed: Singles) -> None:
    first, last = share(team, lane, len(coords))
    source, target = coords[first:last], packed[first:last]
    for axis in range(coords.shape[1]):
        for i in range(len(source)):
            target[i, axis] = source[i, axis]


@inline
def _pull_on(
    i: int, edges: Edges, packed: Singles, solid: bool, dof: float
) -> tuple[Vector, Vector, Vector]:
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
    team: Team, lane: int, edges: Edges, packed: Singles, dof: float, pull: Floats
) -> None:
    first, last = share(team, lane, len(pull))
    for i in range(first, last):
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
    team: Team, edges: Edges, coords: Floats, packed: Singles, dof: float, pull: Floats
) -> None:
    """Fill `pull` with each point's sum of p·t·r. `packed` is zeroed scratch: (n, 4) for a map of
    three dimensions, and (n, 2) otherwise."""
    spread(team, _pack_points, (coords, packed))
    spread(team, _attract_rows, (edges, packed, dof, pull))
