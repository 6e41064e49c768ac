"""The arguments of `solve_batch`, checked and converted."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastot import _collection, _geometry, _inputs, _labels, _problem
from fastot._collection import Collection
from fastot._geometry import Geometry
from fastot._kernels.batch import survey_stack
from fastot._kernels.ground import MATRIX, Ground, Side
from fastot._kernels.types import Bools, Floats, Ints
from fastot._pairs import masses_differ
from fastot._problem import Problem
from fastot._runtime import memory, threads
from fastot._value import Value

_COPIED_ENTRIES = 1 << 21  # A result borrows a stack that is larger.
_ORDINARY_EXPONENT = 500


@dataclass(frozen=True)
class Problems:
    """A stack of problems. A side with a single item shares it among them all."""

    costs: Floats
    a: Collection
    b: Collection
    balanced: bool
    units: Floats  # These three hold each problem's fields of `Geometry`.
    forbids: Bools
    digests: Ints | None

    def __getitem__(self, k: int) -> Problem:
        matrix, unit = _inputs.frozen(self.costs[k]), float(self.units[k])
        digest = None if self.digests is None else int(self.digests[k])
        ground = Ground(MATRIX, matrix, matrix, 1 / unit)
        geometry = Geometry(ground, unit, forbids=bool(self.forbids[k]), digest=digest)
        (a, a_total), (b, b_total) = _item(self.a, k), _item(self.b, k)
        return Problem(geometry, a, b, (a_total, a_total if self.balanced else b_total))

    def verify(self) -> None:
        """Raise if the caller has changed a borrowed stack."""
        if self.digests is not None:
            for k in np.flatnonzero(_survey(self.costs, 1)[3] != self.digests):
                self[int(k)].geometry.verify()


def _item(side: Collection, k: int) -> tuple[Side, float]:
    k = min(k, len(side) - 1)
    part = slice(side.starts[k], side.starts[k + 1])
    return Side(side.bins[part], side.shares[part]), float(side.totals[k])


def _survey(costs: Floats, n_jobs: int | None) -> Ints:
    count, n, m = costs.shape
    flat, found = _inputs.frozen(costs.reshape(count, n * m)), np.empty((4, count), np.int64)
    if flat.size <= _COPIED_ENTRIES:
        with threads.team(1) as team:
            survey_stack(team, flat, found)
    else:
        threads.run(lambda team: survey_stack(team, flat, found), n_jobs)
    return found


def _weights(value: Any, name: str, count: int, bins: int) -> Collection:
    if value is None:
        places, shares = np.arange(bins, dtype=np.uint32), np.full(bins, 1 / bins)
        return Collection(name, np.array([0, bins]), places, shares, np.ones(1), (bins,), 0.0)
    value = value if _inputs.is_sparse(value) else _inputs.real_array(value, name)
    if value.shape not in ((bins,), (1, bins), (count, bins)):
        raise ValueError(
            f"{name} has shape {value.shape}, but to fit costs it must have shape "
            f"({count}, {bins}), or ({bins},) to serve every problem, or be None for uniform"
        )
    flat = isinstance(value, np.ndarray) and value.ndim == 1
    if flat and not (value.min() >= 0 and 0 < value.max() < np.inf):
        _problem.refuse_weights(value, name)  # which would otherwise be called row 0
    return _collection.histograms(value.reshape((-1, bins)), name)


def _require_masses(a: Collection, b: Collection, balanced: bool) -> None:
    allowed = max(a.mass_tolerance, b.mass_tolerance) if balanced else 1.0
    unequal = masses_differ(a.totals, b.totals, allowed)
    if unequal.any():
        k = int(unequal.argmax())
        first, second = (f"{side.name}[{k}]" if len(side) > 1 else side.name for side in (a, b))
        _problem.refuse_masses((first, second), (_item(a, k)[1], _item(b, k)[1]))


def pose(
    a: Any, b: Any, costs: Any, *, normalize: bool, balanced: bool, n_jobs: int | None
) -> Problems:
    """The problems that the arguments describe."""
    if isinstance(costs, Value):
        raise TypeError(
            "costs must be an array with a matrix for each problem; "
            f"for problems that share one {type(costs).__name__}, use paired"
        )
    array = _inputs.real_array(costs, "costs", _inputs.ABSENT_MOVES)
    if array.ndim != 3 or 0 in array.shape[1:]:
        raise ValueError(
            f"costs must have shape (B, n, m), a matrix for each problem, not {array.shape}; "
            "for problems that share one cost, use paired"
        )
    count, n, m = array.shape
    sources, targets = _weights(a, "a", count, n), _weights(b, "b", count, m)
    of_a, of_b = _labels.own(a)[-1:], _labels.own(b)[-1:]
    if of_a and of_b and _geometry.stays_are_free(array):
        _labels.require_order(of_a, "a", of_b, "b")
    if _inputs.flag(normalize, "normalize"):
        sources, targets = sources.normalized(), targets.normalized()
    _require_masses(sources, targets, balanced)

    own = array.size <= _COPIED_ENTRIES
    if not own and (array.dtype != np.float64 or not array.flags.c_contiguous):
        memory.require(8 * array.size, "a float64 copy of costs", "solve a part at a time")
    stack = _inputs.floats(array, "costs", own=own)
    exponents, invalid, forbidden, digests = _survey(stack, n_jobs)
    if invalid.any():
        remedy = "costs must be finite, or +inf to forbid a move"
        _inputs.refuse_first(stack, ~(stack > -np.inf), "costs", remedy)
    units = np.ones(count)
    for k in np.flatnonzero(np.abs(exponents) > _ORDINARY_EXPONENT):
        units[k] = _geometry.of_matrix(stack[k], own=False).unit
    digests = None if own else digests
    return Problems(stack, sources, targets, balanced, units, forbidden > 0, digests)
