import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastot
from fastot import EMD, Grid, Points, Sinkhorn, Sliced

torch = pytest.importorskip("torch", reason="install fastot[torch] to test fastot.torch")
from torch.autograd import gradcheck  # noqa: E402

from fastot._gradients import adjoint  # noqa: E402
from fastot.torch import match, paired, solve  # noqa: E402


def leaf(*shape, seed=0, low=0.0):
    return torch.tensor(
        np.random.default_rng([seed, *shape]).random(shape) + low, requires_grad=True
    )


def metrics(cost):
    smooth = Sinkhorn(cost, 0.3, tol=1e-13, debias=False)
    return {
        "exact": EMD(cost),
        "partial": EMD(cost, mass=0.7),
        "partial, as given": EMD(cost, mass=0.7, normalize=False),
        "entropic": smooth,
        "debiased": smooth.replace(debias=True),
        "unbalanced": smooth.replace(unbalanced=0.8),
        "two penalties": smooth.replace(unbalanced=(0.5, 3), normalize=True),
        "one marginal": smooth.replace(unbalanced=(np.inf, 1)),
        "debiased and unbalanced": smooth.replace(unbalanced=(2, 0.5), debias=True),
    }


KINDS = list(metrics("euclidean"))


@pytest.mark.parametrize("cost", ["sqeuclidean", "euclidean", "cityblock", "cosine"])
@pytest.mark.parametrize("kind", KINDS)
def test_gradients_of_clouds(cost, kind):
    metric = metrics(cost)[kind]
    arguments = leaf(2, 5, 2), leaf(2, 5, low=0.2), leaf(2, 3, 2), leaf(2, 3, low=0.3)
    assert gradcheck(lambda x, a, y, b: paired((x, a), (y, b), metric=metric), arguments)
    x, a, y, b = (part.detach().numpy() for part in arguments)
    expected = fastot.paired(
        list(zip(x, a, strict=True)), list(zip(y, b, strict=True)), metric=metric
    )
    assert_array_equal(paired(arguments[:2], arguments[2:], metric=metric).detach(), expected)


@pytest.mark.parametrize("share", [0.2, 1])  # of the bins, which chooses how the kernel is shared
@pytest.mark.parametrize("kind", [*KINDS, "divergence of counts"])
def test_a_value_does_not_depend_on_requires_grad(kind, share):
    grid, rng = Grid((6, 6), "sqeuclidean", 0.3), np.random.default_rng(0)
    metric = metrics(grid).get(kind, Sinkhorn(grid, 0.3, unbalanced=2))
    metric = metric.replace(tol=1e-6) if isinstance(metric, Sinkhorn) else metric
    (a, b), way = (1 + rng.random((2, 6, 36))) * (rng.random((2, 6, 36)) < share), rng.random(36)
    given = torch.tensor(a, requires_grad=True)
    values = paired(given, b, metric=metric)
    assert_array_equal(values.detach(), fastot.paired(a, b, metric=metric))
    values.sum().backward()
    exact = metric.replace(tol=1e-12) if isinstance(metric, Sinkhorn) else metric
    up, down = (fastot.paired(a * (1 + step * way), b, metric=exact) for step in (1e-6, -1e-6))
    assert_allclose((given.grad.numpy() * a) @ way, (up - down) / 2e-6, 1e-4, 1e-6)


@pytest.mark.parametrize("mass", [1e-6, 1e16])
def test_gradients_of_a_divergence_at_any_mass(mass):
    metric = Sinkhorn("sqeuclidean", 0.3, unbalanced=2, tol=1e-12)
    parts = leaf(1, 5, 2), leaf(1, 5, low=0.2), leaf(1, 4, 2), leaf(1, 4, low=0.3)
    unit = mass ** (1 + 0.3 / 4.3)

    def value(x, a, y, b):
        return paired((x, mass * a), (y, mass * b), metric=metric) / unit

    assert gradcheck(value, parts)


@pytest.mark.parametrize(
    "cost", [Grid((2, 3), "sqeuclidean", 0.5), Grid(6), np.random.default_rng(0).random((6, 6))]
)
@pytest.mark.parametrize("kind", KINDS)
def test_gradients_of_histograms(cost, kind):
    metric = metrics(cost)[kind]
    arguments = leaf(2, 6, low=0.1), leaf(2, 6, seed=1, low=0.1)
    assert gradcheck(lambda a, b: paired(a, b, metric=metric), arguments)


@pytest.mark.parametrize("cost", ["sqeuclidean", "euclidean"])
@pytest.mark.parametrize("axes", [1, 3])
def test_gradients_along_lines(cost, axes):
    arguments = leaf(2, 5, axes), leaf(2, 5, low=0.2), leaf(2, 4, axes), leaf(2, 4, low=0.3)
    for metric in (Sliced(cost, n_projections=4), EMD(cost), EMD(cost, mass=0.6)):
        assert gradcheck(lambda x, a, y, b, m=metric: paired((x, a), (y, b), metric=m), arguments)
    on_grid = Sliced(Grid((2, 3), cost), n_projections=4)
    assert gradcheck(lambda a, b: paired(a, b, metric=on_grid), (leaf(2, 6), leaf(2, 6, seed=1)))


def test_a_list_of_clouds_of_any_sizes():
    def loss(x, y, z, c):
        return paired([x, y], [(z, c), x.detach() + 1], metric=EMD("sqeuclidean"))[0]

    assert gradcheck(loss, (leaf(4, 2), leaf(3, 2), leaf(6, 2), leaf(6, low=0.1)))


@pytest.mark.parametrize(
    "options",
    [
        {"normalize": True},
        {"mass": 0.6},
        {"reg": 0.3, "normalize": True},
        {"reg": 0.3, "unbalanced": (1, np.inf)},
        {"reg": 0.3, "unbalanced": 0.5, "normalize": True},
    ],
)
@pytest.mark.parametrize("batch", [(), (2,)])
def test_gradients_of_solve(options, batch):
    arguments = leaf(4, low=0.1), leaf(*batch, 3, low=0.2), leaf(*batch, 4, 3)
    assert gradcheck(lambda *problem: solve(*problem, tol=1e-13, **options), arguments)


@pytest.mark.parametrize("kind", ["exact", "entropic", "debiased", "unbalanced"])
def test_an_empty_bin_has_the_slope_of_its_first_weight(kind):
    metric, b = metrics(Grid((2, 3), "sqeuclidean"))[kind], leaf(1, 6, seed=1)
    a = leaf(1, 6).detach().index_fill(1, torch.tensor([2]), 0).requires_grad_()
    (slopes,) = torch.autograd.grad(value := paired(a, b, metric=metric), a)
    more = paired(a.detach().index_fill(1, torch.tensor([2]), 1e-8), b, metric=metric)
    assert slopes[0, 2].item() == pytest.approx((more - value).item() / 1e-8, abs=1e-4)


@pytest.mark.parametrize("stored", [0, 1 << 24])
def test_the_adjoint_by_products_is_the_direct_one(stored, monkeypatch):
    def gradients():
        x, a = leaf(1, 40, 2), leaf(1, 40, low=0.1)
        loss = paired((x, a), leaf(1, 30, 2), metric=Sinkhorn("sqeuclidean", 0.02, tol=1e-10))
        return torch.cat([part.flatten() for part in torch.autograd.grad(loss, (x, a))])

    direct = gradients()
    monkeypatch.setattr(adjoint, "_DIRECT_BINS", 0)
    monkeypatch.setattr(adjoint, "_STORED_ENTRIES", stored)
    assert_allclose(gradients(), direct, atol=1e-8)


@pytest.mark.parametrize("kind", ["entropic", "debiased", "one marginal"])
def test_a_large_grid_has_the_gradients_of_its_matrix(kind):
    grid, found = Grid((36, 36), "sqeuclidean", 0.2), []
    for cost in (grid, grid.matrix()):
        a, b = leaf(1, 1296, low=0.1), leaf(1, 1296, seed=1)
        loss = paired(a / 700, b / 600, metric=metrics(cost)[kind].replace(tol=1e-10))
        found.append(torch.cat(torch.autograd.grad(loss, (a, b))))
    assert_allclose(*found, atol=1e-5 * found[1].abs().max().item())


@pytest.mark.parametrize("metric", [*metrics("euclidean").values(), Sliced("euclidean")])
def test_coincident_points_have_finite_gradients(metric):
    x = leaf(2, 5, 2)
    paired(x, x.detach().clone(), metric=metric).sum().backward()
    assert torch.isfinite(x.grad).all()


def test_a_second_derivative_raises():
    x = leaf(1, 4, 2)
    loss = paired(x, leaf(1, 3, 2), metric=EMD("sqeuclidean"))
    (slopes,) = torch.autograd.grad(loss, x, create_graph=True)
    with pytest.raises(RuntimeError, match="no second derivatives"):
        (slopes.square().sum() + x.sum()).backward()


@pytest.mark.parametrize("metric", [EMD("sqeuclidean"), Sinkhorn("sqeuclidean", 0.1, debias=True)])
def test_large_clouds_need_no_dense_plan(metric):
    x = leaf(1, 4000, 2)
    loss = paired(x, x.detach().flip(1) + 2, metric=metric)
    tracemalloc.start()
    loss.backward()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 4000**2 / 2
    assert_allclose(4000 * x.grad, -4, atol=1e-3)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_results_take_the_dtype_of_the_input(dtype):
    x = leaf(2, 8, 2).detach().to(dtype).requires_grad_()
    loss = paired(x, x.detach() + 1, metric=EMD("sqeuclidean"))
    loss.sum().backward()
    assert loss.dtype == x.grad.dtype == dtype
    assert_allclose(x.grad.double(), -0.25, atol=0.01)
    with torch.no_grad():
        assert not paired(x, x, metric=EMD("sqeuclidean")).requires_grad


def test_changing_an_input_afterwards_changes_no_gradient():
    x, y = leaf(1, 4, 2), leaf(1, 4, 2).detach() + 1
    loss = paired(x, y, metric=EMD("sqeuclidean"))
    y += 5
    loss.backward()
    assert_allclose(x.grad, -0.5)


@pytest.mark.parametrize("shape", [(40,), (40, 1), (40, 3), (3, 40, 2), (300, 70), (1, 2)])
@pytest.mark.parametrize("metric", ["sqeuclidean", "euclidean"])
def test_match_is_an_optimal_permutation(shape, metric):
    from scipy.optimize import linear_sum_assignment

    x, y = (torch.round(8 * leaf(*shape, seed=seed)) for seed in (0, 1))  # with ties
    orders = match(x, y, metric=metric)
    assert orders.dtype == torch.int64 and orders.shape == shape[: max(1, len(shape) - 1)]
    batch = (x, y, orders) if len(shape) == 3 else ([x], [y], [orders])
    for sources, targets, order in zip(*batch, strict=True):
        costs = Points(sources.detach(), targets.detach(), metric).matrix()
        assert sorted(order.tolist()) == list(range(len(order)))
        least = costs[linear_sum_assignment(costs)].sum()
        assert costs[np.arange(len(order)), order.numpy()].sum() == pytest.approx(least)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x: paired(x[0], x, metric=EMD("euclidean")), "both be one cloud"),
        (lambda x: paired(x, x[:1], metric=EMD("euclidean")), "as many"),
        (lambda x: paired((x, x), x, metric=EMD("euclidean")), "weights of X"),
        (lambda x: paired(x / 0, x, metric=EMD("euclidean")), "inf"),
        (lambda x: paired(x, x, metric=Sinkhorn("euclidean", 1, sweeps=3)), "sweeps"),
        (lambda x: EMD("euclidean")(x[0], x[1]), "fastot.torch.paired"),
        (lambda x: fastot.pairwise(list(x), metric=EMD("euclidean")), "fastot.torch.paired"),
        (lambda x: match(x[0], x[0, :2]), "one shape"),
    ],
)
def test_refusals(call, words):
    with pytest.raises(ValueError, match=words):
        call(leaf(2, 4, 2))


LOADER = """
import torch, fastot, fastot.torch

def collate(rows):
    x = torch.stack(rows)
    return x, (x + 1).flip(0)[fastot.torch.match(x, (x + 1).flip(0))]

def train():
    x = torch.rand(8, 64, 2, requires_grad=True)
    product = torch.rand(400, 400) @ torch.rand(400, 400)  # PyTorch's own threads
    fastot.torch.paired(x, x.detach() + 1, metric=fastot.EMD("sqeuclidean")).sum().backward()
    assert torch.allclose(x.grad, torch.tensor(-2 / 64), atol=1e-6) and product.min() > 0

if __name__ == "__main__":
    threads = torch.get_num_threads()
    for start in torch.multiprocessing.get_all_start_methods()[:2]:
        train()
        options = dict(collate_fn=collate, num_workers=2, multiprocessing_context=start)
        for x, y in torch.utils.data.DataLoader(list(torch.rand(128, 2)), 32, **options):
            assert torch.allclose(y, x + 1)
            train()
    assert torch.get_num_threads() == threads
"""


def test_beside_pytorchs_threads_and_in_its_workers(tmp_path):
    (script := tmp_path / "train.py").write_text(LOADER)
    subprocess.run([sys.executable, script], check=True, timeout=400)
