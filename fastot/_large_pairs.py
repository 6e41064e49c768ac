"""The loop over pairs whose solver runs in Python, which costs little beside so large a solve."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from fastot._geometry import Geometry
from fastot._kernels import status
from fastot._kernels.ground import Side
from fastot._kernels.pairs import Items, Outcomes
from fastot._kernels.types import Ints
from fastot._problem import Problem
from fastot._runtime import threads
from fastot._runtime.lanes import Team
from fastot._runtime.progress import Advance


def _pose(geometry: Geometry, x: Items, y: Items, i: int, j: int) -> Problem:
    """The pair as a problem; under a symmetric cost, turned by its content alone."""

    def item(items: Items, k: int) -> tuple[Side, float]:
        part = slice(items.starts[k], items.starts[k + 1])
        return Side(items.bins[part].copy(), items.shares[part].copy()), float(items.totals[k])

    def content(item: tuple[Side, float]) -> tuple[bytes, bytes, float]:
        return item[0].mass.tobytes(), geometry.ground.x[item[0].bins].tobytes(), item[1]

    both = [item(x, i), item(y, j)]
    (a, a_total), (b, b_total) = sorted(both, key=content) if geometry.is_symmetric else both
    return Problem(geometry, a, b, (a_total, b_total))


def solve_each(
    solve: Callable[[Team, Problem], tuple[int, float, float]],
    geometry: Geometry,
    items: tuple[Items, Items],
    pairs: Ints,
    out: Outcomes,
    lanes: int,
    side_by_side: bool,
    advance: Advance,
) -> None:
    """Fill `out`, with a thread for each pair if `side_by_side`, or else all threads on each."""
    waiting, finished = iter(range(pairs.shape[1])), []

    def serve(team: Team) -> None:
        for k in waiting:
            outcome = solve(team, _pose(geometry, *items, *pairs[:, k]))
            if outcome[0] == status.STOPPED:
                return
            out.status[k], out.value[k], out.error[k] = outcome
            finished.append(k)

    def serve_in_pool(team: Team) -> None:
        with ThreadPoolExecutor(lanes, "fastot") as pool:  # The kernels release the GIL.
            list(pool.map(serve, [team] * lanes))

    def show(_: int) -> None:
        while advance is not None and finished:
            finished.pop()
            advance(1)

    if side_by_side:
        threads.run(serve_in_pool, 1, show)
    else:
        threads.run(serve, lanes, show)
