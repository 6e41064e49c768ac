import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import fastot
from fastot._runtime import threads
from fastot._runtime.compile import allocating, helper, kernel
from fastot._runtime.team import alone, claim, report, spread, stopped


@helper
def count_worker(team, thread, counter, visits, step):
    while True:
        claimed = claim(team, counter, 1, visits.size)
        if not len(claimed):
            return
        visits[claimed.start] += step
        report(team, 1)


@kernel
def count(team, visits):
    spread(team, count_worker, (np.zeros(1, np.int64), visits, 1))


@allocating
def greedy_worker(team, thread, sizes):
    if thread == team.n_threads - 1:
        sizes[1] = np.empty(sizes[0]).ctypes.data


@kernel
def greedy(team, sizes):
    spread(team, greedy_worker, (sizes,))


@allocating
def failing_worker(team, thread):
    raise LookupError("the cause")


@allocating
def quarrel_worker(team, thread, marks):
    if thread == 0:
        spread(alone(team), failing_worker, ())
    for _ in range(10**10):
        if stopped(team):
            raise ValueError("a consequence")
    marks[0] = 1


@kernel
def quarrel(team, marks):
    spread(team, quarrel_worker, (marks,))
    marks[1] = 1


@pytest.mark.parametrize("n_jobs", [1, 2, -1])
def test_every_task_is_served_once_and_reported(n_jobs):
    visits, steps = np.zeros(100_000, np.int64), []
    threads.run(lambda team: count(team, visits), n_jobs, steps.append)
    assert (visits == 1).all()
    assert sum(steps) == visits.size


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_an_exception_in_a_worker_is_not_lost(n_jobs):
    with pytest.raises(MemoryError):
        threads.run(lambda team: greedy(team, np.array([2**55, 0])), n_jobs)


def test_an_exception_needs_no_signals():
    with pytest.raises(MemoryError):
        greedy(threads.SOLO, np.array([2**55, 0]))
    with threads.team(2) as team, pytest.raises(MemoryError):
        greedy(team._replace(signals=0), np.array([2**55, 0]))


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_the_first_failure_stops_the_other_workers_and_the_kernel(n_jobs):
    marks = np.zeros(2, np.int64)
    with pytest.raises(LookupError, match="the cause"):
        threads.run(lambda team: quarrel(team, marks), n_jobs)
    assert marks.tolist() == [0, 0]


def test_a_bounds_check_surfaces_from_a_small_solve(tmp_path):
    script = """
        import numpy as np, fastot
        from fastot._kernels.model.fill import fill_costs
        from fastot._runtime.threads import SOLO

        ground, bins = fastot.Points([0, 1])._geometry.ground, np.arange(3, dtype="u4")
        fill_costs(SOLO, ground, bins, bins[:2], np.empty((3, 2)))  # There is no row 2.
    """
    env = os.environ | {"NUMBA_BOUNDSCHECK": "1", "FASTOT_CACHE_DIR": str(tmp_path)}
    command, root = (
        [sys.executable, "-c", textwrap.dedent(script)],
        Path(fastot.__file__).parents[1],
    )
    done = subprocess.run(command, cwd=root, env=env, capture_output=True, text=True)
    assert "IndexError" in done.stderr


@pytest.mark.parametrize("n_jobs", [0, 1.5, "2", True])
def test_bad_n_jobs(n_jobs):
    with pytest.raises((TypeError, ValueError), match="n_jobs"):
        threads.count(n_jobs)
