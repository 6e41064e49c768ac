"""Threads, start-up and the machine's limits."""

import compileall
import functools
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import fastot
from bench import data
from bench.measure import best_times
from bench.spec import Figure, Peer, Race, Steps, workload

_FIRST_CALL = "import fastot; fastot.emd([.5, .5], [.2, .8], [[0, 1], [1, 0]]).cost"


def _scaling(label: str, solve: Callable[..., Any], target: float) -> Race:
    one = Peer("one thread", "fastot", lambda _: solve(n_jobs=1), target)
    return Race(lambda: solve(n_jobs=2), [one], label, tolerance=0)


@workload("threads-pairwise", threads=2, digits=True)
def threads_pairwise() -> Steps:
    """`pairwise` on 60 digits, on two threads against one. The answers must be bit-identical."""
    solve = functools.partial(fastot.pairwise, data.digits(60)[0])
    grid = fastot.Grid((data.SIDE, data.SIDE))
    yield _scaling("exact", functools.partial(solve, metric=fastot.EMD(grid)), 1.85)
    yield _scaling("Sinkhorn", functools.partial(solve, metric=fastot.Sinkhorn(grid, 1.0)), 1.85)


@workload("threads-sinkhorn", threads=2)
def threads_sinkhorn() -> Steps:
    """The single solve of cloud-sinkhorn, on two threads against one."""
    problem = data.clouds(4000)
    yield _scaling("", lambda n_jobs: fastot.sinkhorn(*problem, 0.1, n_jobs=n_jobs).cost, 1.5)


def _python(code: str, **variables: str) -> None:
    """Run `code` in a fresh process that imports the same fastot as this one."""
    home = Path(fastot.__file__).parent.parent
    subprocess.run([sys.executable, "-c", code], cwd=home, env=os.environ | variables, check=True)


@workload("start-warm", tracked=True, memory=False)
def start_warm() -> Steps:
    """A fresh process up to its first `emd` result, with the compile cache filled. It may take
    twice as long as a process that only runs `import numba, scipy.sparse`. All three packages have
    their bytecode on disk, as pip leaves them."""
    compileall.compile_dir(Path(fastot.__file__).parent, quiet=1)
    imports = Peer("the imports", "fastot", lambda _: _python("import numba, scipy.sparse"), 0.5)
    yield Race(lambda: _python(_FIRST_CALL), [imports], error=None)


@workload("start-cold", tracked=True, memory=False)
def start_cold() -> Steps:
    """The same process with an empty compile cache."""

    def start() -> None:
        with tempfile.TemporaryDirectory() as empty:
            _python(_FIRST_CALL, FASTOT_CACHE_DIR=empty)

    yield Race(start, warm_up=lambda: _python("import fastot"), within=15)


def _multiply_adds_a_second() -> float:
    """The rate of a float64 matrix product, which BLAS runs at nearly the CPU's peak."""
    square = np.ones((1024, 1024))
    return len(square) ** 3 / best_times({"": lambda: square @ square}).seconds[""]


def _seconds_to_read(matrix: np.ndarray) -> float:
    """The quickest of three BLAS routines that read `matrix` once, from wherever it fits."""
    repeats = max(1, 10**7 // matrix.size)  # looped by NumPy, since a Python call would show
    vectors, flat = np.ones((repeats, len(matrix), 1)), matrix.reshape(1, -1)
    stack = np.broadcast_to(flat, (repeats, *flat.shape))
    readers = {
        "rows": lambda: matrix @ vectors,
        "columns": lambda: matrix.T @ vectors,
        "flat": lambda: stack @ flat.T,
    }
    return min(best_times(readers).seconds.values()) / repeats


@workload("sweep-limit", sizes=[160, 4000])
def sweep_limit(n: int) -> Steps:
    """One Sinkhorn sweep on n×n clouds, timed as the difference between two `sweeps=` counts. It
    needs two multiply-adds an entry and one read of the float64 kernel. The limits are BLAS's rate
    in a matrix product, and its quickest read of an array of that size. The sweep is held back by
    the limit of which it uses the larger share."""
    a, b, cost = data.clouds(n)
    few, more = 4, max(30, 10**8 // n**2)
    solve = functools.partial(fastot.sinkhorn, a, b, cost, 1.0, n_jobs=1)
    solve(sweeps=few)
    runs = {"few": lambda: solve(sweeps=few).cost, "many": lambda: solve(sweeps=few + more).cost}
    seconds = best_times(runs).seconds
    sweep = (seconds["many"] - seconds["few"]) / more
    rate, read = _multiply_adds_a_second(), _seconds_to_read(cost)
    yield Figure(f"n = {n:,}: one sweep", sweep, "s")
    arithmetic = f"n = {n:,}: share of {rate / 1e9:.1f} billion multiply-adds a second"
    yield Figure(arithmetic, 100 * 2 * n**2 / rate / sweep, "%")
    memory = f"n = {n:,}: share of reading at {cost.nbytes / read / 1e9:.1f} GB/s"
    yield Figure(memory, 100 * read / sweep, "%")
