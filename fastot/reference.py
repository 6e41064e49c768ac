"""Slow, independent twins of the solvers, to check them against."""

import numpy as np
from numpy.typing import ArrayLike

from fastot._kernels.base import status
from fastot._model.costs import Cost
from fastot._model.problem import pose, refuse_outcome
from fastot._runtime import memory

__all__ = ["emd_linprog"]

_BYTES_A_VARIABLE = 1000  # about what HiGHS takes


def emd_linprog(a: ArrayLike | None, b: ArrayLike | None, cost: Cost) -> float:
    """The exact transport cost, as a general linear program solved by SciPy's HiGHS.

    It takes `a`, `b` and `cost` as `fastot.emd` does. HiGHS works to absolute tolerances of 1e-10
    after scaling, so trust it only where weights and costs span a few orders of magnitude.

    Examples
    --------
    >>> import fastot
    >>> round(fastot.reference.emd_linprog([0.5, 0.3, 0.2], [0.1, 0.3, 0.6], fastot.Grid(3)), 9)
    0.8
    """
    from scipy.optimize import linprog
    from scipy.sparse import coo_array

    geometry, source, target, totals = pose(a, b, cost, normalize=False)
    n, m = source.bins.size, target.bins.size
    memory.require(_BYTES_A_VARIABLE * n * m, f"a linear program of {n:,} by {m:,}", "use emd")
    costs = np.vstack([chunk for _, chunk in geometry.chunks(source.bins, target.bins)])
    i, j = np.nonzero(costs < np.inf)
    if i.size == 0:
        refuse_outcome(status.INFEASIBLE, "a onto b")
    allowed, arcs = costs[i, j], np.arange(i.size)
    sizes = np.abs(allowed[allowed != 0])
    typical = float(np.median(sizes)) if sizes.size else 1.0
    incidence = coo_array(
        (np.ones(2 * i.size), (np.r_[i, n + j], np.r_[arcs, arcs])), (n + m, i.size)
    )
    solved = linprog(
        allowed / typical,
        A_eq=incidence,
        b_eq=np.r_[source.mass, target.mass] * (n + m),
        options={"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10},
    )
    if solved.status == 2:
        refuse_outcome(status.INFEASIBLE, "a onto b")
    if not solved.success:
        raise RuntimeError(f"linprog failed: {solved.message}")
    return float(allowed @ solved.x) / (n + m) * geometry.unit * totals[0]
