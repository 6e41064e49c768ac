"""The solvers and the metrics on untidy inputs, under every kind of cost."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import coo_array
from scipy.sparse.csgraph import csgraph_from_dense, shortest_path

import fastot
from fastot import EMD, Distance, Graph, Grid, Moves, Points, Sinkhorn, Sliced, emd, sinkhorn
from fastot._metrics.sliced import directions
from tests.methods import forced, storing
from tests.naive.distances import cost_matrix
from tests.untidy.checks import assert_entropic, assert_exact, assert_fields, assert_flow
from tests.untidy.inputs import draw, every_kind, seeds

DISTANCES = [
    Distance("euclidean"),
    Distance("sqeuclidean"),
    Distance("cityblock"),
    Distance("chebyshev"),
    Distance(power=0.5),
    Distance(power=3),
]


def problems(kind, quick, long, axes=None):
    """Yield a pair with a distance and its matrix. A failure shows the last seed printed."""
    for seed in seeds(quick, long):
        print("seed", seed)
        pair, distance = draw(kind, seed, axes=axes), DISTANCES[seed % len(DISTANCES)]
        yield pair, distance, cost_matrix(pair.x, pair.y, distance)


def usual_reg(costs, a=None, b=None):
    """A twentieth of a typical cost, but wide enough for float64 beside the costs that are paid."""
    paid = emd(a, b, costs).plan > 0
    return max(np.median(costs[costs < np.inf]) / 20, 1e-7 * costs[paid].max()) or 1.0


def as_moves(costs):
    rows, columns = np.nonzero(costs < np.inf)
    return Moves(coo_array((costs[rows, columns], (rows, columns)), costs.shape))


def tightened(costs, a, b, seed):
    """The costs with most moves forbidden, but for those of one plan."""
    rng = np.random.default_rng(seed)
    plan = emd(a, b, rng.random(costs.shape)).plan
    return np.where((plan > 0) | (rng.random(costs.shape) < rng.choice([0, 0.3])), costs, np.inf)


@every_kind
def test_emd_on_points(kind):
    for (x, y, a, b), distance, costs in problems(kind, 6, 120):
        for mass in None, 0.7 * a.sum():
            result = emd(a, b, Points(x, y, distance), mass=mass)
            assert_exact(result, a, b, costs, mass)
            assert np.array_equal(result.map(y, at=x), result.map(y))
            assert np.array_equal(result.T.map(x, at=y), result.T.map(x))


@every_kind
def test_emd_on_a_circle(kind):
    for (x, y, a, b), distance, _ in problems(kind, 12, 200, 1):
        wrapping = Distance(power=max(distance.power, 1), period=3)
        cost = Points(x, y, wrapping)
        assert_allclose(cost.matrix(), cost_matrix(x % 3, y % 3, wrapping), 1e-12, 1e-13)
        assert_exact(emd(a, b, cost), a, b, cost.matrix())


@every_kind
@pytest.mark.parametrize("method", ["Euler tour", "on moves", "among filled bins"])
def test_emd_on_arrays_and_moves(kind, method):
    for seed, ((_, _, a, b), _, costs) in enumerate(problems(kind, 4, 100)):
        for matrix, share in itertools.product(
            (costs, tightened(costs, a, b, seed)), (None, 0.7, 1)
        ):
            mass = share and share * min(a.sum(), b.sum())
            with forced(method):
                result = emd(
                    a, b, matrix if method == "Euler tour" else as_moves(matrix), mass=mass
                )
            assert_exact(result, a, b, matrix, mass)


@every_kind
@pytest.mark.parametrize("method", ["Euler tour", "on edges", "among filled bins"])
def test_graphs(kind, method):
    for seed, ((x, y, a, b), _, _) in enumerate(problems(kind, 2, 60)):
        nodes, directed = np.vstack([x, y]), bool(seed % 2)
        lengths, ring = cost_matrix(nodes, nodes, Distance()), np.roll(np.eye(len(nodes)), 1, 1)
        edges = np.where((lengths.argsort().argsort() < 4) | (ring > 0), lengths, np.inf)
        edges = edges if directed else np.minimum(edges, edges.T)
        stored = csgraph_from_dense(edges, null_value=np.inf)
        costs, graph = shortest_path(stored, "D"), Graph(stored, directed=directed)
        a, b = np.r_[a, 0 * b], np.r_[0 * a, b]
        with forced(method):
            result = emd(a, b, graph)
        assert_exact(result, a, b, costs)
        assert_flow(result, a, b, edges)


@every_kind
def test_grids(kind):
    for seed in seeds(3, 60):
        _, _, a, b = draw(kind, seed, n=36)
        b, distance = np.r_[b, [0] * (36 - len(b))], DISTANCES[seed % 3]
        pixels = np.indices((4, 9)).reshape(2, -1).T * [1e-3, 1.0]
        grid, costs = Grid((4, 9), distance, (1e-3, 1.0)), cost_matrix(pixels, pixels, distance)
        with forced("on a lattice"):
            assert_exact(emd(a, b, grid), a, b, costs)
        with forced("axis by axis"):
            assert_entropic(sinkhorn(a, b, grid, 0.3), a, b, costs, 0.3)


@every_kind
@pytest.mark.parametrize("kernel", ["stored", "streamed", "sparse"])
def test_sinkhorn(kind, kernel):
    for seed, ((x, y, a, b), distance, costs) in enumerate(problems(kind, 4, 60)):
        costs = tightened(costs, a, b, seed) if kernel == "sparse" else costs
        cost = as_moves(costs) if kernel == "sparse" else Points(x, y, distance)
        reg = usual_reg(costs, a, b)
        for rho in np.inf, 20 * reg:
            a, b = (a, b) if rho == np.inf else (a / a.sum(), 2 * b / a.sum())
            with storing(0 if kernel == "streamed" else 1 << 24), forced("on moves"):
                result = sinkhorn(a, b, cost, reg, unbalanced=(rho, rho))
            assert_entropic(result, a, b, costs, reg, rho)
            if kernel != "sparse":
                assert_allclose(result.map(y, at=x), result.map(y), 1e-12)


@every_kind
def test_textbook_sweeps(kind):
    for (x, y, a, b), distance, costs in problems(kind, 3, 60):
        result = sinkhorn(a, b, Points(x, y, distance), reg := usual_reg(costs), sweeps=5)
        assert_fields(result, costs, 1e-6, reg)
        assert_allclose(result.plan.sum(axis=0), b, 1e-6)
        error = np.abs(result.plan.sum(axis=1) - a).sum() / a.sum()
        assert_allclose(result.marginal_error, error, 1e-6, 1e-8)


@every_kind
def test_the_constrained_form(kind):
    """A power of an outlier's distance would be beyond float64 at the reg that this finds."""
    for (x, y, a, b), _, _ in problems(kind, 1, 20):
        costs, whole = cost_matrix(x, y, Distance()), a.sum()
        result = fastot.sinkhorn_constrained(a, b, Points(x, y), 0.3)
        assert_fields(result, costs, 1e-6)
        plan, reference = result.plan / whole, np.outer(a, b) / whole**2
        information = plan[plan > 0] @ np.log(plan[plan > 0] / reference[plan > 0])
        exact = emd(a, b, costs).cost
        assert result.converged and information <= 0.3 + 1e-6 and result.cost >= exact * (1 - 1e-5)
        assert information >= 0.3 - 1e-4 or result.cost <= exact * (1 + 1e-5)


@every_kind
def test_batches(kind):
    for seed in seeds(1, 20):
        pairs = [draw(kind, 3 * seed + k, n=17, axes=2) for k in range(3)]
        A, B = (np.array(side) for side in list(zip(*pairs, strict=True))[2:])
        costs = np.array([cost_matrix(p.x, p.y, DISTANCES[seed % 2]) for p in pairs])
        reg, rng = max(map(usual_reg, costs)), np.random.default_rng(seed)
        for options in {}, {"mass": 0.5}, {"reg": reg}:
            batch = fastot.solve_batch(A, B, costs, **options)
            for result, a, b, matrix in zip(batch, A, B, costs, strict=True):
                if "reg" in options:
                    assert_entropic(result, a, b, matrix, reg)
                else:
                    assert_exact(result, a, b, matrix, options.get("mass"))
            for way in batch, batch.T:
                shares, values = (rng.random((*side.shape, 2)) for side in way.marginals)
                assert_allclose(way.marginals[1], [r.marginals[1] for r in way], 1e-6)
                assert_allclose(
                    way.push(shares), list(map(fastot.Transport.push, way, shares)), 1e-6
                )
                assert_allclose(way.map(values), list(map(fastot.Transport.map, way, values)), 1e-6)
            assert (
                batch.gap is None if "reg" in options else list(batch.gap) == [r.gap for r in batch]
            )


@every_kind
def test_metrics(kind):
    """One untidy item must not change the value of any pair."""
    for (x, y, a, b), distance, costs in problems(kind, 3, 40):
        plain, reg = draw("plain", 0, axes=x.shape[1]), usual_reg(costs)
        items = [(x, a / a.sum()), (y, b / b.sum()), (plain.x, plain.a), (plain.y, plain.b)]
        for metric in EMD(distance), EMD(distance, mass=0.6):
            found = fastot.pairwise(items, metric=metric, n_jobs=1)
            for (i, (p, u)), (j, (q, v)) in itertools.combinations(enumerate(items), 2):
                matrix = cost_matrix(p, q, distance)
                assert_exact(
                    wanted := emd(u, v, matrix, mass=metric.mass), u, v, matrix, metric.mass
                )
                assert_allclose([found[i, j], found[j, i]], wanted.cost, 1e-9)
            assert (found.diagonal() <= 1e-15 * np.median(costs) * (metric.mass is not None)).all()
        parts = [
            sinkhorn(u, v, cost_matrix(p, q, distance), reg, tol=1e-8).objective
            for (p, u), (q, v) in itertools.combinations_with_replacement(items[:2], 2)
        ]
        divergence = Sinkhorn(distance, reg, debias=True, tol=1e-8)(*items[:2])
        assert_allclose(divergence, parts[1] - (parts[0] + parts[2]) / 2, 0, 1e-6 * parts[1])


@every_kind
def test_metrics_on_shared_bins(kind):
    for (x, y, a, b), distance, _ in problems(kind, 2, 40):
        bins = np.vstack([x, y])
        items = np.array([np.r_[a, 0 * b], np.r_[0 * a, b], np.r_[a, b], np.r_[a[::-1], b]])
        items, costs = items / items.sum(axis=1, keepdims=True), cost_matrix(bins, bins, distance)
        reg = max(usual_reg(costs), 1e-7 * costs.max())  # The last two items pay for any outlier.
        for cost in Points(bins, metric=distance), costs:
            exact = fastot.pairwise(items, metric=EMD(cost), n_jobs=1)
            smooth = fastot.pairwise(items, metric=Sinkhorn(cost, reg, tol=1e-8), n_jobs=1)
            for i, j in itertools.combinations(range(len(items)), 2):
                wanted = emd(items[i], items[j], costs)
                assert_exact(wanted, items[i], items[j], costs)
                dearest = costs[wanted.plan > 0].max()
                assert_allclose(exact[i, j], wanted.cost, 1e-9, 1e-14 * dearest)
                wanted = sinkhorn(items[i], items[j], costs, reg, tol=1e-8)
                assert_allclose(smooth[i, j], wanted.cost, 1e-5, 1e-7 * (dearest + reg))


@every_kind
def test_sliced(kind):
    for (x, y, a, b), _, _ in problems(kind, 3, 100):
        gaps = [(x[:, None] - y) @ way for way in directions(x.shape[1], 4, 0)]
        wanted = np.mean([emd(a, b, gap**2, normalize=True).cost for gap in gaps])
        assert_allclose(Sliced("sqeuclidean", n_projections=4)((x, a), (y, b)), wanted, 1e-5)


@every_kind
@pytest.mark.parametrize("method", ["Euler tour", "coarse to fine"])
def test_a_shuffled_copy_costs_nothing(kind, method):
    for seed in seeds(10, 200):
        x, _, a, _ = draw(kind, seed)
        order = np.random.default_rng(seed).permutation(len(x))
        with forced(method):
            assert emd(a, a[order], Points(x, x[order], Distance(power=3))).cost == 0
