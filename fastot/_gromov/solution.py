"""A Gromov-Wasserstein plan, with the linear problem that it solves."""

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from fastot._entropic.options import read_solver
from fastot._kernels.base.types import Floats, Ints
from fastot._kernels.model.solvers import MAX_ITER
from fastot._model.transport import Solution
from fastot._solvers.emd import solve_exact
from fastot._solvers.sinkhorn import solve_entropic

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass
class Coupling(Solution):
    """The plan's positive entries. The `problem` has the objective's gradient as its costs."""

    _stored_as = "coupling"
    places: Ints  # in C order
    masses: Floats
    reg: float | None

    @functools.cached_property
    def _linear(self) -> Solution:
        if self.reg is None:
            return solve_exact(self.problem)._solution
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
