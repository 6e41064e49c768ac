"""The solvers, each a tuple of its options, and the form in which all of them answer.

A solution is a row of *nodes*: one for each non-empty source bin, and then one for each non-empty
target bin. Its numbers are in the unit of the costs that the kernel was given.
"""

import math
import sys
from typing import NamedTuple, Self

import numpy as np

from fastot._kernels.base import methods
from fastot._kernels.base.types import Floats

MAX_ITER = 20_000
# An exact solver's mass, if the ground's prices decide what moves; and if all moves that can.
FREE, MOST = -1.0, sys.float_info.max
WIDEST_REG = 1e290  # No cost that a kernel sees exceeds 1e278.

# An optimal spanning tree. `flow` is at unit mass, on the arc between `bin` and `parent`.
TREE_NODE = np.dtype(
    [("bin", "u4"), ("parent", "u4"), ("flow", "f8"), ("potential", "f8")], align=True
)
# An entropic plan, whose row i is ``weight[i] * softmax((weight[targets] - C[i]) / reg)``.
GIBBS_NODE = np.dtype([("bin", "u4"), ("potential", "f8"), ("weight", "f8")], align=True)


class Account(NamedTuple):
    """How a solve ended, at the histograms' own masses."""

    status: int
    cost: float
    objective: float
    error: float  # of the marginals
    steps: int  # pivots or sweeps
    n_rows: int  # the solution's nodes of each side
    n_columns: int
    method: int = methods.ANY


# For arrays of them. A pair is *turned* if it was solved as its reverse.
ACCOUNT = np.dtype([*Account.__annotations__.items(), ("turned", bool)], align=True)


class Defaults:
    """What the API asks of every solver."""

    tol = 0.0
    converges = True  # whether it runs until `tol` is met
    node = TREE_NODE

    @property
    def balanced(self) -> bool:
        """Whether both marginals must hold."""
        return True

    @property
    def directed(self) -> bool:
        """Whether a pair and its reverse can differ even under a symmetric cost."""
        return False

    def in_units(self, unit: float) -> Self:
        """The solver for costs that are divided by `unit`."""
        return self


class _Exact(NamedTuple):
    cancel: bool  # Under a true metric, mass that both sides have in one bin stays there.
    mass: float = math.inf  # how much to move, if not all
    # Whether to resume from the nodes, which then solve the same whole masses under other costs.
    warm: bool = False
    gap: float = 0.0  # the share of its cost by which a plan may be proved to miss the optimum
    method: int = methods.ANY


class Exact(_Exact, Defaults):
    """The exact optimum."""

    @property
    def balanced(self) -> bool:
        return self.mass == math.inf

    def unit_mass(self, totals: tuple[float, float]) -> float:
        """The mass of which a solution's flows are shares."""
        if self.mass == FREE:
            return totals[0] + totals[1]
        return totals[0] if self.balanced else min(self.mass, *totals)


class _Projected(NamedTuple):
    directions: Floats  # (count, axes)


class Projected(_Projected, Defaults):
    """The mean of the exact optima along some lines."""


class _Descent(NamedTuple):
    tol: float
    max_iter: int
    alpha: float  # the share of the quadratic term
    moved: float  # the share of each item's mass


class Descent(_Descent, Defaults):
    """A stationary point of Gromov-Wasserstein, between items that bring their own costs."""


class _Entropic(NamedTuple):
    reg: float
    rho_a: float  # the penalties on the two marginals; inf where one must hold
    rho_b: float
    tol: float
    max_iter: int
    warm: bool = False  # whether to start from the potentials in the target nodes
    shared_bins: bool = True  # whether v = 1 starts on all the cost's targets, or on b's alone
    method: int = methods.ANY
    kept_costs: int = 0  # in float32, between the streamed passes of a single pair


class Entropic(_Entropic, Defaults):
    """The entropic optimum, to within `tol`."""

    node = GIBBS_NODE

    @property
    def rho(self) -> tuple[float, float]:
        return self.rho_a, self.rho_b

    @property
    def balanced(self) -> bool:
        return self.rho_a == self.rho_b == math.inf

    @property
    def directed(self) -> bool:
        return self.rho_a != self.rho_b or not self.converges

    def in_units(self, unit: float) -> Self:
        if unit == 1:
            return self
        reg = min(self.reg / unit, WIDEST_REG)
        return self._replace(reg=reg, rho_a=self.rho_a / unit, rho_b=self.rho_b / unit)


class Textbook(Entropic):
    """Exactly `max_iter` plain sweeps."""

    converges = False


Solver = Exact | Projected | Descent | Entropic
