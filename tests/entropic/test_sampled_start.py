import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

import fastot
from fastot import Points, Sinkhorn, sinkhorn
from tests.entropic.test_streamed import CLOUDS, WEIGHTS
from tests.methods import forced, storing


@settings(max_examples=40)
@given(
    st.integers(0, 10**6),
    st.sampled_from([(1100, 1100), (1500, 300), (2, 1200), (300, 1300)]),
    st.sampled_from([1, 2, 5]),
    st.sampled_from(["normal", "heavy tails", "clusters", "far from the origin"]),
    st.sampled_from(list(WEIGHTS)),
    st.sampled_from(["sqeuclidean", "euclidean", "chebyshev"]),
    st.sampled_from([0.01, 0.05, 30]),
    st.sampled_from([None, None, (1, 1), (np.inf, 1), (0.05, np.inf)]),
)
def test_it_agrees_with_a_cold_start(seed, shape, axes, cloud, weights, metric, share, rho):
    rng = np.random.default_rng(seed)
    cost = Points(*(CLOUDS[cloud](rng, n, axes) for n in shape), metric)
    matrix, (a, b) = cost.matrix(), (WEIGHTS[weights](rng, n) + 1e-40 for n in shape)
    reg, b = share * matrix.mean(), b * (1 if rho else a.sum() / b.sum())
    options = {"unbalanced": rho and tuple(matrix.mean() * np.array(rho)), "tol": 1e-9}
    wanted = sinkhorn(a, b, matrix, reg, **options)
    with forced("sampled start"):
        found = sinkhorn(a, b, cost, reg, **options)
    assert found.method == "sampled start" and found.converged
    assert found.objective == approx(wanted.objective, rel=1e-8)
    assert np.abs(found.plan - wanted.plan).sum() < 1e-6 * wanted.plan.sum()


@pytest.mark.parametrize("rho", [None, 1.0])
def test_it_spares_sweeps_and_gives_the_same_bits_everywhere(rho):
    x, y = np.random.default_rng(0).random((2, 2100, 2))
    cost, options = Points(x, y + 0.5, "sqeuclidean"), {"reg": 0.01, "unbalanced": rho}
    one, many = (sinkhorn(None, None, cost, n_jobs=k, **options) for k in (1, 3))
    with forced("L-BFGS"):
        cold = sinkhorn(None, None, cost, **options)
    assert one.method == "sampled start" and one.n_iter < cold.n_iter
    assert one.cost == many.cost == approx(cold.cost, rel=1e-5)
    metric = Sinkhorn("sqeuclidean", **options)
    assert fastot.pairwise([x], [y + 0.5], metric=metric)[0, 0] == metric(x, y + 0.5)


def test_an_item_against_itself_keeps_its_own_start():
    x = np.random.default_rng(0).random((2100, 2))
    assert sinkhorn(None, None, Points(x, x, "sqeuclidean"), 0.01).method == "mirrored"


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("draw", "is_sampled"),
    [
        (lambda rng: rng.normal(size=(2, 2100, 2)), True),
        (lambda rng: rng.normal(size=(2, 2100, 2)) @ rng.normal(size=(2, 10)), True),
        (lambda rng: rng.normal(size=(2, 2100, 10)), False),
        (lambda rng: rng.standard_t(3, (2, 2100, 2)), False),
    ],
    ids=["plane", "plane in 10-D", "10-D", "heavy tails"],
)
def test_a_sample_starts_only_the_clouds_that_it_covers(draw, is_sampled, seed):
    found = sinkhorn(None, None, Points(*draw(np.random.default_rng(seed))), 1.0)
    assert found.converged and (found.method == "sampled start") == is_sampled


def test_a_sample_that_has_no_plan_is_ignored():
    """Each point may go only a few places along the line, so a quarter of them are cut off."""
    x = np.arange(1200.0)[:, None]
    cost = Points(x, x + 0.25, lambda p, q: abs(p[0] - q[0]) if abs(p[0] - q[0]) < 2 else np.inf)
    with forced("sampled start"):
        found = sinkhorn(None, None, cost, 1.0)
    assert found.converged
    assert found.cost == approx(sinkhorn(None, None, cost.matrix(), 1.0).cost, rel=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_uneven_weights_take_about_as_few_streamed_passes_as_even_ones(seed):
    rng = np.random.default_rng(seed)
    cost = Points(*rng.random((2, 4000, 3)), "sqeuclidean")
    with storing(0):
        even, uneven = (
            sinkhorn(*np.minimum(counts, 3000), cost, 0.02, normalize=True).n_iter
            for counts in (np.ones((2, 4000)), rng.zipf(1.7, (2, 4000)))
        )
    assert uneven <= 1.5 * even


@pytest.mark.parametrize("seed", range(3))
def test_uneven_weights_on_long_tails_are_streamed_in_a_collection_too(seed):
    rng = np.random.default_rng(seed)
    (x, y), (a, b) = rng.standard_t(2, (2, 1500, 2)), rng.dirichlet(np.full(1500, 0.1), 2) + 1e-30
    cost = Points(x, y)
    found = sinkhorn(a, b, cost, 0.3)
    assert found.method == "streamed" != sinkhorn(None, None, cost, 0.3).method
    assert found.cost == approx(sinkhorn(a, b, cost.matrix(), 0.3).cost, rel=1e-4)
    metric = Sinkhorn("euclidean", reg=0.3)
    assert fastot.pairwise([(x, a)], [(y, b)], metric=metric)[0, 0] == metric((x, a), (y, b))
