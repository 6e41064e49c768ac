"""Gradients for weights where the potentials are ambiguous: empty bins, and separate clusters."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import fastot
from fastot import EMD, Grid, Sinkhorn, Sliced, compat
from tests.naive.transport import precise_potentials

torch = pytest.importorskip("torch")
ft = pytest.importorskip("fastot.torch")

SQUARES = Grid(4, "sqeuclidean")


def gradients(loss, a, b):
    leaves = [torch.tensor(side, dtype=torch.float64, requires_grad=True) for side in (a, b)]
    loss(*leaves).sum().backward()
    return [leaf.grad.numpy() for leaf in leaves]


def by_metric(metric):
    return lambda a, b: ft.paired(a[None], b[None], metric=metric)


@pytest.mark.parametrize("cost", [SQUARES, SQUARES.matrix()])
def test_an_empty_bin_has_the_same_gradient_on_either_side(cost):
    t, p, loss = [0.4, 0.6, 0, 0], [0.7, 0.3, 0, 0], by_metric(EMD(cost))
    assert gradients(loss, t, p)[1] == pytest.approx([0.3, -0.7, 0.3, 3.3])
    assert gradients(loss, p, t)[0] == pytest.approx([0.3, -0.7, 0.3, 3.3])
    for found in gradients(loss, [1, 0, 0, 0], [1, 0, 0, 0]):
        assert found == pytest.approx([0, 1, 4, 9])


def exact_losses(rng):
    image, line = Grid((3, 4), "sqeuclidean"), Grid(12, "sqeuclidean")
    costs = torch.tensor(rng.random((12, 12)))
    return {
        "image": by_metric(EMD(image)),
        "line": by_metric(EMD(line)),
        "cityblock line": by_metric(EMD(Grid(12))),
        "array": by_metric(EMD(costs.numpy())),
        "part": by_metric(EMD(image, mass=0.63)),
        "part of counts": by_metric(EMD(image, mass=2, normalize=False)),
        "sliced": by_metric(Sliced(image, n_projections=5)),
        "solve": lambda a, b: ft.solve(a, b, costs, normalize=True),
        "solve a part": lambda a, b: ft.solve(a, b, costs, mass=2.0),
        "batch": lambda a, b: ft.solve(a[None], b[None], costs[None], normalize=True),
        "emd2": lambda a, b: compat.emd2(a / a.sum(), b / b.sum(), costs.requires_grad_()),
    }


def assert_one_sided(loss, sides, step, tolerance):
    found, value = gradients(loss, *sides), loss(*map(torch.tensor, sides)).sum().item()
    for side, place in zip(*np.nonzero(sides == 0), strict=True):
        more = sides.copy()
        more[side, place] = step
        slope = (loss(*map(torch.tensor, more)).sum().item() - value) / step
        assert found[side][place] == pytest.approx(slope, abs=tolerance, rel=tolerance)


@pytest.mark.parametrize("kind", ["reals", "counts", "the same"])
@pytest.mark.parametrize("name", exact_losses(np.random.default_rng(0)))
def test_empty_bins_get_the_one_sided_derivative(name, kind):
    for seed in range(8):
        rng = np.random.default_rng(seed)
        sides = rng.random((2, 12)) + 0.5 if kind == "reals" else rng.integers(1, 3, (2, 12)) + 0.0
        for side in sides:
            side[rng.permutation(12)[:7]] = 0
        if kind == "the same":
            sides[1] = sides[0]
        assert_one_sided(exact_losses(rng)[name], sides, 1e-7, 1e-5)


@pytest.mark.parametrize("options", [{}, {"debias": True}, {"unbalanced": 3.0}], ids=str)
@pytest.mark.parametrize("seed", range(3))
def test_entropic_empty_bins(seed, options):
    rng = np.random.default_rng(seed)
    sides = rng.random((2, 12)) * (rng.random((2, 12)) < 0.6)
    metric = Sinkhorn(Grid((3, 4), "sqeuclidean"), 3.0, tol=1e-13, **options)
    assert_one_sided(by_metric(metric), sides, 1e-7, 1e-3)


def by_weights(x, y, a, metric):
    x, y = torch.tensor(x), torch.tensor(y)
    return gradients(lambda a, b: ft.paired([(x, a)], [(y, b)], metric=metric), a, a)[0]


def test_an_outlying_pair_of_points():
    rng = np.random.default_rng(4)
    x = rng.normal(size=(64, 2))
    y, metric = x + 0.05 * rng.normal(size=(64, 2)), Sinkhorn("sqeuclidean", 0.05, debias=True)
    assert by_weights(x, y, np.full(64, 1 / 64), metric)[12] == pytest.approx(-0.0322221, abs=1e-7)


@pytest.mark.parametrize("seed", [*range(10, 22), 27, 51, 53, 77])
def test_near_identical_clouds_at_the_default_tol(seed):
    rng = np.random.default_rng(seed)
    n, axes = rng.integers(6, 15), rng.choice([1, 2, 3, 8])
    x = rng.normal(size=(n, axes))
    y = x + rng.choice([0.01, 0.05, 0.3]) * rng.normal(size=x.shape)
    costs = cdist(x, y, "sqeuclidean")
    reg = np.median(costs) * 10 ** rng.uniform(-2.3, -1)
    a = np.full(n, 1 / n) if seed % 2 else rng.dirichlet(np.full(n, 5))
    start = fastot.sinkhorn(a, a, costs, reg, tol=1e-12).potentials[1]
    f, _, of_cost, _ = precise_potentials(a, a, costs, reg, start, 250)
    own = precise_potentials(a, a, cdist(x, x, "sqeuclidean"), reg, np.zeros(n), 250)
    for debias, wanted in (True, f - (own[0] + own[1]) / 2), (False, of_cost):
        found = by_weights(x, y, a, Sinkhorn("sqeuclidean", reg, debias=debias))
        wanted = wanted - wanted @ a
        assert np.linalg.norm(found - wanted) < 1e-4 * np.linalg.norm(wanted)


@pytest.mark.parametrize(("axes", "share"), [(2, 1e-3), (30, 0.01)])
def test_many_clusters_give_the_same_gradient_in_any_order(axes, share):
    rng = np.random.default_rng(axes)
    x, a = rng.normal(size=(300, axes)), np.full(300, 1 / 300)
    y, order = x + 0.02 * rng.normal(size=x.shape), rng.permutation(300)
    metric = Sinkhorn("sqeuclidean", 2 * axes * share, debias=True)
    found = by_weights(x, y, a, metric)
    np.testing.assert_allclose(
        by_weights(x[order], y[::-1].copy(), a, metric), found[order], atol=1e-7
    )


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "loss",
    [
        lambda a, b: ft.paired(a[None], b[None], metric=EMD(SQUARES)),
        lambda a, b: ft.paired([a], [b], metric=Sinkhorn("euclidean", 1.0)),
        lambda a, b: ft.solve(a, b, SQUARES.matrix(), 1.0),
        lambda a, b: compat.emd2(a, b, SQUARES.matrix()),
        lambda a, b: compat.dist(a[:, None], b[:, None]),
    ],
)
def test_forward_mode_raises(loss):
    a = torch.tensor([0.1, 0.2, 0.3, 0.4], dtype=torch.float64)
    forward = torch.autograd.forward_ad
    with pytest.raises(NotImplementedError, match="forward-mode"), forward.dual_level():
        loss(forward.make_dual(a, torch.ones_like(a)), a.flip(0))


def test_half_precision_never_overflows_silently():
    x, metric = torch.zeros(1, 3, 2, dtype=torch.float16), EMD("sqeuclidean")
    with torch.autocast("cpu", torch.float16):
        value = ft.paired(x.requires_grad_(), x.detach() + 256, metric=metric)
    assert value.dtype == torch.float32 and value.item() == 2 * 256**2
    with pytest.raises(ValueError, match="overflows torch.float16"):
        ft.paired(x, x.detach() + 256, metric=metric)


@pytest.mark.parametrize("seed", range(4))
def test_empty_bins_under_gromov_wasserstein(seed):
    rng = np.random.default_rng(seed)
    C1, C2 = (torch.tensor(cdist(x, x)) for x in rng.normal(size=(2, 7, 2)))
    sides = (rng.random((2, 7)) + 0.5) * [[1, 1, 1, 1, 1, 0, 0], [0, 1, 1, 1, 0, 1, 1]]

    def loss(a, b):
        return torch.as_tensor(compat.gromov_wasserstein2(C1, C2, a / a.sum(), b / b.sum()))

    assert_one_sided(loss, sides, 1e-7, 1e-4)
