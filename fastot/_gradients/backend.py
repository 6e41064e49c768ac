"""How an adapter takes arrays and gives results: as they are, or as tensors with gradients."""

import math
from types import ModuleType
from typing import Any

import numpy as np

from fastot._exact import lines
from fastot._kernels.exact.lines.line import GapCost
from fastot._model.costs import Points
from fastot._model.transport import Transport

_SMALL_PLAN = 1 << 16  # entries, too few to ask whether they fit in memory


class Backend:
    """NumPy's. `tensors.Tensors` has the same methods, and their results carry gradients."""

    xp: ModuleType = np  # for the few functions that both libraries name alike
    tracks = False

    def numpy(self, value: Any) -> Any:
        """An argument as the solvers take it."""
        return value

    def array(self, value: Any, checked: Any = None) -> Any:
        """An argument or a constant, to compute with. `checked` is what the solvers made of it."""
        return value if checked is None else checked

    def precise(self, value: Any) -> Any:
        """What `array` gave, in float64."""
        return np.asarray(value, float)

    def balanced(self, a: Any, b: Any, centred: bool = False) -> tuple[Any, Any]:
        """Weights whose masses must stay equal. A step against their gradients keeps them so.

        If `centred`, it keeps each mass. `b` may have a histogram in each column.
        """
        return a, b

    def valued(self, formula: Any, value: float) -> Any:
        """`value`, with the gradient of a `formula` that need not give it as precisely."""
        return np.float64(value)

    def entries(self, matrix: Any) -> tuple[Any, Any, Any]:
        """The rows, the columns and the values of a sparse matrix that `array` gave."""
        listed = matrix.tocoo()
        return listed.row, listed.col, listed.data

    def listed(self, rows: Any, columns: Any, values: Any, shape: tuple[int, int]) -> Any:
        """The sparse matrix with these `entries`."""
        from scipy.sparse import coo_array

        return coo_array((values, (rows, columns)), shape)

    def field(self, result: Transport, name: str, solver: Any, *problem: Any) -> Any:
        """The "cost", "objective" or "plan" of the `result` for the `problem` (a, b, costs)."""
        if name != "plan":
            return getattr(result, name)
        if result._solution.problem.geometry.form == "moves":
            return result.sparse_plan.tocoo()
        n, m = result._solution.shape
        if n * m <= _SMALL_PLAN:
            return result._solution.dense()
        plan = result.plan
        plan.setflags(write=True)  # Nobody else will see this result.
        return plan

    def distances(self, cost: Points, x: Any, y: Any) -> Any:
        """The matrix of a `cost` between the points `x` and `y`."""
        return cost.matrix()

    def line_costs(self, x: Any, a: Any, y: Any, b: Any, power: float) -> Any:
        """`Lines.costs`, for any number of lines."""
        step, costs = max(1, lines.ENTRIES // (x.shape[1] + y.shape[1])), []
        for first in range(0, len(x), step):
            part = (v[first : first + step] if v.ndim == 2 else v for v in (x, a, y, b))
            costs.append(lines.Lines(*part, GapCost(power, math.inf)).costs)  # type: ignore[call-arg]
        return np.concatenate(costs)

    def attach(self, result: Any, backward: Any, *inputs: Any) -> Any:
        """`result`, which depends on the `inputs` as `backward` says."""
        return result

    def objective(self, result: Any, solver: Any, problem: Any, normalized: bool = False) -> Any:
        """That of a `Transport` or a `TransportBatch`, for the `problem` (a, b, costs)."""
        return result.objective


NUMPY = Backend()
