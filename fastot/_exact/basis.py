"""The simplex on a large problem. Its loop runs in Python, and its steps are kernels."""

import numpy as np

from fastot._kernels.base import status
from fastot._kernels.base.types import Floats, Indices, Ints
from fastot._kernels.exact.large.network import greedy_edges, pick_arcs, plant, recount_flows
from fastot._kernels.exact.large.refine import check_level, drop_rounding
from fastot._kernels.exact.simplex.pool import Pool
from fastot._kernels.exact.simplex.simplex import LARGEST
from fastot._kernels.exact.simplex.tour import pivot_by_tour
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
    """A tree over nodes of the weights `a` and `b`. A subclass plants it, and knows all arcs."""

    floor = 0.0  # of the ceiling

    def __init__(self, team: Team, n_rows: int, a: Floats, b: Floats) -> None:
        self.team, self.a, self.b, self.size = team, a, b, a.size + b.size
        self.tree = Tree(n_rows, *np.empty((4, self.size), np.uint32), *np.zeros((3, self.size)))
        self.trail, self.slack = Trail(*np.empty((3, self.size), np.uint32)), np.empty(self.size)
        self.ceiling, self.lowered_at, self.cost, self.pivots = LARGEST, np.inf, 0.0, 0

    def violated(self, as_tail: Floats, as_head: Floats) -> Pool:
        """The best few arcs with a negative ``cost - as_tail + as_head``, if any."""
        raise NotImplementedError

    def _cap_absent_arcs(self) -> None:
        costs = np.abs(self.tree.cost)
        if (is_absent := costs == np.inf).any() and self.ceiling == LARGEST:
            self.ceiling = min(max(4 * (costs[~is_absent].max() or 0.25), self.floor), LARGEST)

    def _pivot(self, pool: Pool, regions: Ints) -> None:
        tree, trail = self.tree, self.trail
        self.pivots += pivot_by_tour(
            self.team, tree, trail, pool, regions, self.ceiling, self.slack
        )
        if has_stopped(self.team):
            raise Stopped

    def _is_close(self, found: Pool) -> bool:
        """Whether to stop at this plan, although these arcs would improve it."""
        return False

    def _check(self) -> int:
        """The status of a tree that no arc improves under its ceiling."""
        verdict = check_level(self.tree, self.a, self.b, self.ceiling, self.lowered_at)
        outcome, self.cost, self.ceiling, self.lowered_at = verdict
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
            found = self.violated(price - 4 * self.slack, price + 4 * self.slack)
            if reports:
                tell_left(self.team, found.cost.size / (LATER_PICKS * self.size))
            if not found.cost.size:
                outcome = self._check()
            elif self._is_close(found):
                outcome = status.SOLVED
            elif count > _POOL_ARCS * self.size:
                reduced = pool.cost - price[pool.row] + price[pool.column]
                pool = part(pool, np.argpartition(reduced, count // 2)[: count // 2])
            pool = Pool._make(np.concatenate([pool[k], found[k]]) for k in range(3))
        return outcome


class Flow(Basis):
    """The cheapest flow on a network, with this `supply` leaving each node.

    A node's `weight` is the mass from which its supply was rounded. No cost exceeds `largest` in
    size, and none is below ``-floor``.
    """

    noise = 0.0  # as in `without_rounding`

    def __init__(
        self,
        team: Team,
        network: Network,
        supply: Floats,
        weight: Floats,
        largest: float,
        floor: float = 0.0,
    ) -> None:
        super().__init__(team, 0, weight, weight[:0])
        self.network, self.supply, self.largest, self.floor = network, supply, largest, floor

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
        plant(self.network, self.tree, self.supply, self.a, np.ascontiguousarray(edges, np.uint32))
        self._cap_absent_arcs()

    def plant_greedily(self, price: Floats) -> Pool:
        """Start from the best arcs at these prices, from rows to columns, and return them."""
        self.tree.price[:] = price
        pool = self.best(price, price, FIRST_PICKS, np.inf)
        edges, left = np.empty((2, self.size), np.uint32), np.empty(self.size)
        count = greedy_edges(self.tree, self.trail, pool, self.a, edges, left)
        self.plant(edges[:, :count], np.argsort(left == 0, kind="stable"))
        return pool

    def _check(self) -> int:
        if recount_flows(self.network, self.tree, self.supply, self.a):
            self._cap_absent_arcs()
            return status.NOT_CONVERGED
        ceiling, outcome = self.ceiling, super()._check()
        if self.cost == np.inf and ceiling > 4 * self.size * self.largest:  # above every path
            self.cost = drop_rounding(self.tree, self.a, self.supply, ceiling, self.noise)
            self.ceiling, outcome = (
                ceiling,
                status.SOLVED if self.cost < np.inf else status.INFEASIBLE,
            )
        self.ceiling = max(self.ceiling, self.floor)  # A lower one could close a negative cycle.
        return outcome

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
        left = np.bincount(tails, flow * stuck, self.size) - np.bincount(
            heads, flow * stuck, self.size
        )
        # Mass can go on along any arc, or take the place of what has come along one.
        starts, stops, onward, _ = self.network
        ends = (
            np.r_[np.arange(starts.size).repeat(stops - starts), heads[~stuck]],
            np.r_[onward, tails[~stuck]],
        )
        ways = csr_array((np.ones(ends[0].size), ends), (self.size, self.size))
        reached = breadth_first_order(ways, left.argmax(), return_predecessors=False)
        return reached[self.supply[reached] > 0]
