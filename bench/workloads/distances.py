"""Powers, periodic axes and the sphere, and the price of a small call."""

import numpy as np

import fastot
from bench.spec import Figure, Peer, Race, Steps, workload


@workload("circle", sizes=[100_000], tracked=[10_000])
def circle(n: int) -> Steps:
    """100,000 + 100,000 angles from two von Mises distributions, in turns. POT finds its cut by a
    binary search that stops at 1e-6, so the answers need agree only to that."""
    rng = np.random.default_rng(0)
    x, y = (rng.vonmises(mean, spread, n) / (2 * np.pi) % 1 for mean, spread in [(3, 1), (-2, 2)])
    for power in 1, 2:
        distance = fastot.Distance(power=power, period=1)
        yield Race(
            lambda distance=distance: fastot.emd(None, None, fastot.Points(x, y, distance)).cost,
            [Peer("POT", "ot", lambda ot, p=power: ot.wasserstein_circle(x, y, p=p).item(), 3)],
            label=f"power {power}",
            tolerance=1e-6,
        )


@workload("line-small", tracked=True)
def line_small() -> Steps:
    """W1 between 100 + 100 normal values, from the two arrays to the number."""
    x, y = np.random.default_rng(0).normal(size=(2, 100))
    scipy = Peer("SciPy", "scipy.stats", lambda stats: stats.wasserstein_distance(x, y), 1)
    yield Race(lambda: fastot.emd(None, None, fastot.Points(x, y)).cost, [scipy])


@workload("metric-call", tracked=True)
def metric_call() -> Steps:
    """One random 5×5 pair through a metric, `EMD(cost)(a, b)`, beside `emd` itself."""
    rng = np.random.default_rng(0)
    (a, b), cost = rng.dirichlet(np.ones(5), 2), rng.random((5, 5))
    metric, own = fastot.EMD(cost), Peer("`emd`", "fastot", lambda _: fastot.emd(a, b, cost).cost)
    seconds = (yield Race(lambda: metric(a, b), [own])).seconds
    yield Figure("over the time of `emd`", seconds["fastot"] / seconds[own.name], "×", at_most=3)


@workload("distances-large", sizes=[20_000])
def distances_large(n: int) -> Steps:
    """`emd` between 20,000 + 20,000 normal 2-D points, shifted by 0.5 and scaled by 0.25, which on
    the sphere are radians."""
    x, y = 0.25 * (np.random.default_rng(0).normal(size=(2, n, 2)) + [[[0]], [[0.5]]])
    for label, distance in {
        "squared": fastot.Distance(power=2),
        "cubed": fastot.Distance(power=3),
        "squared, period 1": fastot.Distance(power=2, period=1),
        "squared haversine": fastot.Distance("haversine", power=2),
        "Euclidean": fastot.Distance(),
        "Chebyshev": fastot.Distance("chebyshev"),
        "haversine": fastot.Distance("haversine"),
    }.items():
        cost, small = (fastot.Points(x[:size], y[:size], distance) for size in (n, 2100))
        yield Race(
            lambda cost=cost: fastot.emd(None, None, cost).cost,
            label=label,
            warm_up=lambda small=small: fastot.emd(None, None, small),
        )
