"""The cores that this process may use."""

import contextlib
import ctypes
import functools
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

Mask = frozenset[int]

_BINDING_VARIABLES = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY")

_unbound: dict[Mask, Mask] = {}


def affinity() -> Mask:
    """The cores that this thread is confined to. Empty where the system has no such setting."""
    if sys.platform == "linux":
        return frozenset(os.sched_getaffinity(0))
    return frozenset()


def allowed() -> Mask:
    """The `affinity`, as it was before OpenMP narrowed it.

    Where binding is asked for, GNU OpenMP confines the thread that loads it to the first of its
    places, and all later threads inherit that. Importing scikit-learn is enough.
    """
    mask = affinity()
    if mask and mask not in _unbound and any(map(os.environ.get, _BINDING_VARIABLES)):
        _unbound[mask] = mask.union(*(core for p in _openmp_places() if p[0] == mask for core in p))
    return _unbound.get(mask, mask)


def _openmp_places() -> Iterator[list[Mask]]:
    """The places of each copy of GNU OpenMP that is loaded and binds its threads."""
    with contextlib.suppress(OSError, AttributeError):
        maps = Path("/proc/self/maps").read_text(errors="surrogateescape")
        for path in set(re.findall(r" (/.*/libgomp[^/ \n]*)$", maps, re.MULTILINE)):
            library, places = ctypes.CDLL(path), []
            for place in range(library.omp_get_num_places()):
                members = (ctypes.c_int * library.omp_get_place_num_procs(place))()
                library.omp_get_place_proc_ids(place, members)
                places.append(frozenset(members))
            if places:
                yield places


def _confine(mask: Mask) -> None:
    if sys.platform == "linux" and mask != affinity():
        os.sched_setaffinity(0, mask)


@contextlib.contextmanager
def released() -> Iterator[None]:
    """Let this thread, and those that it starts, use all `allowed` cores. Then put it back."""
    before = affinity()
    _confine(allowed())
    try:
        yield
    finally:
        _confine(before)


def count() -> int:
    """The number of cores, as joblib counts them."""
    return _count(allowed())


@functools.cache
def _count(mask: Mask) -> int:
    """Counted once for each `mask`, since that reads files."""
    was_set = "KMP_INIT_AT_FORK" in os.environ
    try:
        # joblib's own count is 1 where it cannot start processes, but threads need none.
        from joblib.externals.loky import cpu_count
    except (RuntimeError, ImportError):  # Python is shutting down, or was built without semaphores.
        return len(mask) or os.cpu_count() or 1
    finally:
        if not was_set:  # Importing joblib sets it, but the environment is the host's.
            os.environ.pop("KMP_INIT_AT_FORK", None)
    with released():
        return int(cpu_count())
