"""Exact transport between many points in a few dimensions, from coarse to fine.

Each level merges runs of four points in spatial order. Its optimal plan, split up, is the next
level's first basis. The simplex pivots on a pool of arcs, and searches of boxes certify the result
against all arcs, or refill the pool. The idea is that of Schmitzer 2016, "A sparse multiscale
algorithm for dense optimal transport".
"""

from typing import NamedTuple

import numpy as np

from fastot._kernels.base import status
from fastot._kernels.base.types import Floats, Ints, Records, frozen
from fastot._kernels.exact.basis import FIRST_PICKS, LATER_PICKS, Basis
from fastot._kernels.exact.boxes import in_spatial_order, search
from fastot._kernels.exact.pool import Pool
from fastot._kernels.exact.refine import cancel_masses, measure_arcs, split_plan
from fastot._kernels.exact.start import Forest, Quotas, Room
from fastot._kernels.model.block import NO_RESERVOIRS, Block
from fastot._kernels.model.formulas import ANGLE
from fastot._kernels.model.ground import Ground, Side
from fastot._kernels.model.solvers import Account, Exact
from fastot._runtime import memory
from fastot._runtime.team import Team

_CELL = 4
_COARSEST = 64  # points on the larger side
_BYTES_A_NODE = 1500


class _Cloud(NamedTuple):
    points: Floats
    mass: Floats

    def merged(self, cell: int, on_sphere: bool) -> "_Cloud":
        if cell == 1:
            return self
        starts = np.arange(0, self.mass.size, cell)
        mass = np.add.reduceat(self.mass, starts)
        shares = self.mass / mass.repeat(cell)[: self.mass.size]
        centres = np.add.reduceat(self.points * shares[:, None], starts)
        if on_sphere:
            centres[np.linalg.norm(centres, axis=1) < 1e-9] = 1.0
            centres /= np.linalg.norm(centres, axis=1, keepdims=True)
        return _Cloud(frozen(centres), mass)


class _Level(Basis):
    """One problem and its basis. An arc's key is ``row * m + column``."""

    def __init__(self, team: Team, ground: Ground, a: Floats, b: Floats) -> None:
        super().__init__(team, a.size, a, b)
        self.ground, self.reverse = ground, ground._replace(x=ground.y, y=ground.x)
        self.n, self.m = a.size, b.size

    def arcs(self) -> tuple[Ints, Ints, Floats]:
        """The rows, columns and flows of the tree's arcs."""
        nodes = self.tree.order[1:].astype(np.int64)
        ends = nodes, self.tree.parent[nodes]
        return np.minimum(*ends), np.maximum(*ends) - self.n, self.tree.flow[nodes]

    def marginal_error(self) -> float:
        rows, columns, flow = self.arcs()
        sides = (rows, self.a), (columns, self.b)
        return max(float(np.abs(np.bincount(end, flow) - mass).sum()) for end, mass in sides)

    def _pool(self, keys: Ints) -> Pool:
        rows, columns = np.divmod(keys, self.m)
        pool = Pool(
            rows.astype(np.uint32), (columns + self.n).astype(np.uint32), np.empty(keys.size)
        )
        measure_arcs(self.ground, pool)
        return pool

    def _best(self, f: Floats, g: Floats, count: int, below: float) -> Ints:
        """The keys of the best few arcs of each row and column, if reduced to under `below`."""
        least, where = search(self.team, self.ground, g, count, f + below)
        rows, rank = np.nonzero(least < (f + below)[:, None])
        if not rows.size:
            return rows
        keys = rows * self.m + where[rows, rank]
        least, where = search(self.team, self.reverse, f, count, g + below)
        columns, rank = np.nonzero(least < (g + below)[:, None])
        return np.concatenate([keys, where[columns, rank].astype(np.int64) * self.m + columns])

    def start(self, coarse: "_Level | None", cells: tuple[int, int]) -> Pool:
        """Get a basis and a pool from the optimum of the level whose points merge `cells`."""
        f, g = np.zeros(self.n), np.zeros(self.m)
        rows = columns = np.zeros(1, np.int64)
        quota = np.array([np.inf])
        if coarse is not None:
            onto_coarse = self.ground._replace(y=coarse.ground.y)
            f = search(self.team, onto_coarse, -coarse.tree.price[coarse.n :])[0].ravel()
            g = search(self.team, self.reverse, f)[0].ravel()
            rows, columns, quota = coarse.arcs()
        # The arcs between the parts of each coarse arc's ends carry its flow. The best arcs under
        # the guessed prices have no quota: they only join the forest up, and form the pool.
        origin, i, j = np.indices((quota.size, *cells)).reshape(3, -1)
        i, j = i + cells[0] * rows[origin], j + cells[1] * columns[origin]
        exists = (i < self.n) & (j < self.m)
        best = _distinct(self._best(f, g, FIRST_PICKS, np.inf))
        keys = np.concatenate([(i * self.m + j)[exists], best])
        source = np.concatenate([origin[exists], np.full(best.size, quota.size)]).astype(np.uint32)
        self.tree.price[:] = np.concatenate([f, -g])
        places, none = np.arange(max(self.n, self.m), dtype=np.uint32), np.empty(0)
        block = Block(self.ground, places, places, 0, False, 0, none, none, NO_RESERVOIRS)
        nodes = self.n + self.m
        (row, column, leader), (flow, left) = np.empty((3, nodes), np.uint32), np.empty((2, nodes))
        ranking = np.empty(max(2 * keys.size, 3 * nodes), np.uint32)
        forest = Forest(row, column, flow, left, leader)
        room = Room(self.tree, self.trail, self._pool(keys), forest, ranking)
        split_plan(self.team, block, self.a, self.b, room, Quotas(source, np.append(quota, 0.0)))
        return self._pool(best)

    def violated(self, as_tail: Floats, as_head: Floats) -> Pool:
        return self._pool(
            _distinct(self._best(as_tail[: self.n], -as_head[self.n :], LATER_PICKS, 0.0))
        )


def _distinct(keys: Ints) -> Ints:
    keys = np.sort(keys)
    return keys[np.diff(keys, prepend=-1) > 0]


def uncommon(a: Side, b: Side) -> tuple[Side, Side]:
    """(a - b)₊ and (b - a)₊."""
    a, b = (Side(side.bins.copy(), side.mass.copy()) for side in (a, b))
    n, m = cancel_masses(a, b)
    return Side(a.bins[:n], a.mass[:n]), Side(b.bins[:m], b.mass[:m])


def _descend(
    team: Team, ground: Ground, x: _Cloud, y: _Cloud, is_finest: bool
) -> tuple[_Level, int]:
    """Solve a coarser problem, and from it this one. Return it and its status."""
    level = _Level(team, ground._replace(x=x.points, y=y.points), x.mass, y.mass)
    coarse, cells = None, (level.n, level.m)
    if max(cells) > _COARSEST:
        cells = _CELL if 2 * level.n > level.m else 1, _CELL if 2 * level.m > level.n else 1
        x, y = (
            cloud.merged(cell, ground.kind == ANGLE)
            for cloud, cell in zip((x, y), cells, strict=True)
        )
        coarse = _descend(team, ground, x, y, False)[0]
        level.pivots = coarse.pivots
    level.pivot_locally(pool := level.start(coarse, cells))
    return level, level.optimise(pool, is_finest)


def solve_multiscale(
    solver: Exact, team: Team, ground: Ground, a: Side, b: Side, mass: float, nodes: Records
) -> Account:
    """Move `a` onto `b`, and write the optimal tree to `nodes`."""
    a, b = uncommon(a, b) if solver.cancel else (a, b)
    n, m = a.bins.size, b.bins.size
    if n == 0 or m == 0:
        return Account(status.SOLVED, 0.0, 0.0, 0.0, 0, 0, 0)
    memory.require(_BYTES_A_NODE * (n + m), f"moving {n:,} bins onto {m:,}", "use Sliced")
    i, x = in_spatial_order(team, ground.x, a.bins)
    j, y = in_spatial_order(team, ground.y, b.bins)
    level, outcome = _descend(team, ground, _Cloud(x, a.mass[i]), _Cloud(y, b.mass[j]), True)
    tree, bins = level.tree, np.concatenate([a.bins[i], b.bins[j]])
    out = nodes[: n + m]
    out["bin"], out["parent"], out["flow"] = bins, bins[tree.parent], tree.flow
    out["potential"] = np.concatenate([tree.price[:n], -tree.price[n:]])
    cost = level.cost * mass
    return Account(outcome, cost, cost, level.marginal_error(), level.pivots, n, m)
