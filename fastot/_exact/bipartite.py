"""Two histograms as the nodes of a network, whose arcs all lead from a row to a column."""

import math

import numpy as np

from fastot._exact.basis import Basis
from fastot._kernels.base import status
from fastot._kernels.base.types import Floats, Ints, Records, frozen
from fastot._kernels.exact.lines.forest import write_forest
from fastot._kernels.exact.pair import PLENTY
from fastot._kernels.model.network import Network
from fastot._kernels.model.solvers import Account, Exact
from fastot._model.problem import Problem
from fastot._model.staying import Prices


class Bipartite:
    """The nodes are the n rows, then from `first` on the m columns. The mass that moves is 1.

    For a given `mass`, each side may end in a reservoir, as in `_kernels.exact.pair`. At `prices`,
    both do, and both masses together are 1.
    """

    def __init__(self, problem: Problem, mass: float, prices: Prices | None = None) -> None:
        self.a, self.b, totals = problem.a, problem.b, problem.totals
        self.n, self.m = self.a.bins.size, self.b.bins.size
        self.moved, self.is_priced = Exact(False, mass).unit_mass(totals), prices is not None
        a, b, self.is_capped = self.a.mass, self.b.mass, False
        # The cost of the arc from each row to a reservoir, and from one to each column.
        self.stays = np.zeros(self.n), np.zeros(self.m)
        if prices is not None:
            a_share, b_share = np.divide(totals, self.moved)
            a, b = np.r_[a * a_share, b_share], np.r_[b * b_share, a_share]
            self.stays = prices.x[self.a.bins], np.r_[prices.y[self.b.bins], 0.0]
        elif mass < math.inf:
            self.is_capped = max(a.max() * totals[0], b.max() * totals[1]) > PLENTY * self.moved
            (a, a_surplus), (b, b_surplus) = self._capped(a, totals[0]), self._capped(b, totals[1])
            a, b = np.r_[a, [b_surplus] * (b_surplus > 0)], np.r_[b, [a_surplus] * (a_surplus > 0)]
        self.first, self.weight = a.size, np.concatenate([a, b])
        self.supply = np.concatenate([a, -b])
        self.reservoirs = self.first > self.n, b.size > self.m
        self.columns = slice(self.first, self.first + self.m)

    def _capped(self, shares: Floats, total: float) -> tuple[Floats, float]:
        """A side's masses as shares of what moves, and what they hold beyond that."""
        mass = np.minimum(shares * (total / self.moved if self.moved else math.inf), PLENTY)
        return mass, math.fsum(mass) - 1 if total > self.moved else 0.0

    def network(self, moves: Network) -> Network:
        """The nodes' arcs, from the `moves` between the bins."""
        starts, stops, heads, costs = moves._replace(heads=moves.heads + np.uint32(self.first))
        if self.reservoirs[1]:
            heads, costs = (
                np.insert(heads, stops, self.columns.stop),
                np.insert(costs, stops, self.stays[0]),
            )
            starts, stops = starts + np.arange(self.n), stops + np.arange(1, self.n + 1)
        if self.reservoirs[0]:
            count = self.stays[1].size
            starts, stops = np.append(starts, heads.size), np.append(stops, heads.size + count)
            heads = np.append(heads, np.arange(self.first, self.first + count, dtype=np.uint32))
            costs = np.append(costs, self.stays[1])
        return Network(starts, stops, heads, costs)

    def prices(self, f: Floats, g: Floats) -> Floats:
        """Of all nodes, from the potentials of the bins."""
        if self.is_priced:
            return np.r_[np.minimum(f, self.stays[0]), 0.0, -np.minimum(g, self.stays[1][:-1]), 0.0]
        row, column = self.reservoirs
        return np.concatenate([f, [-g.max()] * row, -g, [f.max()] * column])

    def account(
        self, basis: Basis, outcome: int, arcs: tuple[Ints, Ints, Floats], nodes: Records
    ) -> Account:
        """Write a plan's `arcs` between nodes to the TREE_NODE records, less the reservoirs'."""
        n, m, price, (tails, heads, mass) = self.n, self.m, basis.tree.price, arcs
        if outcome == status.INFEASIBLE and self.moved == 0:  # No move is allowed, or needed.
            outcome, basis.cost, price, mass = status.SOLVED, 0.0, np.zeros(price.size), 0 * mass
        if outcome != status.SOLVED:
            return Account(outcome, 0.0, 0.0, 0.0, basis.pivots, n, m)
        served = np.bincount(np.r_[tails, heads], np.r_[mass, mass], basis.size)
        missed = np.abs(served - self.weight)
        real = (tails < n) & (heads < self.first + m) & (mass > 0)
        sides = frozen(self.a.bins), frozen(self.b.bins)
        write_forest(tails[real], heads[real] - self.first, mass[real], sides, nodes)
        f, g, cost = price[:n], -price[self.columns], basis.cost
        if self.is_priced:
            f, g, tree = f - price[-1], g + price[n], basis.tree
            children = np.where(tree.parent[tails] == heads, tails, heads)
            cost = (mass[real] * tree.cost[children[real]]).sum()
        nodes["potential"][: n + m] = np.concatenate([f, g])
        error = float(max(missed[: self.first].sum(), missed[self.first :].sum())) * (
            self.moved > 0
        )
        values = cost * self.moved, basis.cost * self.moved
        return Account(outcome, *values, error, basis.pivots, n, m)
