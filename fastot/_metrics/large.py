"""The loop over pairs whose solver runs in Python, which costs little beside so large a solve."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from fastot._kernels.base import status
from fastot._kernels.base.types import Ints, Records
from fastot._kernels.model.ground import Side
from fastot._kernels.model.items import Items
from fastot._kernels.model.solvers import Account, Solver
from fastot._model.geometry import Geometry
from fastot._model.problem import Problem
from fastot._runtime import threads
from fastot._runtime.progress import Advance
from fastot._runtime.team import Team

Pose = Callable[[int, int], Problem]


def posing(geometry: Geometry, x: Items, y: Items, symmetric: bool) -> Pose:
    """From two indices to their problem, which is turned by its content alone if `symmetric`."""

    def item(items: Items, k: int) -> tuple[Side, float]:
        bins, shares = items.side(k)
        return Side(bins.copy(), shares.copy()), float(items.totals[k])

    def content(item: tuple[Side, float]) -> tuple[bytes, bytes, float]:
        return item[0].mass.tobytes(), geometry.ground.x[item[0].bins].tobytes(), item[1]

    def pose(i: int, j: int) -> Problem:
        both = [item(x, i), item(y, j)]
        (a, a_total), (b, b_total) = sorted(both, key=content) if symmetric else both
        return Problem(geometry, a, b, (a_total, b_total))

    return pose


def solve_each(
    run: Callable[..., Account],
    solver: Solver,
    pose: Pose,
    pairs: Ints,
    out: tuple[Records, Records | None],
    n_threads: int,
    side_by_side: bool,
    advance: Advance,
) -> None:
    """Fill the accounts and nodes, with a thread a pair if `side_by_side`, or else all on each."""
    accounts, kept = out
    waiting, finished = iter(range(pairs.shape[1])), []

    def serve(team: Team) -> None:
        for k in waiting:
            problem = pose(*pairs[:2, k])
            size = problem.a.bins.size + problem.b.bins.size
            nodes = np.empty(size, solver.node) if kept is None else kept[pairs[2, k], :size]
            accounts[k] = account = run(solver, team, problem, nodes)
            if account.status == status.STOPPED:
                return
            finished.append(k)

    def serve_in_pool(team: Team) -> None:
        with ThreadPoolExecutor(n_threads, "fastot") as pool:  # The kernels release the GIL.
            list(pool.map(serve, [team] * n_threads))

    def show(_: int) -> None:
        while advance is not None and finished:
            finished.pop()
            advance(1)

    if side_by_side:
        threads.run(serve_in_pool, 1, show)
    else:
        threads.run(serve, n_threads, show)
