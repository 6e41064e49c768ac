import numpy as np
import pytest

import fastot
from fastot._runtime import threads
from fastot._tsne.forces import ExactForces
from tests.naive import tsne as naive

P = fastot.affinities(naive.blobs(25)[0], 4)


def gradient(forces, coords):
    with threads.team(1) as team:
        pull, push, z = forces(team, coords)
    return 4 * (pull - push / z)


@pytest.mark.parametrize("dof", [0.3, 1, 2.5, 1e12, np.inf])
@pytest.mark.parametrize("n_components", [1, 2, 3, 5])
def test_exact_gradient_and_divergence(dof, n_components):
    coords = np.random.default_rng(0).normal(size=(25, n_components))
    expected = naive.numerical_gradient(P.toarray(), coords, dof)
    np.testing.assert_allclose(gradient(ExactForces(P, float(dof)), coords), expected, atol=1e-8)
    kl = naive.kl_divergence(P.toarray(), coords, dof)
    assert fastot.kl_divergence(P, coords, dof=dof) == pytest.approx(kl, rel=1e-12)
    assert fastot.kl_divergence(P.toarray(), coords, dof=dof) == pytest.approx(kl, rel=1e-12)


def test_divergence_where_every_weight_underflows():
    coords = 1000 * np.random.default_rng(0).normal(size=(25, 2))
    expected = naive.kl_divergence(P.toarray(), coords, np.inf)
    assert fastot.kl_divergence(P, coords, dof=np.inf) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(
    ("coords", "dof", "message"),
    [
        (np.zeros((24, 2)), 1, "24 rows"),
        (np.full((25, 2), np.nan), 1, r"coords\[0, 0\]"),
        (np.zeros((25, 2)), 0, "dof"),
    ],
)
def test_bad_input(coords, dof, message):
    with pytest.raises(ValueError, match=message):
        fastot.kl_divergence(P, coords, dof=dof)
