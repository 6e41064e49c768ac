"""Repulsion from a tree: for each leaf, vector sums over its far cells and its near leaves.

`solid` says whether the map has a third axis. The workers pass it, and dof = 1, as constants, so
that the compiler makes a lean copy of the inlined loops for each common case.
"""

from typing import NamedTuple

import numpy as np

from fastot._kernels.base import simd
from fastot._kernels.base.simd import WIDTH, Vector, fma
from fastot._kernels.base.types import Floats, Indices, Ints, Singles, signed
from fastot._kernels.tsne.ordering import LEAF
from fastot._kernels.tsne.student import single_weight
from fastot._kernels.tsne.tree import COUNT, TRACE, XX, XY, XZ, YY, YZ, ZZ, Tree, X, Y, Z
from fastot._kernels.tsne.walk import FAR, NEAR, put_box, select, walk
from fastot._runtime.compile import allocating, helper, inline, kernel
from fastot._runtime.team import Team, claim, share, spread, stopped

Triple = tuple[Vector, Vector, Vector]
Sums = tuple[Vector, Vector, Vector, Vector]  # the push along x, y and z, and the sum of w
Job = tuple[Triple, Indices, Indices, int, Vector]


class Scratch(NamedTuple):
    """One row for each thread, with padding that keeps them cache lines apart."""

    entries: Ints  # (3, nodes)
    nodes: Indices  # (2, nodes)
    boxes: Singles  # (2, 3, WIDTH)
    sums: Singles  # (4, WIDTH)


@allocating
def _scratch(team: Team, tree: Tree) -> Scratch:
    n_threads, size = team.n_threads, len(tree.spans) + LEAF
    return Scratch(
        np.empty((n_threads, 3, size), np.int64),
        np.empty((n_threads, 2, size), np.uint32),
        np.zeros((n_threads, 3, 3, WIDTH), np.float32),
        np.empty((n_threads, 8, WIDTH), np.float32),
    )


@inline
def _add_cells(at: Triple, cells: Singles, nodes: Indices, solid: bool, dof: float) -> Sums:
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
    return fx, fy, fz, mass


@inline
def _add_points(
    sums: Sums, at: Triple, points: Singles, count: int, own: Vector | None, solid: bool, dof: float
) -> Sums:
    """The first `count` points of a leaf, directly. Each lane leaves out the slot in `own`."""
    fx, fy, fz, mass = sums
    for slot in range(count):
        x, y, z = at[X] - points[X, slot], at[Y] - points[Y, slot], at[Z] - points[Z, slot]
        t = dof / fma(x, x, fma(y, y, fma(z, z, dof) if solid else simd.single(dof)))
        w = single_weight(t, dof)
        if own is not None:
            w = simd.where_less(simd.absolute(own - slot), 0.5, 0.0, w)
        wt = w * t
        fx, fy, mass = fma(wt, x, fx), fma(wt, y, fy), mass + w
        if solid:
            fz = fma(wt, z, fz)
    return fx, fy, fz, mass


@inline
def _sum_lists(tree: Tree, job: Job, solid: bool, dof: float) -> Sums:
    at, far, near, own_node, own_slots = job
    sums = _add_cells(at, tree.cells, far, solid, dof)
    counted_self = own_node > 0  # inside some far cell, unless the own leaf turns up
    for k in range(len(near)):
        points, count = tree.points[tree.spans[near[k], 0]], int(tree.cells[near[k], COUNT])
        if near[k] == own_node:
            sums, counted_self = _add_points(sums, at, points, count, own_slots, solid, dof), False
        else:
            sums = _add_points(sums, at, points, count, None, solid, dof)
    return sums[X], sums[Y], sums[Z], sums[3] - (1.0 if counted_self else 0.0)


@helper
def _field(tree: Tree, job: Job, solid: bool, dof: float, out: Singles) -> None:
    """Write to `out` (4, WIDTH) the sums at eight places, from the lists of a walk.

    The job is (places, far cells, near leaves, the places' own leaf or 0, their slots in it).
    """
    if dof != 1:
        sums = _sum_lists(tree, job, True, dof)
    elif solid:
        sums = _sum_lists(tree, job, True, 1.0)
    else:
        sums = _sum_lists(tree, job, False, 1.0)
    for row in range(4):
        simd.store(out, row * WIDTH, sums[row])


@inline
def _lists_of(
    entries: Ints, counts: tuple[int, int], box: int, nodes: Indices
) -> tuple[Indices, Indices]:
    """One box's far cells and near leaves, out of a walk for eight."""
    n_far = select(entries[FAR][: counts[FAR]], box, nodes[FAR])
    n_near = select(entries[NEAR][: counts[NEAR]], box, nodes[NEAR])
    return nodes[FAR][:n_far], nodes[NEAR][:n_near]


@helper
def _repel_leaf(
    tree: Tree, leaf: int, lists: tuple[Indices, Indices], dof: float, push: Floats, sums: Singles
) -> float:
    """Write the push on a leaf's points, and return their sum of w."""
    points, own = tree.points[leaf], tree.order[leaf * LEAF : (leaf + 1) * LEAF]
    mass = 0.0
    for half in range(0, len(own), WIDTH):
        at = (simd.load(points[X], half), simd.load(points[Y], half), simd.load(points[Z], half))
        for slot in range(WIDTH):
            sums[0, slot] = half + slot
        job = (at, lists[FAR], lists[NEAR], tree.leaf_nodes[leaf], simd.load(sums, 0))
        _field(tree, job, push.shape[1] == 3, dof, sums)
        for slot in range(min(WIDTH, len(own) - half)):
            mass += sums[3, slot]
            for axis in range(push.shape[1]):
                push[own[half + slot], axis] = sums[axis, slot]
    return mass


@helper
def _repel_leaves(
    team: Team,
    thread: int,
    tree: Tree,
    dof: float,
    results: tuple[Floats, Floats],
    scratch: Scratch,
    counter: Ints,
) -> None:
    push, masses = results
    entries, boxes, sums = scratch.entries[thread], scratch.boxes[thread], scratch.sums[thread]
    while len(leaves := claim(team, counter, WIDTH, len(tree.points))):
        first, count = leaves.start, len(leaves)
        for box in range(count):
            put_box(tree, first + box, boxes, box)
        counts = walk(tree.cells, boxes, count, entries)
        for box in range(count):
            lists = _lists_of(entries, counts, box, scratch.nodes[thread])
            masses[first + box] = _repel_leaf(tree, first + box, lists, dof, push, sums)


@kernel
def repel(team: Team, tree: Tree, dof: float, push: Floats) -> float:
    """Fill `push` with each point's sum of w·t·r over the others. Returns Z, the sum of all w."""
    masses, counter = np.zeros(len(tree.points)), np.zeros(1, np.int64)
    spread(team, _repel_leaves, (tree, dof, (push, masses), _scratch(team, tree), counter))
    z = 0.0
    for mass in masses:
        z += mass
    return z


@helper
def _probe_places(
    team: Team,
    thread: int,
    tree: Tree,
    places: Floats,
    dof: float,
    results: tuple[Floats, Floats],
    scratch: Scratch,
) -> None:
    push, mass = results
    entries, boxes, sums = scratch.entries[thread], scratch.boxes[thread], scratch.sums[thread]
    for i in share(team, thread, len(places)):
        if stopped(team):
            return
        for axis in range(places.shape[1]):
            simd.store(boxes[0, axis], 0, places[i, axis])
            simd.store(boxes[1, axis], 0, places[i, axis])
        far, near = _lists_of(
            entries, walk(tree.cells, boxes, 1, entries), 0, scratch.nodes[thread]
        )
        at = (simd.load(boxes[0, X], 0), simd.load(boxes[0, Y], 0), simd.load(boxes[0, Z], 0))
        _field(tree, (at, far, near, signed(0), at[X]), places.shape[1] == 3, dof, sums)
        mass[i] = sums[3, 0]
        for axis in range(places.shape[1]):
            push[i, axis] = sums[axis, 0]


@kernel
def probe(
    team: Team, tree: Tree, places: Floats, dof: float, results: tuple[Floats, Floats]
) -> None:
    """Fill (push, sum of w) at other places than the tree's own, each by a walk of its own."""
    spread(team, _probe_places, (tree, places, dof, results, _scratch(team, tree)))
