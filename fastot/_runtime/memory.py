"""Refuse at once what cannot fit in memory."""

import contextlib
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from fastot._runtime import cgroups

_ALWAYS_FITS = 1 << 26
_BLOCK_ENTRIES = 1 << 21
_CGROUP_LIMITS = ("memory.max", "memory.limit_in_bytes")


def available() -> int:
    """The bytes that this process can still get, as far as the system tells."""
    if sys.platform == "win32":
        import psutil

        return psutil.virtual_memory().total
    limits = [sys.maxsize]
    with contextlib.suppress(OSError, ValueError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with contextlib.suppress(OSError):
        free = _kilobytes("/proc/meminfo", "MemAvailable|SwapFree")
        limits.append(free or sys.maxsize)
    for folder in (cgroups.ROOT, cgroups.ROOT / "memory", *cgroups.nested("memory")):
        for name in _CGROUP_LIMITS:
            with contextlib.suppress(OSError, ValueError):
                limit = int((folder / name).read_text())
                limits.append(limit - _kilobytes("/proc/self/status", "RssAnon"))
    return min(limits)


def _kilobytes(path: str, fields: str) -> int:
    """The sum, in bytes, of the named fields of a /proc file."""
    return 1024 * sum(map(int, re.findall(rf"(?:{fields}):\s+(\d+)", Path(path).read_text())))


def require(n_bytes: int, what: str, instead: str) -> None:
    """Raise `MemoryError`, with the size and the alternative, unless `n_bytes` can be had."""
    if n_bytes > _ALWAYS_FITS and n_bytes > (free := available()):
        raise MemoryError(
            f"{what} needs {n_bytes / 1e9:,.1f} GB, but only {free / 1e9:,.1f} GB of memory "
            f"is available; {instead}"
        )


def is_spare(n_bytes: int) -> bool:
    """Whether so much can go to saving time, even if every core asks for the same at once."""
    return n_bytes <= _ALWAYS_FITS or n_bytes * (2 + (os.cpu_count() or 1)) <= available()


def row_blocks(n_rows: int, width: int) -> Iterator[slice]:
    """Runs of rows that are small enough for a temporary copy, and for a prompt Ctrl-C."""
    step = max(1, _BLOCK_ENTRIES // max(width, 1))
    return (slice(first, min(first + step, n_rows)) for first in range(0, n_rows, step))
