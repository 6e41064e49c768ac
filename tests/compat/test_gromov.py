import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastot import compat, gromov

ot = pytest.importorskip("ot")

rng = np.random.default_rng(0)
C1, C2 = (compat.dist(rng.random((n, 2)), metric="euclidean") for n in (9, 7))
M, p, q = rng.random((9, 7)), rng.dirichlet(np.ones(9)), rng.dirichlet(np.ones(7))
CALLS = {
    "gromov_wasserstein": ((C1, C2, p, q), {}),
    "fused_gromov_wasserstein": ((M, C1, C2, p), {"alpha": 0.8}),
    "entropic_gromov_wasserstein": ((C1, C2, p, q), {"epsilon": 0.05}),
    "entropic_fused_gromov_wasserstein": ((M, C1, C2, p, q), {"epsilon": 0.05, "alpha": 0.8}),
    "partial_gromov_wasserstein": ((C1, C2, p, q), {"m": 0.7}),
    "partial_fused_gromov_wasserstein": ((M, C1, C2, p, 2 * q), {"alpha": 0.8, "m": 0.9}),
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("form", ["", "2"])
def test_against_pot(name, form):
    arguments, options = CALLS[name]
    ours, theirs = (getattr(lib.gromov, name + form) for lib in (compat, ot))
    assert_allclose(ours(*arguments, **options), theirs(*arguments, **options), atol=1e-7)
    logs = [call(*arguments, **options, log=True)[1] for call in (ours, theirs)]
    for key in logs[1].keys() & {
        "T",
        "lin_loss",
        "quad_loss",
        *(k for k in logs[1] if "dist" in k),
    }:
        assert_allclose(logs[0][key], logs[1][key], atol=1e-7)


def test_gradients():
    torch = pytest.importorskip("torch", reason="install fastot[torch] to test gradients")

    def value(M, C1, C2, p, q):
        return compat.fused_gromov_wasserstein2(M, C1, C2, p / p.sum(), q / q.sum(), alpha=0.8)

    assert torch.autograd.gradcheck(
        value, [torch.tensor(x, requires_grad=True) for x in (M, C1, C2, p, q)]
    )
    assert torch.autograd.gradcheck(
        lambda *costs: compat.gromov.partial_fused_gromov_wasserstein2(*costs, p, q, 0.6),
        [torch.tensor(x, requires_grad=True) for x in (M, C1, C2)],
    )


def test_the_start_is_pots():
    gains = []
    for x, y in np.random.default_rng(0).random((10, 2, 12, 2)):
        A, B = compat.dist(x), compat.dist(y)
        value = compat.gromov_wasserstein2(A, B)
        assert value == pytest.approx(ot.gromov_wasserstein2(A, B))
        gains.append(value - gromov(None, None, A, B).cost)
    assert max(gains) > 1e-3


@pytest.mark.parametrize(
    "call",
    [
        lambda: compat.gromov_wasserstein(C1, C2, loss_fun="kl_loss"),
        lambda: compat.gromov.entropic_gromov_wasserstein(C1, C2, solver="PPA"),
    ],
)
def test_an_option_that_cannot_be_honoured_raises(call):
    with pytest.raises(NotImplementedError, match="cannot honour"):
        call()


@pytest.mark.parametrize("alpha", [0.0, 1e-9, 0.5, 1.0])
@pytest.mark.parametrize("name", ["fused_gromov_wasserstein2", "partial_fused_gromov_wasserstein2"])
def test_the_gradient_for_alpha(name, alpha):
    torch = pytest.importorskip("torch", reason="install fastot[torch] to test gradients")
    call, A = getattr(compat.gromov, name), 1 - np.eye(2)
    share = torch.tensor(alpha, dtype=torch.float64, requires_grad=True)
    value, log = call(M, C1, C2, p, q, alpha=share, log=True)
    plan, squares = log["T"].numpy(), (C1[:, None, :, None] - C2[None, :, None]) ** 2
    terms = (plan * M).sum(), np.einsum("ijkl,ij,kl", squares, plan, plan)
    found = (
        torch.autograd.grad(log[key], share, retain_graph=True)[0]
        for key in ("lin_loss", "quad_loss")
    )
    assert_allclose(list(found), [-terms[0], terms[1]])
    assert_allclose(torch.autograd.grad(value, share)[0], terms[1] - terms[0])
    if alpha == 0.5:
        call([[1, 3], [3, 1]], A, 3 * A, alpha=share).backward()
        assert share.grad.item() == pytest.approx(1)


@pytest.mark.parametrize("name", [name for name in CALLS if "entropic" in name])
@pytest.mark.parametrize("G0", [np.full((9, 7), 0.05), np.eye(9, 7) / 7, M / M.sum()])
def test_an_entropic_start_off_the_marginals(name, G0):
    arguments, options = CALLS[name]
    ours, theirs = (getattr(lib.gromov, name)(*arguments, **options, G0=G0) for lib in (compat, ot))
    assert_allclose(ours, theirs, atol=1e-7)


@pytest.mark.parametrize(
    ("name", "option"),
    [
        ("entropic_gromov_wasserstein", {"tol": 0, "max_iter": 200}),
        ("entropic_fused_gromov_wasserstein", {"tol": 0, "max_iter": 200, "tol_rel": 1e-9}),
        ("partial_gromov_wasserstein", {"n_dummies": 10, "tol": 0, "numItermax": 100}),
        ("gromov_wasserstein", {"armijo": True, "alpha_min": 0, "warn": False}),
        ("gromov_wasserstein", {"max_iter": np.float64(1e3), "tol_abs": 0}),
    ],
)
def test_options_that_only_steer_pot(name, option):
    (arguments, options), call = CALLS[name], getattr(compat.gromov, name)
    getattr(ot.gromov, name)(*arguments, **options, **option)
    assert_allclose(call(*arguments, **options, **option), call(*arguments, **options), atol=1e-7)
