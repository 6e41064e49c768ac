import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from fastot._model.cost_arrays import matrix_geometry


@given(st.integers(0, 999), st.integers(1, 9), st.integers(1, 90), st.floats(0.1, 1), st.booleans())
def test_a_block_is_the_matrix_cut_down(seed, n, m, density, shuffled):
    rng = np.random.default_rng(seed)
    matrix = rng.random((n, m))
    rows, columns = rng.permutation(n), np.union1d(np.flatnonzero(rng.random(m) < density), m // 2)
    columns = np.roll(columns, seed) if shuffled else columns
    ((_, block),) = matrix_geometry(matrix, own=True).chunks(rows, columns)
    assert_array_equal(block, matrix[np.ix_(rows, columns)])
