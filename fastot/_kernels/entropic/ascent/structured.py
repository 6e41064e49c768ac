"""The entry points for kernels with a structure: separable on a grid, or sparse on a network."""

import numpy as np

from fastot._kernels.base import methods, simd, status
from fastot._kernels.base.types import Records
from fastot._kernels.entropic.ascent.newton import new_newton_space
from fastot._kernels.entropic.ascent.result import space_around
from fastot._kernels.entropic.ascent.solve import solve, solve_block, workspace_around
from fastot._kernels.entropic.gibbs.product import Axes
from fastot._kernels.entropic.gibbs.separable import new_separable
from fastot._kernels.entropic.gibbs.sparse import new_sparse
from fastot._kernels.model.block import NO_RESERVOIRS, Block, block_space
from fastot._kernels.model.ground import Pair
from fastot._kernels.model.network import Network
from fastot._kernels.model.solvers import Account, Entropic
from fastot._runtime.compile import inline, kernel
from fastot._runtime.team import Team, stopped


@inline
def _unless_stopped(team: Team, account: Account) -> Account:
    if stopped(team):
        n, m = account.n_rows, account.n_columns
        return Account(status.STOPPED, 0.0, 0.0, 0.0, 0, n, m, methods.ANY)
    return account


@kernel
def solve_separable(
    solver: Entropic, team: Team, pair: Pair, axes: tuple[Axes, Axes], nodes: Records
) -> Account:
    """`solve`, with the `axes` and `weighted` of a `Separable` in place of tiles."""
    n, m = pair.a.bins.size, pair.b.bins.size
    gibbs = new_separable(axes[0], axes[1], n, m, team.n_threads)
    shared = space_around(gibbs, block_space(pair.ground, 0, m, team.n_threads), n, m)
    space = workspace_around(shared, m, new_newton_space(0, 0), np.empty(0, np.float32))
    return _unless_stopped(team, solve(solver, team, pair, space, nodes))


@kernel
def solve_sparse(
    solver: Entropic, team: Team, pair: Pair, moves: Network, nodes: Records
) -> Account:
    """`solve`, with the `moves` between the non-empty bins in place of the pair's ground."""
    rows, columns, none = pair.a.bins, pair.b.bins, np.empty(0)
    n, m = rows.size, columns.size
    shared = space_around(new_sparse(moves, m), none, n, m)
    space = workspace_around(shared, m, new_newton_space(n, m), np.empty(0, np.float32))
    block = Block(pair.ground, rows, columns, simd.padded(m), False, 0, none, none, NO_RESERVOIRS)
    return _unless_stopped(team, solve_block(solver, team, pair, (block, False), space, nodes))
