"""The comparison must report honestly, whatever the contenders do."""

import inspect
import json
import math

import numpy as np
import pytest

import fastot
from bench import data, measure, record, render, spec, summary, tables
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
    assert tables.cells(row)[3:6] == ["", "**failed: answers differ**", "≥ 1e-09× **missed**"]


def test_every_route_is_checked_against_the_converted_answer():
    peer = Peer("other", "math", lambda module: module.sqrt(4), answer=lambda root: root + 1)
    found = rows(Race(lambda: 3, [peer], also={"wrong": lambda: 2}))
    assert [(row["label"], row["agrees"]) for row in found] == [("", True), ("wrong", False)]


def test_an_absent_peer_is_shown_as_such():
    (row,) = rows(Race(lambda: 1, [Peer("other", "no_such_module", lambda _: 1, 2)]))
    assert tables.cells(row)[3:6] == ["not installed", "", ""]


def test_contenders_take_turns_and_a_slow_one_runs_once(monkeypatch):
    calls = []
    durations = {"quick": iter([2.0, 0.5, 0.75]), "slow": iter([9.0]), "other": iter([1.0] * 3)}
    monkeypatch.setattr(measure.time, "perf_counter", lambda: sum(time for _, time in calls))
    outcome = measure.best_times(
        {name: lambda n=name: calls.append((n, next(durations[n]))) for name in durations}
    )
    assert outcome.seconds == {"quick": 0.5, "slow": 9.0, "other": 1.0}
    assert outcome.spreads == {"quick": 3.0, "slow": None, "other": 0.0}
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
    assert "A target is missed in [sample](records.md#sample)." in page
    page = render.records(record.load([item], tmp_path))
    assert "| memory | 3 GB | ≤ 2 GB **missed** |" in page
    assert "| recall | 0.5 | ≥ 0.4 met |" in page
    assert "× other" in (tmp_path / "page.svg").read_text(encoding="utf-8")


def race_row(ratio, label="", peer="other", **changes):
    """A row as it is recorded without spreads."""
    row = {"label": label, "seconds": 1.0, "peer": peer, "peer_seconds": ratio, "baseline": False}
    return row | {"target": None, "error": 0.0, "agrees": True} | changes


def tasks(*recorded):
    return summary.tasks([record.Result("sample", sample(), {"rows": recorded})])


def test_a_task_has_its_worst_case_against_the_quickest_peer():
    (task,) = tasks(
        race_row(900, "easy"),
        race_row(8, "easy", "quick"),
        race_row(0.5, "hard", "quick"),
        race_row(0.1, "our own", baseline=True),
        *rows(Figure("odd: other's time over that, stopped on 1 of 3", 2, "×", at_least=1)),
    )
    assert task.worst == (0.5, "sample", "hard", "quick", 1.0)
    assert (task.words, task.median, len(task.cases)) == ("sample", 2, 3)


@pytest.mark.parametrize(
    "figure", [Figure("recall", 0.4, at_least=0.5), Figure("gap", math.nan, at_most=1, judges=True)]
)
def test_poor_quality_hides_a_speed_up_but_not_a_loss(figure):
    assert not tasks(race_row(200, error=None), *rows(figure))
    assert tasks(race_row(0.5, error=None), *rows(figure))[0].worst.speed_up == 0.5


def test_an_error_above_its_bound_fails():
    found = rows(*(Figure("gap", gap, at_most=1e-9, judges=True) for gap in (0, 1e-8, math.nan)))
    assert [row["agrees"] for row in found] == [True, False, False]


def test_the_spread_stands_beside_a_time_that_has_one():
    assert tables.cells(race_row(2, spread=0.05, peer_spread=None))[1:4] == [
        "1 s +5%",
        "other",
        "2 s",
    ]
    assert tables.cells(race_row(2))[1:4] == ["1 s", "other", "2 s"]


def test_each_section_names_its_hardware(tmp_path):
    item = sample()
    for name, hardware in ("sample", "Old CPU"), ("sample-synthetic", "New CPU"):
        result = record.setting(item) | {"hardware": hardware, "rows": [race_row(2)]}
        (tmp_path / f"{name}.json").write_text(json.dumps(result))
    render.write_page([item], tmp_path, tmp_path / "page.md")
    _, old, new = render.records(record.load([item], tmp_path)).split("### ")
    assert "on 2 machines" in (tmp_path / "page.md").read_text(encoding="utf-8")
    assert "one thread on Old CPU." in old and "one thread on New CPU." in new


def test_the_committed_records_render_with_every_task_in_plain_words(tmp_path):
    known = spec.discover()
    render.write_page(known.values(), page=tmp_path / "page.md")
    found = summary.tasks(record.load(known.values()))
    assert not {task.words for task in found} & set(known)
    assert "equal-samples" in {case.title for task in found for case in task.cases}


def test_the_manual_has_the_page_of_the_committed_records(tmp_path):
    render.write_page(spec.discover().values(), page=tmp_path / render.PAGE.name)
    page = render.PAGE.read_text(encoding="utf-8")
    assert page == (tmp_path / render.PAGE.name).read_text(encoding="utf-8")
    assert page.count("\n") < 250


def test_the_table_of_cliffs_has_the_latest_walk_of_each_series(tmp_path):
    for series, flags in ("a", ["old"]), ("b", []), ("a", ["worst", "other"]):
        record.save_cliffs(series, flags, tmp_path)
    render.write_page([], tmp_path, tmp_path / "page.md")
    page = (tmp_path / "page.md").read_text(encoding="utf-8")
    assert "1 of the 2 series" in page and "| `a` | 2 | worst |" in page and "`b`" not in page


def test_the_stated_iterations_are_the_default():
    options = inspect.signature(fastot.tsne).parameters
    iterations = options["early_iter"].default + options["n_iter"].default
    assert f"fastot {iterations}," in spec.discover()["tsne-10k"].function.__doc__


def test_made_up_digits_go_under_another_name(monkeypatch):
    monkeypatch.delenv("FASTOT_MNIST", raising=False)
    assert spec.discover()["exact-w1"].title == "exact-w1-synthetic"
    images, _ = data.digits(50)
    assert 120 < np.count_nonzero(images) / len(images) < 180  # MNIST has 150
