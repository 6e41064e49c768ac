import os
import signal
import time

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import fastot
from fastot import EMD, Grid, Points, Sinkhorn, Sliced, gram, pairwise
from fastot._matrix import cluster
from fastot._matrix.order import Pace
from tests.matrix.watch import interrupted, solved_pairs

distributed = pytest.importorskip("distributed")

X = np.random.default_rng(0).random((40, 16))
METRIC = EMD(Grid((4, 4)))
SHORT = Sinkhorn(METRIC.cost, 0.02, max_iter=4, debias=True)


@pytest.fixture(scope="module")
def client():
    METRIC(X[0], X[1]), SHORT.replace(reg=9, max_iter=99)(X[0], X[1])  # Compile for all workers.
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as workers,
        distributed.Client(workers, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def scatters(client, monkeypatch):
    calls, scatter = [], client.scatter
    monkeypatch.setattr(client, "scatter", lambda *a, **k: calls.append(a) or scatter(*a, **k))
    return calls


def at_tile(monkeypatch, number, act):
    """Call ``act(dispatcher)`` once this many tiles have come back."""
    collect, seen = cluster._Dispatcher.collect, []

    def watched(dispatcher):
        seen.append(None)
        if len(seen) == number + 1:
            act(dispatcher)
        return collect(dispatcher)

    monkeypatch.setattr(cluster._Dispatcher, "collect", watched)
    return seen


def wait_until(condition):
    for _ in range(600):
        if condition():
            return
        time.sleep(0.05)
    raise AssertionError("the cluster never got there")


def assert_left_clean(client):
    wait_until(lambda: not client.cluster.scheduler.tasks)


@pytest.mark.parametrize(
    ("metric", "items"),
    [
        (METRIC, [X]),
        (EMD(np.random.default_rng(1).random((16, 16))), [X[:9], X[5:]]),
        (EMD(Points(X[:16])), [sparse.csr_array(X * (X > 0.4))]),
        (Sinkhorn("sqeuclidean", 0.1, debias=True), [list(X.reshape(40, 8, 2)), [X[:3, :2]]]),
        (Sliced(METRIC.cost), [X]),
        (METRIC, [X, X[:0]]),
    ],
    ids=["grid", "matrix", "sparse", "clouds", "sliced", "empty"],
)
def test_workers_give_the_local_bits(client, metric, items):
    with solved_pairs() as local:
        result = pairwise(*items, metric=metric, client=client)
    assert local == []
    assert_array_equal(result, pairwise(*items, metric=metric))
    assert_left_clean(client)


def test_data_is_sent_once_and_few_tiles_are_in_flight(client, scatters, monkeypatch):
    flying, workers, submit = [], set(), cluster._Dispatcher.submit

    def watched(dispatcher, tile):
        submit(dispatcher, tile)
        flying.append(len(dispatcher.tasks))
        workers.update(task.worker for task in dispatcher.tasks.values())

    monkeypatch.setattr(cluster._Dispatcher, "submit", watched)
    result = gram(X, metric=METRIC, gamma=3.0, client=client, n_jobs=2)
    assert_array_equal(result, gram(X, metric=METRIC, gamma=3.0))
    assert len(scatters) == 1 and len(flying) > 8 and max(flying) == 4 and len(workers) == 2

    def has_threads():
        from fastot._runtime import threads

        return threads.layer() is not None

    assert not any(client.run(has_threads).values())


@pytest.mark.parametrize("queries", [None, X[:13] ** 2, X[:0]], ids=["self", "new", "none"])
@pytest.mark.parametrize("metric", [METRIC, Sliced(METRIC.cost)], ids=["bounds", "brute force"])
def test_neighbours_are_the_local_ones(client, scatters, metric, queries):
    index = fastot.NeighborIndex(np.vstack([X, X[:5]]), metric=metric)
    remote, local = index.query(queries, k=3, client=client), index.query(queries, k=3)
    assert_array_equal(remote.indices, local.indices)
    assert_array_equal(remote.distances, local.distances)
    assert local.n_solved / 2 <= remote.n_solved <= 3 * local.n_solved
    assert len(scatters) == (len(local.indices) > 0)
    assert_left_clean(client)


def test_a_query_warns_once(client):
    with pytest.warns(fastot.ConvergenceWarning) as caught:
        for where in (client, None):
            fastot.NeighborIndex(X[:8], metric=SHORT).query(X[8:14], k=2, client=where)
    assert len(caught) == 2 and str(caught[0].message) == str(caught[1].message)


def test_one_warning_as_if_solved_here(client):
    with pytest.warns(fastot.ConvergenceWarning) as caught:
        pairwise(X[:12], metric=SHORT, client=client)
        pairwise(X[:12], metric=SHORT)
    assert len(caught) == 2 and str(caught[0].message) == str(caught[1].message)


def test_a_workers_error_is_raised_here(client):
    with pytest.raises(fastot.InfeasibleError, match=r"X\[0\] onto Y\[1\]"):
        pairwise([[1, 0]], np.eye(2), metric=EMD([[0, np.inf], [1, 0]]), client=client)
    assert_left_clean(client)


def test_a_file_moves_between_this_process_and_the_cluster(client, tmp_path, monkeypatch):
    def press_ctrl_c(_):
        raise KeyboardInterrupt

    out = tmp_path / "D.npy"
    with interrupted(2):
        pairwise(X, metric=METRIC, out=out)
    at_tile(monkeypatch, 6, press_ctrl_c)
    with pytest.raises(KeyboardInterrupt):
        pairwise(X, metric=METRIC, out=out, client=client)
    assert not out.exists()
    assert_left_clean(client)
    result = pairwise(X, metric=METRIC, out=out, client=client)
    assert_array_equal(result, pairwise(X, metric=METRIC))


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
@pytest.mark.parametrize("victims", [1, 2], ids=["one worker", "every copy of the data"])
def test_killed_workers_change_nothing(client, scatters, monkeypatch, tmp_path, victims):
    def kill(dispatcher):
        (holders,) = client.who_has([dispatcher.data]).values()
        pids = client.run(os.getpid)
        doomed = sorted(pids, key=lambda name: name not in holders)[:victims]
        for worker in doomed:
            os.kill(pids[worker], signal.SIGKILL)
        # Until it notices, the scheduler may spend 30 s on a call to the dead.
        wait_until(lambda: not any(name in client.cluster.scheduler.workers for name in doomed))

    client.wait_for_workers(2, timeout=300)
    seen = at_tile(monkeypatch, 5, kill)
    result = pairwise(X, metric=METRIC, out=tmp_path / "D.npy", client=client)
    assert_array_equal(result, pairwise(X, metric=METRIC))
    assert len(seen) > 8 and len(scatters) >= victims


def test_data_that_can_never_be_sent_is_an_error(client, monkeypatch):
    def fail(*arguments, **options):
        raise ConnectionResetError

    monkeypatch.setattr(client, "scatter", fail)
    with pytest.raises(RuntimeError, match="keeps losing"):
        pairwise(X, metric=METRIC, client=client)


def test_what_is_no_running_client_is_refused(client):
    with pytest.raises(TypeError, match="Client"):
        pairwise(X, metric=METRIC, client=client.cluster)
    closed = distributed.Client(client.cluster, set_as_default=False)
    closed.close()
    with pytest.raises(ValueError, match="closed"):
        pairwise(X, metric=METRIC, client=closed)


@pytest.mark.parametrize("stranger", ["fastot 0.0.1", "no usable fastot"])
def test_a_worker_without_this_fastot_is_named(client, stranger):
    def disguise():
        import sys
        import types

        sys.real_fastot = __import__("fastot")
        older = types.SimpleNamespace(__version__="0.0.1")
        sys.modules["fastot"] = older if "0.0.1" in stranger else None

    def restore():
        import sys

        sys.modules["fastot"] = vars(sys).pop("real_fastot")

    client.wait_for_workers(2, timeout=300)
    worker = max(client.nthreads())
    client.run(disguise, workers=[worker])
    try:
        with pytest.raises(RuntimeError, match=f"{worker} has {stranger}.*scheduler too"):
            pairwise(X, metric=METRIC, client=client)
    finally:
        client.run(restore, workers=[worker])
    assert_left_clean(client)


def test_a_scheduler_without_fastot_is_named(client, monkeypatch):
    monkeypatch.setattr(client, "run_on_scheduler", lambda _: "no usable fastot")
    with pytest.raises(RuntimeError, match="the scheduler has no usable fastot"):
        pairwise(X, metric=METRIC, client=client)


class Naps:
    """A job that takes 10 ms a pair."""

    def __call__(self, tile, n_jobs):
        time.sleep(0.01 * len(tile))


def test_an_adaptive_cluster_grows(monkeypatch):
    """All times are a fifth of the usual ones."""
    import dask

    monkeypatch.setattr(cluster, "_CENSUS_SECONDS", 0.2)
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    options["protocol"] = "tcp"
    with (
        dask.config.set({"distributed.adaptive.target-duration": "1s"}),
        distributed.LocalCluster(
            n_workers=0, threads_per_worker=1, processes=False, **options
        ) as c,
        distributed.Client(c, set_as_default=False) as client,
    ):
        c.adapt(minimum=0, maximum=4, interval="200ms")
        tiles = cluster.solve(client, Naps, range(1200), Pace(1, 1000, 0.1), lambda _: None)
        grew = any(len(c.scheduler.workers) == 4 for _ in tiles)
        tiles.close()
    assert grew
