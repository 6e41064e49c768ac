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
from fastot._metrics.batch.solutions import Solutions, Trees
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
    cost, objective, converged, n_iter, marginal_error, method : read-only ndarray, shape (B,)
    """

    _stored_as = "TransportBatch"
    _version = 3
    cost: Floats
    objective: Floats
    converged: Bools
    n_iter: Ints
    marginal_error: Floats
    method: np.ndarray  # of objects
    _solutions: Solutions
    _is_reversed: bool = False

    def __post_init__(self) -> None:
        for name in ("cost", "objective", "converged", "n_iter", "marginal_error", "method"):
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
        result = Transport(
            cost, objective, converged, n_iter, error, self._solutions[k], self.method[k]
        )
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

    @functools.cached_property
    def gap(self) -> Floats | None:
        """`Transport.gap` of each exact problem, of shape (B,). An entropic batch has None."""
        if not isinstance(self._solutions, Trees):
            return None
        return frozen(np.array([result.gap for result in self], float))

    @functools.cached_property
    def marginals(self) -> tuple[Floats, Floats]:
        """The plans' row sums and column sums, of shapes (B, n) and (B, m)."""
        count, n, m = self._shape
        sent, received = np.empty((count, n)), np.empty((count, m))
        for part, plans in self._plans():
            sent[part], received[part] = plans.sum(axis=2), plans.sum(axis=1)
        return frozen(sent), frozen(received)

    def _read(self, given: ArrayLike, name: str, side: int) -> tuple[Floats, tuple[int, ...]]:
        """A row for each problem and each bin of a side, and the shape that a row came in."""
        array, count, bins = inputs.floats(given, name), len(self), self._shape[1 + side]
        inputs.require_finite(array, name)
        if array.shape[:2] != (count, bins):
            raise ValueError(
                f"{name} has shape {array.shape}, but must start with ({count}, {bins}): a row for "
                f"each problem and {('source', 'target')[side]} bin; np.broadcast_to shares one "
                "set among the problems"
            )
        items = self._solutions.a if side == self._is_reversed else self._solutions.b
        labelling.require_order(labelling.own(given), name, items.item_labels, items.name)
        return array.reshape(count, bins, math.prod(array.shape[2:])), array.shape[2:]

    def push(self, shares: ArrayLike) -> Floats:
        """`Transport.push` for each problem: `shares` (B, n, ...) become masses (B, m, ...)."""
        (columns, shape), (count, _, m) = self._read(shares, "shares", 0), self._shape
        masses = np.empty((count, m, columns.shape[2]))
        for part, plans in self._plans():
            masses[part] = plans.swapaxes(1, 2) @ columns[part]
        return masses.reshape(count, m, *shape)

    def map(self, values: ArrayLike) -> Floats:
        """`Transport.map` for each problem: `values` (B, m, ...) become means (B, n, ...)."""
        (columns, shape), (count, n, _) = self._read(values, "values", 1), self._shape
        means = np.empty((count, n, columns.shape[2]))
        for part, plans in self._plans():
            mass = plans.sum(axis=2, keepdims=True)
            faint = ~(mass > _FAINT)  # The plan does not tell where such a bin's mass would go.
            means[part] = (plans / np.where(faint, 1.0, mass)) @ columns[part]
            for k in (part.start + np.flatnonzero(faint.any(axis=(1, 2)))).tolist():
                means[k] = self[k].map(columns[k])
        return means.reshape(count, n, *shape)

    def __repr__(self) -> str:
        return f"TransportBatch(shape={self._shape}, converged={bool(self.converged.all())})"
