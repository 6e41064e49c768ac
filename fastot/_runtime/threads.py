"""The one gate to threads: how many a call gets, when they are safe, and how it is interrupted."""

import contextlib
import functools
import multiprocessing
import numbers
import os
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy as np

from fastot._runtime.team import DONE, SIGNAL_WORDS, STOP, Team, drive

Result = TypeVar("Result")

SOLO = Team(1, 0, 0)
"""One thread that nobody watches, for a kernel that is over before Ctrl-C would be missed."""

_POLL_SECONDS = 0.05
_GRACE_SECONDS = 0.3
_FORKED_WITHOUT_EXEC = 0x40  # a process flag of Linux

_launch_lock = threading.Lock()
_workqueue_lock = threading.Lock()


def _layer() -> str | None:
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
_layer_is_inherited = _layer() is not None and _was_forked()


def _after_fork() -> None:
    global _layer_is_inherited, _launch_lock, _workqueue_lock
    _layer_is_inherited = _layer() is not None
    _launch_lock, _workqueue_lock = threading.Lock(), threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def _available() -> int:
    """The cores that this process may use, by affinity, container quota and Numba's limit."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _quota(), numba.config.NUMBA_NUM_THREADS)


@functools.cache
def _quota() -> int:
    try:
        allowed, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return -(-int(allowed) // int(period))
    except (OSError, ValueError):
        return 1 << 30


def count(n_jobs: int | None) -> int:
    """The number of threads that `n_jobs` asks for, with joblib's meaning of negative values."""
    if n_jobs is None:
        # The workers of a pool share the cores. joblib says how many each one has; others do not.
        in_pool = multiprocessing.parent_process() is not None
        return 1 if in_pool and "NUMBA_NUM_THREADS" not in os.environ else _available()
    if isinstance(n_jobs, bool) or not isinstance(n_jobs, numbers.Integral):
        raise TypeError(f"n_jobs must be an integer or None, not {n_jobs!r}")
    if n_jobs == 0:
        raise ValueError("n_jobs must not be 0: pass 1 for one thread, or None for all cores")
    if n_jobs == 1:
        return 1
    cores = _available()
    return min(int(n_jobs), cores) if n_jobs > 0 else max(1, cores + 1 + int(n_jobs))


@functools.cache
def driver_address() -> int:
    """Start Numba's threads and load the `prange` loop."""
    with _launch_lock:
        # Starting the layer fixes multiprocessing's start method, which is the host's to choose.
        unset = multiprocessing.get_start_method(allow_none=True) is None
        numba.get_num_threads()
        if unset:
            multiprocessing.set_start_method(None, force=True)
    signature = (numba.int64,) * 3
    loop: Any = drive
    loop.compile(signature)
    compiled = loop.overloads[signature]
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_cfunc_wrapper_name)


@contextlib.contextmanager
def _gate(n_threads: int) -> Iterator[tuple[int, int]]:
    """Yield (threads, driver address): as many as asked for, or one where that is unsafe."""
    if n_threads == 1 or _layer_is_inherited:
        yield 1, 0
        return
    driver = driver_address()
    with contextlib.ExitStack() as undo:
        if _layer() == "workqueue":  # aborts the process when two threads use it at once
            if not _workqueue_lock.acquire(blocking=False):
                yield 1, 0
                return
            undo.callback(_workqueue_lock.release)
        undo.callback(numba.set_num_threads, numba.get_num_threads())
        numba.set_num_threads(n_threads)
        yield n_threads, driver


@contextlib.contextmanager
def team(n_jobs: int | None, signals: np.ndarray | None = None) -> Iterator[Team]:
    """A team for kernels that are called from this thread and each return within about 0.2 s."""
    if signals is None:
        signals = np.zeros(SIGNAL_WORDS, np.int64)
    with _gate(count(n_jobs)) as (n_threads, driver):
        yield Team(n_threads, driver, signals.ctypes.data)


def run(
    job: Callable[[Team], Result],
    n_jobs: int | None,
    advance: Callable[[int], object] | None = None,
    *,
    quick: bool = False,
) -> Result:
    """Run a long ``job(team)`` so that Ctrl-C stops it, and pass its `report`s to `advance`.

    Python cannot handle a signal while its thread is inside a kernel. So the job gets a thread of
    its own, and this one waits, ready to raise the flag that kernels poll with `stopped`. A job
    that is `quick`, and so over before Ctrl-C would be missed, runs on this thread alone.
    """
    signals = np.zeros(SIGNAL_WORDS, np.int64)
    if quick:
        result = job(Team(1, 0, signals.ctypes.data))
        if advance is not None:
            advance(int(signals[DONE]))
        return result
    finished = threading.Event()
    outcome: dict[str, Any] = {}

    def work() -> None:
        try:
            with team(n_jobs, signals) as own:
                outcome["result"] = job(own)
        except BaseException as error:
            outcome["error"] = error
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
                done = int(signals[DONE])
                advance(done - shown)
                shown = done
    except BaseException:
        signals[STOP] = 1
        finished.wait(_GRACE_SECONDS)  # Only a compilation takes longer, and it ends by itself.
        raise
    if "error" in outcome:
        raise outcome.pop("error")
    return outcome["result"]
