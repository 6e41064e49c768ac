"""Regret: the time of the method that fastot chooses, over that of its best one for the problem."""

import contextlib
import math
import signal
import time
from collections.abc import Iterator
from typing import NamedTuple

from bench.cliffs.kinds import Drawn
from bench.cliffs.rules import FACTOR, Flag
from bench.peers import ENTROPIC_TOLERANCE
from bench.spec import relative_error
from bench.tables import quantity
from fastot._kernels.model.solvers import MAX_ITER, Entropic, Exact
from fastot._model.problem import pose
from fastot._solvers import table

_LEAST_SECONDS = 1e-3  # A quicker solve is mostly the call itself.
_MOST_SECONDS = 30.0
_RETIMED_SECONDS, _SAMPLES = 0.5, 5


class Run(NamedTuple):
    seconds: float
    method: str | None = None  # None if it ran out of time
    cost: float = math.nan


@contextlib.contextmanager
def _stopping_after(seconds: float) -> Iterator[None]:
    """As if by Ctrl-C, which every long solve obeys."""
    former = signal.signal(signal.SIGALRM, signal.default_int_handler)
    deadline = time.perf_counter() + seconds
    try:
        signal.setitimer(signal.ITIMER_REAL, seconds)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    except (KeyboardInterrupt, RuntimeError):  # The second, if it came while a kernel was loaded.
        if time.perf_counter() < deadline:  # That was the user.
            raise
    finally:
        signal.signal(signal.SIGALRM, former)


def run(drawn: Drawn, forced: str | None, limit: float) -> Run:
    """One solve, by the method that is `forced` if it serves."""
    table.FORCED, found, start = forced, Run(limit), time.perf_counter()
    try:
        with _stopping_after(limit):
            result = drawn.solve()
            found = Run(time.perf_counter() - start, result.method, result.cost)
    finally:
        table.FORCED = None
    return found


def _retimed(drawn: Drawn, forced: str | None, first: Run) -> Run:
    count = min(_SAMPLES, int(_RETIMED_SECONDS / first.seconds))
    again = [run(drawn, forced, 2 * first.seconds + 0.01).seconds for _ in range(count)]
    return first._replace(seconds=min([first.seconds, *again]))


def rivals(drawn: Drawn) -> list[str]:
    """The methods that serve the problem."""
    geometry = pose(drawn.a, drawn.b, drawn.cost(), normalize=False).geometry
    solver: Exact | Entropic = Exact(False, drawn.mass or math.inf)
    if drawn.reg is not None:
        solver = Entropic(drawn.reg, math.inf, math.inf, 1e-6, MAX_ITER)
    return [
        method.name
        for method in table.METHODS
        if isinstance(solver, method.solvers) and geometry.form in method.forms
        if method.solves_alone and method.serves(solver, geometry)
    ]


def regret(drawn: Drawn) -> tuple[str, list[Flag]]:
    """A line on the chosen method and the best, and flags for a wrong choice or a wrong answer.

    A rival is stopped once it has taken as long as the best so far.
    """
    best = chosen = _retimed(drawn, None, run(drawn, None, _MOST_SECONDS))
    tolerance, flags = 1e-9 if drawn.reg is None else 10 * ENTROPIC_TOLERANCE, []
    for name in rivals(drawn) if chosen.seconds > _LEAST_SECONDS else ():
        if name == chosen.method or not (rival := run(drawn, name, best.seconds + 0.002)).method:
            continue
        if chosen.method and not relative_error(rival.cost, chosen.cost) <= tolerance:
            flags.append(Flag((), math.inf, f"{drawn.words}: the answer of {name} differs"))
        if rival.method != chosen.method and rival.seconds < best.seconds:
            best = _retimed(drawn, name, rival)
    ratio = chosen.seconds / best.seconds
    line = f"{drawn.words}: {chosen.method or 'the choice'} takes {quantity(chosen.seconds, 's')}"
    line += "" if chosen.method else " and more"
    line += "" if best is chosen else f", {ratio:.3g} times as long as {best.method}"
    return line, flags + [Flag((), ratio, line)] * (ratio > FACTOR)
