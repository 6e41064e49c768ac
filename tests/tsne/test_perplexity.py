import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.stats import entropy

import fastot
from tests.naive import tsne as naive


def reached(found):
    return np.exp(entropy(found.probabilities, axis=1))


@pytest.mark.parametrize("k", [3, 8, 9, 90])
def test_matches_a_root_finder(k):
    distances = np.random.default_rng(k).uniform(1, 3, (20, k))
    found = fastot.perplexity_search(distances, 1 + k / 3)
    for row, p, sigma in zip(distances, found.probabilities, found.sigma, strict=True):
        expected, expected_sigma = naive.conditional(row, 1 + k / 3)
        np.testing.assert_allclose(p, expected, atol=1e-8)
        assert sigma == pytest.approx(expected_sigma, rel=1e-7)


@given(st.integers(0, 2**32), st.integers(2, 70), st.floats(0, 1), st.sampled_from([1e-6, 1, 30]))
def test_reaches_any_perplexity_over_any_range(seed, k, share, orders):
    distances = 10 ** np.random.default_rng(seed).uniform(-orders, orders, (4, k + 3))[:, 3:]
    perplexity = 1 + share * (k - 1)
    found = fastot.perplexity_search(np.vstack([distances] * 20), perplexity)
    np.testing.assert_allclose(reached(found), perplexity, rtol=1e-8)
    np.testing.assert_allclose(found.perplexity, perplexity, rtol=1e-8)
    np.testing.assert_allclose(found.probabilities.sum(axis=1), 1)


def test_distances_far_from_zero():
    found = fastot.perplexity_search(np.linspace(1000, 1001, 30)[None], 10)
    assert reached(found) == pytest.approx(10)


def test_high_dimension():
    X = np.random.default_rng(0).normal(size=(200, 784))
    found = fastot.perplexity_search(cdist(X, X), 30, exclude_diagonal=True)
    np.testing.assert_allclose(reached(found), 30)
    assert not found.probabilities.diagonal().any()


@pytest.mark.parametrize("scale", [1e-200, 1e-18, 1e18, 1e200])
def test_scale_moves_only_sigma(scale):
    distances = np.random.default_rng(0).uniform(size=(10, 40))
    plain, scaled = (fastot.perplexity_search(distances * s, 12) for s in (1, scale))
    np.testing.assert_allclose(scaled.probabilities, plain.probabilities, atol=1e-12)
    np.testing.assert_allclose(scaled.sigma, scale * plain.sigma)


def test_squared_distances_give_the_same_answer():
    distances = np.random.default_rng(0).uniform(size=(10, 40))
    plain = fastot.perplexity_search(distances, 12)
    squared = fastot.perplexity_search(distances**2, 12, squared=True)
    np.testing.assert_allclose(squared.probabilities, plain.probabilities, atol=1e-12)
    np.testing.assert_allclose(squared.sigma, plain.sigma)


def test_ties_are_even_and_warn_once():
    row = [1, 1 + 2e-16, 1, 1, 2, 3]
    with pytest.warns(fastot.ConvergenceWarning, match="2 of 2 rows") as caught:
        found = fastot.perplexity_search([row, row], 2)
    assert len(caught) == 1
    assert found.probabilities.tolist() == [[0.25] * 4 + [0, 0]] * 2
    assert found.perplexity.tolist() == [4, 4]


def test_the_ends_of_the_range():
    assert fastot.perplexity_search([[2, 1, 3]], 1).probabilities.tolist() == [[0, 1, 0]]
    widest = fastot.perplexity_search([[2, 1, 3, 9]], 4)
    assert widest.probabilities.tolist() == [[0.25] * 4]
    assert widest.sigma[0] == np.inf


def test_rounding_below_zero_is_zero():
    rounded, clean = (fastot.perplexity_search([[d, 1, 2]], 2) for d in (-1e-12, 0))
    np.testing.assert_array_equal(rounded.probabilities, clean.probabilities)


@pytest.mark.parametrize(
    ("distances", "options", "message"),
    [
        ([[1, 2, 3]], {"perplexity": 0.5}, "between 1 and 3"),
        ([[1, 2, 3]], {"perplexity": 3.5}, "between 1 and 3"),
        (1 - np.eye(3), {"perplexity": 2.5, "exclude_diagonal": True}, "between 1 and 2"),
        (1 - np.eye(3), {"perplexity": 2}, "exclude_diagonal=True"),
        ([[1, 2, 3]], {"perplexity": 2, "exclude_diagonal": True}, "square"),
        ([[1, 2, 3], [1, np.nan, 3]], {"perplexity": 2}, r"distances\[1, 1\] is nan"),
        ([[1, 2, np.inf]], {"perplexity": 2}, r"distances\[0, 2\] is inf"),
        ([[1, -0.1, 3]], {"perplexity": 2}, r"distances\[0, 1\] is -0.1"),
        ([1, 2, 3], {"perplexity": 2}, "2-dimensional"),
    ],
)
def test_bad_input(distances, options, message):
    with pytest.raises(ValueError, match=message):
        fastot.perplexity_search(distances, **options)


def test_a_far_entry_does_not_make_a_diagonal_look_like_zeros():
    distances = np.random.default_rng(0).uniform(1, 3, (9, 9))
    distances[0, 1] = 1e20
    np.testing.assert_allclose(reached(fastot.perplexity_search(distances, 3)), 3)


@pytest.mark.parametrize("far", [1e120, 1e170, 1e300])
def test_a_far_entry_leaves_the_near_ones_apart(far):
    near = np.random.default_rng(0).uniform(1, 3, (4, 9))
    found = fastot.perplexity_search(np.c_[near, np.full(4, far)], 3)
    wanted = fastot.perplexity_search(near, 3)
    np.testing.assert_allclose(found.probabilities[:, :9], wanted.probabilities, atol=1e-8)
    np.testing.assert_allclose(found.sigma, wanted.sigma, 1e-7)
