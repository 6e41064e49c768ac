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


def test_other_tensors_give_arrays():
    x = leaves()[2].detach()
    assert type(ot.dist(x)) is type(ot.emd([], [], torch.cdist(x, x))) is np.ndarray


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
