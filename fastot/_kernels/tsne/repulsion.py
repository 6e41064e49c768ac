"""Repulsion from a tree: for each leaf, vector sums over its far cells and its near leaves.

`solid` says whether the map has a third axis. The workers pass it, and dof = 1, as constants, so
that the compiler makes a lean copy of the inlined loops for each common case.
"""

from typing import NamedTuple

import numpy as np

from fastot._kernels.base import simd
from fastot._kernels.base.intrinsics import scratch
from fastot._kernels.base.simd import WIDTH, Vector, fma
from fastot._kernels.base.types import Floats, Indices, Ints, Singles, signed
from fastot._kernels.tsne.gather import Triple
from fastot._kernels.tsne.ordering import LEAF
from fastot._kernels.tsne.student import single_weight
from fastot._kernels.tsne.tree import COUNT, TRACE, XX, XY, XZ, YY, YZ, ZZ, MapTree, X, Y, Z
from fastot._kernels.tsne.walk import TreeWalk, list_cells, lists_of, new_walk, put_box
from fastot._runtime.compile import allocating, helper, inline, kernel
from fastot._runtime.team import Team, claims, share, spread, stopped


class _Field(NamedTuple):
    """_Field at eight places: the push along each axis, and w."""

    x: Vector
    y: Vector
    z: Vector
    mass: Vector


class _Places(NamedTuple):
    """Up to eight places, and what a walk found for them."""

    at: Triple
    rows: Indices  # of the push
    far: Indices  # cells
    near: Indices  # leaves
    own_node: int  # the leaf whose points they are, or 0
    first_slot: int  # in it


@inline
def _add_cells(at: Triple, cells: Singles, nodes: Indices, solid: bool, dof: float) -> _Field:
    """The second-order expansion about each cell's centre. With S its second moments:

    sum of w = w·(count + t·(2a·t·rSr − tr S)), where a = 1 + 1/dof and b = 1 + 2/dof,
    push = w·t·(r·(count + a·t·(2b·t·rSr − tr S)) − 2a·t·Sr).
    """
    a, b = 1 + 1 / dof, 1 + 2 / dof
    fx = fy = fz = mass = simd.single(0.0)
    for k in range(len(nodes)):
        cell = cells[nodes[k]]
        x, y, z = at[X] - cell[X], at[Y] - cell[Y], at[Z] - cell[Z]
        squared = fma(x, x, fma(y, y, fma(z, z, dof) if solid else simd.single(dof)))
        t = dof / squared
        sx, sy, sz = fma(x, cell[XX], y * cell[XY]), fma(x, cell[XY], y * cell[YY]), z
        if solid:
            sx, sy = fma(z, cell[XZ], sx), fma(z, cell[YZ], sy)
            sz = fma(x, cell[XZ], fma(y, cell[YZ], z * cell[ZZ]))
        form = fma(x, sx, fma(y, sy, z * sz) if solid else y * sy)
        w, skew = single_weight(t, dof), t * (-2 * a)
        bend = skew * form
        mass = fma(w, cell[COUNT] - t * (bend + cell[TRACE]), mass)
        radial, wt = cell[COUNT] - t * fma(bend, b, simd.single(cell[TRACE]) * a), w * t
        fx, fy = fma(wt, fma(x, radial, skew * sx), fx), fma(wt, fma(y, radial, skew * sy), fy)
        if solid:
            fz = fma(wt, fma(z, radial, skew * sz), fz)
    return _Field(fx, fy, fz, mass)


@inline
def _add_points(
    sums: _Field,
    places: _Places,
    points: Singles,
    count: int,
    is_own: bool,
    solid: bool,
    dof: float,
) -> _Field:
    """The first `count` points of a leaf, directly. In their own, the places skip themselves."""
    fx, fy, fz, mass = sums.x, sums.y, sums.z, sums.mass
    at, own = places.at, simd.single(simd.ramp() + places.first_slot)
    for slot in range(count):
        x, y, z = at[X] - points[X, slot], at[Y] - points[Y, slot], at[Z] - points[Z, slot]
        t = dof / fma(x, x, fma(y, y, fma(z, z, dof) if solid else simd.single(dof)))
        w = single_weight(t, dof)
        if is_own:
            w = simd.where_less(simd.absolute(own - slot), 0.5, 0.0, w)
        wt = w * t
        fx, fy, mass = fma(wt, x, fx), fma(wt, y, fy), mass + w
        if solid:
            fz = fma(wt, z, fz)
    return _Field(fx, fy, fz, mass)


@inline
def _sum_lists(tree: MapTree, places: _Places, solid: bool, dof: float) -> _Field:
    sums = _add_cells(places.at, tree.cells, places.far, solid, dof)
    counted_self = places.own_node > 0  # inside some far cell, unless the own leaf turns up
    for node in places.near:
        points, count = tree.points[tree.spans[node, 0]], int(tree.cells[node, COUNT])
        if node == places.own_node:
            sums, counted_self = _add_points(sums, places, points, count, True, solid, dof), False
        else:
            sums = _add_points(sums, places, points, count, False, solid, dof)
    return _Field(sums.x, sums.y, sums.z, sums.mass - (1.0 if counted_self else 0.0))


@inline
def _repel_places(tree: MapTree, places: _Places, dof: float, push: Floats, mass: float) -> float:
    """Write the places' rows of `push`. Return `mass` plus their sums of w."""
    if dof != 1:
        sums = _sum_lists(tree, places, True, dof)
    elif push.shape[1] == 3:
        sums = _sum_lists(tree, places, True, 1.0)
    else:
        sums = _sum_lists(tree, places, False, 1.0)
    lanes = scratch(WIDTH)
    for axis in range(push.shape[1]):
        simd.store(lanes, 0, (sums.x, sums.y, sums.z)[axis])
        for lane, row in enumerate(places.rows):
            push[row, axis] = lanes[lane]
    simd.store(lanes, 0, sums.mass)
    for lane in range(len(places.rows)):
        mass += lanes[lane]
    return mass


@helper
def _repel_leaves(
    tree: MapTree, leaves: range, dof: float, walk: TreeWalk, push: Floats, masses: Floats
) -> None:
    """Write the push on the points of up to eight leaves, and each leaf's sum of w."""
    for lane, leaf in enumerate(leaves):
        put_box(tree, leaf, walk.boxes, lane)
    n_far, n_near = list_cells(tree.cells, len(leaves), walk)
    for lane, leaf in enumerate(leaves):
        far, near = lists_of(walk, n_far, n_near, lane)
        points, own = tree.points[leaf], tree.order[leaf * LEAF : (leaf + 1) * LEAF]
        for half in range(0, len(own), WIDTH):
            at = simd.load(points[X], half), simd.load(points[Y], half), simd.load(points[Z], half)
            places = _Places(at, own[half : half + WIDTH], far, near, tree.leaf_nodes[leaf], half)
            masses[leaf] = _repel_places(tree, places, dof, push, masses[leaf])


@allocating
def _repel_worker(
    team: Team, thread: int, tree: MapTree, dof: float, push: Floats, masses: Floats, counter: Ints
) -> None:
    walk = new_walk(tree)
    for leaves in claims(team, counter, WIDTH, len(masses)):
        _repel_leaves(tree, leaves, dof, walk, push, masses)


@kernel
def repel(team: Team, tree: MapTree, dof: float, push: Floats) -> float:
    """Fill `push` with each point's sum of w·t·r over the others. Returns Z, the sum of all w."""
    masses = np.zeros(len(tree.points))
    spread(team, _repel_worker, (tree, dof, push, masses, np.zeros(1, np.int64)))
    z = 0.0
    for mass in masses:
        z += mass
    return z


@helper
def _probe_places(
    team: Team,
    rows: Indices,
    tree: MapTree,
    places: Floats,
    dof: float,
    walk: TreeWalk,
    push: Floats,
    mass: Floats,
) -> None:
    low, high = walk.boxes[0], walk.boxes[1]
    for k, i in enumerate(rows):
        if stopped(team):
            return
        for axis in range(places.shape[1]):
            simd.store(low[axis], 0, places[i, axis])
            simd.store(high[axis], 0, places[i, axis])
        n_far, n_near = list_cells(tree.cells, 1, walk)
        far, near = lists_of(walk, n_far, n_near, 0)
        at = simd.load(low[X], 0), simd.load(low[Y], 0), simd.load(low[Z], 0)
        place = _Places(at, rows[k : k + 1], far, near, signed(0), signed(0))
        mass[i] = _repel_places(tree, place, dof, push, 0.0)


@allocating
def _probe_worker(
    team: Team, thread: int, tree: MapTree, places: Floats, dof: float, push: Floats, mass: Floats
) -> None:
    own = share(team, thread, len(places))
    rows = np.empty(len(own), np.uint32)
    for k, i in enumerate(own):
        rows[k] = i
    _probe_places(team, rows, tree, places, dof, new_walk(tree), push, mass)


@kernel
def probe(
    team: Team, tree: MapTree, places: Floats, dof: float, push: Floats, mass: Floats
) -> None:
    """Fill the push and the sum of w at other places than the tree's, each by a walk of its own."""
    spread(team, _probe_worker, (tree, places, dof, push, mass))
