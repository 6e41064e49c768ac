"""Exact transport between many points in a few dimensions, from coarse to fine.

Each level merges runs of four points in spatial order. Its optimal plan, split up, is the next
level's first basis. The simplex pivots on a pool of arcs, and searches of boxes certify the result
against all arcs, or refill the pool. The idea is that of Schmitzer 2016, "A sparse multiscale
algorithm for dense optimal transport".
"""

from typing import NamedTuple

import numpy as np

from fastot._exact.basis import FIRST_PICKS, LATER_PICKS, Basis, part
from fastot._exact.boxes import search
from fastot._kernels.base import status
from fastot._kernels.base.types import Floats, Ints, frozen
from fastot._kernels.exact.large.refine import cancel_masses, measure_arcs, recount, split_plan
from fastot._kernels.exact.simplex.pool import Pool
from fastot._kernels.exact.simplex.simplex import LARGEST
from fastot._kernels.exact.simplex.start import Forest, Quotas, Room
from fastot._kernels.model.block import Block
from fastot._kernels.model.formulas import ANGLE
from fastot._kernels.model.ground import Ground, Side
from fastot._runtime.team import Team, tell_left

_CELL = 4
_RESUMED_PICKS = 12
_COARSEST = 64  # points on the larger side
_COARSE_SHARE = 0.25  # of a gap, that the coarser levels may use


class Cloud(NamedTuple):
    """Points in spatial order. One more mass than points is that of a reservoir, as in `pair`."""

    points: Floats
    mass: Floats

    def merged(self, cell: int, on_sphere: bool) -> "Cloud":
        if cell == 1:
            return self
        own, reservoir = np.split(self.mass, [len(self.points)])
        starts = np.arange(0, own.size, cell)
        mass = np.add.reduceat(own, starts)
        centres = np.add.reduceat(
            self.points * (own / mass.repeat(cell)[: own.size])[:, None], starts
        )
        if on_sphere:
            centres[np.linalg.norm(centres, axis=1) < 1e-9] = 1.0
            centres /= np.linalg.norm(centres, axis=1, keepdims=True)
        return Cloud(frozen(centres), np.append(mass, reservoir))

    def parts(self, merged: Ints, offsets: Ints, cell: int) -> Ints:
        """The bin at each offset within a merged bin, or -1."""
        count, bins = len(self.points), cell * merged + offsets
        is_reservoir = (cell * merged >= count) & (offsets == 0)
        return np.where(bins < count, bins, np.where(is_reservoir, count, -1))


class Start(NamedTuple):
    """A solution of a coarser problem, or of one with other costs."""

    targets: Cloud
    g: Floats
    arcs: tuple[Ints, Ints, Floats]  # as in `Level.arcs`


class Level(Basis):
    """One problem and its basis. An arc's key is ``row * m + column``.

    With a `gap`, it may stop once its cost is within that share of a lower bound. The tree's prices
    are then the potentials that prove this.
    """

    def __init__(self, team: Team, ground: Ground, x: Cloud, y: Cloud, gap: float) -> None:
        super().__init__(team, x.mass.size, x.mass, y.mass)
        self.clouds, self.gap, self.n, self.m = (x, y), gap, x.mass.size, y.mass.size
        self.ground = ground._replace(x=x.points, y=y.points)
        rows, columns, none = (
            np.arange(self.n, dtype="u4"),
            np.arange(self.m, dtype="u4"),
            np.empty(0),
        )
        reservoirs = self.n > len(x.points), self.m > len(y.points)
        self.block = Block(self.ground, rows, columns, 0, False, 0, none, none, reservoirs)
        self.bound, self.proof = -np.inf, (none, none)  # the best so far, and its f and g

    def arcs(self) -> tuple[Ints, Ints, Floats]:
        """The rows, columns and flows of the tree's arcs."""
        nodes = self.tree.order[1:].astype(np.int64)
        ends = nodes, self.tree.parent[nodes]
        return np.minimum(*ends), np.maximum(*ends) - self.n, self.tree.flow[nodes]

    def _pool(self, keys: Ints) -> Pool:
        rows, columns = np.divmod(keys, self.m)
        pool = Pool(
            rows.astype(np.uint32), (columns + self.n).astype(np.uint32), np.empty(keys.size)
        )
        measure_arcs(self.block, pool)
        return pool

    def _transform(self, side: int, other: Cloud, g: Floats) -> Floats:
        """The c-transform onto the rows, or the columns, of a potential on the `other` side."""
        own, real = self.clouds[side], g[: len(other.points)]
        least = search(self.team, self.ground._replace(x=own.points, y=other.points), real)[
            0
        ].ravel()
        least = np.minimum(least, -g[real.size :].max(initial=-np.inf))
        return np.append(least, [-real.max()] * (own.mass.size - least.size))

    def _best(self, f: Floats, g: Floats, count: int, below: float) -> Ints:
        """The keys of the best few arcs of each row and column, if reduced to under `below`."""
        (x, y), keys, searches = (cloud.points for cloud in self.clouds), [], True
        for own, other, prices, steps in (x, y, (f, g), (self.m, 1)), (y, x, (g, f), (1, self.m)):
            limit, (real, spare) = prices[0][: len(own)] + below, np.split(prices[1], [len(other)])
            if spare.size:
                keys.append(np.flatnonzero(-spare < limit) * steps[0] + len(other) * steps[1])
            if searches:  # If no row has such an arc, no column has.
                least, where = search(
                    self.team, self.ground._replace(x=own, y=other), real, count, limit
                )
                bins, rank = np.nonzero(least < limit[:, None])
                keys.append(bins * steps[0] + where[bins, rank].astype(np.int64) * steps[1])
                searches = bins.size > 0
        return _distinct(np.concatenate(keys))

    def _split(self, coarse: Start | None, cells: tuple[int, int], best: Ints) -> None:
        """The arcs between the parts of each coarse arc's ends carry its flow.

        The `best` arcs have no quota: they only join the forest up.
        """
        if coarse is None:
            (i, j), quota = np.indices((self.n, self.m)).reshape(2, -1), np.array([np.inf])
            origin = 0 * i
        else:
            rows, columns, quota = coarse.arcs
            origin, i, j = np.indices((quota.size, *cells)).reshape(3, -1)
            i = self.clouds[0].parts(rows[origin], i, cells[0])
            j = self.clouds[1].parts(columns[origin], j, cells[1])
        exists = (i >= 0) & (j >= 0)
        keys = np.concatenate([(i * self.m + j)[exists], best])
        source = np.concatenate([origin[exists], np.full(best.size, quota.size)]).astype(np.uint32)
        pool = self._pool(keys)
        if not (is_useful := (pool.cost < np.inf) | (coarse is None)).all():  # between reservoirs
            pool, source = part(pool, is_useful), source[is_useful]
        (row, column, leader), (flow, left) = (
            np.empty((3, self.size), np.uint32),
            np.empty((2, self.size)),
        )
        ranking = np.empty(max(2 * keys.size, 3 * self.size), np.uint32)
        room = Room(self.tree, self.trail, pool, Forest(row, column, flow, left, leader), ranking)
        split_plan(
            self.team, self.block, self.a, self.b, room, Quotas(source, np.append(quota, 0.0))
        )
        self.ceiling = LARGEST
        self._cap_absent_arcs()

    def solve(self, coarse: Start | None, cells: tuple[int, int], reports: bool) -> int:
        """Start from a plan between points that merge `cells`. Return the status."""
        self.reports, f, g = reports, np.zeros(self.n), np.zeros(self.m)
        if coarse is not None:
            f = self._transform(0, coarse.targets, coarse.g)
            g = self._transform(1, self.clouds[0], f)
        if coarse is not None and self.gap:
            f = self._transform(0, self.clouds[1], g)
            self.bound, self.proof = self._dual(f, g), (f, g)
            self.tree.price[:] = np.concatenate([f, -g])
            self._split(coarse, cells, np.empty(0, np.int64))
            if self._settles():
                return status.SOLVED
        self.tree.price[:] = np.concatenate([f, -g])
        self._split(coarse, cells, best := self._best(f, g, FIRST_PICKS, np.inf))
        self.pivot_locally(pool := self._pool(best))
        return (
            status.SOLVED
            if self.gap and self._settles()
            else self.optimise(pool, reports and not self.gap)
        )

    def resume(self, start: Start) -> int:
        """`solve`, from a plan between the same masses. Its g is close, so one search will do."""
        least, where = search(self.team, self.ground, start.g, _RESUMED_PICKS)
        best = (np.arange(self.n, dtype=np.int64)[:, None] * self.m + where).ravel()
        self.tree.price[:], self.reports = np.concatenate([least[:, 0], -start.g]), True
        self._split(start, (1, 1), best)
        return self.optimise(self._pool(best), True)

    def violated(self, as_tail: Floats, as_head: Floats) -> Pool:
        return self._pool(self._best(as_tail[: self.n], -as_head[self.n :], LATER_PICKS, 0.0))

    def _dual(self, f: Floats, g: Floats) -> float:
        return float((self.a * f).sum() + (self.b * g).sum())

    def _is_close(self, found: Pool) -> bool:
        if not self.gap:
            return False
        f, g = self.tree.price[: self.n].copy(), -self.tree.price[self.n :]
        np.minimum.at(f, found.row, found.cost - g[found.column - self.n])
        if self._dual(f, g) > self.bound:
            f = self._transform(0, self.clouds[1], g := self._transform(1, self.clouds[0], f))
            self.bound, self.proof = self._dual(f, g), (f, g)
        return self._settles()

    def _settles(self) -> bool:
        """Stop, if the plan is within the `gap` of the `bound`."""
        used, (f, g) = self.tree.flow > 0, self.proof
        cost = float((self.tree.flow[used] * self.tree.cost[used]).sum())
        if not 0 < cost < np.inf or not f.size:
            return False
        excess = (
            cost - self.bound + 2.0**-44 * self._dual(np.abs(f), np.abs(g))
        )  # with its rounding
        tell_left(self.team, excess / cost * self.reports)
        if excess > self.gap * cost:
            return False
        self.cost, self.tree.price[:] = cost, np.concatenate([f, -g])
        return True


def _distinct(keys: Ints) -> Ints:
    keys = np.sort(keys)
    return keys[np.diff(keys, prepend=-1) > 0]


def uncommon(a: Side, b: Side) -> tuple[Side, Side]:
    """(a - b)₊ and (b - a)₊."""
    a, b = (Side(side.bins.copy(), side.mass.copy()) for side in (a, b))
    n, m = cancel_masses(a, b)
    return Side(a.bins[:n], a.mass[:n]), Side(b.bins[:m], b.mass[:m])


def solve_levels(
    team: Team, ground: Ground, x: Cloud, y: Cloud, gap: float, is_finest: bool = True
) -> tuple[Level, int]:
    """Solve a coarser problem, and from it this one. Return it and its status."""
    level, start, cells = Level(team, ground, x, y, gap), None, (1, 1)
    if max(level.n, level.m) > _COARSEST:
        cells = _CELL if 2 * level.n > level.m else 1, _CELL if 2 * level.m > level.n else 1
        x, y = (
            cloud.merged(cell, ground.kind == ANGLE)
            for cloud, cell in zip((x, y), cells, strict=True)
        )
        share = _COARSE_SHARE if is_finest else 1
        coarse, _ = solve_levels(team, ground, x, y, gap * share, False)
        start, level.pivots = Start(y, -coarse.tree.price[coarse.n :], coarse.arcs()), coarse.pivots
    outcome = level.solve(start, cells, is_finest)
    if any(level.block.reservoirs) and outcome == status.SOLVED:
        level.cost = recount(level.tree, level.a, level.b)
    return level, outcome
