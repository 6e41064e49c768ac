"""The comparison must report honestly, whatever the contenders do."""

import json
import math

import numpy as np
import pytest

from bench import data, measure, record, render, spec
from bench.spec import Figure, Peer, Race


def sample(*steps):
    @spec.workload("sample")
    def item():
        """A sample."""
        for step in steps:  # noqa: UP028 (a tuple's iterator cannot be sent an outcome)
            yield step

    return item


def rows(*steps):
    return list(record.rows(sample(*steps), once=True))


@pytest.mark.parametrize("theirs", [[1, 2.001], [1, math.nan], [1, 0], [1], [[1, 2]]])
def test_answers_that_differ_fail_and_claim_no_speed_up(theirs):
    (row,) = rows(Race(lambda: [1, 2], [Peer("other", "math", lambda _: theirs, 1e-9)]))
    assert not row["agrees"]
    assert render.cells(row)[3:6] == ["", "**failed: answers differ**", "≥ 1e-09× **missed**"]


def test_every_route_is_checked_against_the_converted_answer():
    peer = Peer("other", "math", lambda module: module.sqrt(4), answer=lambda root: root + 1)
    found = rows(Race(lambda: 3, [peer], also={"wrong": lambda: 2}))
    assert [(row["label"], row["agrees"]) for row in found] == [("", True), ("wrong", False)]


def test_an_absent_peer_is_shown_as_such():
    (row,) = rows(Race(lambda: 1, [Peer("other", "no_such_module", lambda _: 1, 2)]))
    assert render.cells(row)[3:6] == ["not installed", "", ""]


def test_contenders_take_turns_and_a_slow_one_runs_once(monkeypatch):
    calls = []
    durations = {"quick": iter([2.0, 0.5, 0.75]), "slow": iter([9.0]), "other": iter([1.0] * 3)}
    monkeypatch.setattr(measure.time, "perf_counter", lambda: sum(time for _, time in calls))
    outcome = measure.best_times(
        {name: lambda n=name: calls.append((n, next(durations[n]))) for name in durations}
    )
    assert outcome.seconds == {"quick": 0.5, "slow": 9.0, "other": 1.0}
    assert [name for name, _ in calls] == ["quick", "slow", "other"] + ["quick", "other"] * 2


def test_footprint_sees_a_temporary_array():
    assert measure.footprint_here(lambda: np.ones(10**7).sum()).added > 79e6


def test_the_page_shows_misses(tmp_path):
    item = sample(
        Race(lambda: 1, [Peer("other", "math", lambda _: 1, 1e6)]),
        Figure("memory", 3e9, "B", at_most=2e9),
        Figure("recall", 0.5, at_least=0.4),
    )
    result = record.setting(item) | {"rows": list(record.rows(item, once=True))}
    (tmp_path / "sample.json").write_text(json.dumps(result))
    render.write_page([item], tmp_path, tmp_path / "page.md")
    page = (tmp_path / "page.md").read_text(encoding="utf-8")
    assert "1 of 3 targets are met. The misses are in [sample](#sample)." in page
    assert "| memory | 3 GB | ≤ 2 GB **missed** |" in page
    assert "| recall | 0.5 | ≥ 0.4 met |" in page
    assert "sample / other" in (tmp_path / "page.svg").read_text(encoding="utf-8")


def test_made_up_digits_go_under_another_name(monkeypatch):
    monkeypatch.delenv("FASTOT_MNIST", raising=False)
    assert spec.discover()["exact-w1"].title == "exact-w1-synthetic"
    images, _ = data.digits(50)
    assert 120 < np.count_nonzero(images) / len(images) < 180  # MNIST has 150
