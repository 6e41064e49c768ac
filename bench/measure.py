"""Timers and a memory gauge."""

import contextlib
import math
import multiprocessing
import re
import sys
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from bench.spec import Outcome

_SAMPLE_SECONDS = 0.02  # a quicker call is looped, so that it runs from warm CPU caches
_LEAST_SAMPLES, _LEAST_SECONDS = 3, 1.5
_MOST_SECONDS = 5.0


def best_times(contenders: Mapping[str, Callable[[], Any]], *, once: bool = False) -> Outcome:
    """Run the contenders in turn, round after round, and keep each one's best time a call.

    A contender retires after three samples and 1.5 s, or after 5 s. So its first call serves as a
    warm-up unless it is that slow, and whatever compiles must have been called before.
    """
    best = dict.fromkeys(contenders, math.inf)
    spent = dict.fromkeys(contenders, 0.0)
    answers, running, samples = {}, list(contenders), 0
    while running:
        for name in running:
            run, loops = contenders[name], max(1, int(_SAMPLE_SECONDS / best[name]))
            start = time.perf_counter()
            for _ in range(loops):
                answer = run()
            elapsed = time.perf_counter() - start
            answers[name], best[name] = answer, min(best[name], elapsed / loops)
            spent[name] += elapsed
        samples += 1
        allowed = _MOST_SECONDS if samples < _LEAST_SAMPLES else _LEAST_SECONDS
        running = [name for name in running if spent[name] < allowed and not once]
    return Outcome(best, answers)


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
