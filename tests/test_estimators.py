import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastot
from fastot.estimators import TSNE, KernelSVC, NeighborsClassifier, NeighborsTransformer, _svc

DIGITS = load_digits()
X, Y, NEW = DIGITS.images[:100], DIGITS.target[:100], DIGITS.images[100:140]
METRIC, LINE = fastot.EMD(fastot.Grid((8, 8))), fastot.EMD(fastot.Grid(-1))
QUICK = {"perplexity": 3, "early_iter": 10, "n_iter": 20}


def cannot_apply(estimator):
    empty = "its data has a row of zeros, which is no histogram"
    reasons = {}
    if estimator.metric == LINE:
        names = "estimators_dtypes estimator_sparse_tag estimator_sparse_array"
        names += " estimator_sparse_matrix fit2d_1feature"
        reasons = {f"check_{name}": empty for name in names.split()}
    if isinstance(estimator, KernelSVC) and estimator.metric == LINE:
        repeats = "as in SVC, weights are not repeats; repeats would also move the median distance"
        reasons |= {
            "check_sample_weights_not_an_array": empty,
            "check_sample_weights_pandas_series": empty,
            "check_sample_weight_equivalence_on_dense_data": repeats,
            "check_sample_weight_equivalence_on_sparse_data": repeats,
            "check_class_weight_classifiers": "its data is negative, which is no histogram",
            "check_classifiers_train": "its accuracy needs the rows' masses, which EMD discards",
        }
    if isinstance(estimator, TSNE):
        anew = "transform places training items as new ones, near but not at their own places"
        reasons |= {"check_transformer_general": anew, "check_transformer_data_not_an_array": anew}
    return reasons


@pytest.mark.filterwarnings("ignore:.*tie for nearest")  # Some checks have duplicate rows.
@parametrize_with_checks(
    [
        KernelSVC(LINE),
        KernelSVC("precomputed"),
        NeighborsClassifier(LINE),
        NeighborsTransformer(LINE),
        TSNE(**QUICK),
    ],
    expected_failed_checks=cannot_apply,
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_the_svm_is_svc_on_the_gram_matrix(monkeypatch):
    model = KernelSVC(METRIC, C=10).fit(X, Y)
    D = fastot.pairwise(X, metric=METRIC)
    assert model.gamma_ == 1 / np.median(D[np.triu_indices(len(X), 1)])
    svc = SVC(C=10, kernel="precomputed").fit(np.exp(-model.gamma_ * D), Y)
    K = fastot.gram(NEW, X, metric=METRIC, gamma=model.gamma_)
    sizes = []

    def counting(X, Y, **options):
        sizes.append(len(Y))
        return fastot.pairwise(X, Y, **options)

    monkeypatch.setattr(_svc, "pairwise", counting)
    monkeypatch.setattr(_svc, "_ROWS_A_BATCH", 7)
    assert_allclose(model.decision_function(NEW), svc.decision_function(K), atol=1e-12)
    assert sizes == [len(svc.support_)] and sizes[0] < len(X)
    ready = KernelSVC("precomputed", C=10).fit(D, Y)
    assert_array_equal(ready.predict(fastot.pairwise(NEW, X, metric=METRIC)), svc.predict(K))


def test_a_weight_of_zero_drops_an_item():
    weights = np.arange(len(X)) % 3
    model = KernelSVC(METRIC, gamma=2.0).fit(X, Y, pd.Series(weights))
    rest = KernelSVC(METRIC, gamma=2.0).fit(X[weights > 0], Y[weights > 0], weights[weights > 0])
    assert_array_equal(model.decision_function(NEW), rest.decision_function(NEW))


def test_an_indefinite_kernel_is_shifted_on_request():
    squared = fastot.EMD(fastot.Grid((8, 8), "sqeuclidean"))
    K = fastot.gram(X, metric=squared, gamma=0.1)
    model = KernelSVC(squared, gamma=0.1, indefinite="shift").fit(X, Y)
    assert model.shift_ == pytest.approx(-np.linalg.eigvalsh(K)[0]) and model.shift_ > 0
    svc = SVC(kernel="precomputed").fit(K + model.shift_ * np.eye(len(X)), Y)
    assert_allclose(model.svc_.dual_coef_, svc.dual_coef_)


def test_a_directed_metric_is_averaged():
    metric = fastot.EMD(np.random.default_rng(0).random((64, 64)))
    flat, new = X[:40].reshape(-1, 64), NEW[:9].reshape(-1, 64)
    both = fastot.pairwise(np.r_[flat, new], metric=metric)
    both = (both + both.T)[:, :40] / 2
    expected = KernelSVC("precomputed").fit(both[:40], Y[:40]).decision_function(both[40:])
    assert_allclose(KernelSVC(metric).fit(flat, Y[:40]).decision_function(new), expected)


@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_neighbours_are_scikit_learns_on_all_distances(weights):
    queries, options = np.r_[NEW, X[:3]], {"n_neighbors": 4, "weights": weights}
    theirs = KNeighborsClassifier(metric="precomputed", **options)
    D = fastot.pairwise(queries, X, metric=METRIC)
    expected = clone(theirs).fit(fastot.pairwise(X, metric=METRIC), Y).predict_proba(D)
    ours = NeighborsClassifier(METRIC, **options)
    for model in ours, make_pipeline(NeighborsTransformer(METRIC, n_neighbors=4), theirs):
        assert_allclose(model.fit(X, Y).predict_proba(queries), expected)


def test_tsne_is_the_function():
    model, result = TSNE(metric=METRIC, **QUICK), fastot.tsne(X, metric=METRIC, **QUICK)
    assert_array_equal(model.fit_transform(X), result.coords)
    assert_array_equal(pickle.loads(pickle.dumps(model)).transform(NEW), result.transform(NEW))
    ours, theirs = TSNE().get_params(), fastot.tsne.__kwdefaults__
    of_sklearn = {"angle", "max_iter", "metric_params", "min_grad_norm", "n_iter_without_progress"}
    assert all(ours[name] == theirs[name] for name in ours.keys() - of_sklearn - {"verbose"})


def test_searches_reach_into_the_metric():
    model = KernelSVC(fastot.Sinkhorn(fastot.Grid((8, 8)), reg=1.0))
    grid = {"kernelsvc__metric__reg": [1e6, 0.5], "kernelsvc__metric__cost__spacing": [2.0]}
    search = GridSearchCV(make_pipeline(model), grid, cv=2).fit(X[:60], Y[:60])
    assert search.best_estimator_[0].metric == fastot.Sinkhorn(fastot.Grid((8, 8), spacing=2), 0.5)
    assert model.get_params()["metric__reg"] == 1.0
    assert KernelSVC(METRIC).set_params(metric__reg=3, metric=model.metric).metric.reg == 3
    with pytest.raises(ValueError, match="Invalid parameter metric__reg"):
        KernelSVC(METRIC).set_params(metric__reg=3)


def test_a_search_on_distances_scores_the_same():
    scores = cross_val_score(KernelSVC("precomputed"), fastot.pairwise(X, metric=METRIC), Y, cv=2)
    assert_array_equal(cross_val_score(KernelSVC(METRIC), X, Y, cv=2), scores)


@pytest.mark.parametrize("kind", [KernelSVC, NeighborsClassifier])
def test_every_kind_of_item_gives_the_same_owned_model(kind):
    expected = kind(METRIC).fit(X, Y).predict(NEW)
    for form in (csr_array, pd.DataFrame, np.uint8, np.ndarray.tolist):
        model = kind(METRIC).fit(form(X.reshape(-1, 64)), Y)
        assert_array_equal(model.predict(form(NEW.reshape(-1, 64))), expected)
    old, new = ([(np.argwhere(image), image[image > 0]) for image in part] for part in (X, NEW))
    model = kind(fastot.EMD("euclidean")).fit(old, Y)
    for points, _ in old:
        points[:] = 0
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(new), expected)


def test_refusals():
    with pytest.raises(TypeError, match="transport metric"):
        NeighborsClassifier("euclidean").fit(X, Y)
    with pytest.raises(TypeError, match="masked"):
        KernelSVC(METRIC).fit(np.ma.masked_equal(X, 3), Y)
    with pytest.raises(ValueError, match=r"X\[0, 0, 0\] is -1"):
        KernelSVC(METRIC).fit(X - 1, Y)
