"""Every method of the table on the untidy inputs and under every distance.

Each gets problems of the form that it serves. Its name in the result shows that it did the work.
"""

from typing import NamedTuple

import numpy as np
import pytest
from scipy.sparse import coo_array

import fastot
from fastot import Distance, Graph, Grid, Points, emd, sinkhorn
from fastot._model.distances import RECORDS
from fastot._solvers.table import BY_NAME
from tests.methods import forced
from tests.naive.distances import cost_matrix
from tests.naive.transport import sinkhorn_plan
from tests.untidy.checks import assert_entropic, assert_exact, assert_priced
from tests.untidy.inputs import Pair, draw, every_kind, seeds
from tests.untidy.test_transport import DISTANCES, as_moves, usual_reg

BINS = 36


class Posed(NamedTuple):
    a: np.ndarray
    b: np.ndarray
    cost: object
    costs: np.ndarray


def points(pair, distance):
    x, y, a, b = pair
    return Posed(a, b, Points(x, y, distance), cost_matrix(x, y, distance))


def convex(pair, distance):
    return points(pair, distance) if distance._formula[1] >= 1 else None


def line(pair, distance):
    record = RECORDS[distance.name]
    if record.of_gaps and record.degree * distance.power >= 1:
        return points(pair._replace(x=pair.x[:, :1], y=pair.y[:, :1]), distance)


def even(pair):
    m = len(pair.y)
    return Pair(pair.x[:m], pair.y, np.ones(m), np.ones(m))


def twice(pair, distance):
    x, y, a, b = pair
    return points(Pair(np.r_[x, x], y, np.r_[a, a] / 2, b), distance)


def moves(pair, distance):
    posed = points(pair, distance)
    return posed._replace(cost=as_moves(posed.costs))


def graph(pair, distance):
    """An edge leads from each source to each target."""
    a, b, _, costs = points(pair, distance)
    i, j = np.indices(costs.shape).reshape(2, -1)
    paths = np.where(np.eye(len(a) + len(b)), 0, np.inf)
    paths[i, len(a) + j] = costs.ravel()
    edges = Graph(coo_array((costs.ravel(), (i, len(a) + j)), paths.shape), directed=True)
    return Posed(np.r_[a, 0 * b], np.r_[0 * a, b], edges, paths)


def grid(*names):
    """The pair's weights as images, under these distances."""

    def pose(pair, distance):
        if distance.name in names and distance.power == 1:
            pixels = np.indices((4, 9)).reshape(2, -1).T
            b, costs = (
                np.r_[pair.b, [0] * (BINS - len(pair.b))],
                cost_matrix(pixels, pixels, distance),
            )
            return Posed(pair.a, b, Grid((4, 9), distance), costs)

    return pose


def exact(*shares):
    def solve(a, b, cost, costs):
        for mass in (share and share * a.sum() for share in shares):
            result = emd(a, b, cost, mass=mass)
            assert_exact(result, a, b, costs, mass)
            yield result.method

    return solve


def priced(a, b, cost, costs):
    usual = np.median(costs[costs < np.inf]) / 4
    prices = np.full(len(a), usual), np.full(len(b), usual / 2)
    b = 2 * b if np.ptp(a) else b
    assert_priced(result := emd(a, b, cost, unmatched=prices), a, b, costs, *prices)
    yield result.method


def against_nothing(a, b, cost, costs):
    yield from priced(0 * a, b, cost, costs)


def cut_off(pair, distance):
    """The first half of the sources reach only the first target."""
    a, b, _, costs = points(pair, distance)
    costs[: len(a) // 2 + 1, 1:] = np.inf
    return Posed(a + a.max(), b + b.max(), costs, costs)


def most_mass(a, b, cost, costs):
    result = emd(a, b := b * (a.sum() / b.sum()), cost, mass="max")
    assert_exact(result, a, b, costs, b[0] + a[len(a) // 2 + 1 :].sum())
    yield result.method


def entropic(a, b, cost, costs):
    result = sinkhorn(a, b, cost, reg := 10 * usual_reg(costs, a, b))
    assert_entropic(result, a, b, costs, reg)
    yield result.method


def textbook(a, b, cost, costs):
    result = sinkhorn(a, b, cost, reg := usual_reg(costs, a, b), sweeps=3)
    assert np.abs(result.plan - sinkhorn_plan(a, b, costs, reg, sweeps=3)).sum() < 1e-7 * a.sum()
    yield result.method


def in_a_collection(a, b, cost, costs):
    a, b, reg = a / a.sum(), b / b.sum(), 10 * usual_reg(costs, a, b)
    wanted = sinkhorn(a, b, costs, reg, tol=1e-9)
    assert_entropic(wanted, a, b, costs, reg, tol=1e-9)
    value = fastot.paired([a], [b], metric=fastot.Sinkhorn(cost, reg))
    assert value[0] == pytest.approx(wanted.cost, abs=1e-5 * (wanted.cost + reg))
    yield from ()  # Its method is in the accounts.


WHOLE, PART, BOTH = exact(None), exact(0.7), exact(None, 0.7)
RECIPES = {
    "nothing moves": (points, against_nothing),
    "most mass": (cut_off, most_mass),
    "near moves": (convex, priced),
    "sparse assignment": (lambda pair, distance: moves(even(pair), distance), WHOLE, priced),
    "on moves": (moves, BOTH, priced, entropic),
    "on edges": (graph, WHOLE),
    "among filled bins": (graph, BOTH, priced, entropic),
    "sorting": (line, WHOLE),
    "on a lattice": (grid("cityblock"), WHOLE),
    "merged": (twice, BOTH, priced, entropic),
    "level sets": (line, PART),
    "nested": (lambda pair, distance: line(even(pair), distance), PART),
    "matrix form": (points, in_a_collection),
    "gathered": (grid("euclidean", "sqeuclidean", "cityblock", "chebyshev"), in_a_collection),
    "coarse to fine": (convex, BOTH, priced),
    "axis by axis": (grid("sqeuclidean", "cityblock"), entropic),
    "shortlisted": (points, BOTH, priced),
    "stored costs": (points, BOTH, priced, entropic),
    "assignment": (lambda pair, distance: points(even(pair), distance), WHOLE),
    "stars": (points, BOTH, priced),
    "coarse start": (points, BOTH, priced),
    "Euler tour": (points, BOTH, priced),
    "simplex": (points, BOTH, priced),
    "streamed": (points, entropic, textbook),
    "sampled start": (points, entropic),
    "textbook": (points, textbook),
    "smooth": (points, entropic),
    "mirrored": (lambda p, distance: points(p._replace(y=p.x, b=p.a), distance), entropic),
    "Newton": (points, entropic),
    "L-BFGS": (points, entropic),
}
# These leave a hard problem to another method. They must still take every plain one.
MAY_DECLINE = {
    "sparse assignment", "nested", "matrix form", "gathered", "assignment", "smooth", "mirrored",
    "L-BFGS", "Euler tour", "level sets",
}  # fmt: skip
every_method = pytest.mark.parametrize("method", RECIPES)


def solved_by(method, pair, distance):
    """The methods that solved the problems of this one's form; none if it has no such problem."""
    pose, *solvers = RECIPES[method]
    if (posed := pose(pair, distance)) is None:
        return set()
    with forced(method) as used:
        return {name for solve in solvers for name in solve(*posed)} | used


def test_every_method_has_a_recipe():
    assert RECIPES.keys() == BY_NAME.keys()  # Those of Gromov-Wasserstein are in test_gromov.py.


@every_kind
@every_method
def test_on_untidy_inputs(method, kind):
    count = 0
    for seed in seeds(1, 8):
        for k, distance in enumerate(DISTANCES):
            print("seed", seed, distance)
            names = solved_by(method, draw(kind, 6 * seed + k, BINS), distance)
            assert names <= {method} or (method in MAY_DECLINE and kind != "plain")
            count += bool(names)
    assert count


@every_method
def test_under_every_distance(method):
    count = 0
    for name in RECORDS:
        x, y, a, b = draw("plain", 0, BINS, 3 if name == "correlation" else 2)
        pair = Pair(np.sin(x), np.sin(y), a, b)  # These are places on the Earth too.
        for distance in Distance(name), Distance(name, power=1.5):
            names = solved_by(method, pair, distance)
            assert names <= {method}, distance
            count += bool(names)
    assert count
