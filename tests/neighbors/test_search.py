import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.datasets import load_digits

import fastot
from fastot import EMD, Grid, NeighborIndex, Points, Sinkhorn
from fastot._metrics.pairs import Pairs
from fastot._neighbors import bounds
from tests.interrupt import assert_interruptible
from tests.naive.neighbors import check

DIGITS = load_digits().data
PIXELS = Grid((8, 8))
SKEWED = PIXELS.matrix() + np.triu(np.ones((64, 64)), 1)
NAMES = ["euclidean", "sqeuclidean", "cityblock", "cosine"]


def documents(count, words, length, seed=0):
    rng = np.random.default_rng(seed)
    places = np.repeat(np.arange(count), length), rng.integers(words, size=count * length)
    return sparse.csr_array((np.ones(count * length), places), (count, words))


def clouds(count, d, rng):
    sizes = rng.integers(1, 14, count)
    return [(rng.normal(size=(n, d)) + rng.normal(size=d), rng.random(n) + 0.1) for n in sizes]


@pytest.mark.parametrize(
    "metric",
    [
        EMD(PIXELS),
        EMD(PIXELS.replace(metric="sqeuclidean")),
        EMD(PIXELS.replace(metric="cityblock")),
        EMD(Grid(-1)),
        EMD(PIXELS.matrix()),
        EMD(SKEWED),
        Sinkhorn(PIXELS, 0.1),
    ],
    ids=repr,
)
def test_bounds_spare_most_solves(metric):
    assert check(DIGITS[:400], DIGITS[-4:], metric, 3).n_solved < 4 * 400 / 10


@given(
    st.integers(0, 2**32),
    st.sampled_from([*NAMES, "array", "signed", "metric"]),
    st.sampled_from([0, 0, -15, 15, -120, 120]),
    st.sampled_from([0, 0, 3, 30]),
    st.booleans(),
)
def test_ties_and_all_scales_agree_with_brute_force(seed, kind, power, orders, own):
    rng = np.random.default_rng(seed)
    bins, count = rng.integers(1, 20), rng.integers(2, 30)
    spots = rng.integers(1, 5, (bins, rng.choice([1, 2, 3, 40]))) * 10.0**power
    spots[0] *= 10.0 ** rng.integers(orders + 1)
    if kind in NAMES:
        cost = Points(spots + rng.choice([0, 1e8]) * 10.0**power, metric=kind)
    elif kind == "metric":
        cost = Points(spots).matrix()
    else:
        cost = rng.integers(-3 * (kind == "signed"), 4, (bins, bins)) * 10.0**power
        cost *= 10.0 ** rng.integers(orders + 1, size=cost.shape)
    items = rng.integers(3, size=(count + 3, bins)) / 10.0 ** rng.integers(orders + 1, size=bins)
    items[~items.any(axis=1)] = 1
    items[-1] = items[0] * (1 + 1e-15 * rng.random(bins))
    check(items[3:], None if own else items[:3], EMD(cost), int(rng.integers(1, count)))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("d", [1, 2, 5, 40])
def test_clouds_of_different_sizes(name, d):
    rng = np.random.default_rng(d)
    items = clouds(40, d, rng)
    check(items, None, EMD(name), 3)
    check(items, [*clouds(4, d, rng), items[5], 1e6 * items[6][0]], EMD(name), 3)
    check(items, [1e30 * items[6][0]], EMD(name), 3)


def test_a_cloud_index_serves_queries_of_any_extent():
    rng = np.random.default_rng(0)
    items, metric = clouds(200, 2, rng), EMD("euclidean")
    index, queries = NeighborIndex(items, metric=metric), clouds(5, 2, rng)
    index.query([rng.normal(1e9, 1, (3, 2))])
    near = index.query(queries, 2)
    assert near.n_solved < 30
    np.testing.assert_array_equal(near.indices, check(items, queries, metric, 2).indices)


def test_sources_and_targets_may_differ():
    rng = np.random.default_rng(0)
    cost = Points(rng.normal(3, 1, (9, 2)), rng.normal(size=(30, 2)))
    for form in (cost, cost.matrix()):
        check(rng.random((60, 30)) ** 9, rng.random((5, 9)) ** 9, EMD(form), 2)
        with pytest.raises(ValueError, match="each item of X"):
            NeighborIndex(rng.random((6, 30)), metric=EMD(form)).query()


def test_masses_are_kept_and_must_agree():
    items = DIGITS[np.r_[:30, :30]]
    items *= (1 + 9e-7 * np.random.default_rng(0).random((60, 1))) * 7 / items.sum(1, keepdims=True)
    metric = EMD(PIXELS, normalize=False)
    assert check(items, None, metric, 2).n_solved < 300
    items[40] *= 2
    with pytest.raises(ValueError, match=r"X\[40\] of 14"):
        NeighborIndex(items, metric=metric).query(items[:1], k=1)


def test_an_infeasible_pair_is_an_error_as_in_pairwise():
    index = NeighborIndex(np.eye(2), metric=EMD([[0, np.inf], [1, 0]]))
    with pytest.raises(fastot.InfeasibleError, match=r"Q\[0\] onto X\[1\]"):
        index.query([[1, 0]], k=1)


def test_pairs_that_fall_short_give_one_warning():
    index = NeighborIndex(DIGITS[:20], metric=Sinkhorn(PIXELS, 0.05, max_iter=2))
    with pytest.warns(fastot.ConvergenceWarning) as caught:
        index.query(k=2)
    assert len(caught) == 1


@pytest.mark.parametrize("metric", [EMD(PIXELS), Sinkhorn(PIXELS, 1.0, unbalanced=5.0)], ids=repr)
def test_self_queries_solve_no_pair_twice(metric, monkeypatch):
    monkeypatch.setattr(bounds, "_MOST_QUERIES", 7)
    items, solved, solve = DIGITS[np.r_[:50, :9]], [], Pairs.solve
    check(items, None, metric, 5)

    def spy(self, rows, columns, *rest):
        solved.extend(map(frozenset, zip(rows, columns, strict=True)))
        return solve(self, rows, columns, *rest)

    monkeypatch.setattr(Pairs, "solve", spy)
    near = NeighborIndex(items, metric=metric).query(k=5)
    assert near.n_solved == len(solved) == len(set(solved))


@pytest.mark.parametrize("entries", [1, 16 * 30])
def test_a_table_too_small_for_the_bins_changes_nothing(entries, monkeypatch):
    monkeypatch.setattr(bounds, "_TABLE_ENTRIES", entries)
    metric = EMD(Points(np.random.default_rng(0).normal(size=(500, 6))))
    check(documents(60, 500, 12), None, metric, 3)


def test_word_movers_distance_builds_nothing_dense():
    words = 100_000
    metric = EMD(Points(np.random.default_rng(0).normal(size=(words, 8))))
    texts = documents(2000, words, 20)
    check(texts[:50], texts[-2:], metric, 3)
    tracemalloc.start()  # It sees the kernels' arrays too.
    try:
        near = NeighborIndex(texts, metric=metric).query(texts[:3], k=3, n_jobs=1)
        fastot.paired(texts[:500], texts[500:1000], metric=metric)
        fastot.pairwise(texts[:500], texts[:1], metric=metric)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 50 * 8 * words  # fifty dense rows
    assert near.indices[:, 0].tolist() == [0, 1, 2]
    assert near.n_solved < 60


def test_progress_counts_queries(capsys):
    NeighborIndex(DIGITS[:30], metric=EMD(PIXELS)).query(progress=True)
    assert "30/30" in capsys.readouterr().err


def test_ctrl_c_stops_a_search_and_the_next_one_works():
    index = NeighborIndex(np.tile(DIGITS, (20, 1)), metric=EMD(PIXELS))
    before = index.query(DIGITS[:2])
    assert_interruptible(lambda: index.query(k=2000, n_jobs=1))
    np.testing.assert_array_equal(index.query(DIGITS[:2]).indices, before.indices)


def test_mnist_needs_few_solves(mnist):
    train, _, test, _ = mnist
    near = check(train[:1500], test[:2], EMD(Grid((28, 28))), 10)
    assert near.n_solved <= 2 * 20
