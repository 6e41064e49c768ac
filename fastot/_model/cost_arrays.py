"""Costs that come as arrays: one matrix, or a stack with a matrix for each problem."""

from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from fastot._kernels.base.types import Floats, Records, frozen
from fastot._kernels.model.ground import of_matrix
from fastot._kernels.model.survey import SURVEY, survey_rows
from fastot._model import inputs, labelling
from fastot._model.geometry import Geometry, absent_costs, stored_costs, survey_matrix
from fastot._model.labelling import Labels
from fastot._runtime import memory, threads

# A result borrows a matrix, or a stack, that is larger.
_COPIED_MATRIX, _COPIED_STACK = 1 << 18, 1 << 21
_StoredStack = Floats | tuple[tuple[int, ...], Floats]


def _refuse(costs: Floats, name: str) -> NoReturn:
    remedy = "costs must be finite, or +inf to forbid a move"
    inputs.refuse_first(costs, ~(costs > -np.inf), name, remedy)
    raise RuntimeError(f"{name} changed while it was being read")


def matrix_geometry(cost: object, *, own: bool, n_jobs: int | None = 1) -> Geometry:
    """Check an array of costs. Unless `own`, a large one is borrowed rather than copied."""
    array = inputs.real_array(cost, "cost", inputs.ABSENT_MOVES)
    if array.ndim != 2 or array.size == 0:
        raise ValueError(
            "cost must be a Grid, a Points or a 2-D array with a row for each bin of a and a "
            f"column for each bin of b, but has shape {array.shape}"
        )
    own = own or array.size <= _COPIED_MATRIX
    matrix = inputs.for_kernels(array, own)
    unit, valid, forbids, digest = survey_matrix(matrix, n_jobs)
    if not valid:
        _refuse(matrix, "cost")
    ground = of_matrix(matrix, 1 / unit)
    labels: tuple[Labels, Labels] = (), ()
    if cost is not array:
        labels = labelling.sides(*(None, None, *labelling.of(cost, "cost"))[-2:])
    return Geometry(ground, unit, False, forbids, None, None if own else digest, labels)


def _survey(costs: Floats, n_jobs: int | None) -> Records:
    count, n, m = costs.shape
    rows, found = frozen(costs.reshape(count, n * m)), np.empty(count, SURVEY)
    quick = rows.size <= _COPIED_STACK
    threads.run(lambda team: survey_rows(team, rows, found), n_jobs, quick=quick)
    return found


@dataclass(frozen=True)
class Stack:
    """Checked costs of shape (B, n, m)."""

    costs: Floats
    surveys: Records
    is_borrowed: bool

    @classmethod
    def of(cls, array: np.ndarray, *, own: bool, n_jobs: int | None = 1) -> "Stack":
        """As `matrix_geometry`. With `own`, nobody else has the array."""
        copy = not own and array.size <= _COPIED_STACK
        if array.dtype != np.float64 or not array.flags.c_contiguous:
            memory.require(8 * array.size, "a float64 copy of costs", "solve a part at a time")
        costs = inputs.floats(array, "costs", own=copy)
        surveys = _survey(costs, n_jobs)
        if not surveys["valid"].all():
            _refuse(costs, "costs")
        return cls(costs, surveys, not (own or copy))

    def __getitem__(self, k: int) -> Geometry:
        found = self.surveys[k]
        unit, digest = float(found["unit"]), int(found["digest"]) if self.is_borrowed else None
        ground = of_matrix(frozen(self.costs[k]), 1 / unit)
        return Geometry(ground, unit, forbids=bool(found["forbids"]), digest=digest)

    def whole(self, unit: float, forbids: bool) -> Geometry:
        """All matrices, one below another, for the problems with this `unit` and `forbids`."""
        tall = self.costs.reshape(-1, self.costs.shape[2])
        ground = of_matrix(tall, 1 / unit)
        return Geometry(ground, unit, forbids=forbids, height=self.costs.shape[1])

    def without_costs(self) -> "Stack":
        """As `Geometry.without_costs`."""
        return Stack(absent_costs(self.costs.shape), self.surveys, False)

    def stored(self) -> _StoredStack:
        """For a pickle: the costs; or if they are absent, their shape and their units."""
        costs = stored_costs(self.costs)
        return (costs, self.surveys["unit"].copy()) if isinstance(costs, tuple) else costs

    @classmethod
    def restored(cls, stored: _StoredStack) -> "Stack":
        if not isinstance(stored, tuple):
            return cls.of(stored, own=True)
        shape, units = stored
        surveys = np.zeros(len(units), SURVEY)
        surveys["unit"] = units
        return cls(absent_costs(shape), surveys, False)

    def verify(self) -> None:
        """Raise if the caller has changed a borrowed stack."""
        if self.is_borrowed:
            for k in np.flatnonzero(_survey(self.costs, 1)["digest"] != self.surveys["digest"]):
                self[int(k)].verify()
