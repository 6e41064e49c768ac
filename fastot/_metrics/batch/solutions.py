"""The solutions of a batch. Each is that of a single solve, but dense plans are built together."""

import abc
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from fastot._entropic.solution import GibbsPlan, softmin
from fastot._exact.solution import OptimalTree, PartialTree, PricedTree, completions
from fastot._kernels.base.types import Bools, Floats, Ints, Records
from fastot._kernels.model.ground import Side
from fastot._kernels.model.solvers import Entropic
from fastot._model.collection import Collection
from fastot._model.cost_arrays import Stack
from fastot._model.problem import Problem
from fastot._model.transport import Solution
from fastot._stored import State, Stored

_CHUNK_ENTRIES = 1 << 16  # of plans that are built together, within the CPU's cache
Stays = tuple[Floats, Floats]  # the `Prices` of each problem


def _item(side: Collection, k: int) -> tuple[Side, float]:
    k %= len(side)
    part = slice(side.starts[k], side.starts[k + 1])
    return Side(side.bins[part], side.shares[part]), float(side.totals[k])


@dataclass
class Solutions(Stored, abc.ABC):
    """Row k of `nodes` has problem k's sources, then its targets, and then padding."""

    stack: Stack
    a: Collection  # A side with a single item shares it among all problems.
    b: Collection
    n_rows: Ints
    n_columns: Ints
    nodes: Records

    @abc.abstractmethod
    def __getitem__(self, k: int) -> Solution: ...

    @abc.abstractmethod
    def _dense(self, part: slice) -> Floats: ...

    def detached(self) -> "Solutions":
        """As `Solution.detached`."""
        return self

    def _one(self, k: int, balanced: bool) -> tuple[Problem, Records]:
        (a, a_total), (b, b_total) = _item(self.a, k), _item(self.b, k)
        problem = Problem(self.stack[k], a, b, (a_total, a_total if balanced else b_total))
        problem.geometry.labels = self.a.item_labels, self.b.item_labels
        return problem, self.nodes[k, : self.n_rows[k] + self.n_columns[k]]

    def _roles(self, part: slice) -> tuple[Bools, Bools]:
        """Which nodes of these problems are rows, and which are columns."""
        places, n = np.arange(self.nodes.shape[1]), self.n_rows[part, None]
        return places < n, (places >= n) & (places < n + self.n_columns[part, None])

    def by_bin(self, part: slice, name: str, *absent: float) -> list[Floats]:
        """A field of the nodes, at the sources' bins and at the targets'."""
        nodes, sides = self.nodes[part], []
        sizes = self.stack.costs.shape[1:]
        for role, size, fill in zip(self._roles(part), sizes, absent, strict=True):
            sides.append(np.full((len(nodes), size), fill))
            sides[-1][role.nonzero()[0], nodes["bin"][role]] = nodes[name][role]
        return sides

    def plans(self) -> Iterator[tuple[slice, Floats]]:
        """Yield (some problems, their dense plans)."""
        count, n, m = self.stack.costs.shape
        height = max(1, _CHUNK_ENTRIES // (n * m))
        for first in range(0, count, height):
            part = slice(first, first + height)
            yield part, self._dense(part)

    def _state(self) -> State:
        self.stack.verify()
        return super()._state() | {"stack": self.stack.stored()}

    def _restore(self, state: State) -> None:
        super()._restore(state | {"stack": Stack.restored(state["stack"])})


@dataclass
class Trees(Solutions):
    _stored_as = "trees"
    _version = 2
    completion: tuple[Floats, Ints] | None = field(
        default=None, kw_only=True
    )  # as in `OptimalTree`

    def detached(self) -> "Trees":
        stack, sizes = self.stack, np.c_[self.n_rows, self.n_columns]
        found = completions(stack.costs, stack.surveys["unit"], self.nodes, sizes)
        return replace(self, stack=stack.without_costs(), completion=found)

    def _completion(self, k: int) -> tuple[Floats, Ints] | None:
        return None if self.completion is None else (self.completion[0][k], self.completion[1][k])

    def __getitem__(self, k: int) -> Solution:
        problem, nodes = self._one(k, True)
        return OptimalTree(
            problem, False, int(self.n_rows[k]), nodes, completion=self._completion(k)
        )

    @property
    def _moved(self) -> Floats:
        return self.a.totals

    def _dense(self, part: slice) -> Floats:
        nodes, (is_row, is_column) = self.nodes[part], self._roles(part)
        used = (is_row | is_column) & (nodes["flow"] > 0)
        k, is_row = used.nonzero()[0], is_row[used]
        own, parent, flow = (nodes[name][used] for name in ("bin", "parent", "flow"))
        mass = np.broadcast_to(self._moved, len(self.nodes))[part]
        plans = np.zeros(self.stack.costs[part].shape)
        plans[k, np.where(is_row, own, parent), np.where(is_row, parent, own)] = flow * mass[k]
        return plans


@dataclass
class PartialTrees(Trees):
    _stored_as = "partial trees"
    mass: float

    def __getitem__(self, k: int) -> Solution:
        problem, nodes = self._one(k, False)
        fields = problem, False, int(self.n_rows[k]), nodes, self.mass
        return PartialTree(*fields, completion=self._completion(k))

    @property
    def _moved(self) -> Floats:
        return np.minimum(self.mass, np.minimum(self.a.totals, self.b.totals))


@dataclass
class PricedTrees(Trees):
    _stored_as = "priced trees"
    _version = 1
    stays: Stays

    def __getitem__(self, k: int) -> Solution:
        problem, nodes = self._one(k, False)
        fields = problem, False, int(self.n_rows[k]), nodes, (self.stays[0][k], self.stays[1][k])
        return PricedTree(*fields, completion=self._completion(k))

    @property
    def _moved(self) -> Floats:
        return self.a.totals + self.b.totals


@dataclass
class GibbsPlans(Solutions):
    _stored_as = "gibbs plans"
    _version = 2
    reg: float
    rho: tuple[float, float]
    tol: float

    def __getitem__(self, k: int) -> Solution:
        problem, nodes = self._one(k, min(self.rho) == math.inf)
        solver = Entropic(self.reg, *self.rho, self.tol, 0).in_units(problem.geometry.unit)
        return GibbsPlan.of(problem, solver, nodes)

    def plans(self) -> Iterator[tuple[slice, Floats]]:
        self.stack.verify()
        return super().plans()

    def _dense(self, part: slice) -> Floats:
        if (self.stack.surveys["unit"][part] != 1).any():
            return np.array([self[k].dense() for k in range(len(self.nodes))[part]])
        row_mass, h = self.by_bin(part, "weight", 0.0, -np.inf)
        plans = self.stack.costs[part] - h[:, None]
        softmin(plans, self.reg, 2)
        return plans * row_mass[:, :, None]
