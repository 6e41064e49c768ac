"""`Transport.bin_costs`, against the dense plan and the dense costs."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import fastot
from fastot import Graph, Grid, Moves, Points, emd, sinkhorn

RNG = np.random.default_rng(0)
RING = sparse.coo_array((RNG.random(30) + 1, (np.arange(30), (np.arange(30) + 1) % 30)))
COSTS = {
    "array": RNG.normal(size=(30, 20)),
    "huge array": RNG.random((30, 20)) * 1e290,
    "large array": RNG.random((600, 520)),
    "forbidden": np.where(RNG.random((30, 20)) < 0.2, np.inf, RNG.random((30, 20))),
    "line": Grid(30, "sqeuclidean"),
    "grid": Grid((5, 6)),
    "separable": Grid((48, 48), "sqeuclidean"),
    "points": Points(RNG.normal(size=(30, 3)), RNG.normal(size=(20, 3)), "cosine"),
    "far points": Points(RNG.normal(size=(30, 2)) * 1e120, RNG.normal(size=(20, 2))),
    "function": Points(
        RNG.random((30, 1)), RNG.random((20, 1)), lambda x, y: (x[0] - 2 * y[0]) ** 2
    ),
    "moves": Moves(sparse.csr_array(RNG.random((30, 20)) * (RNG.random((30, 20)) < 0.8))),
    "graph": Graph(RING),
}


def assert_shares(result, matrix):
    paid = result.plan * np.where(result.plan > 0, matrix, 0)
    for found, wanted in zip(result.bin_costs, (paid.sum(axis=1), paid.sum(axis=0)), strict=True):
        assert_allclose(found, wanted, 1e-8, 1e-13 * np.median(abs(paid[paid != 0])))
        assert found.sum() == pytest.approx(result.cost, rel=1e-6)


@pytest.mark.parametrize("name", COSTS)
def test_every_cost_and_solver(name):
    cost, rng = COSTS[name], np.random.default_rng(1)
    matrix = cost if isinstance(cost, np.ndarray) else cost.matrix()
    a, b = (rng.random(n) * (rng.random(n) > 0.2) for n in matrix.shape)
    a, b, usual = a / a.sum(), b / b.sum(), np.median(abs(matrix[matrix < np.inf]))
    results = [emd(a, b, cost), sinkhorn(a, b, cost, usual / 5)]
    if len(matrix) < 1000:
        results += [emd(3 * a, b, cost, mass=0.9), emd(3 * a, b, cost, unmatched=usual / 4)]
        results.append(sinkhorn(3 * a, b, cost, usual / 5, unbalanced=usual))
    for result in results:
        assert_shares(pickle.loads(pickle.dumps(result)).T, matrix.T)
        assert_shares(result, matrix)


def test_a_fill_value_drowns_no_other_cost():
    matrix = RNG.random((600, 600))
    matrix[:10, 5:] = 1e30
    assert_shares(emd(None, None, matrix), matrix)
    assert_shares(fastot.solve_batch(None, None, [matrix] * 2)[1], matrix)


def test_a_batch_that_has_let_its_costs_go():
    costs = RNG.random((9, 500, 500))
    assert_shares(fastot.solve_batch(None, None, costs)[3], costs[3])


def test_a_graph_whose_potentials_drown_the_short_paths_is_refused():
    lengths = np.r_[[1.0] * 9, 1e30, [1.0] * 9]
    path = Graph(sparse.coo_array((lengths, (np.arange(19), np.arange(1, 20))), (20, 20)))
    a = np.r_[3, [0, 1] * 9, 0]
    with pytest.raises(ValueError, match="drowns"):
        _ = emd(a, a[::-1], path).bin_costs


def test_nothing_moves():
    assert not np.any(emd([0, 0], [1, 2], Grid(2), unmatched=1).bin_costs)


def test_gromov_has_none():
    with pytest.raises(AttributeError, match="pairs of moves"):
        _ = fastot.gromov(None, None, Grid(3).matrix(), Grid(4).matrix()).bin_costs
