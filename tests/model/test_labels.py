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


def counts(*values):
    return pd.Series(values).value_counts().sort_index()


@pytest.mark.parametrize(
    ("u", "v"),
    [
        (counts(1, 2, 2, 3), counts(2, 3, 3, 4)),
        (counts(0, 1, 1, 2), counts(1, 2, 2, 3)),
        (counts(*"abbc"), counts(*"xyyz")),
        (counts(*"abbc"), counts(*"abbd")),
    ],
)
def test_histograms_on_the_same_bins_have_the_same_labels(u, v):
    line, costs = fastot.Grid(-1), fastot.Grid(3).matrix()
    calls = [
        lambda: fastot.emd(u, v, line),
        lambda: fastot.sinkhorn(u, v, costs, 1.0),
        lambda: fastot.EMD(line)(u, v),
        lambda: fastot.pairwise([u, v], metric=fastot.EMD(line)),
        lambda: fastot.pairwise([u], [v], metric=fastot.EMD(line)),
        lambda: fastot.solve_batch(u, v, costs[None]),
        lambda: fastot.barycenter([u, v], line, 0.5),
    ]
    for call in calls:
        with pytest.raises(ValueError, match="label.*fill_value=0"):
            call()
    assert fastot.emd(*u.align(v, fill_value=0), line).cost > 0


def test_the_columns_of_clouds():
    x, y = (pd.get_dummies(list(letters)) for letters in ("bc", "ab"))
    for call in fastot.Points, fastot.EMD("euclidean"):
        with pytest.raises(ValueError, match="position, such as 'b'"):
            call(x, y)


def test_labels_that_may_differ():
    line, wanted = fastot.Grid(4), fastot.emd(A, B, fastot.Grid(4)).cost
    bare = pd.Series(A.to_numpy())
    for index in NAMES, [1, 2, 3, 4], [9, 2, 0, 5]:
        assert fastot.emd(bare, B.set_axis(index), line).cost == wanted
        assert fastot.EMD(line)(bare, B.set_axis(index)) == wanted
    others = list("pqrs")
    assert fastot.emd(A, B.set_axis(others), COSTS.set_axis(others, axis=1)).cost == wanted
    gaps = [1.0, np.nan, 2.0, 3.0]
    assert fastot.pairwise([A.set_axis(gaps)], [B.set_axis(gaps)], metric=fastot.EMD(line)) > 0
    with pytest.raises(ValueError, match="order"):
        fastot.emd(bare, bare.sort_values(ascending=False), line)


@pytest.mark.parametrize(
    "copy",
    [lambda g: g, lambda g: g.replace(directed=True), lambda g: pickle.loads(pickle.dumps(g))],
)
def test_a_graph_keeps_its_labels(copy):
    graph = copy(fastot.Graph(COSTS))
    assert fastot.emd(A, B, graph).cost == pytest.approx(1)
    for call in lambda a, b: fastot.emd(a, b, graph), fastot.EMD(graph):
        with pytest.raises(ValueError, match="order"):
            call(A[::-1], B[::-1])
    with pytest.raises(ValueError, match="order"):
        fastot.Graph(COSTS[NAMES[::-1]])


@pytest.mark.parametrize("missing", [np.nan, None, pd.NA, np.inf])
def test_a_bad_entry_is_named_by_its_labels(missing):
    table = TABLE.astype(float if isinstance(missing, float) else object)
    table.loc["b", "y"] = missing
    with pytest.raises((ValueError, TypeError), match=r"x\[1, 2\].*row 'b', column 'y'"):
        fastot.Points(table)
