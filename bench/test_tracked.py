"""The pytest-benchmark suite: fastot's side of each tracked workload, and its reference."""

from bench import measure, spec


def _name(item, size):
    return item.title + ("" if size is None else f"-{size}")


def pytest_generate_tests(metafunc):
    # A hook instead of a marker: asv imports this module too, and has no pytest.
    items = spec.discover().values()
    if metafunc.function is test_reference:
        items = [item for item in items if item.reference]
    cases = [(item, size) for item in items for size in item.tracked]
    metafunc.parametrize(("item", "size"), cases, ids=[_name(*case) for case in cases])


def test_speed(benchmark, item, size):
    if item.needs:
        import pytest

        pytest.importorskip(item.needs)
    race = item.first_race(size)
    benchmark.group = _group(item, size, race)
    if benchmark.enabled:
        measure.warm(race)
    if benchmark.enabled and item.memory:
        benchmark.extra_info["peak memory"] = measure.footprint_here(race.ours).peak
    benchmark(race.ours)
    if item.counts:
        benchmark.extra_info[item.counts] = race.count()


def test_reference(benchmark, item, size):
    race = item.first_race(size)
    benchmark.group = _group(item, size, race)
    assert race.error(race.ours(), benchmark(race.peers[0].call())) <= race.tolerance


def _group(item, size, race):
    if not item.reference:
        return spec.subject(item)
    return f"{_name(item, size)}: fastot (test_speed) and {race.peers[0].name} (test_reference)"
