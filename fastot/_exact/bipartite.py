"""Two histograms as the nodes of a network, whose arcs all lead from a row to a column."""

import math

import numpy as np

from fastot._exact.basis import Basis
from fastot._kernels.base import status
from fastot._kernels.base.types import Floats, Ints, Records, frozen
from fastot._kernels.exact.lines.forest import write_forest
from fastot._kernels.exact.pair import PLENTY
from fastot._kernels.model.network import Network
from fastot._kernels.model.solvers import Account
from fastot._model.problem import Problem


class Bipartite:
    """The nodes are the n rows, then from `first` on the m columns. The mass that moves is 1.

    For a given `mass`, each side may end in a reservoir, as in `_kernels.exact.pair`.
    """

    def __init__(self, problem: Problem, mass: float) -> None:
        self.a, self.b, totals = problem.a, problem.b, problem.totals
        self.n, self.m = self.a.bins.size, self.b.bins.size
        self.moved = totals[0] if mass == math.inf else min(mass, *totals)
        a, b, self.is_capped = self.a.mass, self.b.mass, False
        if mass < math.inf:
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
            heads, costs = np.insert(heads, stops, self.columns.stop), np.insert(costs, stops, 0.0)
            starts, stops = starts + np.arange(self.n), stops + np.arange(1, self.n + 1)
        if self.reservoirs[0]:
            starts, stops = np.append(starts, heads.size), np.append(stops, heads.size + self.m)
            heads = np.append(heads, np.arange(self.first, self.first + self.m, dtype=np.uint32))
            costs = np.append(costs, np.zeros(self.m))
        return Network(starts, stops, heads, costs)

    def prices(self, f: Floats, g: Floats) -> Floats:
        """Of all nodes, from the potentials of the bins."""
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
        nodes["potential"][: n + m] = np.concatenate([price[:n], -price[self.columns]])
        cost = basis.cost * self.moved
        error = max(missed[: self.first].sum(), missed[self.first :].sum())
        return Account(outcome, cost, cost, float(error) * (self.moved > 0), basis.pivots, n, m)
