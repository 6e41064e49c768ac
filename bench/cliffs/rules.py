"""What counts as a cliff."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from bench.tables import quantity

FACTOR = 2.0


class Reading(NamedTuple):
    """The measurements at one step of a series."""

    step: float
    size: float  # of the problem, in any unit that is the same along the series
    seconds: float
    peers: dict[str, float]  # the times of those that were run
    errors: dict[str, float]  # from each peer's answer; a peer that gave none is left out
    tolerance: float


class Flag(NamedTuple):
    places: tuple[int, ...]  # of the readings that it rests on
    factor: float  # by which the time is off; inf for answers that differ
    text: str


def flags(readings: Sequence[Reading]) -> list[Flag]:
    """Every jump and fall between neighbours, every loss to a peer, and answers that differ."""
    found = []
    for place, reading in enumerate(readings):
        if place:
            found += [
                Flag((place - 1, place), *flag) for flag in _edge(readings[place - 1], reading)
            ]
        found += [Flag((place,), *flag) for flag in _against_peers(reading)]
    return found


def _edge(before: Reading, after: Reading) -> Iterator[tuple[float, str]]:
    ratio, growth = after.seconds / before.seconds, max(1, after.size / before.size)
    steps = f"from {quantity(before.step)} to {quantity(after.step)}"
    times = f"{quantity(before.seconds, 's')} to {quantity(after.seconds, 's')}"
    if ratio > FACTOR * growth:
        yield (
            ratio / growth,
            f"{steps}: the time jumps {ratio:.3g}-fold for {growth:.3g}× the size, {times}",
        )
    if ratio < 1 / FACTOR:
        yield 1 / ratio, f"{steps}: the time falls {1 / ratio:.3g}-fold, {times}"


def _against_peers(reading: Reading) -> Iterator[tuple[float, str]]:
    step, ours = f"at {quantity(reading.step)}", reading.seconds
    agreeing = []
    for name, error in reading.errors.items():
        if error <= reading.tolerance:  # false for NaN
            agreeing.append((reading.peers[name], name))
        else:
            yield math.inf, f"{step}: the answer differs from {name}'s by {error:.2g}"
    theirs, name = min(agreeing, default=(ours, ""))
    if theirs < ours:
        times = f"{quantity(theirs, 's')} against {quantity(ours, 's')}"
        yield ours / theirs, f"{step}: {name} wins {ours / theirs:.3g}-fold, {times}"
