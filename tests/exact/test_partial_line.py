"""Partial transport on a line and on a circle."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastot import Distance, Points, emd
from tests.methods import forced
from tests.untidy.checks import assert_exact

seeds, sizes = st.integers(0, 2**32), st.integers(1, 50)
powers, shares = st.sampled_from([1, 1.5, 2]), st.sampled_from([0.013, 0.5, 0.8, 1])


def tied_line(rng, n, m, power):
    x, y = (np.round(rng.normal(size=size), rng.choice([0, 1, 9])) for size in (n, m))
    return Points(x, y + rng.choice([0, 1, 9]), Distance(power=power))


@given(seeds, sizes, sizes, powers, shares)
def test_equal_weights(seed, n, m, power, share):
    cost, a, b = tied_line(np.random.default_rng(seed), n, m, power), np.ones(n), np.ones(m)
    with forced("nested"):
        result = emd(a, b, cost, mass=share * min(n, m))
    assert result.method == "nested"
    assert_exact(result, a, b, cost.matrix(), share * min(n, m))


@given(seeds, sizes, sizes, powers, shares)
def test_whole_weights_get_a_whole_plan(seed, n, m, power, share):
    rng = np.random.default_rng(seed)
    a, b = (1.0 * rng.integers(1, 5, size) for size in (n, m))
    cost, mass = tied_line(rng, n, m, power), np.ceil(share * min(a.sum(), b.sum()))
    with forced("level sets"):
        result = emd(a, b, cost, mass=mass)
    assert_exact(result, a, b, cost.matrix(), mass)
    assert np.abs(result.plan - result.plan.round()).max() < 1e-9


@pytest.mark.parametrize("period", [None, 5])
@given(seeds, sizes, sizes, powers, shares)
def test_any_weights(period, seed, n, m, power, share):
    rng = np.random.default_rng(seed)
    (x, y), (a, b) = (np.split(draw(size=n + m), [n]) for draw in (rng.normal, rng.lognormal))
    cost, mass = Points(x, y + 1, Distance(power=power, period=period)), min(a.sum(), b.sum())
    with forced("level sets"):
        result = emd(a, b, cost, mass=share * mass)
    assert result.method == "level sets"
    assert_exact(result, a, b, cost.matrix(), share * mass)


@pytest.mark.parametrize("period", [None, 2 * np.pi])
@pytest.mark.parametrize("power", [1, 2])
@pytest.mark.parametrize("shift", [0, 1])
def test_a_long_line_with_one_value_fewer(period, power, shift):
    x, y = np.random.default_rng(0).normal(size=(2, 20_000))
    cost = Points(x, y[1:] + shift, Distance(power=power, period=period))
    result = emd(None, None, cost, mass=0.9)
    assert result.method == "level sets" and result.gap < 1e-9
    assert result.marginals[0].sum() == pytest.approx(0.9, rel=1e-13)


def test_fill_values_that_just_need_not_move_stay():
    x, y = np.random.default_rng(0).normal(size=(2, 1000))
    x[:100] = 1e20
    result = emd(None, None, Points(x, y[1:]), mass=0.9)
    assert result.cost == pytest.approx(
        emd(np.ones(900) / 1000, None, Points(x[100:], y[1:]), mass=0.9).cost
    )
