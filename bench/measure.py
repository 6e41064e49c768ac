"""Timers and a memory gauge."""

import contextlib
import math
import multiprocessing
import re
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bench.spec import Outcome, Race

_SAMPLE_SECONDS = 0.02  # a quicker call is looped, so that it runs from warm CPU caches
_WARM_SECONDS = 0.15
_THREAD_LIMITS = ("NUMBA", "OMP", "OPENBLAS", "MKL")


class Effort(NamedTuple):
    """A contender retires once it has had both `samples` and `seconds`, or else `most_seconds`."""

    samples: int
    seconds: float
    most_seconds: float


FULL, ONCE = Effort(3, 1.5, 5.0), Effort(1, 0.0, 0.0)


def thread_limits(threads: int) -> dict[str, str]:
    """The environment variables that give every library of a new process so many threads."""
    return {f"{name}_NUM_THREADS": str(threads) for name in _THREAD_LIMITS} | {
        "VECLIB_MAXIMUM_THREADS": str(threads),
        # One peer installs TBB, which Numba would prefer to the layer that a plain install gets.
        "NUMBA_THREADING_LAYER_PRIORITY": "omp workqueue tbb",
    }


def spread(samples: Sequence[float]) -> float | None:
    """The share by which the upper quartile exceeds the best time; None for a single sample."""
    if len(samples) < 2:
        return None
    return float(np.quantile(samples, 0.75, method="higher") / min(samples) - 1)


def best_times(contenders: Mapping[str, Callable[[], Any]], effort: Effort = FULL) -> Outcome:
    """Run the contenders in turn, round after round, and keep each one's best time a call.

    A contender's first call serves as a warm-up unless it is so slow as to be the only one, so
    whatever compiles must have been called before.
    """
    best = dict.fromkeys(contenders, math.inf)
    spent = dict.fromkeys(contenders, 0.0)
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    answers, running, rounds = {}, list(contenders), 0
    while running:
        for name in running:
            run, loops = contenders[name], max(1, int(_SAMPLE_SECONDS / best[name]))
            start = time.perf_counter()
            for _ in range(loops):
                answer = run()
            elapsed = time.perf_counter() - start
            answers[name], best[name] = answer, min(best[name], elapsed / loops)
            spent[name] += elapsed
            samples[name].append(elapsed / loops)
        rounds += 1
        allowed = effort.most_seconds if rounds < effort.samples else effort.seconds
        running = [name for name in running if spent[name] < allowed]
    return Outcome(best, answers, {name: spread(times) for name, times in samples.items()})


def warm(race: Race) -> int:
    """Run fastot's side until its kernels are loaded and its caches filled.

    Return the number of calls that make a sample.
    """
    (race.warm_up or race.ours)()
    start, calls = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < _WARM_SECONDS or not calls:
        race.ours()
        calls += 1
    return math.ceil(_SAMPLE_SECONDS * calls / elapsed)


class Footprint(NamedTuple):
    """One run in a process of its own."""

    peak: int  # resident bytes of the whole process
    added: int  # the peak, less what was resident before the run
    seconds: float
    answer: Any


def footprint(prepare: Callable[..., Callable[[], Any]], *args: Any) -> Footprint:
    """Measure ``prepare(*args)()`` in a fresh process.

    `prepare` is a module-level function. It builds the input, loads the kernels with a small
    call, and returns the call to measure.
    """
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_footprint, prepare, args).result()


def _footprint(prepare: Callable[..., Callable[[], Any]], args: tuple[Any, ...]) -> Footprint:
    return footprint_here(prepare(*args))


def footprint_here(run: Callable[[], Any]) -> Footprint:
    """Measure ``run()`` in this process. Only Linux can forget a peak that came before it."""
    with contextlib.suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")
    before, start = _resident("VmRSS"), time.perf_counter()
    answer = run()
    seconds, peak = time.perf_counter() - start, _resident("VmHWM")
    return Footprint(peak, peak - before, seconds, answer)


def _resident(field: str) -> int:
    if sys.platform == "linux":  # Its ru_maxrss starts from the parent's peak.
        return 1024 * int(
            re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0]
        )
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
