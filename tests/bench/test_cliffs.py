"""The hunt for cliffs must flag what its rules name, and not the noise of a timing."""

import itertools
import math
import sys
import time
from types import SimpleNamespace

import numpy as np
import pytest

from bench import measure, spec
from bench.cliffs import kinds, regret, rules, series, walk
from bench.cliffs.rules import Reading
from bench.spec import Peer, Race
from fastot._solvers import table


def reading(size, seconds, peer=None, error=0.0):
    peers = {} if peer is None else {"other": peer}
    errors = {} if error is None else dict.fromkeys(peers, error)
    return Reading(size, size, seconds, peers, errors, 1e-9)


@pytest.mark.parametrize(
    ("size", "seconds", "expected"),
    [
        (1, 1.9, ""),
        (1, 2.1, "jumps"),
        (1.7, 3.3, ""),
        (1.7, 3.5, "jumps"),
        (0.5, 1.9, ""),
        (1.7, 0.55, ""),
        (1.7, 0.45, "falls"),
    ],
)
def test_a_change_of_time_is_judged_against_that_of_the_size(size, seconds, expected):
    found = rules.flags([reading(1, 1), reading(size, seconds)])
    assert [(flag.places, expected in flag.text) for flag in found] == [((0, 1), True)] * bool(
        expected
    )


@pytest.mark.parametrize(
    ("peer", "error", "expected"),
    [
        (1.1, 0, ""),
        (0.9, 0, "wins"),
        (0.1, None, ""),
        (0.1, 1e-8, "differs"),
        (9, math.nan, "differs"),
    ],
)
def test_a_peer_wins_only_with_the_same_answer(peer, error, expected):
    found = rules.flags([reading(1, 1, peer, error)])
    assert [expected in flag.text for flag in found] == [True] * bool(expected)


def walked(monkeypatch, seconds):
    """The flags of five steps, where `seconds(step, visit)` is the time of a call."""
    clock, visits = [0.0], {step: itertools.count() for step in range(5)}
    monkeypatch.setattr(measure.time, "perf_counter", lambda: sum(clock))

    def case(step):
        duration = seconds(step, next(visits[step]))
        return walk.Case(Race(lambda: clock.append(duration)), 1)

    return [flag.places for flag in rules.flags(walk.walk(walk.Series(range(5), case)))]


def test_noise_is_measured_away(monkeypatch):
    assert not walked(monkeypatch, lambda step, visit: 9 if (step, visit) == (2, 0) else 1)


def test_a_cliff_survives_even_if_noise_first_moved_it(monkeypatch):
    def seconds(step, visit):
        return 9 if step > 2 or (step > 0 and not visit) else 1

    assert walked(monkeypatch, seconds) == [(2, 3)]


def test_a_peer_without_an_answer_is_not_compared():
    race = Race(lambda: 1, [Peer("other", "math", lambda _: None)])
    (only,) = walk.walk(walk.Series([1], lambda _: walk.Case(race, 1)))
    assert "other" in only.peers and not only.errors


def test_a_slow_peer_is_skipped_until_fastot_comes_near():
    growing = [reading(size, 0.01 * size, size) for size in (1, 2, 4)]
    assert not walk.is_far_behind("other", growing[:1])
    assert walk.is_far_behind("other", [reading(1, 0.1, 10)])
    assert walk.is_far_behind("other", [*growing, reading(100, 5)])
    assert not walk.is_far_behind("other", [*growing, reading(100, 10)])
    constant = [reading(size, 0.01 * size, 4) for size in (1, 2, 4)]
    assert not walk.is_far_behind("other", [*constant, reading(100, 5)])


def test_a_ladder_has_both_ends_and_short_steps():
    steps = series.ladder(1, 0.001)
    assert (steps[0], steps[-1]) == (1, 0.001)
    assert all(1.25 < a / b <= 1.3 for a, b in itertools.pairwise(steps))


def test_series_are_selected_by_pattern():
    assert spec.select(series.SERIES, ["*-noise", "assignment-noise"]) == ["assignment-noise"]
    with pytest.raises(LookupError, match="nothing is named"):
        spec.select(series.SERIES, ["noise"])


@pytest.mark.parametrize("kind", kinds.KINDS)
def test_a_seed_draws_one_problem_that_several_methods_serve(kind):
    drawn = kinds.draw(kind, 1)
    assert drawn.words == kinds.draw(kind, 1).words != kinds.draw(kind, 2).words
    assert drawn.a.sum() == pytest.approx(1) == drawn.b.sum()
    assert len(regret.rivals(drawn)) > 2


@pytest.mark.skipif(sys.platform == "win32", reason="It has no interval timer.")
@pytest.mark.parametrize(
    ("seconds", "cost", "expected"),
    [(0.001, 1, ["times as long as stars"]), (0.09, 1, []), (0.09, 2, ["differs"]), (99, 2, [])],
)
def test_a_rival_is_flagged_if_it_is_far_quicker_or_differs(seconds, cost, expected):
    class Fake(kinds.Drawn):
        def solve(self):
            is_rival = table.FORCED == "stars"
            time.sleep(seconds if is_rival else 0.15 if table.FORCED is None else 0)
            return SimpleNamespace(method="stars" if is_rival else "simplex", cost=cost**is_rival)

    flags = regret.regret(Fake("", np.ones(2), np.ones(2), lambda: np.eye(2)))[1]
    assert len(flags) == len(expected) and table.FORCED is None
    assert all(words in flag.text for words, flag in zip(expected, flags, strict=True))
