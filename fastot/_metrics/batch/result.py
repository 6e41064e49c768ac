"""The result of `solve_batch`."""

import dataclasses
import functools
import math
import operator
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from fastot._kernels.base.types import Bools, Floats, Ints, frozen
from fastot._metrics.batch.solutions import Solutions
from fastot._model import inputs, labelling
from fastot._model.transport import Transport
from fastot._runtime import memory
from fastot._stored import State, Stored

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_FAINT = 1e-280


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class TransportBatch(Stored):
    """The fields of B `Transport` results, stacked. ``batch[k]`` is the k-th of them.

    Attributes
    ----------
    cost, objective, converged, n_iter, marginal_error : read-only ndarray, shape (B,)
    """

    _stored_as = "TransportBatch"
    _version = 2
    cost: Floats
    objective: Floats
    converged: Bools
    n_iter: Ints
    marginal_error: Floats
    _solutions: Solutions
    _is_reversed: bool = False

    def __post_init__(self) -> None:
        for name in ("cost", "objective", "converged", "n_iter", "marginal_error"):
            vars(self)[name] = frozen(getattr(self, name))

    def _restore(self, state: State) -> None:
        super()._restore(state)
        self.__post_init__()

    @property
    def _shape(self) -> tuple[int, ...]:
        count, n, m = self._solutions.stack.costs.shape
        return (count, m, n) if self._is_reversed else (count, n, m)

    def _plans(self) -> Iterator[tuple[slice, Floats]]:
        for part, plans in self._solutions.plans():
            yield part, plans.swapaxes(1, 2) if self._is_reversed else plans

    @property
    def T(self) -> "TransportBatch":
        """The same solutions, from b to a, as in `Transport.T`."""
        return dataclasses.replace(self, _is_reversed=not self._is_reversed)

    def _detached(self) -> "TransportBatch":
        if not self._solutions.stack.is_borrowed:
            return self
        return dataclasses.replace(self, _solutions=self._solutions.detached())

    def __len__(self) -> int:
        return self.cost.size

    def __iter__(self) -> Iterator[Transport]:
        return (self[k] for k in range(len(self)))

    def __getitem__(self, index: int) -> Transport:
        k = operator.index(index)
        if not -len(self) <= k < len(self):
            raise IndexError(f"problem {k} is out of range for a batch of {len(self)}")
        k %= len(self)
        fields = self.cost, self.objective, self.converged, self.n_iter, self.marginal_error
        cost, objective, converged, n_iter, error = (field[k].item() for field in fields)
        result = Transport(cost, objective, converged, n_iter, error, self._solutions[k])
        return result.T if self._is_reversed else result

    @functools.cached_property
    def plan(self) -> Floats:
        """The plans as a read-only (B, n, m) array, built on first use."""
        shape = self._shape
        what = f"{shape[0]:,} dense plans of {shape[1]:,} by {shape[2]:,}"
        memory.require(8 * math.prod(shape), what, "use batch[k].plan, one at a time")
        plan = np.zeros(shape)
        for part, plans in self._plans():
            plan[part] = plans
        return frozen(plan)

    @functools.cached_property
    def sparse_plan(self) -> tuple["csr_array", ...]:
        """The B plans as sparse (n, m) arrays, built on first use."""
        return tuple(result.sparse_plan for result in self)

    @functools.cached_property
    def potentials(self) -> tuple[Floats, Floats]:
        """(f, g) of shapes (B, n) and (B, m), as in `Transport.potentials`."""
        solutions, units = self._solutions, self._solutions.stack.surveys["unit"][:, None]
        f, g = (side * units for side in solutions.by_bin(slice(None), "potential", 0.0, 0.0))
        f, g = (g, f) if self._is_reversed else (f, g)
        with_empty_bins = solutions.n_rows + solutions.n_columns < f.shape[1] + g.shape[1]
        for k in np.flatnonzero(with_empty_bins).tolist():
            f[k], g[k] = self[k].potentials
        return frozen(f), frozen(g)

    def map(self, values: ArrayLike) -> Floats:
        """`Transport.map` for each problem: `values` (B, m, ...) become means (B, n, ...)."""
        array, (count, n, m) = inputs.floats(values, "values"), self._shape
        inputs.require_finite(array, "values")
        if array.shape[:2] != (count, m):
            raise ValueError(
                f"values has shape {array.shape}, but must start with ({count}, {m}): a row for "
                "each problem and target bin; np.broadcast_to shares one set among the problems"
            )
        targets = self._solutions.a if self._is_reversed else self._solutions.b
        labelling.require_order(labelling.own(values), "values", targets.item_labels, targets.name)
        columns = array.reshape(count, m, math.prod(array.shape[2:]))
        means = np.empty((count, n, columns.shape[2]))
        for part, plans in self._plans():
            mass = plans.sum(axis=2, keepdims=True)
            faint = ~(mass > _FAINT)  # The plan does not tell where such a bin's mass would go.
            means[part] = (plans / np.where(faint, 1.0, mass)) @ columns[part]
            for k in (part.start + np.flatnonzero(faint.any(axis=(1, 2)))).tolist():
                means[k] = self[k].map(columns[k])
        return means.reshape(count, n, *array.shape[2:])

    def __repr__(self) -> str:
        return f"TransportBatch(shape={self._shape}, converged={bool(self.converged.all())})"
