"""What every exact solution offers, from its few arcs and the potentials at their ends."""

import abc
import math
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from fastot._exact.c_transform import cheapest
from fastot._kernels.base.types import Floats, Indices, Ints, Records
from fastot._kernels.exact.large.paths import route
from fastot._kernels.exact.simplex.completion import NOWHERE, Completion, complete
from fastot._kernels.exact.simplex.plan import write_flows
from fastot._kernels.model.solvers import MOST
from fastot._model.geometry import Geometry
from fastot._model.networks import GraphGeometry, MoveGeometry, network_of, of_entries
from fastot._model.point_sets import from_new_points
from fastot._model.transport import Solution, other_bins
from fastot._runtime import threads

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass
class Vertex(Solution):
    """An optimal plan with fewer arcs than bins."""

    cancelled: bool  # whether the shared mass stayed in place, and the solver moved only the rest

    @abc.abstractmethod
    def _moves(self) -> tuple[Indices, Indices, Floats]:
        """The solver's arcs: their source bins, target bins and flows at unit mass."""

    @abc.abstractmethod
    def prices(self) -> tuple[Indices, Floats, Indices, Floats]:
        """The solver's source bins and their f, then its target bins and their g, over `unit`."""

    @property
    def moved(self) -> float:
        """The plan's mass."""
        return self.problem.totals[0]

    def arcs(self) -> tuple[Indices, Indices, Floats]:
        """The plan's source bins, target bins and positive flows at unit mass."""
        rows, columns, flow = self._moves()
        if self.cancelled:
            a, b = self.problem.a, self.problem.b
            both, in_a, in_b = np.intersect1d(a.bins, b.bins, True, return_indices=True)
            rows, columns = np.r_[rows, both], np.r_[columns, both]
            flow = np.r_[flow, np.minimum(a.mass[in_a], b.mass[in_b])]
        used = flow > 0
        return rows[used], columns[used], flow[used]

    def dense(self) -> Floats:
        rows, columns, flow = self.arcs()
        plan = np.zeros(self.shape)
        plan[rows, columns] = flow * self.moved
        return plan

    def sparse(self) -> "csr_array":
        rows, columns, flow = self.arcs()
        return of_entries(flow * self.moved, rows, columns, self.shape)

    def bound(self) -> float:
        (f, g), a, b = self.potentials(), self.problem.a, self.problem.b
        return self.moved * math.fsum(np.r_[a.mass * f[a.bins], b.mass * g[b.bins]])

    def bin_costs(self) -> tuple[Floats, Floats]:
        rows, columns, flow = self.arcs()
        paid = self._arc_costs(rows, columns) * (flow * self.moved) if flow.size else flow
        n, m = self.shape
        return np.bincount(rows, paid, n).astype(float), np.bincount(columns, paid, m).astype(float)

    def _arc_costs(self, rows: Indices, columns: Indices) -> Floats:
        """Those of the plan's `arcs`."""
        geometry = self.problem.geometry
        if geometry.form == "graph":
            return self._tight_costs(rows, columns)
        if isinstance(geometry, MoveGeometry):
            return np.asarray(geometry.matrix[rows, columns]).ravel()
        geometry.verify()
        if geometry.axes:
            return geometry.arc_costs(rows, columns) * geometry.unit
        return geometry.ground.x[rows, columns]

    def _tight_costs(self, rows: Indices, columns: Indices) -> Floats:
        """Where costs are not at hand: on the plan's arcs, they are the sums of the potentials."""
        f, g = self.potentials()
        costs, noise = f[rows] + g[columns], 1e-15 * (np.abs(f[rows]) + np.abs(g[columns]))
        costs[np.abs(costs) <= noise] = 0.0
        if costs.any() and noise.max() > 1e-6 * np.quantile(abs(costs[costs != 0]), 0.1):
            raise ValueError(
                "this result has no costs but its potentials, in which a huge cost drowns the "
                "others; call emd on an array of these costs for its bin_costs"
            )
        return costs

    def flow(self) -> "csr_array":
        graph = self.problem.geometry
        if not isinstance(graph, GraphGeometry):
            return super().flow()
        # Each search starts on the side with fewer bins.
        plan, flow = self.sparse(), graph.matrix.copy()
        if backwards := self.problem.b.bins.size < self.problem.a.bins.size:
            plan, flow = plan.T.tocsr(), flow.T.tocsr()
        flow.data = np.zeros(flow.nnz)
        edges = graph.back if backwards else graph.forth
        threads.run(lambda team: route(team, edges, network_of(plan), flow.data), 1)
        flow.eliminate_zeros()
        return flow.T.tocsr() if backwards else flow

    def potentials(self) -> tuple[Floats, Floats]:
        geometry, (n, m) = self.problem.geometry, self.shape
        f, g = np.zeros(n), np.zeros(m)
        rows, known_f, columns, known_g = self.prices()
        f[rows], g[columns] = known_f, known_g
        if self.cancelled:  # The c-transform is 1-Lipschitz, so it serves both sides everywhere.
            others = other_bins(np.r_[rows, columns], n)
            f[columns], f[others] = -known_g, cheapest(geometry, others, columns, known_g)[0]
            return f * geometry.unit, 0.0 - f * geometry.unit
        others = other_bins(rows, n)
        f[others] = np.nan_to_num(cheapest(geometry, others, columns, known_g)[0], posinf=0.0)
        others = other_bins(columns, m)
        least = cheapest(geometry, others, np.arange(n), f, backwards=True)[0]
        g[others] = np.nan_to_num(least, posinf=0.0)
        return f * geometry.unit, g * geometry.unit

    def mean(self, values: Floats, backwards: bool = False) -> Floats:
        from scipy.sparse import csr_array

        rows, columns, flow = self.arcs()
        n, m = self.shape
        rows, columns, n, m = (columns, rows, m, n) if backwards else (rows, columns, n, m)
        mass = np.bincount(rows, flow, n)
        means = csr_array((flow / mass[rows], (rows, columns)), (n, m)) @ values
        if (idle := np.flatnonzero(mass == 0)).size:
            where = self._partners(idle, backwards)
            means[idle] = np.where(where[:, None] == NOWHERE, np.nan, values[where])
        return means

    def mean_at(self, points: Floats, values: Floats, backwards: bool = False) -> Floats:
        """Potentials leave a source on ties between its targets and others, so the plan decides."""
        geometry, side = self.problem.geometry, self.problem.b if backwards else self.problem.a
        bins, mass, means = side.bins, side.mass, self.mean(values, backwards)
        ground = from_new_points(geometry, points, not backwards).ground
        new, sources = ground.x, ground.y
        if np.array_equal(new, sources):
            return means
        if geometry.has_repeats:  # A new point cannot tell equal sources apart.
            _, group = np.unique(sources[bins], axis=0, return_inverse=True)
            sums = np.zeros((bins.size, means.shape[1]))
            np.add.at(sums, group := group.ravel(), mass[:, None] * means[bins])
            means[bins] = sums[group] / np.bincount(group, mass)[group, None]
        distances, rows = Geometry(ground._replace(scale=1.0, power=1.0)), np.arange(len(new))
        least, nearest = cheapest(distances, rows, bins, np.zeros(bins.size))
        if (empty := other_bins(bins, len(sources))).size:  # These have a map of their own.
            to_empty, which = cheapest(distances, rows, empty, np.zeros(empty.size))
            nearest = np.where((to_empty == 0) & (least > 0), which, nearest)
        return means[nearest]

    def _partners(self, idle: np.ndarray, backwards: bool) -> Ints:
        """Where a vanishing mass would go from each of these source bins, or target bins."""
        geometry = self.problem.geometry
        targets = (self.problem.a if backwards else self.problem.b).bins
        if not targets.size:
            return np.full(idle.size, NOWHERE)
        g = self.potentials()[not backwards][targets] / geometry.unit
        least, where = cheapest(geometry, idle, targets, g, backwards=backwards)
        return np.where(np.isfinite(least), where.astype(np.int64), NOWHERE)


@dataclass
class OptimalTree(Vertex):
    """An optimal basis. Each node has its arc to its parent; the first `n_rows` nodes are rows."""

    _stored_as = "tree"
    _version = 3
    n_rows: int
    nodes: Records  # of TREE_NODE
    # The fields of a `Completion`, once the tree has let its costs go.
    completion: tuple[Floats, Ints] | None = field(default=None, kw_only=True)
    paid: Floats | None = field(default=None, kw_only=True)  # the costs of its `arcs`, likewise

    def _arc_costs(self, rows: Indices, columns: Indices) -> Floats:
        if self.completion is None:
            return super()._arc_costs(rows, columns)
        return self._tight_costs(rows, columns) if self.paid is None else self.paid

    def detached(self) -> "OptimalTree":
        if not (self.problem.a.bins.size and self.problem.b.bins.size):
            return self
        geometry, sizes = self.problem.geometry, [(self.n_rows, self.nodes.size - self.n_rows)]
        found = completions(geometry.ground.x[None], [geometry.unit], self.nodes[None], sizes)
        problem = self.problem._replace(geometry=geometry.without_costs())
        paid = geometry.ground.x[self.arcs()[:2]]
        return replace(self, problem=problem, completion=(found[0][0], found[1][0]), paid=paid)

    def potentials(self) -> tuple[Floats, Floats]:
        if self.completion is None:
            return super().potentials()
        both = self.completion[0] * self.problem.geometry.unit
        return both[: self.shape[0]], both[self.shape[0] :]

    def _partners(self, idle: np.ndarray, backwards: bool) -> Ints:
        if self.completion is None:
            return super()._partners(idle, backwards)
        return self.completion[1][idle + backwards * self.shape[0]]

    def _moves(self) -> tuple[Indices, Indices, Floats]:
        own, parent, n = self.nodes["bin"], self.nodes["parent"], self.n_rows
        rows, columns = np.concatenate([own[:n], parent[n:]]), np.concatenate([parent[:n], own[n:]])
        return rows, columns, self.nodes["flow"]

    def dense(self) -> Floats:
        if self.cancelled:
            return super().dense()
        plan = np.zeros(self.shape)
        write_flows(self.nodes, self.n_rows, self.moved, plan)
        return plan

    def prices(self) -> tuple[Indices, Floats, Indices, Floats]:
        bins, potentials, n = self.nodes["bin"].copy(), self.nodes["potential"].copy(), self.n_rows
        return bins[:n], potentials[:n], bins[n:], potentials[n:]


@dataclass
class PartialTree(OptimalTree):
    """The same for a plan of a given `mass`, without the arcs of what stays behind."""

    _stored_as = "partial tree"
    mass: float

    @property
    def moved(self) -> float:
        return min(self.mass, *self.problem.totals)

    @property
    def falls_short(self) -> bool:
        """Whether less than `moved` could move, so that the flows have a sum below 1."""
        return self.mass == MOST and self.moved > 0 and math.fsum(self.nodes["flow"]) < 1 - 1e-12

    def potentials(self) -> tuple[Floats, Floats]:
        a, b = self.problem.a, self.problem.b
        if not (a.bins.size and b.bins.size):
            return np.zeros(self.shape[0]), np.zeros(self.shape[1])
        f, g = super().potentials()
        # An empty bin's potential may not pass that of a bin with weight to spare.
        return np.minimum(f, f[a.bins].max()), np.minimum(g, g[b.bins].max())

    def bound(self) -> float:
        (f, g), problem = self.potentials(), self.problem
        if not (moved := self.moved * (math.fsum(self.nodes["flow"]) if self.mass == MOST else 1)):
            return 0.0
        saved = [
            total * side.mass * (own.max() - own[side.bins])
            for total, side, own in zip(problem.totals, (problem.a, problem.b), (f, g), strict=True)
        ]
        return moved * (f.max() + g.max()) - math.fsum(np.concatenate(saved))


@dataclass
class PricedTree(OptimalTree):
    """The same where mass may stay at its prices. No potential exceeds the price of its bin."""

    _stored_as = "priced tree"
    _version = 1
    stays: tuple[Floats, Floats]  # the fields of the `Prices`

    @property
    def moved(self) -> float:
        return sum(self.problem.totals)

    def potentials(self) -> tuple[Floats, Floats]:
        geometry, (rows, known_f, columns, known_g) = self.problem.geometry, self.prices()
        if self.completion is not None:
            f, g = map(np.minimum, np.split(self.completion[0], [self.shape[0]]), self.stays)
            return f * geometry.unit, g * geometry.unit
        f, g = (side.copy() for side in self.stays)
        f[rows], g[columns] = known_f, known_g
        for own, known, other, others in (f, rows, g, columns), (g, columns, f, np.arange(f.size)):
            if others.size:
                empty = other_bins(known, own.size)
                least = cheapest(geometry, empty, others, other[others], backwards=own is g)[0]
                own[empty] = np.minimum(own[empty], least)
            own[own == np.inf] = 0.0
        return f * geometry.unit, g * geometry.unit

    def bound(self) -> float:
        (f, g), (_, a, b, totals) = self.potentials(), self.problem
        return math.fsum(np.r_[totals[0] * a.mass * f[a.bins], totals[1] * b.mass * g[b.bins]])


def completions(
    costs: Floats, units: ArrayLike, nodes: Records, sizes: ArrayLike
) -> tuple[Floats, Ints]:
    """The fields of a `Completion`, with a row for each of a stack of matrices and its tree."""
    shape = len(costs), costs.shape[1] + costs.shape[2]
    out = Completion(np.empty(shape), np.empty(shape, np.int64))
    complete(costs, np.divide(1.0, units), nodes, np.array(sizes, np.int64, order="C"), out)
    return out[:]
