"""The result of a solve."""

import abc
import dataclasses
import functools
import math
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from fastot._kernels.base.types import Floats, frozen
from fastot._kernels.model.ground import Side
from fastot._model import inputs, labelling
from fastot._model.costs import as_points
from fastot._model.labelling import Labels
from fastot._model.problem import Problem
from fastot._runtime import memory
from fastot._stored import State, Stored

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclasses.dataclass
class Solution(Stored, abc.ABC):
    """What a solver keeps, in linear memory, to derive the plan and the potentials from."""

    problem: Problem

    @property
    def shape(self) -> tuple[int, int]:
        return self.problem.geometry.shape

    @property
    def labels(self) -> tuple[Labels, Labels]:
        return self.problem.geometry.labels

    @abc.abstractmethod
    def dense(self) -> Floats: ...

    @abc.abstractmethod
    def sparse(self) -> "csr_array": ...

    @abc.abstractmethod
    def potentials(self) -> tuple[Floats, Floats]: ...

    @abc.abstractmethod
    def mean(self, values: Floats, backwards: bool = False) -> Floats:
        """(m, k) values at the targets, averaged to (n, k) at the sources; or the reverse."""

    def marginals(self) -> tuple[Floats, Floats]:
        plan = self.sparse()
        return plan.sum(axis=1), plan.sum(axis=0)

    def push(self, shares: Floats, backwards: bool = False) -> Floats:
        """(n, k) shares of the sources' mass, summed to (m, k) at the targets; or the reverse."""
        return (self.sparse() if backwards else self.sparse().T) @ shares

    def mean_at(self, points: Floats, values: Floats, backwards: bool = False) -> Floats:
        """`mean` for new source points, or new target points. The geometry must have points."""
        raise NotImplementedError

    def bound(self) -> float | None:
        """Of an exact solve: what its potentials prove that no plan costs less than."""
        return None

    def flow(self) -> "csr_array":
        raise AttributeError("only the result of emd on a Graph has a flow; use .sparse_plan")

    def bin_costs(self) -> tuple[Floats, Floats]:
        raise AttributeError(
            "a Gromov-Wasserstein cost belongs to pairs of moves, so its result has no bin_costs"
        )

    def detached(self) -> "Solution":
        """The same solution, but if it can be, one that no longer needs a borrowed matrix."""
        return self

    def on_threads(self, n_jobs: int | None) -> "Solution":
        """The same solution, whose passes over the plan take so many threads instead of all."""
        return self

    def reversed(self) -> "Solution":
        return Reversed(self.problem, self)

    def _state(self) -> State:
        geometry, a, b, totals = self.problem
        return super()._state() | {"problem": (geometry, tuple(a), tuple(b), totals)}

    def _restore(self, state: State) -> None:
        geometry, a, b, totals = state["problem"]
        super()._restore(state | {"problem": Problem(geometry, Side(*a), Side(*b), totals)})


@dataclasses.dataclass
class Reversed(Solution):
    """A solution that is read from b to a. Its `problem` is still that of the way `forward`."""

    _stored_as = "reversed"
    forward: Solution

    @property
    def shape(self) -> tuple[int, int]:
        return self.forward.shape[::-1]

    @property
    def labels(self) -> tuple[Labels, Labels]:
        return self.forward.labels[::-1]

    def dense(self) -> Floats:
        return self.forward.dense().T

    def sparse(self) -> "csr_array":
        return self.forward.sparse().T.tocsr()

    def potentials(self) -> tuple[Floats, Floats]:
        return self.forward.potentials()[::-1]

    def mean(self, values: Floats, backwards: bool = False) -> Floats:
        return self.forward.mean(values, not backwards)

    def marginals(self) -> tuple[Floats, Floats]:
        return self.forward.marginals()[::-1]

    def bin_costs(self) -> tuple[Floats, Floats]:
        return self.forward.bin_costs()[::-1]

    def push(self, shares: Floats, backwards: bool = False) -> Floats:
        return self.forward.push(shares, not backwards)

    def mean_at(self, points: Floats, values: Floats, backwards: bool = False) -> Floats:
        return self.forward.mean_at(points, values, not backwards)

    def flow(self) -> "csr_array":
        return self.forward.flow().T.tocsr()

    def bound(self) -> float | None:
        return self.forward.bound()

    def reversed(self) -> Solution:
        return self.forward


@dataclasses.dataclass(frozen=True, init=False, eq=False, repr=False)
class Transport(Stored):
    """How one histogram moves onto another. The solvers make these.

    Attributes
    ----------
    cost : float
        ⟨P, C⟩.
    objective : float
        What was minimised. For `emd` it is `cost`, plus the prices of what stays `unmatched`.
    converged : bool
        Whether `marginal_error` is within the tolerance. Always true for `emd`.
    n_iter : int
        Pivots or sweeps.
    marginal_error : float
        The larger L1 error of the two marginals, relative to the mass. For an unbalanced problem,
        the L1 residual of the optimality conditions, relative to the plan's mass.
    method : str or None
        The name of the method that solved it, for bug reports and tests. Names may change from one
        release to the next. A result that was stored before methods had names has None.
    """

    _stored_as = "Transport"
    _version = 2
    cost: float
    objective: float
    converged: bool
    n_iter: int
    marginal_error: float
    _solution: Solution
    method: str | None

    def __init__(
        self,
        cost: float,
        objective: float,
        converged: bool,
        n_iter: int,
        marginal_error: float,
        _solution: Solution,
        method: str | None = None,
    ) -> None:
        own = vars(self)  # A frozen dataclass's own way takes a tenth of a tiny solve's time.
        own["cost"], own["objective"], own["converged"] = cost, objective, converged
        own["n_iter"], own["marginal_error"], own["_solution"] = n_iter, marginal_error, _solution
        own["method"] = method

    @functools.cached_property
    def plan(self) -> Floats:
        """P as a read-only (n, m) array, built on first use."""
        n, m = self._solution.shape
        memory.require(8 * n * m, f"a dense plan of {n:,} by {m:,}", "use .sparse_plan or .map()")
        return frozen(self._solution.dense())

    @functools.cached_property
    def sparse_plan(self) -> "csr_array":
        """P as a sparse (n, m) array, built on first use.

        An exact plan has at most n + m - 1 entries. An entropic one leaves out entries that
        together hold at most a share `tol` of the mass.
        """
        return self._solution.sparse()

    @functools.cached_property
    def flow(self) -> "csr_array":
        """After `emd` on a `Graph`: the mass that goes along the edge from node i to node j."""
        return self._solution.flow()

    @functools.cached_property
    def potentials(self) -> tuple[Floats, Floats]:
        """The flat dual potentials (f, g), in the cost's units, and finite on empty bins too.

        Exact: f ⊕ g ≤ C, with equality on the plan. Entropic: P = R·exp((f ⊕ g - C) / reg), where
        R is a⊗b over the mass if balanced, and a⊗b if not. With ``mass=``, a bin that has weight
        left has the largest potential of its side. With ``unmatched=``, it has its price, which
        no potential exceeds.
        """
        f, g = self._solution.potentials()
        return frozen(f), frozen(g)

    @functools.cached_property
    def gap(self) -> float | None:
        """After `emd`: the share of the objective above the bound that the `potentials` prove.

        It is 0 up to rounding, unless the call allowed a `gap`. Other solvers have None.
        """
        bound = self._solution.bound()
        least = self.objective
        return bound if bound is None else max(least - bound, 0.0) / abs(least or math.inf)

    @functools.cached_property
    def marginals(self) -> tuple[Floats, Floats]:
        """(P·1, Pᵀ·1): the mass that each source bin sends, and that each target bin receives.

        They are flat, and no dense plan is built.
        """
        sent, received = self._solution.marginals()
        return frozen(sent), frozen(received)

    @functools.cached_property
    def bin_costs(self) -> tuple[Floats, Floats]:
        """The cost of the moves from each source bin, and of those to each target bin.

        Each is flat, and sums to `cost`. No dense plan is built.

        Examples
        --------
        >>> import fastot
        >>> fastot.emd([1, 1, 0], [1, 0, 1], fastot.Grid(3)).bin_costs
        (array([0., 1., 0.]), array([0., 0., 1.]))
        """
        by_source, by_target = self._solution.bin_costs()
        return frozen(by_source), frozen(by_target)

    @property
    def T(self) -> "Transport":
        """The same solution, from b to a. So ``.T.map`` carries values from sources to targets.

        Examples
        --------
        >>> import fastot
        >>> fastot.emd([0.5, 0.5], [0.25, 0.75], fastot.Grid(2)).T.map([0, 3])
        array([0., 2.])
        """
        return dataclasses.replace(self, _solution=self._solution.reversed())

    def map(self, values: ArrayLike, *, at: ArrayLike | None = None) -> Floats:
        """For each source bin, the mean of `values` over its targets, weighted by the plan.

        No dense plan is built. A source bin that sends nothing gets the mean that a vanishing mass
        from there would have, and NaN only if all its moves to non-empty bins are forbidden.

        Parameters
        ----------
        values : array_like, shape (m, ...) or (*grid, ...)
            Something at each target bin: its position for a barycentric map, or its colour.
        at : array_like, shape (q, d), optional
            New source points, to map in place of the source bins, under a `Grid` or `Points`. After
            `sinkhorn`, each weights the targets by b·exp((g - C) / reg). After `emd`, each takes
            the map of its nearest non-empty source. At the source points it is the plain map.

        Returns
        -------
        ndarray, shape (n, ...), (*grid, ...) or (q, ...)

        Examples
        --------
        >>> import fastot
        >>> fastot.emd([0.5, 0.5], [0.25, 0.75], fastot.Grid(2)).map([0, 10])
        array([ 5., 10.])
        """
        columns, shape = self._read(values, "values", 1)
        if at is None:
            return self._solution.mean(columns).reshape(shape[0] + shape[1])
        if not self._solution.problem.geometry.axes:
            raise TypeError(
                "at= needs the coordinates of the bins, which this result's costs lack; "
                "solve with a Grid or Points"
            )
        points = as_points(at, "at")
        return self._solution.mean_at(points, columns).reshape(len(points), *shape[1])

    def push(self, shares: ArrayLike) -> Floats:
        """Pᵀ·shares: where the plan takes these shares of the source bins' mass.

        No dense plan is built. ``.T.push`` goes from the targets to the sources.

        Parameters
        ----------
        shares : array_like, shape (n, ...) or (*grid, ...)
            For each source bin, such as 1 for those with some label and 0 for the rest.

        Returns
        -------
        ndarray, shape (m, ...) or (*grid, ...)

        Examples
        --------
        >>> import fastot
        >>> fastot.emd([0.5, 0.5], [0.25, 0.75], fastot.Grid(2)).push([1, 0])
        array([0.25, 0.25])
        """
        columns, shape = self._read(shares, "shares", 0)
        return self._solution.push(columns).reshape(shape[0] + shape[1])

    def _read(
        self, given: ArrayLike, name: str, side: int
    ) -> tuple[Floats, tuple[tuple[int, ...], tuple[int, ...]]]:
        """A row for each bin of a side, with the shapes of the other side's bins and of a row."""
        array, which = inputs.floats(given, name), ("source", "target")[side]
        inputs.require_finite(array, name)
        sizes, grid = self._solution.shape, self._solution.problem.geometry.grid
        if grid and array.shape[: len(grid)] == grid:
            bins = grid
        elif array.shape[:1] == (sizes[side],):
            bins = (sizes[1 - side],)
        else:
            raise ValueError(
                f"{name} has shape {array.shape}, but needs a row for each of the "
                f"{sizes[side]} {which} bins"
            )
        if len(of_bins := self._solution.labels[side]) == len(bins):
            labelling.require_order(
                labelling.own(given)[: len(bins)], name, of_bins, f"the {which}"
            )
        rows = array.reshape(sizes[side], array.size // sizes[side])
        return rows, (bins, array.shape[len(bins) :])

    def _detached(self) -> "Transport":
        if self._solution.problem.geometry.digest is None:
            return self
        return dataclasses.replace(self, _solution=self._solution.detached())

    def __repr__(self) -> str:
        return (
            f"Transport(cost={self.cost:.10g}, shape={self._solution.shape}, "
            f"converged={self.converged}, n_iter={self.n_iter})"
        )


def other_bins(bins: np.ndarray, count: int) -> np.ndarray:
    """The bins of ``range(count)`` that are not in `bins`."""
    absent = np.ones(count, bool)
    absent[bins] = False
    return np.flatnonzero(absent)
