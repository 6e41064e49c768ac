import numpy as np
import pytest

from fastot._runtime import threads
from fastot._runtime.compile import allocating, helper, kernel
from fastot._runtime.lanes import claim, report, spread


@helper
def count_lane(team, lane, counter, visits, step):
    while True:
        ticket = claim(counter, 1)
        if ticket >= visits.size:
            break
        visits[ticket] += step
        report(team, 1)


@kernel
def count(team, visits):
    spread(team, count_lane, (np.zeros(1, np.int64), visits, 1))


@allocating
def greedy_lane(team, lane, sizes):
    if lane == team.n_lanes - 1:
        sizes[1] = np.empty(sizes[0]).ctypes.data


@kernel
def greedy(team, sizes):
    spread(team, greedy_lane, (sizes,))


@pytest.mark.parametrize("n_jobs", [1, 2, -1])
def test_every_ticket_is_served_once_and_reported(n_jobs):
    visits, steps = np.zeros(100_000, np.int64), []
    threads.run(lambda team: count(team, visits), n_jobs, steps.append)
    assert (visits == 1).all()
    assert sum(steps) == visits.size


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_an_exception_in_a_lane_is_not_lost(n_jobs):
    with pytest.raises(RuntimeError, match="worker thread"):
        threads.run(lambda team: greedy(team, np.array([2**55, 0])), n_jobs)


@pytest.mark.parametrize("n_jobs", [0, 1.5, "2", True])
def test_bad_n_jobs(n_jobs):
    with pytest.raises((TypeError, ValueError), match="n_jobs"):
        threads.count(n_jobs)
