"""Moves and graphs as values: what they read and refuse, and where they serve."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastot
from bench.workloads.sparse import graph
from fastot import EMD, Graph, Moves, Sinkhorn, compat, emd

INF = np.inf
LISTED = sparse.coo_array(([3.0, 1, 2, 7, 5], ([2, 0, 1, 1, 0], [0, 1, 2, 1, 3])), (4, 4))


@pytest.mark.parametrize("kind", [Moves, Graph])
@pytest.mark.parametrize("flavour", ["array", "matrix"])
@pytest.mark.parametrize("name", ["coo", "csr", "csc", "lil", "dok", "bsr", "dia"])
def test_every_format(kind, flavour, name):
    matrix = getattr(sparse, f"{name}_{flavour}")(LISTED)
    if kind is Moves and name == "dia":
        with pytest.raises(ValueError, match="pads with zeros"):
            kind(matrix)
    else:
        assert kind(matrix) == kind(LISTED) and hash(kind(matrix)) == hash(kind(LISTED))


def test_zeros_duplicates_loops_and_unsorted_wide_indices():
    parts = [1, 0, 4, 2, INF, 9], np.int64([2, 1, 0, 2, 0, 2]), np.int64([0, 4, 5, 6])
    matrix = sparse.csr_array(parts, (3, 3))
    before = matrix.data.copy(), matrix.indices.copy()
    moves, both_ways, one_way = Moves(matrix), Graph(matrix), Graph(matrix, directed=True)
    assert_array_equal((matrix.data, matrix.indices), before)
    matrix.data[:] = 8
    assert_array_equal(moves.matrix(), [[4, 0, 1], [INF] * 3, [INF, INF, 9]])
    assert_array_equal(both_ways.matrix(), [[0, 0, 1], [0, 0, 1], [1, 1, 0]])
    assert_array_equal(one_way.matrix(), [[0, 0, 1], [INF, 0, INF], [INF, INF, 0]])
    assert both_ways != one_way == both_ways.replace(directed=True)
    assert repr(one_way) == "Graph(<array (3, 3)>, directed=True)"
    assert Graph(LISTED.toarray()) == Graph(LISTED) == Graph(LISTED.tobsr((2, 2)))


@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_extreme_lengths(scale):
    edges, a, b = graph(300, "mesh")
    found = emd(a, b, Graph(edges / 1e6 * scale), normalize=True).cost
    assert_allclose(found / scale, emd(a, b, Graph(edges), normalize=True).cost / 1e6)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: Graph(-LISTED), ValueError, r"edges\[0, 1\] is -1.0; a length"),
        (lambda: Graph(LISTED * np.nan), ValueError, "is nan"),
        (lambda: Moves(LISTED * np.nan), ValueError, r"matrix\[0, 1\] is nan"),
        (lambda: Moves(LISTED * -INF), ValueError, "is -inf"),
        (lambda: Moves(LISTED * 1j), TypeError, "real numbers"),
        (lambda: Moves(LISTED.toarray()), TypeError, "sparse array"),
        (lambda: Graph(LISTED.tocsr()[:3]), ValueError, "must be square"),
        (lambda: emd([1], [1], Graph(LISTED)), ValueError, "4 by 4"),
        (lambda: emd(None, None, LISTED), TypeError, r"Moves\(cost\).*Graph\(cost\)"),
        (lambda: emd(None, None, Moves(sparse.csr_array((2, 2)))), ValueError, "bin 0 of a"),
        (lambda: emd(None, None, np.eye(2)).flow, AttributeError, "on a Graph"),
        (lambda: emd(None, None, Graph(LISTED)).map([1] * 4, at=[0]), TypeError, "coordinates"),
        (lambda: fastot.Sliced(Graph(LISTED)), TypeError, "cost"),
        (lambda: Sinkhorn(Moves(LISTED.tocsr()[:3]), 1, debias=True), ValueError, "square"),
    ],
)
def test_refusals(call, error, words):
    with pytest.raises(error, match=words):
        call()


def costs_and_items(n):
    rng, edges = np.random.default_rng(0), graph(n, "mesh")[0]
    items = 1 + 0.2 * rng.random((6, n))
    moves = Moves(sparse.csr_array((edges + sparse.eye_array(n)) / 100))
    few = items * (rng.random(items.shape) < 8 / n)
    few[:, 0] = 1
    return (moves, items), (Graph(edges / 100), items), (Graph(edges / 100, directed=True), few)


@pytest.mark.parametrize("n", [30, 300])
def test_in_collections_files_and_pickles(n, tmp_path):
    for k, (cost, items) in enumerate(costs_and_items(n)):
        smooth = Sinkhorn(cost, 1.0, tol=1e-9)
        for metric in (
            EMD(cost),
            EMD(cost, mass=0.9),
            smooth,
            smooth.replace(unbalanced=3.0, debias=True),
        ):
            found = fastot.pairwise(items[:3], metric=metric, n_jobs=2)
            dense = fastot.pairwise(items[:3], metric=metric.replace(cost=cost.matrix()))
            assert_allclose(found, dense, 1e-6, 1e-9)
            assert (copy := pickle.loads(pickle.dumps(metric))) == metric
            assert copy(items[2], items[1]) == found[2, 1]
            result = metric.transport(items[0], items[1])
            stored = pickle.loads(pickle.dumps(result))
            assert_array_equal(stored.plan, result.plan)
            assert_array_equal(stored.potentials, result.potentials)
        whole = fastot.pairwise(items, metric=EMD(cost), out=(out := tmp_path / f"{k}.npy"))
        near = fastot.NeighborIndex(items, metric=EMD(cost)).query(k=2)
        assert_allclose(near.distances, np.sort(whole)[:, 1:3])
        assert_array_equal(
            fastot.pairwise(items, metric=EMD(pickle.loads(pickle.dumps(cost))), out=out), whole
        )
        with pytest.raises(ValueError, match="metric"):
            fastot.pairwise(items, metric=EMD(type(cost)(2 * cost._entries)), out=out)


def test_in_maps_estimators_and_gradients():
    torch, estimators = pytest.importorskip("torch"), pytest.importorskip("fastot.estimators")
    from fastot.torch import paired

    for cost, items in costs_and_items(300)[:2]:
        assert np.isfinite(fastot.tsne(items, metric=EMD(cost), perplexity=2).coords).all()
        model = estimators.KernelSVC(EMD(cost), C=100).fit(items, labels := [0, 1] * 3)
        assert model.predict(items).tolist() == labels
        for metric in EMD(cost), Sinkhorn(cost, 1.0):
            x, slopes = torch.tensor(items[:1], requires_grad=True), []
            for own in metric, metric.replace(cost=cost.matrix()):
                slopes += torch.autograd.grad(paired(x, items[1:2], metric=own), x)
            assert_allclose(*slopes, atol=1e-8)


def test_compat_takes_a_sparse_matrix_as_pot_does():
    pot, torch = pytest.importorskip("ot"), pytest.importorskip("torch")
    M = sparse.coo_array(([0, 2, 0, 1, 5, 3.0], ([0, 0, 1, 1, 2, 2], [0, 1, 1, 2, 0, 2])))
    a, b = np.array([0.5, 0.3, 0.2]), np.array([0.1, 0.5, 0.4])
    (plan, log), (their_plan, their_log) = (ot.emd(a, b, M, log=True) for ot in (compat, pot))
    for own in plan, compat.solve(M, a, b).plan, compat.emd2(a, b, M, return_matrix=True)[1]["G"]:
        assert type(own) is type(their_plan)
        assert_allclose(own.toarray(), their_plan.toarray(), atol=1e-15)
    assert_allclose([log["u"], log["v"]], [their_log["u"], their_log["v"]])
    assert_allclose(compat.emd2(a, np.tile(b, (20, 1)).T, M.tocsr()), 1.6)
    assert_allclose(compat.sinkhorn2(a, b, M, 1), 1.6008376677)
    values, weights = (torch.tensor(x, requires_grad=True) for x in (M.data, a))
    tensor = torch.sparse_coo_tensor(np.array(M.coords), values, check_invariants=True)
    compat.emd2(weights, b, tensor).backward()
    assert_allclose(values.grad, plan.toarray()[M.coords])
    assert_allclose(weights.grad, log["u"] - log["u"].mean())
    assert_allclose(compat.emd(a, b, tensor).to_dense(), plan.toarray())


@pytest.mark.parametrize("kind", [Moves, Graph])
@pytest.mark.parametrize("lengths", [[1, 3], [3.0, 1.0], [INF, 1], [True, True]])
def test_duplicate_entries_are_parallel_edges(kind, lengths):
    listed = sparse.coo_array((lengths, ([0, 0], [1, 1])), (2, 2))
    for matrix in listed, sparse.csr_array((lengths, [1, 1], [0, 2, 2]), (2, 2)):
        assert emd([1, 0], [0, 1], kind(matrix)).cost == 1


@pytest.mark.parametrize("seed", range(5))
def test_the_least_of_many_duplicates_counts(seed):
    rng = np.random.default_rng(seed)
    ends, costs = tuple(rng.integers(6, size=(2, 60))), rng.integers(-2, 9, 60)
    np.minimum.at(wanted := np.full((6, 6), INF), ends, costs)
    assert_array_equal(Moves(sparse.coo_array((costs, ends), (6, 6))).matrix(), wanted)
