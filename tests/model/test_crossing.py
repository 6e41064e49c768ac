"""Every distance by every method, against the dense matrix. New ones join by themselves."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pytest import approx

import fastot
from fastot import EMD, Distance, Grid, Gromov, NeighborIndex, Points, Sinkhorn, Sliced
from fastot._kernels.model.solvers import Exact
from fastot._metrics.sliced import directions
from fastot._model.distances import RECORDS
from fastot._solvers.table import METHODS
from tests.methods import forced
from tests.naive.distances import cost_matrix
from tests.naive.transport import assert_optimal

PERIOD = 2.5
# These need weights or points of their own kind, which tests/untidy/test_methods.py gives them.
SPECIAL = "assignment", "mirrored", "merged", "nested"
DECLINING = "smooth", "gathered", "matrix form", "Euler tour"


def distances():
    """Each with a number of axes."""
    for (name, record), power in itertools.product(RECORDS.items(), (0.3, 1, 1.5, 4)):
        for axes in (1, 2, 3, 25):
            if Distance(name)._axes in (None, axes) and (axes > 1 or not record.embedding):
                yield Distance(name, power=power), axes
            if record.of_gaps and power < 4:
                periods = PERIOD if axes != 2 else (None, PERIOD)
                yield Distance(name, power=power, period=periods), axes


every_distance = pytest.mark.parametrize(("distance", "axes"), list(distances()), ids=str)


def cloud(rng, n, axes):
    return rng.uniform(-1.5, 1.5, (n, axes)) * np.r_[1, np.full(axes - 1, 2)] ** (axes < 4)


def weights(rng, count, n):
    filled = rng.random((count, n)) * (rng.random((count, n)) > 0.2)
    return filled / filled.sum(axis=1, keepdims=True)


def costs_under(distance, axes, rng):
    """Each cost with its matrix: two clouds, one cloud, and a grid if there can be one."""
    x, y = cloud(rng, 70, axes), cloud(rng, 45, axes)
    yield Points(x, y, distance), cost_matrix(x, y, distance)
    yield Points(y, metric=distance), cost_matrix(y, y, distance)
    if axes < 4 and RECORDS[distance.name].of_gaps:
        shape = [(19,), (4, 9), (3, 2, 7)][axes - 1]
        nodes = 0.37 * np.indices(shape).reshape(axes, -1).T
        yield Grid(shape, distance, 0.37), cost_matrix(nodes, nodes, distance)


def serving(solver, cost):
    """The methods of which each must do some of the work, once it is forced."""
    geometry = cost._geometry
    rows = (m for m in METHODS if isinstance(solver, m.solvers) and geometry.form in m.forms)
    return [m.name for m in rows if m.serves(solver, geometry) and m.name not in SPECIAL]


@every_distance
def test_every_method(distance, axes):
    rng = np.random.default_rng(axes)
    for cost, matrix in costs_under(distance, axes, rng):
        assert_allclose(cost.matrix(), matrix, 1e-11, 1e-14)
        (A, B), reg = (weights(rng, 2, size) for size in matrix.shape), matrix.max() / 20
        smooth = Sinkhorn(cost, reg)
        for metric, solver, rtol in [
            (EMD(cost), Exact(False), 1e-10),
            (EMD(cost, mass=0.6), Exact(False, 0.6), 1e-10),
            (smooth, smooth._solver, 3e-5),
            (smooth.replace(sweeps=3), smooth.replace(sweeps=3)._solver, 1e-9),
        ]:
            wanted = fastot.paired(A, B, metric=metric.replace(cost=matrix), n_jobs=1)
            for method in serving(solver, cost):
                with forced(method) as used:
                    assert_allclose(fastot.paired(A, B, metric=metric, n_jobs=1), wanted, rtol)
                    result = metric.transport(A[0], B[0])
                assert method in used or method in DECLINING or used == {"textbook"}, used
                if solver == Exact(False):
                    assert_optimal(result, A[0], B[0], matrix)
        plan = fastot.sinkhorn(A[0], B[0], matrix, reg, tol=1e-10).plan
        for method in serving(smooth._solver, cost):
            with forced(method):
                result = fastot.sinkhorn(A[0], B[0], cost, reg, tol=1e-10)
            assert_allclose(result.sparse_plan.toarray(), plan, atol=1e-9, err_msg=method)
    x, y = cloud(rng, 8, axes), cloud(rng, 6, axes)
    inner = Gromov()(*(cost_matrix(points, points, distance) for points in (x, y)))
    assert fastot.paired([x], [y], metric=Gromov(distance))[0] == approx(inner, rel=1e-8)


@every_distance
def test_clouds_and_their_neighbours(distance, axes):
    rng = np.random.default_rng(axes)
    clouds = [0.3 * cloud(rng, n, axes) + 0.7 * cloud(rng, 1, axes) for n in rng.integers(1, 9, 14)]
    wanted = [
        [fastot.emd(None, None, cost_matrix(x, y, distance)).cost for y in clouds] for x in clouds
    ]
    found = fastot.pairwise(clouds, metric=EMD(distance), n_jobs=1)
    assert_allclose(found, wanted, 1e-10, 1e-14)
    near = NeighborIndex(clouds[:10], metric=EMD(distance)).query(clouds[10:], 3, n_jobs=1)
    assert_allclose(near.distances, np.sort(found[10:, :10])[:, :3], 1e-13)


@every_distance
def test_histograms_their_neighbours_and_barycenter(distance, axes):
    rng = np.random.default_rng(axes)
    for cost, matrix in list(costs_under(distance, axes, rng))[1:]:
        items, reg = weights(rng, 12, len(matrix)) ** 6, matrix.max() / 10
        wanted = fastot.pairwise(items, metric=EMD(matrix), n_jobs=1)
        near = NeighborIndex(items, metric=EMD(cost)).query(k=2, n_jobs=1)
        assert_allclose(near.distances, np.sort(wanted)[:, 1:3], 1e-9)
        means = (
            fastot.barycenter(items[:3], c, reg, debias=False, tol=1e-9) for c in (cost, matrix)
        )
        assert_allclose(*means, atol=1e-8)
        a, b = weights(rng, 2, len(matrix))
        bounded = (fastot.sinkhorn_constrained(a, b, c, 0.2).cost for c in (cost, matrix))
        assert_allclose(*bounded, 1e-5)


@every_distance
def test_sliced_is_right_or_refused(distance, axes):
    record, rng = RECORDS[distance.name], np.random.default_rng(axes)
    exponent, x, y = record.degree * distance.power, cloud(rng, 9, axes), cloud(rng, 7, axes)
    if not record.norm or distance.period is not None or exponent < 1:
        with pytest.raises(ValueError, match="Sliced cannot serve"):
            Sliced(distance)
        return
    found, factor = Sliced(distance, n_projections=3)(x, y), 1.0
    if distance.name == "correlation":
        x, y = (p - p.mean(axis=1, keepdims=True) for p in (x, y))
    if distance.name in ("cosine", "correlation"):
        x, y, factor = (
            *(p / np.linalg.norm(p, axis=1)[:, None] for p in (x, y)),
            0.5**distance.power,
        )
    gaps = [np.abs(np.subtract.outer(x @ way, y @ way)) for way in directions(axes, 3, 0)]
    assert found == approx(
        factor * np.mean([fastot.emd(None, None, g**exponent).cost for g in gaps])
    )


@every_distance
def test_gradients(distance, axes):
    torch = pytest.importorskip("torch", reason="install fastot[torch] to test fastot.torch")
    from fastot.torch import match, paired

    rng = np.random.default_rng(axes)
    given = [cloud(rng, 6, axes), rng.random(6) + 0.1, cloud(rng, 5, axes), rng.random(5) + 0.1]
    reg, ways = (
        cost_matrix(*given[::2], distance).max() / 5,
        [rng.normal(size=p.shape) for p in given],
    )
    smooth = Sinkhorn(distance, reg, tol=1e-12)
    for metric in EMD(distance), smooth, smooth.replace(unbalanced=3 * reg):
        leaves = [torch.tensor(part, requires_grad=True) for part in given]
        paired([tuple(leaves[:2])], [tuple(leaves[2:])], metric=metric).backward()
        for k, (leaf, way) in enumerate(zip(leaves, ways, strict=True)):
            moved = ([*given[:k], given[k] + step * way, *given[k + 1 :]] for step in (1e-6, -1e-6))
            up, down = (metric(tuple(parts[:2]), tuple(parts[2:])) for parts in moved)
            slope = np.vdot(leaf.grad.numpy(), way)
            assert slope == approx((up - down) / 2e-6, rel=1e-4, abs=1e-5 * reg), (metric, k)
    x, y = given[0][:5], given[2]
    matrix, order = cost_matrix(x, y, distance), match(x, y, metric=distance).numpy()
    assert matrix[np.arange(5), order].mean() == approx(fastot.emd(None, None, matrix).cost)
    assert sorted(order) == list(range(5))
