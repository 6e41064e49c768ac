"""Labels that disagree are refused wherever two arguments must be in one order."""

import pickle

import numpy as np
import pandas as pd
import pytest

import fastot

NAMES = list("wxyz")
A, B = pd.Series([0.1, 0.2, 0.3, 0.4], NAMES), pd.Series([0.4, 0.3, 0.2, 0.1], NAMES)
COSTS = pd.DataFrame(fastot.Grid(4).matrix(), NAMES, NAMES)
TABLE = pd.DataFrame(np.random.default_rng(0).random((3, 4)), list("abc"), NAMES)


@pytest.mark.parametrize(
    "solve",
    [
        lambda: fastot.emd(A, B, fastot.Grid(4)),
        lambda: fastot.emd(None, None, COSTS),
        lambda: fastot.sinkhorn(A, B, COSTS, 1.0),
        lambda: fastot.emd(A, B, COSTS).T,
        lambda: fastot.solve_batch(A, B, COSTS.to_numpy()[None])[0],
        lambda: pickle.loads(pickle.dumps(fastot.emd(A, B, COSTS))),
    ],
)
def test_values_to_map(solve):
    result, values = solve(), pd.Series([1.0, 2, 4, 8], NAMES)
    assert np.array_equal(result.map(values), result.map(values.to_numpy()))
    with pytest.raises(ValueError, match="order"):
        result.map(values[::-1])


def test_the_rows_of_paired_tables():
    metric = fastot.EMD(fastot.Grid(4))
    assert not fastot.paired(TABLE, TABLE, metric=metric).any()
    with pytest.raises(ValueError, match="rows of X"):
        fastot.paired(TABLE, TABLE.iloc[::-1], metric=metric)
    with pytest.raises(ValueError, match="rows of a"):
        fastot.solve_batch(TABLE, TABLE.iloc[::-1], np.ones((3, 4, 4)), normalize=True)


def test_the_weights_of_a_barycenter():
    weights = pd.Series([1, 2, 3], list("cba"))
    with pytest.raises(ValueError, match="weights"):
        fastot.barycenter(TABLE, fastot.Grid(4), 1.0, weights=weights)


@pytest.mark.parametrize(
    "copy", [lambda m: m.replace(reg=2), lambda m: pickle.loads(pickle.dumps(m))]
)
def test_a_copy_of_a_metric_keeps_its_labels(copy):
    with pytest.raises(ValueError, match="order"):
        copy(fastot.Sinkhorn(COSTS, 1.0))(A[::-1], B[::-1])
