"""The pytest-benchmark suite: fastot's side of each tracked workload."""

from bench import measure, spec


def pytest_generate_tests(metafunc):
    # A hook instead of a marker: asv imports this module too, and has no pytest.
    cases = [(item, size) for item in spec.discover().values() for size in item.tracked]
    names = [item.title + ("" if size is None else f"-{size}") for item, size in cases]
    metafunc.parametrize(("item", "size"), cases, ids=names)


def test_speed(benchmark, item, size):
    race = item.first_race(size)
    benchmark.group = spec.subject(item)
    if benchmark.enabled:
        (race.warm_up or race.ours)()
    if benchmark.enabled and item.memory:
        benchmark.extra_info["peak memory"] = measure.footprint_here(race.ours).peak
    benchmark(race.ours)
    if item.counts:
        benchmark.extra_info[item.counts] = race.count()
