import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

import fastot
from bench.census import grids
from tests.interrupt import assert_interruptible
from tests.naive.family import bregman_barycenter, least_mean_cost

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
    found = fastot.barycenter(items, cost, 0.4, weights=weights, debias=debias, tol=1e-11)
    wanted = bregman_barycenter(items, cost.matrix(), 0.4, weights, debias)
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


@pytest.mark.parametrize("reg", [None, 0.1])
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
    found = fastot.barycenter(items, grid.replace(spacing=scale), reg * scale, debias=debias)
    assert found.shape == (3, 5) and found.min() >= 0 and found.sum() == pytest.approx(1)
    wanted = fastot.barycenter(items.reshape(-1, 15), grid.matrix(), reg, debias=debias)
    assert np.abs(found.ravel() - wanted).sum() < 1e-2


@pytest.mark.parametrize("reg", [None, 0.2])
@pytest.mark.parametrize("way", [0, 3])
def test_shifted_copies_of_a_digit_give_the_middle_one(mnist, way, reg):
    digit = np.pad(mnist[0][0].reshape(28, 28) / mnist[0][0].sum(), way)
    items = [np.roll(digit, (step, step), (0, 1)) for step in (-way, way)]
    found = fastot.barycenter(items, fastot.Grid(digit.shape, "sqeuclidean"), reg)
    assert np.abs(found - digit).sum() < 1e-3


@pytest.mark.parametrize("metric", ["sqeuclidean", "euclidean"])
@pytest.mark.parametrize("axes", [1, 2, 10])
def test_copies_on_scattered_bins_give_the_item(axes, metric):
    rng = np.random.default_rng(axes)
    bins, item = (
        fastot.Points(rng.normal(size=(150, axes)), metric=metric),
        histograms(1, (150,))[0],
    )
    found = fastot.barycenter([item, item], bins)
    assert np.abs(found - item / item.sum()).sum() < 0.01


def mean_cost(histogram, items, cost):
    return fastot.pairwise([histogram], items, metric=fastot.EMD(cost)).mean()


def assert_sharp_and_smooth(items, grid):
    """At any wide reg it is the default, and about as near to the items as a much finer one."""
    found = fastot.barycenter(items, grid)
    assert np.array_equal(fastot.barycenter(items, grid, 32), found)
    finer = fastot.barycenter(items, grid, 0.25, tol=1e-4)
    assert mean_cost(found, items, grid) < 1.003 * mean_cost(finer, items, grid)
    roughness = [np.abs(np.diff(image)).sum() / image.sum() for image in (found, *items)]
    assert roughness[0] < 1.2 * max(roughness[1:])


def test_photographs_give_a_photograph():
    data = pytest.importorskip("skimage.data")
    photos = [data.camera(), data.astronaut().mean(axis=2)]
    items = [photo.reshape(32, 16, 32, 16).mean(axis=(1, 3)) for photo in photos]
    assert_sharp_and_smooth(items, fastot.Grid((32, 32), "sqeuclidean"))


def test_threes_give_a_three(mnist):
    threes = mnist[0][mnist[1] == 3][:16].reshape(-1, 28, 28).astype(float)
    assert_sharp_and_smooth(threes, fastot.Grid((28, 28), "sqeuclidean"))


def _line(n):
    return np.arange(n, dtype=float)[:, None]


def _path(n):
    return csr_array(np.eye(n, k=1))


SQUARES = cdist(_line(24), _line(24), "sqeuclidean")


@pytest.mark.parametrize(
    ("cost", "step"),
    [
        (fastot.Grid((4, 6), "sqeuclidean", (3, 2)), 4),
        (fastot.Grid((2, 3, 4)), 1),
        (fastot.Grid(24, fastot.Distance(power=5), 2), 32),
        (fastot.Grid(24, fastot.Distance(period=24)), 1),
        (fastot.Points(_line(12).repeat(2, axis=0)), 1),
        (fastot.Points(np.vstack([_line(23), [[1e3]]]), metric="sqeuclidean"), 1),
        (SQUARES * 1e-200, 1e-200),
        (SQUARES + _line(24) + _line(24).T, 1),
        (np.where(SQUARES > 100, np.inf, SQUARES), 1),
        (fastot.Graph(5 * _path(24)), 5),
        (fastot.Moves(csr_array(np.where(SQUARES > 100, 0, SQUARES + 1))), 1),
    ],
)
def test_the_default_reg_is_three_quarters_of_a_step(cost, step):
    items = histograms(2, (24,), empty=0)
    for debias, reg in (False, 0.75 * step), (True, 0.75 * step), (True, 1e3 * step):
        found = fastot.barycenter(items, cost, debias=debias)
        np.testing.assert_allclose(found, fastot.barycenter(items, cost, reg, debias=debias), 1e-9)
    assert np.abs(found - fastot.barycenter(items, cost, 0.5 * step)).sum() > 1e-3


def _uneven_costs(rng):
    x, noise = rng.normal(size=(2, 32, 2))
    yield "scattered line", fastot.Points(rng.standard_cauchy((32, 1)), metric="sqeuclidean")
    yield "dense half", fastot.Points(x * np.repeat([[0.01], [1]], 16, 0), metric="sqeuclidean")
    yield "pairs", fastot.Points(x[:16].repeat(2, 0) + 1e-4 * noise, metric="sqeuclidean")
    yield "two places", fastot.Points(x[:2].repeat(16, 0) + 1e-9 * noise, metric="sqeuclidean")
    yield "thin grid", fastot.Grid((4, 8), "sqeuclidean", (1, 1e-7))
    yield "many axes", fastot.Points(rng.normal(size=(32, 300)))
    yield "one price", 1 - np.eye(32)
    yield "uneven path", fastot.Graph(_path(32) * rng.lognormal(0, 2, 32))


@pytest.mark.parametrize("seed", range(3))
def test_it_is_a_good_average_on_uneven_bins(seed):
    items = histograms(3, (32,), seed) ** 4
    for name, cost in _uneven_costs(np.random.default_rng(seed)):
        least = least_mean_cost(items, cost if isinstance(cost, np.ndarray) else cost.matrix())
        assert mean_cost(fastot.barycenter(items, cost), items, cost) < 1.03 * least, name


@pytest.mark.parametrize("seed", range(3))
def test_sweeps_do_not_circle_on_a_scattered_line(seed):
    rng = np.random.default_rng(seed)
    bins = fastot.Points(rng.random((100, 1)), metric="sqeuclidean")
    items = rng.random((3, 100)) ** 3
    found, on_array = (fastot.barycenter(items, c, max_iter=10_000) for c in (bins, bins.matrix()))
    assert np.abs(found - on_array).sum() < 1e-3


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
        fastot.barycenter(np.eye(7)[[0, 6]], costs)
    with pytest.raises(ValueError, match="bin 0; put zeros on its diagonal"):
        fastot.barycenter(np.ones((2, 7)), fastot.Moves(_path(7) + _path(7).T))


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
