import functools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastot
from fastot._runtime import threads
from fastot._tsne.fast import TreeForces
from fastot._tsne.forces import ExactForces
from tests.naive import tsne as naive

P = fastot.affinities(naive.blobs(25)[0], 4)


def parts(forces, coords):
    """(pull, push / Z), in the order of `coords`."""
    with threads.team(1) as team:
        order = forces.prepare(team, coords, 0)
        order = np.arange(len(coords)) if order is None else order
        pull, push, z = forces(team, coords[order])
    return pull[np.argsort(order)], push[np.argsort(order)] / z


def gradient(forces, coords):
    return 4 * np.subtract(*parts(forces, coords))


def error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def layout(kind, n, d, rng):
    normal, centres = rng.normal(size=(n, d)), rng.normal(size=(12, d))[rng.integers(12, size=n)]
    return {
        "spread": rng.uniform(-50, 50, (n, d)),
        "dense": 3 * normal,
        "small": 0.2 * normal,
        "vast": 300 ** min(d, 2) * normal,  # as far as float32 tells the closest pairs apart
        "clustered": 30 * centres + 2 * normal,
        "collapsed": 1e-11 * normal,
        "collapsed clusters": 3 * centres + 1e-6 * normal,
        "duplicated": 10 * centres,
        "outliers": normal * np.exp(rng.normal(size=(n, 1)) * 2),
        "line": np.linspace(-40, 40, n)[:, None] * np.ones(d),
    }[kind]


KINDS = ["spread", "dense", "small", "vast", "clustered", "collapsed", "collapsed clusters"]
KINDS += ["duplicated", "outliers", "line"]


@functools.cache
def sparse_p(n):
    return fastot.affinities(naive.blobs(n)[0], min(4, n - 1))


def assert_tree_is_close(coords, dof):
    P = sparse_p(len(coords))
    pull, push = parts(TreeForces(P, dof, coords.shape[1]), coords)
    exact_pull, exact_push = parts(ExactForces(P, dof), coords)
    assert np.linalg.norm(pull - exact_pull) <= 1e-3 * np.linalg.norm(exact_pull)
    assert np.linalg.norm(push - exact_push) <= 0.02 * np.linalg.norm(exact_push)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("n_components", [1, 2, 3])
@pytest.mark.parametrize(("n", "dof"), [(4001, 1.0), (900, 0.5), (900, 5.0)])
def test_tree_is_within_two_percent(kind, n_components, n, dof):
    assert_tree_is_close(layout(kind, n, n_components, np.random.default_rng(0)), dof)


@given(
    st.integers(0, 2**32),
    st.sampled_from([2, 3, 16, 17, 33, 49, 130, 500]),
    st.integers(1, 3),
    st.sampled_from(KINDS[:6] + KINDS[7:]),
    st.sampled_from([0.1, 1.0, 1.0, 3.0, 100.0]),
)
def test_tree_at_any_size(seed, n, n_components, kind, dof):
    assert_tree_is_close(layout(kind, n, n_components, np.random.default_rng(seed)), dof)


def test_an_outdated_tree_stays_accurate():
    rng, P = np.random.default_rng(0), sparse_p(900)
    forces, coords = TreeForces(P, 1.0, 2), layout("clustered", 900, 2, rng)
    parts(forces, layout("spread", 900, 2, rng))
    with threads.team(1) as team:
        _, push, z = forces(team, coords)
    assert error(push / z, parts(ExactForces(P, 1.0), coords)[1]) < 0.02


@pytest.mark.parametrize("dof", [0.3, 1.0, 2.5])
@pytest.mark.parametrize("n_components", [1, 2, 3])
def test_tree_gradient(dof, n_components):
    coords = np.random.default_rng(0).normal(size=(25, n_components))
    expected = naive.numerical_gradient(P.toarray(), coords, dof)
    assert error(gradient(TreeForces(P, dof, n_components), coords), expected) < 1e-3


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
