"""Batches, files and clusters."""

import functools
import math
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import fastot
from bench import data
from bench.peers import ENTROPIC_TOLERANCE, pot_exact, pot_sinkhorn
from bench.spec import Figure, Peer, Race, Steps, relative_error, workload
from fastot import compat

_METRIC = fastot.EMD(fastot.Grid((data.SIDE, data.SIDE)))


def _problems(count: int, n: int = 32) -> tuple[np.ndarray, ...]:
    rng = np.random.default_rng(0)
    (a, b), (x, y) = rng.dirichlet(np.ones(n), (2, count)), rng.random((2, count, n, 2))
    return a, b, sum((x[:, :, None, axis] - y[:, None, :, axis]) ** 2 for axis in range(2))


@workload("batch-exact", sizes=[10_000], tracked=[1000])
def batch_exact(count: int) -> Steps:
    """`solve_batch` on 10,000 exact 32×32 problems: Dirichlet weights on random points of the unit
    square, under squared distance. Then 1,000 each of other sizes, and with uniform weights. POT
    runs in a loop. Figures are for one problem."""
    yield _batch_race(_problems(count), "cost", "costs")
    yield _batch_race(_problems(count), "plan", "plans")
    for n in 8, 16, 64:
        yield _batch_race(_problems(count // 10, n), "cost", f"{n}×{n}")
    for n in 8, 16, 32, 64:
        even = np.full((count // 10, n), 1 / n)
        yield _batch_race((even, even, _problems(len(even), n)[2]), "cost", f"{n}×{n}, uniform")


def _batch_race(problems: tuple[np.ndarray, ...], field: str, label: str) -> Race:
    each = list(zip(*problems, strict=True))

    def pot(ot: Any) -> list[Any]:
        return [pot_exact(ot, *one) if field == "cost" else ot.emd(*one) for one in each]

    return Race(
        lambda: getattr(fastot.solve_batch(*problems, n_jobs=1), field),
        [Peer("POT", "ot", pot, 10)],
        label,
        per=len(each),
        error=relative_error if field == "cost" else _largest_gap,
    )


def _largest_gap(ours: Any, theirs: list[np.ndarray]) -> float:
    return float(np.abs(ours - np.array(theirs)).max())


@workload("batch-sinkhorn", sizes=[1000], tracked=True)
def batch_sinkhorn(count: int) -> Steps:
    """1,000 such problems at `reg=0.02`. POT stops at an L2 error of 1e-6/√n, both in a loop and in
    its own `solve_batch`, which gets its quicker method, plain Sinkhorn."""
    a, b, costs = problems = _problems(count)
    each = list(zip(*problems, strict=True))

    def batch(ot: Any) -> np.ndarray:
        stop = 1e-6 / math.sqrt(a.shape[1])
        return ot.solve_batch(costs, 0.02, a, b, 10**6, stop, "sinkhorn").value_linear

    yield Race(
        lambda: fastot.solve_batch(*problems, 0.02, n_jobs=1).cost,
        [
            Peer("POT", "ot", lambda ot: [pot_sinkhorn(ot, *problem, 0.02) for problem in each]),
            Peer("POT `solve_batch`", "ot", batch),
        ],
        per=count,
        tolerance=ENTROPIC_TOLERANCE,
    )


@workload("compat-loop", sizes=[1000], tracked=[200])
def compat_loop(count: int) -> Steps:
    """A Python loop over 1,000 such problems of 16×16, through `fastot.compat` and through POT.
    Figures are for one call. The plans differ by an absolute amount."""
    each = list(zip(*_problems(count, 16), strict=True))

    def costs(ot: Any) -> list[float]:
        return [ot.emd2(a, b, cost) for a, b, cost in each]

    def plans(ot: Any) -> list[np.ndarray]:
        return [ot.emd(a, b, cost) for a, b, cost in each]

    yield Race(lambda: costs(compat), [Peer("POT", "ot", costs, 5)], "`emd2`", count)
    yield Race(lambda: plans(compat), [Peer("POT", "ot", plans, 3)], "`emd`", count, _largest_gap)


@workload("resumable", threads=2, sizes=[200], digits=True)
def resumable(n: int) -> Steps:
    """Exact `pairwise` on 200 digits into a resumable file, against the same call in memory."""
    images = data.digits(n)[0]

    def on_disk(items: np.ndarray = images) -> np.ndarray:
        with tempfile.TemporaryDirectory() as folder:
            return np.array(fastot.pairwise(items, metric=_METRIC, out=Path(folder, "D.npy")))

    plain = Peer("in memory", "fastot", lambda _: fastot.pairwise(images, metric=_METRIC))
    yield Race(on_disk, [plain], tolerance=0, warm_up=lambda: on_disk(images[:8]))


@workload("dask", threads=2, sizes=[80], digits=True)
def dask(seconds: int) -> Steps:
    """Exact `pairwise` on as many digits as take two local threads just over a minute, and the same
    on a running `LocalCluster` of two single-threaded processes. The answers must be bit-identical.
    """
    from distributed import Client, LocalCluster

    solve = functools.partial(fastot.pairwise, metric=_METRIC, n_jobs=2)
    pilot = data.digits(150)[0]
    solve(pilot[:8])
    start = time.perf_counter()
    solve(pilot)
    images = data.digits(int(len(pilot) * math.sqrt(seconds / (time.perf_counter() - start))))[0]

    options = {"host": "127.0.0.1", "dashboard_address": None}
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as workers,
        Client(workers) as client,
    ):
        outcome = yield Race(
            lambda: solve(images, client=client),
            [Peer("two local threads", "fastot", lambda _: solve(images), 0.85)],
            tolerance=0,
            warm_up=lambda: solve(pilot[:8], client=client),
        )
    yield Figure("the job on two local threads", outcome.seconds["two local threads"], "s", 60)
