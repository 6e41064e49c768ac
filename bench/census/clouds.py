"""The census's large clouds, which NumPy checks a few rows at a time."""

import numpy as np
from scipy.spatial.distance import cdist

import fastot
from bench import data
from bench.census.checks import Verdict, judge, require

FAMILY, SMALLEST, LARGEST = "large clouds", 6000, 50_000


def examine(seed: int, largest: int = LARGEST) -> Verdict:
    rng = np.random.default_rng([seed, 5])
    n = round(SMALLEST * (largest / SMALLEST) ** rng.random())
    m, axes = max(SMALLEST, round(n * rng.choice([1, 0.5]))), rng.choice([2, 10, 30, 100])
    kind = rng.choice(["digits", "normal"])
    points = (
        data.digit_components(n + m, axes) if kind == "digits" else rng.normal(size=(n + m, axes))
    )
    x, y = np.split(points, [n])
    a, b = (data.shares(rng.gamma(rng.choice([1, 1e6]), size=(1, size)))[0] for size in (n, m))
    median = np.median(cdist(x[:300], y[:300], "sqeuclidean"))
    reg, tol = median * 10 ** rng.uniform(-2, -0.5), rng.choice([1e-3, 1e-6, 1e-9])
    rho = median * 10 ** rng.uniform(-1, 1) if rng.random() < 0.3 else np.inf
    cost = fastot.Points(x, y, "sqeuclidean")
    result = fastot.sinkhorn(a, b, cost, reg, tol=tol, unbalanced=(rho, rho), n_jobs=1)

    def check() -> None:
        (f, g), rows, columns, paid = result.potentials, np.empty(n), np.zeros(m), 0.0
        norms = (x * x).sum(axis=1), (y * y).sum(axis=1)
        for part in (slice(first, first + 16) for first in range(0, n, 16)):
            costs = norms[0][part, None] + norms[1] - 2 * x[part] @ y.T
            plan = np.exp((f[part, None] + g - costs) / reg) * b
            rows[part], columns = a[part] * plan.sum(axis=1), columns + a[part] @ plan
            paid += a[part] @ np.einsum("ij,ij->i", plan, costs)
        for got, wanted in (rows, a * np.exp(-f / rho)), (columns, b * np.exp(-g / rho)):
            require(np.abs(got - wanted).sum() / rows.sum(), 1.01 * tol, "a marginal's error")
        require(abs(paid / result.cost - 1), 1e-9, "the cost's error")

    name = f"seed {seed}: {n} by {m} {kind} in {axes} dimensions, reg {reg / median:.2g}, "
    name += f"rho {rho / median:.2g}, tol {tol}"
    return judge(FAMILY, "", result.n_iter, name, check)
