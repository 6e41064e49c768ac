"""The result of `solve_batch`."""

import dataclasses
import functools
import math
import operator
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastot import _entropic, _inputs
from fastot._batch.problems import Problems
from fastot._exact import _Tree
from fastot._gibbs import GibbsPlan, _softmin
from fastot._kernels import status
from fastot._kernels.batch import Solutions
from fastot._kernels.simplex.pair import Exact
from fastot._kernels.types import Bools, Floats, Ints
from fastot._runtime import memory
from fastot._transport import Solution, Transport

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_CHUNK_ENTRIES = 1 << 16  # of plans that are built together, within the CPU's cache
_FAINT = 1e-280


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class TransportBatch:
    """The fields of B `Transport` results, stacked. ``batch[k]`` is the k-th of them.

    Attributes
    ----------
    cost, objective, converged, n_iter, marginal_error : read-only ndarray, shape (B,)
    """

    cost: Floats
    objective: Floats
    converged: Bools
    n_iter: Ints
    marginal_error: Floats
    _problems: Problems
    _solver: Exact | _entropic.Solver
    _solutions: Solutions

    @classmethod
    def of(cls, problems: Problems, solver: Exact | _entropic.Solver, out: Solutions) -> Self:
        cost, objective, error = map(_inputs.frozen, (out.cost, out.objective, out.error))
        converged, n_iter = _inputs.frozen(out.status == status.SOLVED), _inputs.frozen(out.steps)
        return cls(cost, objective, converged, n_iter, error, problems, solver, out)

    def __len__(self) -> int:
        return self.cost.size

    def __iter__(self) -> Iterator[Transport]:
        return (self[k] for k in range(len(self)))

    def __getitem__(self, index: int) -> Transport:
        k = operator.index(index)
        if not -len(self) <= k < len(self):
            raise IndexError(f"problem {k} is out of range for a batch of {len(self)}")
        k %= len(self)
        problem, (n, m) = self._problems[k], self._solutions.sizes[k].tolist()
        ends, values = self._solutions.ends[k, :, : n + m], self._solutions.values[k, :, : n + m]
        solution: Solution
        if isinstance(self._solver, Exact):
            solution = _Tree(problem, False, n, ends, values)
        else:
            own = _entropic.in_units(self._solver, problem.geometry.unit)
            solution = GibbsPlan(problem, own.reg, own.rho, own.tol, *values[:, :n], *values[:, n:])
        fields = self.cost, self.objective, self.converged, self.n_iter, self.marginal_error
        cost, objective, converged, n_iter, error = (field[k].item() for field in fields)
        return Transport(cost, objective, converged, n_iter, error, solution)

    @functools.cached_property
    def plan(self) -> Floats:
        """The plans as a read-only (B, n, m) array, built on first use."""
        shape = self._problems.costs.shape
        what = f"{shape[0]:,} dense plans of {shape[1]:,} by {shape[2]:,}"
        memory.require(8 * self._problems.costs.size, what, "use batch[k].plan, one at a time")
        plan = np.zeros(shape)
        for part, plans in self._plans():
            plan[part] = plans
        return _inputs.frozen(plan)

    @functools.cached_property
    def sparse_plan(self) -> tuple["csr_array", ...]:
        """The B plans as sparse (n, m) arrays, built on first use."""
        return tuple(result.sparse_plan for result in self)

    @functools.cached_property
    def potentials(self) -> tuple[Floats, Floats]:
        """(f, g) of shapes (B, n) and (B, m), as in `Transport.potentials`."""
        f, g = self._by_bin(slice(None), 1 if isinstance(self._solver, Exact) else 0, 0.0, 0.0)
        f, g = f * self._problems.units[:, None], g * self._problems.units[:, None]
        with_empty_bins = self._solutions.sizes.sum(axis=1) < f.shape[1] + g.shape[1]
        for k in np.flatnonzero(with_empty_bins).tolist():
            f[k], g[k] = self[k].potentials
        return _inputs.frozen(f), _inputs.frozen(g)

    def map(self, values: ArrayLike) -> Floats:
        """`Transport.map` for each problem: `values` (B, m, ...) become means (B, n, ...)."""
        array, (count, n, m) = _inputs.floats(values, "values"), self._problems.costs.shape
        _inputs.require_finite(array, "values")
        if array.shape[:2] != (count, m):
            raise ValueError(
                f"values has shape {array.shape}, but must start with ({count}, {m}): a row for "
                "each problem and target bin; np.broadcast_to shares one set among the problems"
            )
        columns = array.reshape(count, m, math.prod(array.shape[2:]))
        means = np.empty((count, n, columns.shape[2]))
        for part, plans in self._plans():
            mass = plans.sum(axis=2, keepdims=True)
            faint = ~(mass > _FAINT)  # The plan does not tell where such a bin's mass would go.
            means[part] = (plans / np.where(faint, 1.0, mass)) @ columns[part]
            for k in (part.start + np.flatnonzero(faint.any(axis=(1, 2)))).tolist():
                means[k] = self[k].map(columns[k])
        return means.reshape(count, n, *array.shape[2:])

    def _roles(self, part: slice) -> tuple[Bools, Bools]:
        """Which nodes of these problems are rows, and which are columns."""
        sizes, nodes = self._solutions.sizes[part], np.arange(self._solutions.ends.shape[2])
        is_row = nodes < sizes[:, :1]
        return is_row, ~is_row & (nodes < sizes.sum(axis=1, keepdims=True))

    def _by_bin(self, part: slice, field: int, *absent: float) -> list[Floats]:
        """A field of the nodes' values, at the rows' bins and at the columns'."""
        bins, values = self._solutions.ends[part, 0], self._solutions.values[part, field]
        sides = []
        for role, size, fill in zip(
            self._roles(part), self._problems.costs.shape[1:], absent, strict=True
        ):
            sides.append(np.full((len(bins), size), fill))
            sides[-1][role.nonzero()[0], bins[role]] = values[role]
        return sides

    def _plans(self) -> Iterator[tuple[slice, Floats]]:
        """Yield (some problems, their dense plans)."""
        count, n, m = self._problems.costs.shape
        height = max(1, _CHUNK_ENTRIES // (n * m))
        if not isinstance(self._solver, Exact):
            self._problems.verify()
        for first in range(0, count, height):
            part = slice(first, first + height)
            if isinstance(self._solver, Exact):
                yield part, self._tree_plans(part)
            else:
                yield part, self._gibbs_plans(part, self._solver)

    def _tree_plans(self, part: slice) -> Floats:
        ends, flow = self._solutions.ends[part], self._solutions.values[part, 0]
        is_row, is_column = self._roles(part)
        used = (is_row | is_column) & (flow > 0)
        k, own, parent, is_row = used.nonzero()[0], ends[:, 0][used], ends[:, 1][used], is_row[used]
        mass = np.broadcast_to(self._problems.a.totals, len(self))[part]
        plans = np.zeros(self._problems.costs[part].shape)
        plans[k, np.where(is_row, own, parent), np.where(is_row, parent, own)] = (
            flow[used] * mass[k]
        )
        return plans

    def _gibbs_plans(self, part: slice, solver: _entropic.Solver) -> Floats:
        (row_mass, h), units = self._by_bin(part, 1, 0.0, -np.inf), self._problems.units[part]
        if (units != 1).any():
            return np.array([self[k].plan for k in range(len(self))[part]])
        plans = self._problems.costs[part] - h[:, None]
        _softmin(plans, solver.reg, 2)
        return plans * row_mass[:, :, None]

    def __reduce__(self) -> tuple[Any, ...]:
        self._problems.verify()
        problems = dataclasses.replace(self._problems, digests=None)
        return self.of, (problems, self._solver, self._solutions)

    def __repr__(self) -> str:
        return (
            f"TransportBatch(shape={self._problems.costs.shape}, "
            f"converged={bool(self.converged.all())})"
        )
