"""Measure a series step by step, and again wherever a rule objects."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from bench.cliffs.rules import Reading, flags
from bench.measure import Effort
from bench.record import run_race
from bench.spec import Race

_QUICK, _CAREFUL = Effort(3, 0.0, 0.1), Effort(5, 0.25, 1.0)
_FAR_BEHIND, _HOPELESS = 3.0, 20.0  # times fastot's time
_TREND = 3  # steps
_SLOW_SECONDS, _SLOW_WITHOUT_TREND = 0.1, 2.0


class Case(NamedTuple):
    """One step's problem. A peer that does not converge answers None."""

    race: Race
    size: float


class Series(NamedTuple):
    """Problems that differ in one number, from the easy end to the hard one."""

    steps: Sequence[float]
    case: Callable[..., Case]  # gives the same problem whenever it gets the same step


def walk(series: Series) -> list[Reading]:
    """A reading for each step. Any flag that they raise has survived a second, longer timing."""
    readings: list[Reading] = []
    for step in series.steps:
        readings.append(_read(series, step, readings, _QUICK))
    checked: set[int] = set()
    # A corrected time can expose a cliff on its other side, so the rules are applied anew.
    while doubtful := {place for flag in flags(readings) for place in flag.places} - checked:
        for place in sorted(doubtful):
            again = _read(series, series.steps[place], readings[: place + 1], _CAREFUL)
            readings[place] = _best_of(readings[place], again)
        checked |= doubtful
    return readings


def is_far_behind(peer: str, so_far: Sequence[Reading]) -> bool:
    """Whether the peer is slow, and would have taken several times fastot's time at the last step.

    Its time is carried forward at the rate that it last grew, so it comes back when fastot slows
    down. That rate is noisy, so half of it must suffice, unless the peer's case is hopeless.
    """
    recent = [reading for reading in so_far if peer in reading.peers][-_TREND:]
    slow = _SLOW_SECONDS if len(recent) == _TREND else _SLOW_WITHOUT_TREND
    if not recent or recent[-1].peers[peer] < slow:
        return False
    first, last, now = recent[0], recent[-1], so_far[-1]
    lag, growth = last.peers[peer] / now.seconds, 1.0
    if last.size > first.size:
        power = math.log(last.peers[peer] / first.peers[peer], last.size / first.size)
        growth = (now.size / last.size) ** min(max(power, 0), 2)
    return lag * math.sqrt(growth) > _FAR_BEHIND or lag * growth > _HOPELESS


def _read(series: Series, step: float, so_far: Sequence[Reading], effort: Effort) -> Reading:
    race, size = series.case(step)
    peers = [peer for peer in race.peers if not is_far_behind(peer.name, so_far)]
    if so_far:  # A later step that compiles shows as a jump, which the second timing removes.
        race = replace(race, warm_up=lambda: None)
    seconds, answers, _ = run_race(replace(race, peers=peers), effort)
    ours, answer = seconds.pop("fastot"), answers.pop("fastot")
    errors = {name: race.error(answer, its) for name, its in answers.items() if its is not None}
    return Reading(step, size, ours, seconds, errors, race.tolerance)


def _best_of(first: Reading, second: Reading) -> Reading:
    peers = {
        name: min(time, first.peers.get(name, math.inf)) for name, time in second.peers.items()
    }
    return first._replace(
        seconds=min(first.seconds, second.seconds),
        peers=first.peers | peers,
        errors=second.errors | first.errors,
    )
