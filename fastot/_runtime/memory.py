"""Refuse at once what cannot fit in memory."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

_ALWAYS_FITS = 1 << 24
_BLOCK_ENTRIES = 1 << 21


def available() -> int:
    """The bytes that this process can still get: from the system, its group and its `ulimit`."""
    import psutil

    if not psutil.LINUX:  # Other systems make room by paging, and kill no process for it.
        return psutil.virtual_memory().total
    used = (process := psutil.Process()).memory_info()
    limits = [limit - (used.rss - used.shared) for limit in _group_limits()]
    for kind, taken in (psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data):
        if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
            limits.append(limit - taken)
    return max(0, min([psutil.virtual_memory().available, *limits]))


def _group_limits() -> Iterator[int]:
    """Those of a container or a Slurm job, which psutil does not read. Any ancestor may set one."""
    groups, root = [], Path("/sys/fs/cgroup")
    with contextlib.suppress(OSError):
        lines = Path("/proc/self/cgroup").read_text(errors="surrogateescape").splitlines()
        groups = [
            Path(line.partition(":/")[2]) for line in lines if line.split(":")[1] in ("", "memory")
        ]
    for folder in {Path(), *groups, *(above for group in groups for above in group.parents)}:
        for file in f"{folder}/memory.max", f"memory/{folder}/memory.limit_in_bytes":
            with contextlib.suppress(OSError, ValueError):  # no such group, or "max"
                yield int((root / file).read_text())


def require(n_bytes: int, what: str, instead: str) -> None:
    """Raise `MemoryError`, with the size and the alternative, unless `n_bytes` can be had."""
    if n_bytes > _ALWAYS_FITS and n_bytes > (free := available()):
        raise MemoryError(
            f"{what} needs {_in_words(n_bytes)}, but only {_in_words(free)} of memory "
            f"is available; {instead}"
        )


def _in_words(n_bytes: int) -> str:
    return f"{n_bytes / 1e9:,.1f} GB" if n_bytes >= 1e9 else f"{n_bytes / 1e6:.0f} MB"


def spare(n_bytes: int) -> int:
    """How much of this can go to saving time, even if every core asks for the same at once."""
    if n_bytes <= _ALWAYS_FITS:
        return n_bytes
    return min(n_bytes, available() // (2 + (os.cpu_count() or 1)))


def row_blocks(n_rows: int, width: int) -> Iterator[slice]:
    """Runs of rows that are small enough for a temporary copy, and for a prompt Ctrl-C."""
    step = max(1, _BLOCK_ENTRIES // max(width, 1))
    return (slice(first, min(first + step, n_rows)) for first in range(0, n_rows, step))
