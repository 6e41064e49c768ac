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
from fastot._kernels.exact.pair import FAINT
from fastot._kernels.exact.simplex.optimum import LARGEST
from fastot._kernels.exact.simplex.pool import Pool
from fastot._kernels.exact.simplex.start import Quotas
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
    prices: Floats  # of a unit that stays at each point, or empty

    def merged(self, cell: int, on_sphere: bool) -> "Cloud":
        if cell == 1:
            return self
        own, reservoir = np.split(self.mass, [len(self.points)])
        starts = np.arange(0, own.size, cell)
        mass = np.add.reduceat(own, starts)
        shares = own / mass.repeat(cell)[: own.size]
        centres = np.add.reduceat(self.points * shares[:, None], starts)
        if on_sphere:
            centres[np.linalg.norm(centres, axis=1) < 1e-9] = 1.0
            centres /= np.linalg.norm(centres, axis=1, keepdims=True)
        prices = np.minimum.reduceat(self.prices, starts) if self.prices.size else self.prices
        if self.prices.size:  # A cell may stay if any of its points may.
            means = np.add.reduceat(self.prices * shares, starts)
            prices = np.where(means < np.inf, means, prices)
        return Cloud(frozen(centres), np.append(mass, reservoir), prices)

    @property
    def stays(self) -> Floats | float:
        """The costs between its points and the other side's reservoir."""
        return self.prices if self.prices.size else 0.0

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

    reports = True  # its progress

    def __init__(self, team: Team, ground: Ground, x: Cloud, y: Cloud, gap: float) -> None:
        self.clouds, self.gap, self.n, self.m = (x, y), gap, x.mass.size, y.mass.size
        super().__init__(team, self.n, np.r_[x.mass, -y.mass], np.r_[x.mass, y.mass])
        ground = ground._replace(x_prices=frozen(x.prices), y_prices=frozen(y.prices))
        self.ground, none = ground._replace(x=x.points, y=y.points), np.empty(0)
        rows, columns = np.arange(self.n, dtype="u4"), np.arange(self.m, dtype="u4")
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
        pool = Pool(rows.astype("u4"), (columns + self.n).astype("u4"), np.empty(keys.size))
        measure_arcs(self.block, pool)
        return pool

    def _transform(self, side: int, other: Cloud, g: Floats) -> Floats:
        """The c-transform onto the rows, or the columns, of a potential on the `other` side."""
        own, real = self.clouds[side], g[: len(other.points)]
        least, _ = search(self.team, self.ground._replace(x=own.points, y=other.points), real)
        spare = g[real.size :].max(initial=-np.inf)
        least, last = np.minimum(least.ravel(), own.stays - spare), (other.stays - real).min()
        last = min(last, -spare) if own.prices.size else last
        return np.append(least, [last] * (own.mass.size - least.size))

    def _best(self, f: Floats, g: Floats, count: int, below: float) -> Ints:
        """The keys of the best few arcs of each row and column, if reduced to under `below`."""
        (x, y), keys, searches = (cloud.points for cloud in self.clouds), [], True
        if self.ground.x_prices.size and -f[-1] - g[-1] < below:  # between the reservoirs
            keys.append(np.array([self.n * self.m - 1]))
        sides = (x, y, (f, g), (self.m, 1)), (y, x, (g, f), (1, self.m))
        for cloud, (own, other, prices, steps) in zip(self.clouds, sides, strict=True):
            limit, (real, spare) = prices[0][: len(own)] + below, np.split(prices[1], [len(other)])
            if spare.size:
                keys.append(
                    np.flatnonzero(cloud.stays - spare < limit) * steps[0] + len(other) * steps[1]
                )
            if searches:  # If no row has such an arc, no column has.
                ground = self.ground._replace(x=own, y=other)
                least, where = search(self.team, ground, real, count, limit)
                bins, rank = np.nonzero(least < limit[:, None])
                keys.append(bins * steps[0] + where[bins, rank].astype(np.int64) * steps[1])
                searches = bins.size > 0
        return _distinct(np.concatenate(keys))

    def _plant(self, pool: Pool, owner: np.ndarray, quota: Floats) -> None:
        """Build a basis on the pool. An arc whose `owner` is past the last quota gets no mass."""
        quotas = Quotas(owner.astype(np.uint32), np.append(quota, 0.0))
        split_plan(self.block, self.tree, pool, self._new_forest(owner.size), quotas)
        self.ceiling = LARGEST
        self._cap_absent_arcs()

    def _split(self, coarse: Start, cells: tuple[int, int], best: Ints) -> None:
        """The arcs between the parts of each coarse arc's ends carry its flow.

        The `best` arcs have no quota: they only join the forest up.
        """
        rows, columns, quota = coarse.arcs
        origin, i, j = np.indices((quota.size, *cells)).reshape(3, -1)
        i = self.clouds[0].parts(rows[origin], i, cells[0])
        j = self.clouds[1].parts(columns[origin], j, cells[1])
        exists = (i >= 0) & (j >= 0)
        pool = self._pool(np.concatenate([(i * self.m + j)[exists], best]))
        owner = np.concatenate([origin[exists], np.full(best.size, quota.size)])
        if not (is_useful := pool.cost < np.inf).all():  # between reservoirs
            pool, owner = part(pool, is_useful), owner[is_useful]
        self._plant(pool, owner, quota)

    def _finish(self, best: Ints) -> int:
        self.pivot_locally(pool := self._pool(best))
        if self.gap and self._settles():
            return status.SOLVED
        return self.optimise(pool, self.reports and not self.gap)

    def solve_coarsest(self) -> int:
        """Start from a greedy plan on all arcs. Return the status."""
        best = self._best(np.zeros(self.n), np.zeros(self.m), FIRST_PICKS, np.inf)
        pool = self._pool(np.r_[np.arange(self.n * self.m), best])
        self._plant(pool, np.arange(pool.cost.size) >= self.n * self.m, np.array([np.inf]))
        return self._finish(best)

    def solve(self, coarse: Start, cells: tuple[int, int]) -> int:
        """Start from a plan between points that merge `cells`. Return the status."""
        f = self._transform(0, coarse.targets, coarse.g)
        g = self._transform(1, self.clouds[0], f)
        if self.gap:
            f = self._transform(0, self.clouds[1], g)
            self.bound, self.proof = self._dual(f, g), (f, g)
            self.tree.price[:] = np.concatenate([f, -g])
            self._split(coarse, cells, np.empty(0, np.int64))
            if self._settles():
                return status.SOLVED
        self.tree.price[:] = np.concatenate([f, -g])
        self._split(coarse, cells, best := self._best(f, g, FIRST_PICKS, np.inf))
        return self._finish(best)

    def resume(self, start: Start) -> int:
        """`solve`, from a plan between the same masses. Its g is close, so one search will do."""
        least, where = search(self.team, self.ground, start.g, _RESUMED_PICKS)
        best = (np.arange(self.n, dtype=np.int64)[:, None] * self.m + where).ravel()
        self.tree.price[:] = np.concatenate([least[:, 0], -start.g])
        self._split(start, (1, 1), best)
        return self.optimise(self._pool(best), True)

    def violated(self, as_tail: Floats, as_head: Floats) -> Pool:
        return self._pool(self._best(as_tail[: self.n], -as_head[self.n :], LATER_PICKS, 0.0))

    def _dual(self, f: Floats, g: Floats) -> float:
        return float((self.clouds[0].mass * f).sum() + (self.clouds[1].mass * g).sum())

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
        rounding = 2.0**-44 * self._dual(np.abs(f), np.abs(g))
        excess = cost - self.bound + rounding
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
    level = Level(team, ground, x, y, gap)
    level.reports = is_finest
    if max(level.n, level.m) <= _COARSEST:
        outcome = level.solve_coarsest()
    else:
        cells = _CELL if 2 * level.n > level.m else 1, _CELL if 2 * level.m > level.n else 1
        x, y = x.merged(cells[0], ground.kind == ANGLE), y.merged(cells[1], ground.kind == ANGLE)
        share = _COARSE_SHARE if is_finest else 1
        coarse, _ = solve_levels(team, ground, x, y, gap * share, False)
        level.pivots = coarse.pivots
        outcome = level.solve(Start(y, -coarse.tree.price[coarse.n :], coarse.arcs()), cells)
    is_faint = ((level.tree.flow > 0) & (level.tree.flow < FAINT)).any()
    if (is_faint or any(level.block.reservoirs)) and outcome == status.SOLVED:
        level.cost = recount(level.tree, level.trail)
    return level, outcome
