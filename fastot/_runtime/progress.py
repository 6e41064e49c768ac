"""Progress bars, and lines for whoever watches them."""

import contextlib
import logging
import math
import sys
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from tqdm import tqdm

Advance = Callable[[int], object] | None

_PATIENCE_SECONDS = 2.0


def someone_watches() -> bool:
    return "ipykernel" in sys.modules or bool(getattr(sys.stderr, "isatty", bool)())


def tell(line: str) -> None:
    """Log a line, and say it too on a terminal or in a notebook."""
    logging.getLogger("fastot").info(line)
    if someone_watches():
        from tqdm.auto import tqdm

        tqdm.write(line, file=sys.stderr, nolock=True)  # above any progress bar


def _show(total: int | None, done: int, unit: str) -> "tqdm":
    from tqdm.auto import tqdm
    from tqdm.std import TqdmDefaultWriteLock

    class Bar(tqdm):
        monitor_interval = 0  # Its thread would outlive the call.

    # The default lock also spans processes, and making it fixes multiprocessing's start method.
    Bar.set_lock(TqdmDefaultWriteLock.th_lock)
    return Bar(total=total, initial=done, unit=unit, miniters=1)


@contextlib.contextmanager
def bar(total: int | None, unit: str, progress: bool | None) -> Iterator[Callable[[int], None]]:
    """Yield ``advance(count)``. With ``progress=None`` the bar appears once work proves long."""
    if progress is not None and not isinstance(progress, bool | np.bool_):
        raise TypeError(f"progress must be True, False or None, not {progress!r}")
    wanted = someone_watches() if progress is None else progress
    due = time.monotonic() + (0.0 if progress else _PATIENCE_SECONDS)
    shown: tqdm | None = None
    done = 0

    def advance(count: int) -> None:
        nonlocal shown, done
        done += count
        if shown is not None:
            shown.update(count)
        elif wanted and time.monotonic() >= due:
            shown = _show(total, done, unit)

    try:
        advance(0)
        yield advance
    finally:
        if shown is not None:
            shown.close()


@contextlib.contextmanager
def towards(goal: float, progress: bool | None) -> Iterator[Callable[[int], None]]:
    """`bar` for one solve, whose error falls from 1 to `goal` at about an even rate.

    It takes hundredths of a decade, and shows their share of the way.
    """
    way, gained, shown = max(-100 * math.log10(goal), 1.0), 0, 0
    with bar(100, "%", progress) as advance:

        def gain(count: int) -> None:
            nonlocal gained, shown
            gained, before = gained + count, shown
            shown = min(int(100 * gained / way), 99)
            advance(shown - before)

        yield gain
        advance(100 - shown)
