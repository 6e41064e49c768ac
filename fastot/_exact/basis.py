"""The simplex on a large problem. Its loop runs in Python, and its steps are kernels."""

import numpy as np

from fastot._kernels.base import status
from fastot._kernels.base.types import Floats, Indices, Ints
from fastot._kernels.exact.large.network import greedy_forest, mend_flows, pick_arcs, plant
from fastot._kernels.exact.large.refine import ceiling_for, check_tree
from fastot._kernels.exact.simplex.optimum import LARGEST
from fastot._kernels.exact.simplex.pool import Pool
from fastot._kernels.exact.simplex.runs import pivot_by_tour
from fastot._kernels.exact.simplex.start import Forest
from fastot._kernels.exact.simplex.tree import Trail, Tree
from fastot._kernels.model.network import Network
from fastot._runtime.team import Stopped, Team, has_stopped, tell_left

FIRST_PICKS, LATER_PICKS = 6, 4  # arcs from each node, in one search
_POOL_ARCS = 20  # for each node; a larger pool is halved
_SMALLEST_REGION = 16  # nodes


def part(pool: Pool, which: np.ndarray | slice) -> Pool:
    return Pool(pool.row[which], pool.column[which], pool.cost[which])


def _regions(rows: Indices) -> Ints:
    """The runs of sorted `rows` that are near each other, from small regions to large ones.

    A first basis errs mostly within small regions. Mending those first takes a third of the pivots,
    and these go round short cycles that stay in the cache.
    """
    regions, size, n = [np.empty((0, 2), np.int64)], _SMALLEST_REGION, int(rows.max(initial=0))
    while 2 * size <= n + 1:
        edges = rows.searchsorted(np.arange(0, n + 1 + size, size, dtype=np.uint32))
        regions.append(np.stack([edges[:-1], edges[1:]], axis=1))
        size *= 4
    return np.concatenate(regions)


class Basis:
    """A tree over nodes with this `supply`. A subclass plants it, and knows all arcs.

    A node's `weight` is the mass from which its supply was rounded.
    """

    floor = 0.0  # of the ceiling
    largest, noise = np.inf, 0.0  # as in `check_optimum`

    def __init__(self, team: Team, n_rows: int, supply: Floats, weight: Floats) -> None:
        self.team, self.supply, self.size = team, supply, supply.size
        links, values = np.empty((4, self.size), np.uint32), np.zeros((4, self.size))
        self.tree = Tree._make([n_rows, *links, *values, supply, weight])
        self.trail = Trail(*np.empty((3, self.size), np.uint32), *np.empty((2, self.size)))
        self.ceiling, self.lowered_at, self.cost, self.pivots = LARGEST, np.inf, 0.0, 0

    def violated(self, as_tail: Floats, as_head: Floats) -> Pool:
        """The best few arcs with a negative ``cost - as_tail + as_head``, if any."""
        raise NotImplementedError

    def _new_forest(self, arcs: int) -> Forest:
        """Room to build a tree from a pool of so many `arcs`."""
        ranking = np.empty(max(2 * arcs, 3 * self.size), np.uint32)
        return Forest._make([*np.empty((2, self.size)), *np.empty((6, self.size), "u4"), ranking])

    def _cap_absent_arcs(self) -> None:
        if self.ceiling == LARGEST:
            self.ceiling = min(max(ceiling_for(self.tree.cost), self.floor), LARGEST)

    def _pivot(self, pool: Pool, regions: Ints) -> None:
        self.pivots += pivot_by_tour(self.team, self.tree, self.trail, pool, regions, self.ceiling)
        if has_stopped(self.team):
            raise Stopped

    def _is_close(self, found: Pool) -> bool:
        """Whether to stop at this plan, although these arcs would improve it."""
        return False

    def _check(self) -> int:
        """The status of a tree that no arc improves under its ceiling."""
        outcome, self.cost, ceiling, self.lowered_at = check_tree(
            self.tree, self.trail, self.ceiling, self.lowered_at, self.largest, self.noise
        )
        self.ceiling = max(ceiling, self.floor)  # A lower one could close a negative cycle.
        return outcome

    def pivot_locally(self, pool: Pool, rank: Indices | None = None) -> None:
        """Neighbours are near in their `rank`; or else in the pool, which is sorted by its rows."""
        if rank is not None:
            pool = part(pool, rank[pool.row].argsort(kind="stable"))
        self._pivot(pool, _regions(pool.row if rank is None else rank[pool.row]))

    def optimise(self, pool: Pool, reports: bool) -> int:
        """Pivot on the pool and refill it, until the tree is certified. Return the status."""
        price, rng, outcome = self.tree.price, np.random.default_rng(0), status.NOT_CONVERGED
        while outcome == status.NOT_CONVERGED:
            count = pool.cost.size
            pool = part(pool, rng.permutation(count))  # Each batch then samples the whole problem.
            self._pivot(pool, np.array([[0, count]], np.int64))
            # The search errs on the side of feasibility: what it finds is negative for certain.
            found = self.violated(price - 4 * self.tree.slack, price + 4 * self.tree.slack)
            if reports:
                tell_left(self.team, found.cost.size / (LATER_PICKS * self.size))
            if not found.cost.size:
                outcome = self._check()
            elif self._is_close(found):
                outcome = status.SOLVED
            elif count > _POOL_ARCS * self.size:
                reduced = pool.cost - price[pool.row] + price[pool.column]
                pool = part(pool, np.argpartition(reduced, count // 2)[: count // 2])
            pool = Pool._make(np.r_[old, new] for old, new in zip(pool, found, strict=True))
        return outcome


class Flow(Basis):
    """The cheapest flow on a network. No cost exceeds `largest` in size, or is below ``-floor``."""

    def __init__(
        self,
        team: Team,
        network: Network,
        supply: Floats,
        weight: Floats,
        largest: float,
        floor: float = 0.0,
    ) -> None:
        super().__init__(team, 0, supply, weight)
        self.network, self.largest, self.floor = network, float(largest), floor

    def best(self, as_tail: Floats, as_head: Floats, most: int, below: float) -> Pool:
        """See `pick_arcs`."""
        room = most * self.network.starts.size + self.size
        out = Pool(np.empty(room, np.uint32), np.empty(room, np.uint32), np.empty(room))
        return part(out, slice(pick_arcs(self.network, as_tail, as_head, most, below, out)))

    def violated(self, as_tail: Floats, as_head: Floats) -> Pool:
        return self.best(as_tail, as_head, LATER_PICKS, 0.0)

    def plant(self, edges: Indices, order: np.ndarray) -> None:
        """See `network.plant`."""
        self.tree.order[:] = order
        plant(self.network, self.tree, self._new_forest(0), np.ascontiguousarray(edges, np.uint32))
        self._cap_absent_arcs()

    def plant_greedily(self, price: Floats) -> Pool:
        """Start from the best arcs at these prices, from rows to columns, and return them."""
        self.tree.price[:] = price
        pool = self.best(price, price, FIRST_PICKS, np.inf)
        count = greedy_forest(self.tree, pool, forest := self._new_forest(pool.cost.size))
        edges = np.array([forest.row[:count], forest.column[:count]])
        self.plant(edges, np.argsort(forest.left == 0, kind="stable"))
        return pool

    def _check(self) -> int:
        if mend_flows(self.network, self.tree):
            self._cap_absent_arcs()
            return status.NOT_CONVERGED
        return super()._check()

    def arcs(self) -> tuple[Ints, Ints, Floats]:
        """The tails, heads and flows of the tree's arcs that carry mass."""
        nodes = np.flatnonzero(np.abs(self.tree.flow) > 5e-324)
        parents, flow = self.tree.parent[nodes].astype(np.int64), self.tree.flow[nodes]
        return np.where(flow > 0, nodes, parents), np.where(flow > 0, parents, nodes), np.abs(flow)

    def overfull(self) -> Ints:
        """If no flow exists: nodes whose supply is more than all that they reach can take."""
        from scipy.sparse import csr_array
        from scipy.sparse.csgraph import breadth_first_order

        tails, heads, flow = self.arcs()
        stuck = self.tree.cost[np.where(self.tree.parent[tails] == heads, tails, heads)] == np.inf
        left = np.bincount(tails, flow * stuck, self.size)
        left -= np.bincount(heads, flow * stuck, self.size)
        # Mass can go on along any arc, or take the place of what has come along one.
        degrees = self.network.stops - self.network.starts
        sources = np.r_[np.arange(degrees.size).repeat(degrees), heads[~stuck]]
        targets = np.r_[self.network.heads, tails[~stuck]]
        ways = csr_array((np.ones(sources.size), (sources, targets)), (self.size, self.size))
        reached = breadth_first_order(ways, left.argmax(), return_predecessors=False)
        return reached[self.supply[reached] > 0]
