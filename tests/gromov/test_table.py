"""The choice of a method, in single calls and in collections."""

import numpy as np
import pytest
from pytest import approx
from scipy.sparse import csr_array

import fastot
from fastot import Graph, Gromov, Points, gromov
from fastot._gromov import table
from fastot._solvers.table import METHODS as TRANSPORT_METHODS

NAMES = [method.name for method in table.METHODS]
X, Y = np.random.default_rng(0).exponential(size=(2, 520, 2))


def squared(x):
    return Points(x, metric="sqeuclidean")


def path(n):
    return Graph(csr_array(np.diag(np.arange(1.0, n), 1)))


def force(monkeypatch, name):
    monkeypatch.setattr("fastot._solvers.table.FORCED", name)


def test_each_method_is_reached_without_force():
    sides = {
        "filled nodes": (path(9), Points(Y[:7])),
        "low rank": (squared(X), squared(Y[:40])),
        "far points": (squared(X), squared(X[::-1])),
        "termwise": (Points(np.r_[X[:9], [[1e9, 0]]]), Points(np.r_[Y[:9], [[1e9, 0]]])),
        "descent": (squared(X[:512]), squared(Y[:40])),
    }
    assert [gromov(None, None, *sides[name]).T.method for name in NAMES] == NAMES


def test_names_are_unique_and_described():
    names = NAMES + [method.name for method in TRANSPORT_METHODS]
    assert len(set(names)) == len(names)
    assert all(type(method).__doc__ for method in table.METHODS)


@pytest.mark.parametrize("name", ["low rank", "far points", "descent"])
def test_what_a_forced_method_does_not_serve_goes_to_the_last(monkeypatch, name):
    costs = path(9), Points(Y[:7])
    expected = gromov(None, None, *costs).cost
    force(monkeypatch, name)
    result = gromov(None, None, *costs)
    assert result.method == "descent" and result.cost == approx(expected)
    assert gromov(None, None, squared(X[:9]), squared(Y[:7]), mass=0.5).method == "descent"


def test_a_forced_method_of_transport_leaves_this_choice_alone(monkeypatch):
    force(monkeypatch, TRANSPORT_METHODS[-1].name)
    assert gromov(None, None, squared(X), squared(Y[:40])).method == "low rank"


@pytest.mark.parametrize("name", ["low rank", "far points", "termwise"])
def test_collections_obey_the_table(monkeypatch, name):
    metric, items = Gromov("sqeuclidean"), [X[:12], Y[:9], X[20:30]]
    method, solved = table.METHODS[NAMES.index(name)], []
    solve = method.solve
    monkeypatch.setitem(vars(method), "solve", lambda *own: solved.append(1) or solve(*own))
    fastot.pairwise(items, metric=metric)
    assert not solved
    force(monkeypatch, name)
    D = fastot.pairwise(items, metric=metric)
    assert len(solved) == 3
    result = metric.transport(*items[:2])
    assert result.method == name and metric(*items[:2]) == D[0, 1] == result.cost


def test_a_large_cloud_gets_an_array_for_the_dense_descent(monkeypatch):
    metric, items = Gromov("sqeuclidean"), (X, Y[:9])
    force(monkeypatch, "descent")
    result = metric.transport(*items)
    assert result.method == "descent" and metric(*items) == result.cost
