"""Quotas, bound threads, TBB and other settings of the machine, each in a real process."""

import os
import sys

import pytest

from fastot._runtime import threads

two_cores = pytest.mark.skipif(
    sys.platform != "linux" or threads.count(2) < 2, reason="needs Linux and two cores"
)
tbb = pytest.mark.skipif(
    os.environ.get("NUMBA_THREADING_LAYER") != "tbb", reason="needs TBB: make test-tbb"
)

SOLVE = """
import multiprocessing, os, sys, threading
import numba, numpy as np, fastot
from fastot._runtime import memory, threads

def solve(**options):
    items = np.random.default_rng(0).random((24, 36))
    return fastot.pairwise(items, metric=fastot.EMD(fastot.Grid((6, 6))), n_jobs=2, **options)
"""


@tbb
@two_cores
def test_a_fork_is_quiet_on_tbb(start):
    child = start(f"""{SOLVE}
expected = solve()
assert numba.threading_layer() == "tbb"
for _ in range(20):
    if (child := os.fork()) == 0:
        os._exit(int((solve() != expected).any()))
    assert os.waitpid(child, 0)[1] == 0 and (solve() == expected).all()
""")
    assert child.communicate(timeout=600) == ("", "") and child.returncode == 0


@tbb
@two_cores
@pytest.mark.parametrize("call", ["solve()", "threading.Thread(target=solve).start()"])
def test_a_process_ends_when_tbb_has_no_workers(start, call):
    child = start(f"""{SOLVE}
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
threads._available = lambda: 2  # as under a quota that only TBB sees
{call}
for thread in set(threading.enumerate()) - {{threading.current_thread()}}:
    thread.join()
print(numba.threading_layer(), flush=True)
""")
    assert child.stdout.readline() == "tbb\n", child.stderr.read()
    assert child.wait(20) == 0


@two_cores
@pytest.mark.parametrize("first", ["import sklearn", "import fastot, sklearn", ""])
def test_threads_that_openmp_binds_get_all_cores(run, first):
    pytest.importorskip("sklearn")
    source = f"""{first}{SOLVE}
before = os.sched_getaffinity(0)
assert (solve() == solve()).all()
print(*threads.run(lambda team: (team.n_threads, len(os.sched_getaffinity(0)) > 1), 2))
assert os.sched_getaffinity(0) == before
"""
    assert run(source, OMP_PROC_BIND="true") == "2 True"


@two_cores
def test_binding_overrides_no_limit(run):
    pytest.importorskip("sklearn")
    source = f"import sklearn{SOLVE}print(threads.count(2))"
    assert run(source, OMP_PROC_BIND="true", NUMBA_NUM_THREADS=1) == "1"
    taskset = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])\n"
    assert run(taskset + source, OMP_PROC_BIND="true") == "1"


CGROUPS = {
    "v1": {
        "self": "4:memory:/docker/a\n1:cpu,cpuacct:/docker/a",
        "cpu/cpu.cfs_quota_us": "50000",
        "cpu/cpu.cfs_period_us": "100000",
        "memory/memory.limit_in_bytes": "1000000000",
    },
    "nested v1": {
        "self": "4:memory:/job/step\n1:cpu,cpuacct:/job/step",
        "memory/job/memory.limit_in_bytes": "1000000000",
    },
    "nested v2": {
        "self": "0::/slurm/job/step",
        "slurm/job/memory.max": "1000000000",
        "slurm/job/step/memory.max": "max",
    },
}


@two_cores
@pytest.mark.parametrize("kind", CGROUPS)
def test_cgroup_limits_are_honoured(run, tmp_path, kind):
    for name, content in CGROUPS[kind].items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    run(f"""{SOLVE}
import builtins, io

def redirected(function):
    def call(path, *arguments, **options):
        if isinstance(path, str | os.PathLike):
            path = str(path).replace("/proc/self/cgroup", "/sys/fs/cgroup/self")
            path = path.replace("/sys/fs/cgroup", {str(tmp_path)!r})
        return function(path, *arguments, **options)
    return call

io.open = builtins.open = redirected(open)
os.path.exists = redirected(os.path.exists)
assert 0 < memory.available() < 10**9
assert threads.count(None) == 1 or {kind != "v1"}
""")


def test_small_solves_import_no_plumbing_and_large_ones_set_nothing(run, tmp_path):
    source = f"""{SOLVE}
fastot.emd([1, 2], [2, 1], 1 - np.eye(2), n_jobs=2)
fastot.sinkhorn([1, 2], [2, 1], 1 - np.eye(2), 1.0)
assert not {{"joblib", "filelock", "pooch", "tqdm"}} & set(sys.modules)
before = dict(os.environ)
solve(progress=True, out={str(tmp_path / "D.npy")!r})
assert os.environ == before
multiprocessing.set_start_method("spawn")
"""
    run(source, KMP_INIT_AT_FORK=None)


@pytest.mark.parametrize("fault", ["", "import _multiprocessing; del _multiprocessing.SemLock"])
def test_threads_need_no_processes(run, fault):
    source = f"{fault}\nfrom fastot._runtime import threads; print(threads.count(2))"
    setting = None if fault else 0
    assert int(run(source, JOBLIB_MULTIPROCESSING=setting)) == threads.count(2)


def test_a_first_call_works_while_python_shuts_down(run, tmp_path):
    source = f"""{SOLVE}
import atexit
atexit.register(lambda: print(solve(out={str(tmp_path / "D.npy")!r}).shape))
"""
    assert run(source) == "(24, 24)"


def test_a_default_integer_of_32_bits_changes_nothing(run):
    """NumPy 1 has one on Windows."""
    run("""
        import sys, types
        import numpy as np
        from fastot._matrix.order import Order
        from tests.hosts import calls

        def narrowed(function):
            def call(*arguments, **options):
                result = function(*arguments, **options)
                stated = "dtype" in options or isinstance(arguments[-1], type | str | np.dtype)
                return result if stated or result.dtype != np.int64 else result.astype(np.int32)
            return call

        expected, signatures = calls.digest(1), calls.signature_counts()
        narrow = types.ModuleType("numpy")
        vars(narrow).update(vars(np))
        for name in ("arange", "array", "full"):
            setattr(narrow, name, narrowed(getattr(np, name)))
        for name, module in list(sys.modules.items()):
            if name.startswith("fastot.") and "_kernels" not in name and hasattr(module, "np"):
                module.np = narrow

        order = Order((70_000, 70_000), mirror=True)
        assert order.count == 35_000 * 70_001
        assert np.ravel(order.places(range(order.count)[-1:])).tolist() == [69_999, 69_999]
        assert calls.digest(1) == expected and calls.signature_counts() == signatures
    """)


# PyNNDescent takes a minute to compile. Like it, this stand-in starts the layer when imported.
GUEST = """
import types
from fastot._runtime import extras

def load(module, extra):
    numba.get_num_threads()
    return types.SimpleNamespace(NNDescent=descend)

@numba.njit(parallel=True, nogil=True)
def spin(n):
    total = 0.0
    for k in numba.prange(n):
        total += np.sin(k)
    return total

def descend(points, n_neighbors, random_state, n_jobs):
    spin(10**6)
    distances = np.abs(points - points.T)
    labels = distances.argsort(axis=1)[:, :n_neighbors]
    return types.SimpleNamespace(neighbor_graph=(labels, np.take_along_axis(distances, labels, 1)))

def search(_=None):
    return fastot.affinities(np.arange(50.0)[:, None] ** 2, 3, neighbors="pynndescent", n_jobs=1)

extras.load = load
"""


def test_approximate_searches_share_the_workqueue_and_fix_no_start_method(run):
    source = f"""{SOLVE}{GUEST}
from concurrent.futures import ThreadPoolExecutor
with ThreadPoolExecutor(4) as pool:
    list(pool.map(lambda k: search() if k % 4 else solve(), range(16)))
multiprocessing.set_start_method("spawn")
"""
    run(source, NUMBA_THREADING_LAYER="workqueue")


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork and GNU OpenMP")
def test_an_approximate_search_refuses_a_fork_that_would_kill_it(run):
    source = f"""{SOLVE}{GUEST}
search()
if (child := os.fork()) == 0:
    try:
        search()
    except RuntimeError as error:
        print(error, flush=True)
    os._exit(0)
assert os.waitpid(child, 0)[1] == 0
"""
    assert 'neighbors="exact"' in run(source, NUMBA_THREADING_LAYER="omp")


LIMITED = """
import resource
import numpy as np, psutil, pytest, fastot

x, y = np.random.default_rng(0).normal(size=(2, 6000, 24))
cost, small = fastot.Points(x, y + 1), fastot.Points(x[:300], y[:300])
fastot.emd(None, None, small), fastot.sinkhorn(None, None, small, 1.0)
solves = lambda: (
    fastot.emd(None, None, fastot.Points(x, x[::-1] + 0.01), n_jobs=1).cost,
    fastot.sinkhorn(None, None, cost, 5.0, n_jobs=1).cost,
)
free = solves()
used = getattr(psutil.Process().memory_info(), "{field}")
resource.setrlimit(resource.{limit}, (used + 250_000_000, resource.RLIM_INFINITY))
assert solves() == free
with pytest.raises(MemoryError, match="a cost matrix of 6,000 by 6,000 needs 288 MB"):
    cost.matrix()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
@pytest.mark.parametrize(("limit", "field"), [("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")])
def test_under_ulimit_optional_tables_are_left_out_and_others_refused(run, limit, field):
    run(LIMITED.format(limit=limit, field=field))


@two_cores
def test_streamed_rows_of_any_length_ignore_what_new_memory_holds(run):
    source = """
        import numpy as np, fastot
        from tests.methods import storing
        for m in range(3000, 3016, 8):
            cost = fastot.Points(*np.random.default_rng(0).normal(size=(2, m, 5)))
            with storing(0):
                one, two = (fastot.sinkhorn(None, None, cost, 2.0, n_jobs=k) for k in (1, 2))
            print(np.array_equal(one.potentials, two.potentials))
    """
    assert run(source, MALLOC_PERTURB_=1) == "True\nTrue"
