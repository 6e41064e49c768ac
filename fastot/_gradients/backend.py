"""How an adapter takes arrays and gives results: as they are, or as tensors with gradients."""

import math
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar, Union

import numpy as np

from fastot._exact import lines
from fastot._gradients import points, weights
from fastot._gradients.adjoint import Adjoint
from fastot._gradients.derivative import Envelope, derivative
from fastot._kernels.base.types import Floats
from fastot._kernels.exact.lines.line import GapCost
from fastot._kernels.model.solvers import Exact, Solver
from fastot._metrics.batch.result import TransportBatch
from fastot._model import inputs
from fastot._model.costs import Points, Structured
from fastot._model.transport import Transport
from fastot._runtime import memory

if TYPE_CHECKING:
    from scipy.sparse import coo_array
    from torch import Tensor

Values: TypeAlias = Union[np.ndarray, "Tensor"]  # what a backend computes with
Matrix: TypeAlias = Union["coo_array", "Tensor"]  # the same, but sparse
Result = Transport | TransportBatch
T = TypeVar("T")
# From the gradient with respect to a result, and which inputs need theirs, to those gradients.
Backward = Callable[[Floats, tuple[bool, ...]], Sequence[Floats | None]]

_SMALL_PLAN = 1 << 16  # entries, too few to ask whether they fit in memory


class Operands(NamedTuple):
    """What the result of a solve depends on. Weights that are None are uniform."""

    a: Values
    b: Values
    costs: Values | Structured


class Entries(NamedTuple):
    """Those of a sparse matrix."""

    rows: np.ndarray
    columns: np.ndarray
    values: Values


def writable_plan(result: Transport) -> Matrix | Floats:
    """The plan of a result that nobody else will see. Under `Moves` it is sparse."""
    if result._solution.problem.geometry.form == "moves":
        return result.sparse_plan.tocoo()
    if math.prod(result._solution.shape) <= _SMALL_PLAN:
        return result._solution.dense()
    plan = result.plan
    plan.setflags(write=True)
    return plan


class Backend:
    """NumPy's. `tensors.Tensors` replaces the methods down to `attach`, and so gives gradients."""

    xp: ModuleType = np  # for the few functions that both libraries name alike
    tracks = False

    def numpy(self, value: T) -> T | np.ndarray:
        """An argument as the solvers take it."""
        return value

    def array(self, value: Any, checked: Any = None) -> Values:
        """An argument or a constant, to compute with. `checked` is what the solvers made of it."""
        return value if checked is None else checked

    def precise(self, value: Values) -> Values:
        """What `array` gave, in float64."""
        return np.asarray(value, float)

    def balanced(self, a: Values, b: Values, centred: bool = False) -> tuple[Values, Values]:
        """Weights whose masses must stay equal. A step against their gradients keeps them so.

        If `centred`, it keeps each mass. `b` may have a histogram in each column.
        """
        return a, b

    def valued(self, formula: Values, value: float) -> Values:
        """`value`, with the gradient of a `formula` that need not give it as precisely."""
        return np.float64(value)

    def entries(self, matrix: Matrix) -> Entries:
        """Those of a sparse matrix that `array` gave."""
        listed = matrix.tocoo()
        return Entries(listed.row, listed.col, listed.data)

    def listed(self, entries: Entries, shape: tuple[int, int]) -> Matrix:
        """The sparse matrix with these `entries`."""
        from scipy.sparse import coo_array

        return coo_array((entries.values, (entries.rows, entries.columns)), shape)

    def attach(self, result: Values, backward: Backward, *given: object) -> Values:
        """`result`, which depends on what is `given` as `backward` says."""
        return result

    def field(
        self, result: Result, name: str, solver: Solver, given: Operands, normalized: bool = False
    ) -> Values:
        """The "cost", "objective" or "plan" of a `result`. Of a batch, only the objective."""
        value = writable_plan(result) if name == "plan" else getattr(result, name)  # type: ignore[arg-type]
        if not self.tracks:
            return value
        solution = result._solution if isinstance(result, Transport) else result
        held, arcs = self._weights(given), NUMPY.entries(value) if inputs.is_sparse(value) else None
        # A small change of the costs keeps an exact plan.
        costs = None if name == "plan" and isinstance(solver, Exact) else given.costs
        moves = self.entries(costs) if getattr(costs, "is_sparse", False) else None

        def backward(by_result: Floats, needed: tuple[bool, ...]) -> list[Floats | None]:
            (of_a, of_b, of_costs), factor, by_plan = needed, by_result[..., None], None
            if name == "plan":
                factor, by_plan = np.ones(1), by_result
            if arcs and not isinstance(solver, Exact):
                what, remedy = "the gradient of a sparse plan", "differentiate the objective"
                memory.require(32 * math.prod(value.shape), what, remedy)
                by_plan = NUMPY.listed(arcs._replace(values=by_result), value.shape).toarray()
            rule = derivative(Envelope(solver, solution, normalized), name, of_a or of_b, by_plan)
            by_costs = _by_costs(rule, result, moves) * factor[..., None] if of_costs else None
            if not (of_a or of_b):
                return [None, None, by_costs]
            slopes = weights.as_given(rule.by_weights(), held, solver.balanced, normalized)
            both = zip((side * factor for side in slopes), held, strict=True)
            # A whole batch may share one histogram.
            return [*(x if x.size == own.size else x.sum(axis=0) for x, own in both), by_costs]

        operands = given.a, given.b, moves.values if moves else costs
        found = self.attach(arcs.values if arcs else value, backward, *operands)
        return self.listed(arcs._replace(values=found), value.shape) if arcs else found

    def _weights(self, given: Operands) -> weights.Both:
        """Copies of a and b, with a grid's bins on one axis."""
        shape = given.costs._size if isinstance(given.costs, Structured) else np.shape(given.costs)

        def read(side: Values | None, size: int) -> Floats:
            own = np.full(size, 1 / size) if side is None else np.array(self.numpy(side), float)
            return own.ravel() if len(shape) == 2 else own

        return read(given.a, shape[-2]), read(given.b, shape[-1])

    def distances(self, cost: Points, x: Values, y: Values) -> Values:
        """The matrix of a `cost` between the points `x` and `y`."""

        def backward(by_costs: Floats, needed: tuple[bool, ...]) -> list[Floats]:
            geometry = cost._geometry
            rows, columns = map(np.arange, geometry.shape)
            slopes = points.of_block(geometry, rows, columns, by_costs)
            both = zip(slopes, (cost.x, cost.y), strict=True)
            return [points.as_given(own, geometry, given, cost.metric) for own, given in both]  # type: ignore[arg-type]

        return self.attach(cost.matrix(), backward, x, y)

    def line_costs(self, x: Values, a: Values, y: Values, b: Values, power: float) -> Values:
        """`Lines.costs`, for any number of lines."""
        step, costs = max(1, lines.ENTRIES // (x.shape[1] + y.shape[1])), []
        for first in range(0, len(x), step):
            part = [v[first : first + step] if v.ndim == 2 else v for v in (x, a, y, b)]
            costs.append(self._on_some_lines(part, power))
        return self.xp.concatenate(costs)

    def _on_some_lines(self, given: list[Values], power: float) -> Values:
        # The caller may refill its tensors before the backward pass.
        x, a, y, b = (self.numpy(v).copy() for v in given) if self.tracks else given
        solved = lines.Lines(x, a, y, b, GapCost(power, math.inf))

        def backward(by_costs: Floats, needed: tuple[bool, ...]) -> list[Floats | None]:
            of_x, of_y = (slopes * by_costs[:, None] for slopes in solved.by_positions())
            if not (needed[1] or needed[3]):
                return [of_x, None, of_y, None]
            of_a, of_b = (
                slopes * by_costs[:, None] if shares.ndim == 2 else by_costs @ slopes
                for slopes, shares in zip(solved.potentials(), (a, b), strict=True)
            )
            return [of_x, of_a, of_y, of_b]

        return self.attach(solved.costs, backward, *given)


def _by_costs(rule: Envelope | Adjoint, result: Result, moves: Entries | None) -> Floats:
    """As a whole matrix. Sparse costs get a gradient at each of their `moves`, and nowhere else."""
    if isinstance(rule, Adjoint):
        matrix = np.zeros(rule.plan.shape)
        for rows, columns, block in rule.by_costs():
            matrix[np.ix_(rows, columns)] = block
    else:
        matrix = result.sparse_plan if moves else result.plan  # type: ignore[assignment]
    return matrix[moves.rows, moves.columns] if moves else matrix


NUMPY = Backend()
