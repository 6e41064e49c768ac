"""Gradients where mass may stay, against finite differences."""

import numpy as np
import pytest

torch = pytest.importorskip("torch")

import fastot  # noqa: E402
import fastot.torch  # noqa: E402


def tensors(seed, *shapes):
    rng = np.random.default_rng(seed)
    return [torch.tensor(rng.uniform(0.2, 1, shape), requires_grad=True) for shape in shapes]


@pytest.mark.parametrize(
    "options", [{"unmatched": (0.2, 0.3)}, {"mass": "max"}, {"unmatched": 0.2, "normalize": True}]
)
@pytest.mark.parametrize("batch", [(), (3,)])
def test_weights_and_costs(options, batch):
    given = tensors(0, (*batch, 4), (*batch, 5), (*batch, 4, 5))
    assert torch.autograd.gradcheck(lambda *x: fastot.torch.solve(*x, **options), given)


@pytest.mark.parametrize("name", ["euclidean", "correlation"])
def test_points_weights_and_own_prices(name):
    metric = fastot.EMD(name, unmatched="own")
    given = tensors(1, (2, 4, 3), (2, 4), (2, 4), (2, 5, 3), (2, 5), (2, 5))

    def loss(x, a, p, y, b, q):
        stacked = fastot.torch.paired((x, a, p / 2), (y, b, q / 2), metric=metric)
        nothing = y[0, :0], b[0, :0], q[0, :0]
        return stacked + fastot.torch.paired([(x[0], a[0], p[0, 0])], [nothing], metric=metric)

    assert torch.autograd.gradcheck(loss, given)


@pytest.mark.parametrize("seed", range(20))
def test_an_empty_bin_has_its_one_sided_slope(seed):
    rng = np.random.default_rng(seed)
    a, b = (torch.tensor(1.0 * rng.integers(3, size=6), requires_grad=True) for _ in "ab")
    costs, prices = rng.random((6, 6)), tuple(rng.random((2, 6)) / 2)
    (value := fastot.torch.solve(a, b, costs, unmatched=prices)).backward()
    for k in np.flatnonzero(a.detach() == 0):
        more = fastot.emd(
            a.detach().numpy() + 1e-6 * np.eye(6)[k], b.detach().numpy(), costs, unmatched=prices
        )
        assert a.grad[k].item() == pytest.approx((more.objective - value.item()) / 1e-6, abs=1e-6)


def test_a_function_has_gradients_for_the_weights_alone():
    (x, a, y), metric = tensors(2, (4, 2), 4, (5, 2)), fastot.EMD(lambda x, y: abs(x[0] - 2 * y[1]))
    with pytest.raises(NotImplementedError, match="no gradient for its points"):
        fastot.torch.paired(x, y, metric=metric)
    assert torch.autograd.gradcheck(
        lambda a: fastot.torch.paired((x.detach(), a), y.detach(), metric=metric), [a]
    )
