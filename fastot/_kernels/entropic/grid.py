"""The entropic solve of `pair`, on a grid's separable kernel."""

from fastot._kernels import status
from fastot._kernels.entropic.pair import Entropic, solve_into, workspace_around
from fastot._kernels.entropic.result import Account, space_around
from fastot._kernels.entropic.separable import new_separable
from fastot._kernels.ground import Ground, Side
from fastot._kernels.product import Axes
from fastot._kernels.types import Floats
from fastot._runtime.compile import kernel
from fastot._runtime.lanes import Team, stopped


@kernel
def solve_separable(
    team: Team,
    solver: Entropic,
    ground: Ground,
    a: Side,
    b: Side,
    totals: tuple[float, float],
    warm: bool,
    axes: tuple[Axes, Axes],
    rows: Floats,
    columns: Floats,
) -> Account:
    """`solve_entropic`, with the `axes` and `weighted` of a `Separable` in place of tiles."""
    n, m = a.bins.size, b.bins.size
    gibbs = new_separable(axes[0], axes[1], n, m, team.n_lanes)
    space = workspace_around(space_around(gibbs, ground, n, m, team.n_lanes), m, None, None)
    account = solve_into(solver, team, ground, a, b, totals, warm, space, rows, columns)
    return Account(status.STOPPED, 0.0, 0.0, 0.0, 0) if stopped(team) else account
