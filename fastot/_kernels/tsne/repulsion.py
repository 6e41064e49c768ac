"""Repulsion from a tree: one walk for each leaf, then vector sums over the lists that it found.

`solid` says whether the map has a third axis. The workers pass it, and dof = 1, as constants, so
that the compiler makes a lean copy of the inlined loops for each common case.
"""

import numpy as np

from fastot._kernels import simd
from fastot._kernels.simd import WIDTH, Vector, fma
from fastot._kernels.tsne.ordering import LEAF
from fastot._kernels.tsne.student import single_weight
from fastot._kernels.tsne.tree import (
    COUNT,
    IS_LEAF,
    REACH,
    TRACE,
    XX,
    XY,
    XZ,
    YY,
    YZ,
    ZZ,
    Tree,
    X,
    Y,
    Z,
)
from fastot._kernels.types import Floats, Indices, Ints, Singles
from fastot._runtime.compile import helper, inline, kernel
from fastot._runtime.lanes import Team, claim, share, spread, stopped

Triple = tuple[Vector, Vector, Vector]
Sums = tuple[Vector, Vector, Vector, Vector]  # the push along x, y and z, and the sum of w

_NODES_A_CLAIM = 16
_CELL_COST = 4  # a summary and its share of the walk, in direct interactions
_QUEUE, _FAR, _NEAR = range(3)  # the rows of a lane's lists


@inline
def _outside(value: float, box: Singles, axis: int) -> float:
    return value - min(max(value, box[0, axis]), box[1, axis])


@helper
def _walk(cells: Singles, box: Singles, lists: Indices) -> tuple[int, int]:
    """List the far cells, whose summaries serve all of `box`, and the near leaves that remain.

    Breadth first and free of branches, which here would be mispredicted half the time: every node
    is written to every list, and only the counts decide where it stays.
    """
    one = np.uint64(1)
    head = n_far = n_near = np.uint64(0)
    lists[_QUEUE, 0], tail = 1, one
    while head < tail:
        node = lists[_QUEUE, head]
        head += one
        x, y = _outside(cells[node, X], box, X), _outside(cells[node, Y], box, Y)
        z = _outside(cells[node, Z], box, Z)
        far = np.uint64(x * x + y * y + z * z > cells[node, REACH])
        near = np.uint64(cells[node, IS_LEAF] > 0) & (one - far)
        lists[_FAR, n_far] = lists[_NEAR, n_near] = node
        lists[_QUEUE, tail], lists[_QUEUE, tail + one] = node + node, node + node + one
        n_far, n_near, tail = n_far + far, n_near + near, tail + ((one - far - near) << one)
    return np.int64(n_far), np.int64(n_near)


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
    sums: Sums, at: Triple, points: Singles, count: int, own: Vector, solid: bool, dof: float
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
def _sum_lists(
    tree: Tree, job: tuple[Triple, Indices, Indices, int, Vector], solid: bool, dof: float
) -> Sums:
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
def _field(
    tree: Tree,
    job: tuple[Triple, Indices, Indices, int, Vector],
    solid: bool,
    dof: float,
    out: Singles,
) -> None:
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


@helper
def _repel_leaves(
    team: Team,
    lane: int,
    tree: Tree,
    dof: float,
    results: tuple[Floats, Floats, Ints],
    scratch: tuple[Indices, Singles, Singles],
    counter: Ints,
) -> None:
    push, leaf_mass, leaf_work = results
    lists, out, slots = scratch[0][lane], scratch[1][lane], scratch[2]
    while not stopped(team):
        first = claim(counter, _NODES_A_CLAIM)
        if first >= len(tree.spans):
            return
        for node in range(first, min(first + _NODES_A_CLAIM, len(tree.spans))):
            if not tree.cells[node, IS_LEAF]:
                continue
            n_far, n_near = _walk(tree.cells, tree.boxes[node], lists)
            leaf, mass = tree.spans[node, 0], 0.0
            for half in range(0, int(tree.cells[node, COUNT]), WIDTH):
                points = tree.points[leaf]
                x, y = simd.load(points[X], half), simd.load(points[Y], half)
                at = (x, y, simd.load(points[Z], half))
                job = (at, lists[_FAR][:n_far], lists[_NEAR][:n_near], node, simd.load(slots, half))
                _field(tree, job, push.shape[1] == 3, dof, out)
                own = tree.order[leaf * LEAF + half : leaf * LEAF + half + WIDTH]
                for slot in range(len(own)):
                    mass += out[3, slot]
                    for axis in range(push.shape[1]):
                        push[own[slot], axis] = out[axis, slot]
            leaf_mass[leaf], leaf_work[leaf] = mass, _CELL_COST * n_far + LEAF * n_near


@kernel
def repel(team: Team, tree: Tree, dof: float, push: Floats) -> tuple[float, float]:
    """Fill `push` with each point's sum of w·t·r over the others.

    Returns Z, the sum of all w, and the work for a point, counted in direct interactions.
    """
    lists = np.empty((team.n_lanes, 3, len(tree.spans) + LEAF), np.uint32)
    out = np.empty((team.n_lanes, 8, WIDTH), np.float32)  # the lanes cache lines apart
    slots = np.empty(LEAF, np.float32)
    for slot in range(LEAF):
        slots[slot] = slot
    leaf_mass, leaf_work = np.zeros(len(tree.points)), np.zeros(len(tree.points), np.int64)
    results = (push, leaf_mass, leaf_work)
    counter = np.zeros(1, np.int64)
    spread(team, _repel_leaves, (tree, dof, results, (lists, out, slots), counter))
    z = work = 0.0
    for leaf in range(len(leaf_mass)):
        z, work = z + leaf_mass[leaf], work + leaf_work[leaf]
    return z, work / len(leaf_mass)


@helper
def _probe_points(
    team: Team,
    lane: int,
    tree: Tree,
    places: Floats,
    dof: float,
    results: tuple[Floats, Floats],
    scratch: tuple[Indices, Singles, Singles],
) -> None:
    push, mass = results
    lists, out, box = scratch[0][lane], scratch[1][lane], scratch[2][lane]
    first, last = share(team, lane, len(places))
    for i in range(first, last):
        if stopped(team):
            return
        for axis in range(places.shape[1]):
            box[0, axis] = box[1, axis] = places[i, axis]
        n_far, n_near = _walk(tree.cells, box, lists)
        at = (simd.single(box[0, X]), simd.single(box[0, Y]), simd.single(box[0, Z]))
        job = (at, lists[_FAR][:n_far], lists[_NEAR][:n_near], np.int64(0), at[X])
        _field(tree, job, places.shape[1] == 3, dof, out)
        mass[i] = out[3, 0]
        for axis in range(places.shape[1]):
            push[i, axis] = out[axis, 0]


@kernel
def probe(
    team: Team, tree: Tree, places: Floats, dof: float, results: tuple[Floats, Floats]
) -> None:
    """Fill (push, sum of w) at other places than the tree's own, each by a walk of its own."""
    lists = np.empty((team.n_lanes, 3, len(tree.spans) + LEAF), np.uint32)
    out = np.empty((team.n_lanes, 8, WIDTH), np.float32)
    boxes = np.zeros((team.n_lanes, 8, 3), np.float32)
    spread(team, _probe_points, (tree, places, dof, results, (lists, out, boxes)))
