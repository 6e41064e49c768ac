"""Where an input needs gradients, results carry them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastot import compat as ot

torch = pytest.importorskip("torch", reason="install fastot[torch] to test gradients")

TIGHT = {"stopThr": 1e-13}
LOSSES = {
    "emd2": lambda a, b, x, y: ot.emd2(a, b, ot.dist(x, y)),
    "emd2, rescaled": lambda a, b, x, y: ot.emd2(a, b * b, ot.dist(x, y), check_marginals=False),
    "emd2, columns": lambda a, b, x, y: sum(
        ot.emd2(a, torch.stack([b, b.flip(0)], 1), ot.dist(x, y))
    ),
    "emd": lambda a, b, x, y: (ot.emd([], [], M := ot.dist(x, y, "euclidean")) * M).sum(),
    "dist": lambda a, b, x, y: ot.dist(x, metric="cityblock").sum() + ot.dist(x, y, "cosine"),
    "sinkhorn": lambda a, b, x, y: ot.sinkhorn(a, b, ot.dist(x, y), 0.3, **TIGHT),
    "sinkhorn2": lambda a, b, x, y: ot.sinkhorn2(a, b, ot.dist(x, y), 0.3, **TIGHT),
    "sinkhorn2, columns": lambda a, b, x, y: ot.sinkhorn2(
        a, torch.stack([b, b.flip(0)], 1), ot.dist(x, y), 0.3, **TIGHT
    ),
    "divergence": lambda a, b, x, y: ot.bregman.empirical_sinkhorn_divergence(
        x, y, 0.3, a, b, **TIGHT
    ),
    "unbalanced": lambda a, b, x, y: ot.sinkhorn_unbalanced(
        a, b * b, ot.dist(x, y), 0.3, (1, 4), **TIGHT
    ),
    "unbalanced, entropy": lambda a, b, x, y: ot.sinkhorn_unbalanced2(
        a, b * b, ot.dist(x, y), 0.3, 1, reg_type="entropy", **TIGHT
    ),
    "unbalanced, total": lambda a, b, x, y: ot.sinkhorn_unbalanced2(
        a, b * b, ot.dist(x, y), 0.3, (np.inf, 1), reg_type="entropy", returnCost="total", **TIGHT
    ),
    "partial": lambda a, b, x, y: ot.partial.partial_wasserstein2(a, b + 0.1, ot.dist(x, y), 0.7),
    "partial, all": lambda a, b, x, y: ot.partial.partial_wasserstein2(a, b * b, ot.dist(x, y)),
    "emd2_1d": lambda a, b, x, y: ot.emd2_1d(x[:, 0], y[:, :1], a, b, "minkowski", 1.5),
    "wasserstein_1d": lambda a, b, x, y: ot.wasserstein_1d(x, y, a, b, p=3),
    "circle": lambda a, b, x, y: ot.wasserstein_circle(x, y, a, b, p=2),
    "sliced": lambda a, b, x, y: ot.sliced_wasserstein_distance(x, y, a, b, 5, seed=0),
    "solve": lambda a, b, x, y: ot.solve(ot.dist(x, y), a, b).value,
    "solve, KL": lambda a, b, x, y: (
        ot.solve(ot.dist(x, y), a * x[0, 0], b * x[0, 0], 0.3, tol=1e-13).value
    ),
    "solve_sample": lambda a, b, x, y: (
        ot.solve_sample(x, y, a, b, reg=0.3, reg_type="entropy", debias=True, tol=1e-13).value
    ),
}


def leaves(dtype=torch.float64):
    rng = np.random.default_rng(0)
    arrays = rng.random(4) + 0.2, rng.random(3) + 0.2, rng.random((4, 2)), rng.random((3, 2))
    return [torch.tensor(array, dtype=dtype, requires_grad=True) for array in arrays]


@pytest.mark.parametrize("name", LOSSES)
def test_against_finite_differences(name):
    def loss(a, b, x, y):
        return LOSSES[name](a / a.sum(), b / b.sum(), x, y)

    assert torch.autograd.gradcheck(loss, leaves())
    single = loss(*leaves(torch.float32))
    assert single.dtype == torch.float32
    assert_allclose(single.detach(), loss(*leaves()).detach(), atol=1e-5)


def test_a_gradient_is_pots():
    pot = pytest.importorskip("ot")
    found = []
    for module in (ot, pot):
        _, _, x, y = leaves()
        M = module.dist(x, y)
        a, b = module.unif(4, type_as=M), module.unif(3, type_as=M)
        (module.emd2(a, b, M) + module.sinkhorn2(a, b, M, M.detach().max() / 2)).backward()
        found.append(x.grad)
    assert_allclose(*found, atol=1e-7)


def test_the_usual_minibatch_loss_with_and_without_gradients():
    _, _, x, y = leaves(torch.float32)

    def loss():
        M = ot.dist(x[:3], y)
        M /= M.max().item()
        return (ot.emd(u := torch.full((3,), 1 / 3), u, M.detach()) * M).sum()

    loss().backward()
    with torch.no_grad():
        assert loss().item() > 0 and x.grad.abs().sum() > 0


@pytest.mark.parametrize("both", [False, True])
@pytest.mark.parametrize("name", ["emd2", "sinkhorn2", "solve", "wasserstein_1d", "gromov"])
def test_a_step_keeps_the_masses_equal(name, both):
    a, b, x, y = (leaf.detach() for leaf in leaves())
    a, b = (a / a.sum()).requires_grad_(), (b / b.sum()).requires_grad_(both)
    gromov = {"gromov": lambda *_: ot.gromov_wasserstein2(ot.dist(x), ot.dist(y), a, b)}
    (LOSSES | gromov)[name](a, b, x, y).sum().backward()
    assert a.grad.abs().max() > 1e-3
    assert a.grad.sum().item() == pytest.approx(b.grad.sum().item() if both else 0, abs=1e-12)


def test_the_gradient_for_weights_is_centred():
    a = torch.tensor([0.3, 0.7], requires_grad=True)
    ot.emd2(a, torch.tensor([0.6, 0.4]), 1 - torch.eye(2)).backward()
    assert a.grad.tolist() == [-0.5, 0.5]


@pytest.mark.parametrize("n", [6, 7, 300])
def test_weights_that_are_rounded(n):
    M, even = torch.ones(n, 4), torch.full((4,), 0.25)
    coarse = torch.full((n,), 1 / n, dtype=torch.bfloat16)
    assert ot.emd2(coarse, even, M).item() == pytest.approx(1, abs=0.005)
    assert ot.sinkhorn2(coarse.requires_grad_(), even, M, 1).item() == pytest.approx(1, abs=0.005)
    assert ot.emd(np.full(n, 1 / n).round(6), [], M.numpy()).sum() == pytest.approx(1, abs=2e-4)
    with pytest.raises(ValueError, match="mass"):
        ot.emd(np.full(n, 1.002 / n).round(6), [], M.numpy())


def test_the_scalings_of_a_barycenter_give_its_plans():
    images = np.random.default_rng(0).dirichlet(np.ones(12), 2).reshape(2, 3, 4) * 3
    mean, log = ot.bregman.convolutional_barycenter2d(images, 0.1, stopThr=1e-10, log=True)
    kernel = np.exp(-ot.dist(np.indices((3, 4)).reshape(2, -1).T / [2, 3]) / 0.1)
    for image, U, V in zip(images, log["U"], log["V"], strict=True):
        plan = U.reshape(-1, 1) * kernel * V.ravel()
        assert_allclose([plan.sum(1), plan.sum(0)], [image.ravel(), mean.ravel()], atol=1e-8)


@pytest.mark.parametrize(
    "call",
    [
        lambda a, x: ot.dist(x, metric="canberra"),
        lambda a, x: ot.sinkhorn2([], [], M := ot.dist(x), M.max()),
        lambda a, x: ot.emd(a, a.flip(0), ot.dist(x))[0, 0].backward(),
        lambda a, x: ot.emd_1d(x[:, 0], x[:, 1], a, a),
        lambda a, x: ot.barycenter(a[:, None], ot.dist(x), 1.0),
        lambda a, x: ot.lp.free_support_barycenter([x], [a.detach()], x.detach()),
    ],
)
def test_a_missing_gradient_is_refused(call):
    a, _, x, _ = leaves()
    with pytest.raises(NotImplementedError, match="detach"):
        call(a, x)


@pytest.mark.parametrize(
    "call",
    [ot.emd, ot.partial.partial_wasserstein, lambda a, b, M: ot.solve(M, a, b).plan],
)
def test_an_exact_plan_is_a_constant_as_in_pot(call):
    M = torch.tensor([[1.0, 0], [0, 1]], requires_grad=True)
    assert call([], [], M).numpy().tolist() == [[0, 0.5], [0.5, 0]]


@pytest.mark.parametrize("unused", [1e3, 1e12, 1e30])
def test_a_huge_factor_of_an_unused_move_changes_no_gradient(unused):
    rng = np.random.default_rng(0)
    x = np.r_[rng.normal(size=3), rng.normal(size=3) + 12, rng.normal(size=3) + 24][:, None]
    M, G = ot.dist(x, x + 0.1), rng.random((9, 9))

    def slopes(corner):
        G[0, -1], a = corner, torch.full((9,), 1 / 9, dtype=torch.float64, requires_grad=True)
        (ot.sinkhorn(a, [], M, 1.0) * torch.tensor(G)).sum().backward()
        return a.grad

    assert_allclose(slopes(unused), slopes(0.0), atol=1e-7)


def test_one_dear_source_does_not_end_the_linear_solve(monkeypatch):
    """A constant in a row changes no plan, and so no gradient of the cost."""
    monkeypatch.setattr("fastot._gradients.adjoint._DIRECT_BINS", 0)
    M = torch.tensor(np.random.default_rng(0).integers(64, size=(30, 30)) / 64, requires_grad=True)
    plain, dear = (
        torch.autograd.grad(ot.sinkhorn2([], [], own, 0.1, stopThr=1e-7), M)[0]
        for own in (M, M + 2.0**26 * torch.eye(30)[:, :1])
    )
    assert_allclose(dear, plain, atol=1e-6)
