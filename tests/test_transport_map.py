import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.utils import estimator_checks

import fastot
from fastot.estimators import TransportMap

RNG = np.random.default_rng(0)
X, TARGET = RNG.normal(size=(40, 3)), RNG.normal(size=(25, 3)) + 5


class AnyWidth(TransportMap):
    """scikit-learn's checks choose the columns, so the target must follow them."""

    def _read_target(self, X):
        return np.resize(self.target, (25, self.n_features_in_)), np.ones(25)


@estimator_checks.parametrize_with_checks([AnyWidth(TARGET), AnyWidth(TARGET, reg=1.0)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:.*feature names")  # They mix tables and arrays on purpose.
@pytest.mark.parametrize(
    "check",
    [
        "check_transformer_get_feature_names_out_pandas",
        "check_set_output_transform_pandas",
        "check_dataframe_column_names_consistency",
    ],
)
def test_names_and_tables(check):
    getattr(estimator_checks, check)("TransportMap", AnyWidth(TARGET))


@pytest.mark.parametrize("reg", [None, 0.5])
def test_a_training_row_goes_to_its_barycentric_image(reg):
    weights, cost = RNG.random(25), fastot.Points(X, TARGET, "sqeuclidean")
    solver, more = (fastot.sinkhorn, [reg]) if reg else (fastot.emd, [])
    plan = solver(None, weights, cost, *more, normalize=True).plan
    model = pickle.loads(pickle.dumps(TransportMap((TARGET, weights), reg=reg).fit(X)))
    assert_allclose(model.transform(X), 40 * plan @ TARGET, 1e-5)
    assert_allclose(model.transform(X + 1e-9), model.transform(X), 1e-7)
    assert_array_equal(model.transform(X[:1] + 0.3), model.transform(X + 0.3)[:1])


def test_equal_rows_move_alike():
    assert TransportMap([[0], [2], [9]]).fit_transform([[0], [0], [5]]).tolist() == [[1], [1], [9]]


@pytest.mark.parametrize("reg", [None, 0.1])
def test_a_linear_map_is_recovered_on_new_points(reg):
    source, other, new = np.random.default_rng(1).normal(size=(3, 3000, 2))
    matrix, shift = np.array([[2, 0.6], [0.6, 0.8]]), [3, -1]
    moved = TransportMap(other @ matrix + shift, reg=reg).fit(source).transform(new)
    assert np.median(np.linalg.norm(moved - new @ matrix - shift, axis=1)) < 0.1
    fitted = np.linalg.lstsq(np.c_[new, np.ones(3000)], moved, rcond=None)[0]
    assert_allclose(fitted, np.r_[matrix, [shift]], atol=0.08)


def test_a_shift_carries_far_rows_along():
    assert_allclose(TransportMap(X + 7).fit(X).transform(100 * X), 100 * X + 7, atol=1e-12)


@pytest.mark.parametrize(
    ("target", "rows", "options", "words"),
    [
        (TARGET[:, :2], X, {}, "3 columns, but target has 2"),
        (TARGET[:1], X, {}, "one row"),
        (TARGET, X[:1], {}, "1 sample"),
        (TARGET * np.nan, X, {}, "target"),
        (TARGET, X, {"cost": fastot.Distance(period=9)}, "no mean"),
        (
            pd.DataFrame(TARGET, columns=list("abd")),
            pd.DataFrame(X, columns=list("abc")),
            {},
            "labels",
        ),
    ],
)
def test_bad_input(target, rows, options, words):
    with pytest.raises(ValueError, match=words):
        TransportMap(target, **options).fit(rows)
