"""The entropic solve on a grid's separable kernel."""

from fastot._kernels.base import methods, status
from fastot._kernels.base.types import Records
from fastot._kernels.entropic.ascent.result import space_around
from fastot._kernels.entropic.ascent.solve import solve, workspace_around
from fastot._kernels.entropic.gibbs.product import Axes
from fastot._kernels.entropic.gibbs.separable import new_separable
from fastot._kernels.model.block import block_space
from fastot._kernels.model.ground import Pair
from fastot._kernels.model.solvers import Account, Entropic
from fastot._runtime.compile import kernel
from fastot._runtime.team import Team, stopped


@kernel
def solve_separable(
    solver: Entropic, team: Team, pair: Pair, axes: tuple[Axes, Axes], nodes: Records
) -> Account:
    """`solve`, with the `axes` and `weighted` of a `Separable` in place of tiles."""
    ground, a, b, _ = pair
    n, m = a.bins.size, b.bins.size
    gibbs = new_separable(axes[0], axes[1], n, m, team.n_threads)
    space = workspace_around(
        space_around(gibbs, block_space(ground, 0, m, team.n_threads), n, m), m, None, None
    )
    account = solve(solver, team, pair, space, nodes)
    return (
        Account(status.STOPPED, 0.0, 0.0, 0.0, 0, n, m, methods.ANY) if stopped(team) else account
    )
