"""Threads, forks, pools and signals, each in a real process."""

import os
import signal
import sys
import time

import pytest

from tests.hosts import calls

linux = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and /proc")
USUAL = ["omp"] * (sys.platform == "linux") + ["workqueue"]
layers = pytest.mark.parametrize(
    "layer", ["tbb"] if os.environ.get("NUMBA_THREADING_LAYER") == "tbb" else USUAL
)


@pytest.fixture(scope="module", autouse=True)
def warm_cache():
    calls.digest()


def test_every_n_jobs_gives_the_same_bits(run):
    run(
        """
        from fastot._runtime import threads
        from tests.hosts.calls import digest
        threads._available = lambda: 7  # more threads than this machine may have cores
        assert len({digest(n_jobs) for n_jobs in (1, 2, 3, 7, -2, None)}) == 1
    """,
        NUMBA_NUM_THREADS=7,
        OMP_WAIT_POLICY="passive",
    )


@layers
def test_calls_from_several_threads(run, layer):
    run(
        f"""
        from concurrent.futures import ThreadPoolExecutor
        import numba
        from tests.hosts.calls import digest
        with ThreadPoolExecutor(4) as pool:
            assert set(pool.map(digest, [2] * 8)) == {{digest(1)}}
        assert numba.get_num_threads() == 1 or numba.threading_layer() == "{layer}"
    """,
        NUMBA_THREADING_LAYER=layer,
    )


def test_kernels_release_the_gil():
    assert all(function.targetoptions["nogil"] for function in calls.dispatchers())


@linux
@layers
def test_use_fork_and_use_again(run, layer):
    run(
        """
        import os
        from tests.hosts.calls import digest
        expected = digest(2)
        if (child := os.fork()) == 0:
            os._exit(digest(2) != expected)
        assert os.waitpid(child, 0)[1] == 0 and digest(2) == expected
    """,
        NUMBA_THREADING_LAYER=layer,
    )


@linux
def test_first_import_after_the_host_used_threads_and_forked(run):
    run("""
        import os, numba
        numba.njit(parallel=True)(lambda x: (x + 1).sum())(__import__("numpy").ones(10**5))
        if (child := os.fork()) == 0:
            from tests.hosts.calls import digest
            os._exit(digest(2) != digest(1))
        assert os.waitpid(child, 0)[1] == 0
    """)


@linux
def test_pools_work_and_do_not_oversubscribe(run):
    run("""
        import multiprocessing
        import joblib
        from fastot._runtime import threads
        from tests.hosts.calls import light_digest as digest  # The fork test has the rest.

        if __name__ == "__main__":
            expected, cores = digest(), threads.count(None)
            for method in ("fork", "spawn"):
                with multiprocessing.get_context(method).Pool(2) as pool:
                    assert pool.map(digest, [None, 2]) == [expected] * 2
                    assert pool.map(threads.count, [None] * 2) == [1, 1]
            with joblib.Parallel(2) as parallel:
                assert parallel(joblib.delayed(digest)() for _ in range(2)) == [expected] * 2
                assert parallel([joblib.delayed(threads.count)(None)]) == [max(1, cores // 2)]
    """)


@linux
def test_importing_and_calling_leave_the_host_as_it_was(run):
    run("""
        import multiprocessing, os, signal, sys, warnings
        import numba, numpy, scipy.linalg, scipy.sparse, threadpoolctl

        def settings():
            pools = threadpoolctl.threadpool_info()
            blas = [pool["num_threads"] for pool in pools if pool["user_api"] == "blas"]
            return (
                {name: value for name, value in vars(numba.config).items() if name.isupper()},
                numpy.geterr(), numpy.random.get_state()[1].tolist(), blas, dict(os.environ),
                multiprocessing.get_start_method(allow_none=True), signal.getsignal(signal.SIGINT),
            )

        before, tasks, filters = settings(), os.listdir("/proc/self/task"), warnings.filters[:]
        from tests.hosts import calls
        assert settings() == before and warnings.filters == filters
        assert os.listdir("/proc/self/task") == tasks and not any(calls.signature_counts().values())
        assert not {"sklearn", "matplotlib", "dask", "pynndescent", "pandas"} & set(sys.modules)
        calls.digest(2)
        assert settings() == before
        numba.set_num_threads(1)
        calls.digest(2)
        assert numba.get_num_threads() == 1
    """)


@linux
def test_ctrl_c_stops_every_long_call_and_the_next_call_works(start):
    child = start(
        """
        import signal, time
        import fastot
        from tests.hosts import calls
        signal.signal(signal.SIGINT, signal.default_int_handler)
        fastot.precompile()
        whole, light = calls.digest(), calls.light_digest()
        for call in calls.LONG.values():
            try:
                print("started", flush=True)
                call()
            except KeyboardInterrupt:
                print("interrupted", flush=True)
            time.sleep(0.3)
            spent = time.process_time()
            time.sleep(0.2)
            print(time.process_time() - spent < 0.1, calls.light_digest() == light, flush=True)
        print(calls.digest() == whole, flush=True)
    """,
        OMP_WAIT_POLICY=None,
    )
    for name in calls.LONG:
        assert child.stdout.readline() == "started\n", child.stderr.read()
        time.sleep(1)
        sent = time.monotonic()
        os.kill(child.pid, signal.SIGINT)
        assert child.stdout.readline() == "interrupted\n", name
        assert time.monotonic() - sent < 1, name  # The aim is half of that on an idle machine.
        assert child.stdout.readline() == "True True\n", f"{name}: idle, and right afterwards"
    assert child.stdout.readline() == "True\n", child.stderr.read()


@linux
@pytest.mark.slow
def test_memory_stays_flat_over_a_million_calls(run):
    run("""
        import resource
        import numpy as np
        import fastot
        a, costs = np.full(2, 0.5), np.eye(2)
        metric = fastot.EMD(costs)

        def peak_after(count):
            for k in range(count):
                fastot.emd(a, a, costs)
                if k % 100 == 0:
                    fastot.sinkhorn(a, a, costs, 1.0), metric(a, a)
                if k % 1000 == 0:
                    fastot.pairwise(costs, metric=metric).sum()
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

        settled = peak_after(20_000)
        assert peak_after(1_000_000) - settled < 2048  # kB
    """)


@linux
def test_a_fork_waits_for_the_workers_of_a_finished_job(run):
    """As they end, they hold a lock that NumPy would wait on for ever in the child."""
    run(
        """
        import os
        seen = []
        os.register_at_fork(before=lambda: seen.append(set(os.listdir("/proc/self/task"))))
        from tests.hosts.calls import QUICK
        for _ in range(100):
            QUICK["pairwise"](2)
            if (child := os.fork()) == 0:
                os._exit(0)
            os.waitpid(child, 0)
        assert all(tasks == seen[-1] for tasks in seen[1:])
    """,
        OMP_WAIT_POLICY=None,
        NUMBA_THREADING_LAYER="omp",
    )
