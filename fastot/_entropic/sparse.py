"""An entropic plan on sparse moves."""

from typing import TYPE_CHECKING, cast

import numpy as np

from fastot._entropic.solution import GibbsPlan
from fastot._kernels.base.types import Floats
from fastot._model.geometry import Geometry
from fastot._model.networks import MoveGeometry, of_entries

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class SparsePlan(GibbsPlan):
    """A plan whose sums visit the stored moves alone."""

    _stored_as = "sparse plan"

    def _shares(
        self, bins: np.ndarray, pull: Floats, backwards: bool
    ) -> tuple[Floats, np.ndarray, "csr_array"]:
        """For each of the bins: its soft minimum, its mean cost, and how it divides its mass."""
        geometry, others = cast(MoveGeometry, self.problem.geometry), self._partners(backwards)[0]
        moves = (
            geometry.among(others, bins).T.tocsr() if backwards else geometry.among(bins, others)
        )
        rows = np.repeat(np.arange(bins.size), np.diff(moves.indptr))
        least = np.full(bins.size, np.inf)
        np.minimum.at(least, rows, reduced := moves.data - pull[moves.indices])
        with np.errstate(over="ignore", under="ignore"):
            terms = np.exp((least[rows] - reduced) / self.reg)
        total = np.maximum(np.bincount(rows, terms, bins.size), 1.0)
        shares = type(moves)((terms / total[rows], moves.indices, moves.indptr), moves.shape)
        costs = np.bincount(rows, shares.data * moves.data, bins.size)
        return least - self.reg * np.log(total), costs, shares

    def _soften(
        self,
        bins: np.ndarray,
        pull: Floats,
        backwards: bool,
        values: Floats | None = None,
        new_points: Geometry | None = None,
    ) -> tuple[Floats, Floats, Floats]:
        soft, costs, shares = self._shares(bins, pull, backwards)
        means = np.empty((bins.size, 0)) if values is None else shares @ values
        means[soft == np.inf] = np.nan
        return soft, costs, means

    def sparse(self) -> "csr_array":
        a, b = self.problem.a, self.problem.b
        shares = self._shares(a.bins, self.h, False)[2].tocoo()
        masses = shares.data * self.row_mass[shares.row]
        return of_entries(masses, a.bins[shares.row], b.bins[shares.col], self.shape)

    def dense(self) -> Floats:
        return self.sparse().toarray()
