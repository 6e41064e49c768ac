import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastot
from fastot._entropic.axes import of_profiles, product
from fastot._entropic.barycenter_stages import both_ways
from fastot._model.cost_arrays import matrix_geometry
from tests.naive.family import log_product

SHAPES = [(1,), (50,), (1, 19), (37, 9), (7, 2), (3, 18, 5), (2, 3, 1, 4)]
REGS = st.sampled_from([1e-9, 1e-3, 0.05, 0.3, 1, 30, 1e9])


def assert_product(axes, costs, reg, rng):
    items = rng.normal(size=(rng.integers(1, 4), len(costs))) * rng.choice([0, 1, 1e3])
    items[rng.random(items.shape) < rng.choice([0, 0.5, 0.97])] = -np.inf
    found = product(axes, reg, items)
    found[found < -1e299] = -np.inf
    np.testing.assert_allclose(found, log_product(items, costs, reg), 1e-13, 1e-11 + 1e-13 * reg)


@given(st.sampled_from(SHAPES), st.sampled_from(["sqeuclidean", "cityblock"]), REGS, st.integers(0))
def test_axis_by_axis_agrees_with_the_whole_matrix(shape, metric, reg, seed):
    rng = np.random.default_rng(seed)
    grid = fastot.Grid(shape, metric, rng.uniform(0.2, 3, len(shape)))
    assert_product(of_profiles(grid._geometry.profiles), grid.matrix(), reg, rng)


@given(st.integers(256, 530), st.sampled_from(["sqeuclidean", "cityblock"]), REGS, st.integers(0))
def test_long_axes(size, metric, reg, seed):
    rng = np.random.default_rng(seed)
    shape = [(size,), (2, size), (size, 2)][seed % 3]
    grid = fastot.Grid(shape, metric, rng.uniform(0.02, 0.3, len(shape)))
    assert_product(of_profiles(grid._geometry.profiles), grid.matrix(), reg, rng)


@given(st.integers(1, 70), REGS, st.integers(0))
def test_any_matrix_and_its_transpose(n, reg, seed):
    rng = np.random.default_rng(seed)
    costs = np.where(rng.random((n, n)) < rng.choice([0, 0.8]), np.inf, rng.normal(size=(n, n)))
    forward, backward = both_ways(matrix_geometry(costs, own=True))
    assert_product(forward, costs, reg, rng)
    assert_product(backward, costs.T, reg, rng)


@pytest.mark.parametrize("shape", [(9000,), (101, 90)])
def test_threads_change_no_bit(shape):
    axes = of_profiles(fastot.Grid(shape, "sqeuclidean")._geometry.profiles)
    items = np.random.default_rng(0).normal(size=(1, np.prod(shape))) * 100
    assert np.array_equal(*(product(axes, 3.0, items, n_jobs) for n_jobs in (1, 2)))
