"""The method for items that each bring their own costs: Gromov-Wasserstein's descent."""

import numpy as np

from fastot._kernels.base.types import Records
from fastot._kernels.gromov.pairs import descend_pairs
from fastot._kernels.model.solvers import ACCOUNT, Descent
from fastot._model.spaces import InnerCosts, require_room
from fastot._runtime import threads
from fastot._solvers.method import Method, Work


class Descend(Method[Descent]):
    """Conditional gradient steps. An account's error is the gap at the end."""

    name, solvers = "descent", (Descent,)
    solves_alone = leaves_nodes = False

    def solve_pairs(self, solver: Descent, work: Work) -> Records:
        inner = work.geometry
        assert isinstance(inner, InnerCosts)
        pairs = work.pairs + np.array([[0], [inner.y_first]], np.int64)
        accounts, (first, second) = np.zeros(pairs.shape[1], ACCOUNT), inner.ranks[pairs]
        differ = (first != second) & (solver.moved > 0)  # The others are at 0.
        posed = np.ascontiguousarray(np.where(first < second, pairs, pairs[::-1])[:, differ])
        found, n_threads = accounts[differ], min(work.n_threads, posed.shape[1])
        if work.advance is not None:
            work.advance(accounts.size - found.size)
        if found.size:
            n, m = np.diff(inner.items.starts)[posed].max(axis=1).tolist()
            require_room(n, m, n_threads)
            job = solver, inner.items, posed, found
            threads.run(lambda team: descend_pairs(team, *job), n_threads, work.advance)
        accounts[differ] = found
        return accounts
