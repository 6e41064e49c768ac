"""Gromov-Wasserstein plans, with the linear problems that they solve."""

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastot._entropic.options import read_solver
from fastot._kernels.base.types import Floats, Ints
from fastot._kernels.model.solvers import MAX_ITER
from fastot._model.transport import Solution, Transport
from fastot._solvers.emd import solve_exact
from fastot._solvers.sinkhorn import solve_entropic

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class Stationary(NamedTuple):
    """What a method found."""

    result: Transport
    gap: float  # what `tol` bounds


@dataclass
class Coupling(Solution):
    """The plan's positive entries. The `problem` has the objective's gradient as its costs."""

    _stored_as = "coupling"
    _version = 2
    places: Ints  # in C order
    masses: Floats
    reg: float | None
    mass: float  # that moves, or inf for all

    @functools.cached_property
    def _linear(self) -> Solution:
        if self.reg is None:
            return solve_exact(self.problem, 1, self.mass)._solution
        solver = read_solver(self.reg, 1e-9, MAX_ITER, None, None)
        return solve_entropic(self.problem, solver, None, 1)._solution

    def dense(self) -> Floats:
        plan = np.zeros(self.shape)
        plan.flat[self.places] = self.masses
        return plan

    def sparse(self) -> "csr_array":
        from scipy.sparse import csr_array

        rows, columns = (ends.astype(np.int32) for ends in np.divmod(self.places, self.shape[1]))
        return csr_array((self.masses, (rows, columns)), self.shape)

    def potentials(self) -> tuple[Floats, Floats]:
        return self._linear.potentials()

    def mean(self, values: Floats, backwards: bool = False) -> Floats:
        plan = self.sparse().T if backwards else self.sparse()
        mass = plan.sum(axis=1)[:, None]
        means = (plan @ values) / np.where(mass > 0, mass, 1.0)
        return (
            means if mass.all() else np.where(mass > 0, means, self._linear.mean(values, backwards))
        )


@dataclass
class Lifted(Solution):
    """The plan between lifted points. Their costs and the `margins` make up the gradient.

    The `problem` has no costs, since those points are not the caller's.
    """

    _stored_as = "lifted coupling"
    linear: Solution
    margins: tuple[Floats, Floats]

    def dense(self) -> Floats:
        return self.linear.dense()

    def sparse(self) -> "csr_array":
        return self.linear.sparse()

    def potentials(self) -> tuple[Floats, Floats]:
        f, g = self.linear.potentials()
        return f + self.margins[0], g + self.margins[1]

    def mean(self, values: Floats, backwards: bool = False) -> Floats:
        return self.linear.mean(values, backwards)

    def marginals(self) -> tuple[Floats, Floats]:
        return self.linear.marginals()

    def push(self, shares: Floats, backwards: bool = False) -> Floats:
        return self.linear.push(shares, backwards)
