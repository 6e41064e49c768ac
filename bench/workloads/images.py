"""Exact transport between full-size images, and what else large data brings."""

import numpy as np

import fastot
from bench.measure import footprint_here
from bench.spec import Figure, Peer, Race, Steps, workload
from bench.workloads.large import normal_clouds, photographs


def checked_gap(result: fastot.Transport, a: np.ndarray, b: np.ndarray, cost: fastot.Grid) -> float:
    """By NumPy, the relative duality gap, with f lowered by its worst excess in 200 of the rows."""
    from scipy.spatial.distance import cdist

    (f, g), plan, x = (
        result.potentials,
        result.sparse_plan.tocoo(),
        np.argwhere(np.ones(cost.shape)),
    )
    rows = np.random.default_rng(0).choice(f.size, 200)
    excess = max((f[i] + g - cdist(x[i, None], x, cost.metric)).max() for i in rows)
    paid = plan.data @ np.linalg.norm(
        x[plan.row] - x[plan.col], 1 if cost.metric == "cityblock" else 2, 1
    )
    return float(abs(paid - (a.ravel() @ f + b.ravel() @ g - max(excess, 0))) / paid)


@workload("w1-growth", sizes=[128])
def w1_growth(side: int) -> Steps:
    """scikit-learn's two photographs at 128×128 and at 384×384, and the growth of the time for
    those nine times as many pixels. The duality gap is checked in NumPy."""
    for name, most in ("cityblock", 25), ("euclidean", 50):
        seconds = []
        fastot.emd(*photographs(side // 2), fastot.Grid((side // 2,) * 2, name))
        for size in side, 3 * side:
            a, b = photographs(size)
            runs = [
                footprint_here(
                    lambda a=a, b=b, name=name: fastot.emd(a, b, fastot.Grid(a.shape, name))
                )  # type: ignore[misc]
                for _ in range(3 if size == side else 1)
            ]
            seconds.append(min(run.seconds for run in runs))
            yield Figure(f"{name}, {size}×{size}: time", seconds[-1], "s")
            gap = checked_gap(runs[0].answer, a, b, fastot.Grid(a.shape, name))
            yield Figure(f"{name}, {size}×{size}: duality gap", gap, at_most=1e-9, judges=True)
        yield Figure(f"{name}: growth", seconds[1] / seconds[0], "×", at_most=most)


@workload("photo-gap", sizes=["512×512", "200,000 points"])
def photo_gap(kind: str) -> Steps:
    """`gap=1e-3` against the exact solve, once each, under squared cost: between the photographs,
    enlarged to 512×512, and between 200,000 + 200,000 normal points in 3-D, shifted by 0.5."""
    if kind == "512×512":
        problem = *photographs(512), fastot.Grid((512, 512), "sqeuclidean")
    else:
        problem = None, None, fastot.Points(*normal_clouds(200_000, 3), "sqeuclidean")
    fastot.emd(None, None, fastot.Points(*normal_clouds(3000)), gap=1e-3)
    rough, exact = (
        footprint_here(lambda gap=gap: fastot.emd(*problem, gap=gap)) for gap in (1e-3, 0.0)
    )
    yield Figure(f"{kind}: time", rough.seconds, "s")
    yield Figure(f"{kind}: speed-up", exact.seconds / rough.seconds, "×", at_least=6)
    yield Figure(f"{kind}: gap", rough.answer.gap, at_most=1e-3, judges=True)
    excess = 1 - exact.answer.cost / rough.answer.cost
    yield Figure(f"{kind}: true excess over gap", excess / rough.answer.gap, at_most=1, judges=True)


@workload("repeated-points", sizes=[10_000], tracked=[10_000])
def repeated_points(n: int) -> Steps:
    """From 16 points to 10,000 and to 100,000 in 3-D, with whole coordinates from 0 to 3."""
    rng, seconds = np.random.default_rng(0), []
    for size in n, 10 * n:
        x, y = 3 * rng.random((16, 3)), rng.integers(4, size=(size, 3))
        outcome = yield Race(
            lambda x=x, y=y: fastot.emd(None, None, fastot.Points(x, y)).cost, label=f"{size:,}"
        )
        seconds.append(outcome.seconds["fastot"] if outcome else 1.0)
    yield Figure("growth", seconds[1] / seconds[0], "×", at_most=15)


@workload("partial-line", sizes=[30_000], tracked=[30_000])
def partial_line(n: int) -> Steps:
    """80% of the mass between 30,000 + 30,000 normal values, shifted by 0.5."""
    (x, y), pairs = (points.ravel() for points in normal_clouds(n, 1)), 4 * n // 5
    pot = Peer(
        "POT", "ot", lambda ot: ot.partial.partial_wasserstein_1d(x, y, pairs)[2].sum() / n, 1
    )
    yield Race(lambda: fastot.emd(None, None, fastot.Points(x, y), mass=0.8).cost, [pot])
