import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import fastot
from fastot import Distance, Gromov
from fastot._matrix import fingerprint
from fastot.estimators import KernelSVC, NeighborsClassifier
from tests.interrupt import assert_interruptible
from tests.naive import gromov as naive
from tests.naive.distances import cost_matrix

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


FEATURES = [rng.normal(size=(len(x), 3)) + 2 * (k % 2) for k, x in enumerate(CLOUDS)]
GRAPHS = list(zip(SQUARES, FEATURES, strict=True))


@pytest.mark.parametrize(
    "between", [Distance("sqeuclidean"), Distance("cosine"), Distance("cityblock", power=0.5)]
)
@pytest.mark.parametrize("mass", [None, 0.6])
def test_the_fused_value_is_the_sum_on_its_plan(between, mass):
    metric = pickle.loads(pickle.dumps(Gromov(between=between, alpha=0.3, mass=mass)))
    items = [*GRAPHS[7:], (*GRAPHS[0], np.r_[0, rng.random(19)]), GRAPHS[9]]
    D = fastot.pairwise(items, metric=metric)
    for i, j in np.ndindex(D.shape):
        (A, f, *_), (B, g, *_), result = items[i], items[j], metric.transport(items[i], items[j])
        value = naive.objective(result.plan, A, B, cost_matrix(f, g, between), 0.3)
        assert metric(items[i], items[j]) == D[i, j] == pytest.approx(value, abs=1e-7)
        assert result.plan.sum() == pytest.approx(mass or 1)


def test_everything_that_takes_a_fused_metric(tmp_path):
    metric, labels = Gromov("euclidean", between="euclidean"), np.arange(12) % 2
    items = list(zip(CLOUDS, FEATURES, strict=True))
    D = fastot.pairwise(items, metric=metric)
    for _ in range(2):
        assert_array_equal(fastot.pairwise(items, metric=metric, out=tmp_path / "D.npy"), D)
    for other, its_metric in (
        ([(x, f + 1) for x, f in items], metric),
        ([(x, f, np.arange(1, len(x) + 1)) for x, f in items], metric),
        (items, metric.replace(alpha=0.4)),
    ):
        with pytest.raises(ValueError, match="another"):
            fastot.pairwise(other, metric=its_metric, out=tmp_path / "D.npy")
    index = pickle.loads(pickle.dumps(fastot.NeighborIndex(items[:9], metric=metric)))
    assert_array_equal(index.query(items[9:], k=2).distances, np.sort(D[9:, :9])[:, :2])
    weighted = [(*item, np.ones(len(item[0]))) for item in items]
    for own in items, weighted:
        assert_array_equal(KernelSVC(metric).fit(own[:6], labels[:6]).predict(own[6:8]), [0, 1])
    distributed = pytest.importorskip("distributed")
    with distributed.Client(processes=False, n_workers=1, dashboard_address=None) as client:
        assert_array_equal(fastot.pairwise(items, metric=metric, client=client), D)


def test_an_index_keeps_its_own_copy():
    items = [(A.copy(), f.copy()) for A, f in GRAPHS[:4]]
    index = fastot.NeighborIndex(items, metric=Gromov(between="euclidean"))
    before = index.query(k=1).distances
    for array in items[0]:
        array *= 2
    assert_array_equal(index.query(k=1).distances, before)


def test_a_file_with_the_values_of_one_start_is_not_continued():
    """This is the digest that the metric had while it descended from a⊗b alone."""
    earlier = fingerprint.of_value(
        ("Gromov", ("cost", "precomputed"), ("max_iter", 10_000), ("tol", 1e-6))
    )
    assert fingerprint.of_metric(Gromov(), True) != earlier


def test_a_file_from_before_termwise_sums_is_not_continued(tmp_path, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr(fingerprint, "SUFFIX", "")
        D = fastot.pairwise(SQUARES[:3], metric=Gromov(), out=tmp_path / "D.npy")
    with pytest.raises(ValueError, match="earlier fastot"):
        fastot.pairwise(SQUARES[:3], metric=Gromov(), out=tmp_path / "D.npy")
    assert_array_equal(np.load(tmp_path / "D.npy"), D)


@pytest.mark.parametrize(
    ("item", "words"),
    [
        (SQUARES[1], r"X\[1\] must be a tuple"),
        ((SQUARES[1], FEATURES[1][:5]), r"X\[1\] has 20 bins, but features for 5"),
        ((SQUARES[1], FEATURES[1][:, :2]), r"X\[1\] has 2 features for each bin, but X\[0\] has 3"),
        ((SQUARES[1], FEATURES[1] * np.nan), r"X\[1\]\[1\]\[0, 0\] is nan"),
        ((*GRAPHS[1], [1, 2]), r"X\[1\]\[2\] has shape"),
    ],
)
def test_bad_features(item, words):
    with pytest.raises(ValueError, match=words):
        fastot.pairwise([GRAPHS[0], item], metric=Gromov(between="euclidean"))


def test_bad_options():
    for options, words in [({"mass": 2}, "scaled to 1"), ({"alpha": 2}, "from 0 to 1")]:
        with pytest.raises(ValueError, match=words):
            Gromov(**options)
    with pytest.raises(ValueError, match="between="):
        Gromov()((*GRAPHS[0], None), SQUARES[1])
    with pytest.raises(ValueError, match=r"Y\[0\] has 1 features"):
        fastot.pairwise(GRAPHS, [(np.eye(2), [1, 2])], metric=Gromov(between="euclidean"))
    assert not fastot.pairwise(SQUARES, metric=Gromov(mass=0)).any()
