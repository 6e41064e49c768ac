"""The asv suite: one class for each tracked workload."""

import hashlib
import importlib.util
import inspect
import os
import time
from typing import Any

from bench import measure, spec

# asv installs the package anew for every round. Kernels are cached by their source, so keep them.
if os.environ.get("ASV_ENV_TYPE", "existing") != "existing":
    os.environ.setdefault("FASTOT_CACHE_DIR", os.path.join(os.environ["ASV_ENV_DIR"], "kernels"))


def _suite(item: spec.Workload) -> type:
    class Suite:
        timeout = 600  # The first benchmark of a commit compiles its kernels.
        # Each round is a new process, and the commits take turns, so a slow spell hits both.
        rounds, repeat = 4, (2, 10, 1.0)
        # asv makes one call a sample if there is a `setup`. So `setup` warms up, `time_run` loops,
        # and the `timer` gives the time of one call.
        number, warmup_time, calls = 1, 0, 1
        # asv keeps a history only while this stays the same.
        version = hashlib.sha256(inspect.getsource(item.function).encode()).hexdigest()
        if list(item.tracked) != [None]:
            params, param_names = [list(item.tracked)], ["size"]
        race: spec.Race | None = None

        def setup(self, size: Any = None) -> None:
            if self.race is None:  # asv sets up before every sample, in one process for each size
                if item.needs and importlib.util.find_spec(item.needs) is None:
                    raise NotImplementedError(f"{item.needs} is not installed")  # asv skips it.
                self.race = item.first_race(size)
                self.calls = measure.warm(self.race)

        def timer(self) -> float:
            return time.perf_counter() / self.calls

        def time_run(self, *_: Any) -> None:
            run = self.race.ours
            for _ in range(self.calls):
                run()

        def track_peak_memory(self, *_: Any) -> int:
            # asv's own peakmem_ would report the compiler's peak whenever setup compiles.
            return measure.footprint_here(self.race.ours).peak

        def track_share_of_reference(self, *_: Any) -> float:
            # Ours over theirs, since asv takes a rise for a regression.
            runs = {"ours": self.race.ours, "reference": self.race.peers[0].call()}
            outcome = measure.best_times(runs)
            assert self.race.error(*outcome.answers.values()) <= self.race.tolerance
            return outcome.seconds["ours"] / outcome.seconds["reference"]

        track_peak_memory.unit, track_share_of_reference.unit = "bytes", "ratio"

    if not item.reference:
        del Suite.track_share_of_reference
    if not item.memory:
        del Suite.track_peak_memory
    if item.counts:

        def track(self: Suite, *_: Any) -> float:
            return self.race.count()

        track.__name__, track.unit = f"track_{item.counts}", item.counts
        setattr(Suite, track.__name__, track)
    Suite.__name__ = Suite.__qualname__ = item.title.replace("-", "_")
    return Suite


_SUITES = [_suite(item) for item in spec.discover().values() if item.tracked]
globals().update({suite.__name__: suite for suite in _SUITES})
