"""The one gate to threads: how many a call gets, when they are safe, and how it is interrupted."""

import collections
import contextlib
import ctypes
import functools
import multiprocessing
import numbers
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

import numba
import numpy as np
from numba.core.dispatcher import Dispatcher

from fastot._runtime import cores
from fastot._runtime.team import DONE, GAINED, SIGNAL_WORDS, STOP, Team, drive

Result = TypeVar("Result")

SOLO = Team(1, 0, 0)
"""One thread that nobody watches, for a kernel that is over before Ctrl-C would be missed."""

_POLL_SECONDS = 0.05
_GRACE_SECONDS = 0.3
_FORKED_WITHOUT_EXEC = 0x40  # a process flag of Linux

_launch_lock = threading.Lock()
_workqueue_lock = threading.Lock()
_ending: collections.deque[str] = collections.deque(maxlen=999)  # the threads of the latest jobs


def layer() -> str | None:
    """Numba's threading layer if it has started, without starting it."""
    try:
        return numba.threading_layer()
    except ValueError:
        return None


def _was_forked() -> bool:
    try:
        fields = Path("/proc/self/stat").read_text().rpartition(")")[2].split()
        return bool(int(fields[6]) & _FORKED_WITHOUT_EXEC)
    except (OSError, ValueError, IndexError):
        return False


# A child that inherits a started layer is killed, or hangs, in its first parallel loop.
_layer_is_inherited = layer() is not None and _was_forked()


def _tasks() -> set[str]:
    """The threads of this process, where the system lists them."""
    return set(os.listdir("/proc/self/task")) if os.path.isdir("/proc/self/task") else set()


def _before_fork() -> None:
    """Wait for the system to end the threads of finished jobs.

    TBB cannot shut down until then. OpenMP's workers end with their job's thread, and as they do,
    they hold a lock of the unwinder that a child could never get.
    """
    ending, deadline = set(_ending.copy()), time.monotonic() + _GRACE_SECONDS
    _ending.clear()
    while ending and ending & _tasks() and time.monotonic() < deadline:
        time.sleep(0.001)


def _after_fork() -> None:
    global _layer_is_inherited, _launch_lock, _workqueue_lock
    _layer_is_inherited = layer() is not None
    _launch_lock, _workqueue_lock = threading.Lock(), threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork)


def _available() -> int:
    """The cores that this process may use, by affinity, quota and Numba's limit."""
    if "NUMBA_NUM_THREADS" not in os.environ and cores.allowed() != cores.affinity():
        return cores.count()  # Numba's default counts only the cores that OpenMP left this thread.
    return min(cores.count(), numba.config.NUMBA_NUM_THREADS)


def check(n_jobs: int | None) -> None:
    """Raise unless `n_jobs` is valid. Small solves need no more, and so never count the cores."""
    if n_jobs is None:
        return
    if isinstance(n_jobs, bool) or not isinstance(n_jobs, numbers.Integral):
        raise TypeError(f"n_jobs must be an integer or None, not {n_jobs!r}")
    if n_jobs == 0:
        raise ValueError("n_jobs must not be 0: pass 1 for one thread, or None for all cores")


def count(n_jobs: int | None) -> int:
    """The number of threads that `n_jobs` asks for, with joblib's meaning of negative values."""
    if n_jobs is None:
        # The workers of a pool share the cores. joblib says how many each one has; others do not.
        in_pool = multiprocessing.parent_process() is not None
        return 1 if in_pool and "NUMBA_NUM_THREADS" not in os.environ else _available()
    check(n_jobs)
    if n_jobs == 1:
        return 1
    most = _available()
    return min(int(n_jobs), most) if n_jobs > 0 else max(1, most + 1 + int(n_jobs))


@functools.cache
def _launch() -> None:
    """Start Numba's threads. TBB expects forks to come from the thread that does this."""
    with _launch_lock, cores.released():
        # Starting the layer fixes multiprocessing's start method, which is the host's to choose.
        unset = multiprocessing.get_start_method(allow_none=True) is None
        numba.get_num_threads()
        if unset:
            multiprocessing.set_start_method(None, force=True)
        if layer() == "tbb":
            from numba.np.ufunc import tbbpool

            # Numba queues a first task, and waits for it at exit. On one core only this thread
            # can run it, and this thread may be gone by then.
            ctypes.CFUNCTYPE(None)(tbbpool.synchronize)()


@functools.cache
def driver_address() -> int:
    """Start Numba's threads and load the `prange` loop."""
    _launch()
    signature = (numba.int64,) * 3
    loop: Dispatcher = drive
    loop.compile(signature)
    compiled = loop.overloads[signature]
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_cfunc_wrapper_name)


def _set_threads(n_threads: int) -> None:
    """Size this thread's parallel loops. OpenMP and TBB can exceed Numba's default limit."""
    if n_threads <= numba.config.NUMBA_NUM_THREADS:
        numba.set_num_threads(n_threads)
    else:
        numba.np.ufunc.parallel._set_num_threads(n_threads)


@contextlib.contextmanager
def _gate(n_threads: int) -> Iterator[tuple[int, int]]:
    """Yield (threads, driver address): as many as asked for, or one where that is unsafe."""
    if n_threads == 1 or _layer_is_inherited:
        yield 1, 0
        return
    driver = driver_address()
    with contextlib.ExitStack() as undo:
        if layer() == "workqueue":  # aborts the process when two threads use it at once
            if not _workqueue_lock.acquire(blocking=False):
                yield 1, 0
                return
            undo.callback(_workqueue_lock.release)
            n_threads = min(n_threads, numba.config.NUMBA_NUM_THREADS)
        undo.callback(numba.set_num_threads, numba.get_num_threads())
        _set_threads(n_threads)
        yield n_threads, driver


@contextlib.contextmanager
def guest(what: str, instead: str) -> Iterator[None]:
    """Admit another library's `prange` loops, which enter the layer even for one thread."""
    if _layer_is_inherited and layer() == "omp" and sys.platform == "linux":
        raise RuntimeError(
            f"{what} cannot run in a process that was forked after Numba had started GNU OpenMP; "
            f'start the process with "spawn", or {instead}'
        )
    if not _layer_is_inherited:
        _launch()
    chosen = numba.config.THREADING_LAYER
    with _workqueue_lock if layer() == "workqueue" else contextlib.nullcontext(), cores.released():
        try:
            yield
        finally:
            numba.config.THREADING_LAYER = chosen  # Importing PyNNDescent replaces "omp".


@contextlib.contextmanager
def team(n_jobs: int | None, signals: np.ndarray | None = None) -> Iterator[Team]:
    """A team for kernels that are called from this thread and each return within about 0.2 s."""
    if signals is None:
        signals = np.zeros(SIGNAL_WORDS, np.int64)
    wanted = count(n_jobs)
    with cores.released(), _gate(wanted) as (n_threads, driver):
        yield Team(n_threads, driver, signals.ctypes.data)


def run(
    job: Callable[[Team], Result],
    n_jobs: int | None,
    advance: Callable[[int], object] | None = None,
    *,
    quick: bool = False,
    word: int = DONE,
) -> Result:
    """Run a long ``job(team)`` so that Ctrl-C stops it, and pass its `report`s to `advance`.

    Python cannot handle a signal while its thread is inside a kernel. So the job gets a thread of
    its own, and this one waits, ready to raise the flag that kernels poll with `stopped`. A job
    that is `quick`, and so over before Ctrl-C would be missed, runs on this thread alone. For the
    bar of a single solve, the `word` to watch is GAINED.
    """
    signals = np.zeros(SIGNAL_WORDS, np.int64)
    signals[GAINED] = 0 if word == GAINED else -1  # Solves note nothing that nobody watches.
    if quick:
        result = job(Team(1, 0, signals.ctypes.data))
        if advance is not None:
            advance(int(signals[DONE]))
        return result
    n_threads = count(n_jobs)
    if n_threads > 1 and not _layer_is_inherited:
        _launch()  # here, since the thread of the job ends with it
    finished = threading.Event()
    results: list[Result] = []
    errors: list[BaseException] = []

    def work() -> None:
        has_workers = n_threads > 1 and layer() == "omp"
        earlier = _tasks() if has_workers else set()
        try:
            with team(n_threads, signals) as own:
                results.append(job(own))
        except BaseException as error:
            errors.append(error)
        _ending.append(str(threading.get_native_id()))
        _ending.extend(_tasks() - earlier if has_workers else ())
        finished.set()

    try:
        try:
            threading.Thread(target=work, name="fastot", daemon=True).start()
        except RuntimeError:  # The interpreter is shutting down, or is out of threads.
            work()
        shown, over = 0, False
        while not over:
            over = finished.wait(_POLL_SECONDS)
            if advance is not None:
                done = max(int(signals[word]), shown)
                advance(done - shown)
                shown = done
    except BaseException:
        signals[STOP] = 1
        finished.wait(_GRACE_SECONDS)  # Only a compilation takes longer, and it ends by itself.
        raise
    if errors:
        raise errors.pop()
    return results.pop()
