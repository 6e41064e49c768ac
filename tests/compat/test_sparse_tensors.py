"""A sparse `M`, from SciPy or PyTorch, is the dense one with inf for its absent entries."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import fastot
from fastot import compat as ot

torch = pytest.importorskip("torch", reason="install fastot[torch] to test sparse tensors")
pytestmark = pytest.mark.filterwarnings("ignore:Sparse:UserWarning")

TIGHT, ENTROPY = {"stopThr": 1e-13}, {"reg_type": "entropy", "stopThr": 1e-13}
CALLS = {
    "emd2": ot.emd2,
    "emd2, columns": lambda a, b, M: sum(ot.emd2(a, torch.stack([b, b], 1), M)),
    "partial": lambda a, b, M: ot.partial.partial_wasserstein2(a, b, M, 0.7),
    "sinkhorn": lambda a, b, M: ot.sinkhorn(a, b, M, 0.5, **TIGHT),
    "stabilized": lambda a, b, M: ot.bregman.sinkhorn_stabilized(a, b, M, 0.5, **TIGHT),
    "sinkhorn2": lambda a, b, M: ot.sinkhorn2(a, b, M, 0.5, **TIGHT),
    "sinkhorn2, columns": lambda a, b, M: ot.sinkhorn2(a, torch.stack([b, b], 1), M, 1, **TIGHT),
    "unbalanced": lambda a, b, M: ot.sinkhorn_unbalanced(a, 2 * b, M, 0.5, 1, **TIGHT),
    "entropy": lambda a, b, M: ot.sinkhorn_unbalanced(a, 2 * b, M, 0.5, 1, **ENTROPY),
    "entropy, cost": lambda a, b, M: ot.sinkhorn_unbalanced2(a, 2 * b, M, 0.5, 1, **ENTROPY),
    "entropy, total": lambda a, b, M: ot.sinkhorn_unbalanced2(
        a, 2 * b, M, 0.5, 1, returnCost="total", **ENTROPY
    ),
    "solve": lambda a, b, M: ot.solve(M, a, b).value,
    "solve, value": lambda a, b, M: ot.solve(M, a, b, 0.5, tol=1e-13).value,
    "solve, plan": lambda a, b, M: ot.solve(M, a, b, 0.5, unbalanced=2, tol=1e-13).plan,
}


def problem(seed, n=5, m=4):
    """Feasible, with some free moves."""
    rng = np.random.default_rng(seed)
    plan = rng.random((n, m)) * ((rng.random((n, m)) < 0.6) | np.eye(n, m, dtype=bool))
    plan[:, 0] = rng.random(n)
    plan /= plan.sum()
    places = plan.nonzero()
    costs = rng.random(places[0].size)
    costs[rng.integers(costs.size)] = 0.0
    return plan.sum(1), plan.sum(0), places, costs


def outcome(call, a, b, M):
    """The dense result, and the gradients of a sum of it for the weights."""
    a, b = (torch.tensor(side, requires_grad=True) for side in (a, b))
    found = call(a, b, M).to_dense()
    (found * torch.arange(1.0, found.numel() + 1).cos().reshape(found.shape)).sum().backward()
    return found.detach(), a.grad, b.grad


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("form", ["coo", "csr", "csc", "scipy", "constant"])
def test_values_and_gradients_are_those_of_the_dense_costs(name, form):
    a, b, places, costs = problem(list(CALLS).index(name))
    dense = torch.full((5, 4), torch.inf, dtype=torch.float64)
    dense[places] = torch.tensor(costs)
    wanted = outcome(CALLS[name], a, b, dense.requires_grad_())
    M = torch.sparse_coo_tensor(np.array(places), costs, check_invariants=True)
    if form == "scipy":
        M = sparse.coo_array((costs, places))
    elif form != "constant":
        M = M.to_sparse(layout=getattr(torch, f"sparse_{form}")).requires_grad_()
    torch.testing.assert_close(outcome(CALLS[name], a, b, M), wanted, atol=1e-9, rtol=0)
    if form not in ("scipy", "constant"):
        slopes = M.grad.to_sparse_coo().coalesce()
        assert_allclose(slopes.indices(), places)
        assert_allclose(slopes.values(), dense.grad[places], atol=1e-9)


def test_a_plan_follows_its_costs():
    values = torch.tensor([1, 2, 3, 1.5], requires_grad=True)
    M = torch.sparse_coo_tensor([[0, 0, 1, 1], [0, 1, 0, 1]], values, check_invariants=True)
    plan = ot.sinkhorn([], [], M, 1.0)
    (plan * M).sum().backward()
    assert plan.is_sparse and plan.dtype == torch.float32
    assert_allclose(values.grad, [0.497, 0.003, 0.003, 0.497], atol=5e-4)


def test_repeated_entries_of_a_tensor_add_up_as_in_pot():
    pot, found = pytest.importorskip("ot"), []
    for module in ot, pot:
        values, a = torch.tensor([1.0, 3, 2], requires_grad=True), torch.tensor([0.25, 0.75])
        M = torch.sparse_coo_tensor([[0, 0, 1], [1, 1, 0]], values, check_invariants=True)
        (cost := module.emd2(a, a.flip(0), M)).backward()
        found.append([cost.item(), *values.grad.tolist()])
    assert found[0] == found[1] == [2.5, 0.25, 0.25, 0.75]


@pytest.mark.parametrize("name", ["emd2", "sinkhorn", "entropy, cost", "solve", "solve, plan"])
def test_the_items_of_vmap_share_a_sparse_tensor(name):
    a, b, places, costs = problem(0)
    values = torch.tensor(costs, requires_grad=True)
    A, B = (torch.tensor(np.array([side, 2 * side])) for side in (a, b))
    M = torch.sparse_coo_tensor(np.array(places), values, check_invariants=True)
    mapped = torch.func.vmap(lambda a, b: CALLS[name](a, b, M))(A, B)
    looped = torch.stack([CALLS[name](a, b, M).to_dense() for a, b in zip(A, B, strict=True)])
    slopes = [
        torch.autograd.grad(x.square().sum(), values, retain_graph=True) for x in (mapped, looped)
    ]
    torch.testing.assert_close((mapped, slopes[0]), (looped, slopes[1]))


def test_a_barycenter_under_sparse_costs():
    M = np.array([[0, 1, np.inf], [2, 0, 1], [np.inf, 3, 0]])
    A, places = np.array([[0.5, 0.3, 0.2], [0.2, 0.3, 0.5]]).T, np.nonzero(np.inf > M)
    listed = sparse.coo_array((M[places], places))
    for own in listed, fastot.Moves(listed):
        assert_allclose(
            ot.barycenter(A, own, 1, stopThr=1e-9), ot.barycenter(A, M, 1, stopThr=1e-9)
        )


@pytest.mark.parametrize("reg", [None, 0.5])
@pytest.mark.parametrize("kind", [fastot.Moves, fastot.Graph])
@pytest.mark.parametrize("n", [5, 300])
def test_the_remedy_for_a_sparse_matrix_works(kind, reg, n):
    from fastot.torch import solve

    a, b, places, costs = problem(1, n, n)
    matrix = sparse.coo_array((costs, places))
    with pytest.raises(TypeError, match=rf"{kind.__name__}\(costs\)"):
        solve(a, b, matrix, reg)
    cost, options = kind(matrix), {} if reg is None else {"reg": reg, "tol": 1e-12}
    found, wanted = (
        outcome(lambda *given: solve(*given, **options), a, b, own) for own in (cost, cost.matrix())
    )
    torch.testing.assert_close(found, wanted)
    mapped = torch.func.vmap(lambda a: solve(a, b, cost, **options))(torch.tensor(a)[None])
    torch.testing.assert_close(mapped[0], wanted[0])


@pytest.mark.parametrize("name", ["emd2", "sinkhorn", "entropy, cost"])
def test_of_the_repeated_entries_of_a_scipy_matrix_the_least_counts(name):
    a, b, (rows, columns), costs = problem(2)
    twice = np.r_[costs + 1, costs], (np.r_[rows, rows], np.r_[columns, columns])
    both = sparse.coo_array(twice), sparse.coo_array((costs, (rows, columns)))
    torch.testing.assert_close(*(outcome(CALLS[name], a, b, M) for M in both))
