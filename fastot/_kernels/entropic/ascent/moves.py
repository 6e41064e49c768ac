"""The entropic solve on a network's sparse kernel."""

import numpy as np

from fastot._kernels.base import methods, simd, status
from fastot._kernels.base.types import Records
from fastot._kernels.entropic.ascent.newton import new_room
from fastot._kernels.entropic.ascent.result import space_around
from fastot._kernels.entropic.ascent.solve import solve_block, workspace_around
from fastot._kernels.entropic.gibbs.sparse import new_sparse
from fastot._kernels.model.block import NO_RESERVOIRS, Block
from fastot._kernels.model.ground import Pair
from fastot._kernels.model.network import Network
from fastot._kernels.model.solvers import Account, Entropic
from fastot._runtime.compile import kernel
from fastot._runtime.team import Team, stopped


@kernel
def solve_sparse(
    solver: Entropic, team: Team, pair: Pair, moves: Network, nodes: Records
) -> Account:
    """`solve`, with the `moves` between the non-empty bins in place of the pair's ground."""
    ground, a, b, _ = pair
    n, m, none = a.bins.size, b.bins.size, np.empty(0)
    shared = space_around(new_sparse(moves, m), none, n, m)
    space = workspace_around(shared, m, new_room(n, m), None)
    block = Block(ground, a.bins, b.bins, simd.padded(m), False, 0, none, none, NO_RESERVOIRS)
    account = solve_block(solver, team, pair, (block, False), space, nodes)
    return (
        Account(status.STOPPED, 0.0, 0.0, 0.0, 0, n, m, methods.ANY) if stopped(team) else account
    )
