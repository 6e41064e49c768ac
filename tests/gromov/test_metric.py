import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import fastot
from fastot import Gromov
from fastot.estimators import KernelSVC, NeighborsClassifier
from tests.interrupt import assert_interruptible

rng = np.random.default_rng(0)
CLOUDS = [
    rng.normal(size=(n, 2 + n % 2)) * (1 + 3 * (k % 2))
    for k, n in enumerate([20] * 8 + [1, 7, 33, 9])
]
SQUARES = [cdist(x, x) for x in CLOUDS]


def test_a_value_depends_on_its_two_items_alone():
    metric = pickle.loads(pickle.dumps(Gromov()))
    D = fastot.pairwise(SQUARES, metric=metric, n_jobs=2)
    assert not D.diagonal().any()
    assert_array_equal(
        fastot.pairwise(SQUARES[::-1], SQUARES[:5], metric=metric, n_jobs=1), D[::-1, :5]
    )
    assert_array_equal(fastot.pairwise(np.array(SQUARES[:8]), metric=metric), D[:8, :8])
    assert_allclose(fastot.pairwise(CLOUDS, metric=Gromov("euclidean"))[9:, 9:], D[9:, 9:])
    for i, j in [(0, 1), (1, 0), (10, 3), (4, 4)]:
        result = metric.transport(SQUARES[i], SQUARES[j])
        assert metric(SQUARES[i], SQUARES[j]) == D[i, j] == pytest.approx(result.cost)
        assert result.plan.shape == (len(SQUARES[i]), len(SQUARES[j]))


def test_weights_are_scaled_and_empty_bins_take_no_part():
    metric, weights = Gromov("euclidean"), np.r_[0, 0, 1 + rng.random(18)]
    value = metric((CLOUDS[0], 4 * weights), CLOUDS[1])
    assert value == metric((CLOUDS[0][2:], weights[2:]), CLOUDS[1])
    assert value == pytest.approx(metric.transport((CLOUDS[0], weights), CLOUDS[1]).cost)
    assert metric.transport((CLOUDS[0], weights), (CLOUDS[0][2:], weights[2:])).cost == 0


def test_everything_that_takes_a_metric(tmp_path):
    metric, labels = Gromov("euclidean"), np.arange(8) % 2
    D = fastot.pairwise(CLOUDS, metric=metric)
    for _ in range(2):
        K = fastot.gram(CLOUDS, metric=metric, gamma=0.1, out=tmp_path / "K.npy")
        assert_array_equal(K, np.exp(-0.1 * D))
    index = pickle.loads(pickle.dumps(fastot.NeighborIndex(CLOUDS, metric=metric)))
    assert_array_equal(index.query(k=3).distances, np.sort(D)[:, 1:4])
    options = {"perplexity": 3, "init": "random", "n_iter": 5, "early_iter": 0}
    expected = fastot.tsne(D, metric="precomputed", squared=True, **options).coords
    assert_allclose(fastot.tsne(CLOUDS, metric=metric, **options).coords, expected)
    for model in (KernelSVC(Gromov()), NeighborsClassifier(Gromov(), n_neighbors=1)):
        model.fit(np.array(SQUARES[:6]), labels[:6])
        assert_array_equal(model.predict(SQUARES[6:8]), labels[6:])


def test_on_a_cluster():
    distributed = pytest.importorskip("distributed")
    with distributed.Client(processes=False, n_workers=1, dashboard_address=None) as client:
        D = fastot.pairwise(SQUARES, metric=Gromov(), client=client)
    assert_array_equal(D, fastot.pairwise(SQUARES, metric=Gromov()))


def test_one_warning_names_the_worst_pair():
    with pytest.warns(
        fastot.ConvergenceWarning, match=r"X\[\d+\] to X.*; raise max_iter or tol"
    ) as caught:
        fastot.pairwise(SQUARES, metric=Gromov(max_iter=1))
    assert len(caught) == 1


def test_ctrl_c():
    Gromov()(SQUARES[0], SQUARES[1])
    items = list(rng.random((6, 700, 700)))
    assert_interruptible(lambda: fastot.pairwise(items, metric=Gromov()), after=1.0)


@pytest.mark.parametrize(
    ("items", "error", "words"),
    [
        (CLOUDS, ValueError, r"X\[0\] has shape .* square"),
        (SQUARES[0], TypeError, r"\[X\]"),
        ([SQUARES[0], (SQUARES[1], [1, 2])], ValueError, r"X\[1\]\[1\] has shape"),
        ([np.full((2, 2), np.inf)], ValueError, "finite"),
    ],
)
def test_refusals(items, error, words):
    with pytest.raises(error, match=words):
        fastot.pairwise(items, metric=Gromov())
