"""After `emd`, new points follow the plan."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastot import Distance, Grid, Points, emd
from tests.naive.distances import cost_matrix


def test_a_shifted_square():
    x = np.array([[0, 0], [4, 0], [0, 4], [4, 4]])
    result = emd(None, None, Points(x, y := x + [10, 1], "sqeuclidean"))
    assert_array_equal(result.map(y, at=x), y)
    assert_array_equal(result.map(y, at=x[::-1] + 0.5), y[::-1])
    assert_array_equal(result.T.map(x, at=y[:3]), x[:3])


@pytest.mark.parametrize(
    ("distance", "axes", "n"),
    [
        (Distance("sqeuclidean"), 2, 2500),
        (Distance("cityblock", power=0.5), 3, 60),
        (Distance(period=2), 1, 60),
        (Distance(), 1, 60),
        (Distance("cosine"), 30, 60),
    ],
)
def test_each_takes_the_map_of_its_nearest_source(distance, axes, n):
    rng = np.random.default_rng(n)
    x, y, new = rng.normal(size=(3, n, axes))
    a = rng.random(n) * (rng.random(n) < 0.9)
    result, order = emd(a, None, Points(x, y, distance), normalize=True), rng.permutation(n)
    means, nearest = result.map(y), cost_matrix(new, x[a > 0], distance).argmin(axis=1)
    assert_array_equal(result.map(y, at=new), means[a > 0][nearest])
    assert_array_equal(result.map(y, at=x[order]), means[order])


def test_equal_sources_pool_their_targets():
    result = emd([1, 3, 4], [1, 3, 4], Points([0, 0, 9], [1, 2, 10], "sqeuclidean"))
    assert_allclose(result.map([4, 8, 0], at=[0, 1, 8]), [7, 7, 0])


def test_on_a_grid():
    result, values = emd([1, 0, 0, 1], [0, 1, 1, 0], Grid(4, "sqeuclidean")), [0, 10, 20, 30]
    assert_array_equal(result.map(values, at=[-1, 1.2, 1.8]), [10, 10, 20])
