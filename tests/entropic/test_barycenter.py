import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy.sparse import csr_array

import fastot
from bench.census import grids
from tests.interrupt import assert_interruptible
from tests.naive.family import bregman_barycenter

LINE = fastot.Grid(12, "sqeuclidean")


def histograms(count, shape, seed=0, empty=0.3):
    rng = np.random.default_rng(seed)
    items = rng.random((count, np.prod(shape)))
    items[:, 1:] *= rng.random(items[:, 1:].shape) >= empty
    return items.reshape(count, *shape)


@pytest.mark.parametrize("debias", [False, True])
@pytest.mark.parametrize(
    "cost",
    [
        fastot.Grid((4, 5), "sqeuclidean", (1, 0.8)),
        fastot.Grid((2, 2, 5), "cityblock"),
        fastot.Grid((4, 5)),
        fastot.Points(3 * np.random.default_rng(0).normal(size=(20, 3))),
    ],
)
def test_agrees_with_plain_projections(cost, debias):
    items, weights = histograms(3, (20,)), np.array([0.2, 0.5, 0.3])
    found = fastot.barycenter(items, cost, 0.5, weights=weights, debias=debias, tol=1e-11)
    wanted = bregman_barycenter(items, cost.matrix(), 0.5, weights, debias)
    np.testing.assert_allclose(found, wanted, atol=1e-8)


def test_an_asymmetric_cost_runs_from_the_barycenter_to_the_items():
    items, costs = histograms(2, (19,)), np.random.default_rng(1).normal(size=(19, 19))
    costs[costs > 1] = np.inf
    found = fastot.barycenter(items, costs, 0.3, debias=False, tol=1e-11)
    wanted = bregman_barycenter(items, costs, 0.3, np.full(2, 0.5), False)
    np.testing.assert_allclose(found, wanted, atol=1e-9)
    with pytest.raises(ValueError, match="symmetric"):
        fastot.barycenter(items, costs, 0.3)


def test_the_debiased_one_minimises_the_divergence():
    items, metric = histograms(3, (12,), empty=0), fastot.Sinkhorn(LINE, 0.7, debias=True, tol=1e-9)
    best = fastot.barycenter(items, LINE, 0.7, tol=1e-9)
    others = best * np.random.default_rng(0).uniform(0.98, 1.02, (30, 12))
    losses = fastot.pairwise(np.vstack([best, others]), items, metric=metric).sum(axis=1)
    assert losses.argmin() == 0


@pytest.mark.parametrize("reg", [1e-3, 0.1])
@pytest.mark.parametrize("t", [0, 0.25, 0.5, 1])
def test_two_items_interpolate_even_where_the_kernel_underflows(reg, t):
    def blob(row, column):
        image = np.zeros((40, 30))
        image[row : row + 2, column : column + 3] = np.arange(1, 7).reshape(2, 3) / 21
        return image

    ends, grid = [blob(1, 2), 5 * blob(33, 26)], fastot.Grid((40, 30), "sqeuclidean")
    found = fastot.barycenter(ends, grid, reg, weights=(1 - t, t))
    np.testing.assert_allclose(found, blob(1 + int(32 * t), 2 + int(24 * t)), atol=1e-3)


@pytest.mark.parametrize("reg", [1, 3])
@pytest.mark.parametrize("seed", range(10))
def test_debiasing_does_not_circle_on_spiky_items(seed, reg):
    items = np.random.default_rng(seed).random((3, 60)) ** 8
    found = fastot.barycenter(items, fastot.Grid(60, "sqeuclidean"), reg)  # A warning would raise.
    assert found @ np.arange(60) == pytest.approx(
        np.mean(items @ np.arange(60) / items.sum(axis=1)), abs=0.5
    )


@given(st.integers(0, 999), st.floats(-3.5, 3), st.booleans(), st.sampled_from([1e-120, 1, 1e120]))
@example(130, -2.0, True, 1)
@example(134, -2.0, True, 1)
def test_converges_at_any_reg_and_scale(seed, exponent, debias, scale):
    items = histograms(1 + seed % 4, (3, 5), seed, empty=seed % 3 / 2.5) ** (1 + seed % 2 * 20)
    grid, reg = fastot.Grid((3, 5), "cityblock"), 3 * 10**exponent
    debias = debias and exponent < 0
    found = fastot.barycenter(items, grid.replace(spacing=scale), reg * scale, debias=debias)
    assert found.shape == (3, 5) and found.min() >= 0 and found.sum() == pytest.approx(1)
    wanted = fastot.barycenter(items.reshape(-1, 15), grid.matrix(), reg, debias=debias)
    assert np.abs(found.ravel() - wanted).sum() < 1e-2


@pytest.mark.parametrize("reg", [4, 10, 20])
@pytest.mark.parametrize("way", [0, 3])
def test_shifted_copies_of_a_digit_give_the_middle_one(mnist, way, reg):
    digit = np.pad(mnist[0][0].reshape(28, 28) / mnist[0][0].sum(), way)
    items = [np.roll(digit, (step, step), (0, 1)) for step in (-way, way)]
    found = fastot.barycenter(items, fastot.Grid(digit.shape, "sqeuclidean"), reg)
    assert np.abs(found - digit).sum() < 1e-3


@pytest.mark.parametrize("share", [0.01, 0.1, 1])
@pytest.mark.parametrize("metric", ["sqeuclidean", "euclidean"])
@pytest.mark.parametrize("axes", [1, 2, 10])
def test_copies_on_scattered_bins_give_the_item(axes, metric, share):
    rng = np.random.default_rng(axes)
    bins, item = (
        fastot.Points(rng.normal(size=(150, axes)), metric=metric),
        histograms(1, (150,))[0],
    )
    found = fastot.barycenter([item, item], bins, share * np.median(bins.matrix()))
    assert np.abs(found - item / item.sum()).sum() < 0.01


def test_a_wide_reg_fills_bins_that_a_sharp_one_leaves_empty():
    items, metric = np.eye(12)[[1, 10]] + np.eye(12)[[2, 5]], fastot.Sinkhorn(LINE, 9, debias=True)
    found = fastot.barycenter(items, LINE, 9)
    twin = bregman_barycenter(items, LINE.matrix(), 9, np.full(2, 0.5), True)
    losses = fastot.pairwise([found, twin], items, metric=metric).sum(axis=1)
    assert losses[0] <= losses[1] + 1e-4


@pytest.mark.parametrize("debias", [False, True])
@pytest.mark.parametrize("n", [500, 1000, 2000])
def test_long_lines_take_few_sweeps(n, debias):
    samples = np.random.default_rng(n).normal([[-1], [0], [2]], 0.5, (3, 10 * n))
    items = [np.histogram(own, n, (-4, 4))[0] for own in samples]
    line = fastot.Grid(n, "sqeuclidean")
    found = fastot.barycenter(items, line, 1, debias=debias, max_iter=1000)
    by_quantiles = np.histogram(np.sort(samples).mean(axis=0), n, (-4, 4))[0]
    assert fastot.EMD(line)(found, by_quantiles) < 1


@pytest.mark.parametrize("seed", [3004200, 4001608])
def test_lines_that_need_much_momentum_and_little(seed):
    verdict = grids.examine("barycenters", seed, 2000)
    assert not verdict.failure and verdict.sweeps < 12_000


def test_forbidden_moves():
    costs = np.where(fastot.Grid(7).matrix() > 2, np.inf, 0.0)
    found = fastot.barycenter(np.eye(7)[[0, 3]], costs, 1.0, debias=False)
    np.testing.assert_allclose(found, [0, 0.5, 0.5, 0, 0, 0, 0], atol=1e-9)
    with pytest.raises(fastot.InfeasibleError):
        fastot.barycenter(np.eye(7)[[0, 6]], costs, 1.0)


def test_kinds_of_input_and_threads_change_no_bit():
    items, grid = histograms(9, (33, 31)), fastot.Grid((33, 31), "sqeuclidean")
    one = fastot.barycenter(items, grid, 1.0, tol=1e-3, n_jobs=1)
    rows = csr_array(items.reshape(9, -1))
    assert np.array_equal(fastot.barycenter(rows, grid, 1.0, tol=1e-3, n_jobs=2), one.ravel())


def test_falling_short_warns_once_and_progress_shows(capsys):
    with pytest.warns(fastot.ConvergenceWarning, match="3 sweeps") as caught:
        fastot.barycenter(histograms(2, (12,)), LINE, 0.5, max_iter=3, progress=True)
    assert len(caught) == 1 and "3sweep" in capsys.readouterr().err


def test_ctrl_c():
    items, grid = histograms(4, (300, 300)), fastot.Grid((300, 300), "sqeuclidean")
    fastot.barycenter(histograms(2, (12,)), LINE, 0.5)
    assert_interruptible(lambda: fastot.barycenter(items, grid, 0.1, tol=1e-12, n_jobs=1))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"weights": [1, -1]}, r"weights\[1\]"),
        ({"weights": [0, 0]}, "weights is all zeros"),
        ({"weights": [1]}, "X has 2 items"),
        ({"X": np.zeros((2, 12))}, r"X\[0\] is all zeros"),
        ({"X": np.ones((0, 12))}, "no items"),
        ({"X": np.ones((2, 11))}, "each item of X"),
        ({"cost": np.ones((12, 3))}, "square"),
        ({"reg": 0}, "reg"),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises(ValueError, match=message):
        fastot.barycenter(**{"X": np.ones((2, 12)), "cost": LINE, "reg": 1.0} | changes)


def test_a_kernel_that_cannot_fit_is_refused():
    with pytest.raises(MemoryError, match="sqeuclidean"):
        fastot.barycenter(np.ones((2, 700, 700)), fastot.Grid((700, 700)), 1.0)
