"""The losses around a training step: compiled, transformed, under autocast and on devices."""

import gc
import tracemalloc

import pytest

torch = pytest.importorskip("torch", reason="install fastot[torch] to test fastot.torch")

from torch.func import grad, jacrev, vmap  # noqa: E402
from torch.testing import assert_close  # noqa: E402
from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402
from torch.utils._pytree import tree_leaves, tree_map_only  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

import fastot  # noqa: E402
from fastot import compat as ot  # noqa: E402
from fastot._metrics.engine import Engine  # noqa: E402
from fastot.torch import match, paired, solve  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")
SQUARED = fastot.EMD("sqeuclidean")


def gaps(x, y):
    return (x[:, None] - y).square().sum(-1)


LOSSES = {
    "single": lambda x, y: paired(x, y, metric=fastot.EMD("sqeuclidean")),
    "weighted": lambda x, y: paired(
        (torch.stack([x, y]), torch.stack([x[:, 0].exp()] * 2)),
        [y, x[:3]],
        metric=fastot.Sinkhorn("sqeuclidean", 1.0, debias=True),
    ).sum(),
    "histograms": lambda x, y: paired(x.T.exp(), y.T.exp(), metric=fastot.EMD(LINE)).sum(),
    "solve": lambda x, y: solve(x[:, 0].softmax(0), None, gaps(x, y), 1.0),
    "match": lambda x, y: (x - y[match(x, y)]).square().sum(),
    "emd2": lambda x, y: ot.emd2(x[:, 0].softmax(0), [], ot.dist(x, y)),
    "plan": lambda x, y: (ot.solve_sample(x.detach(), y.detach()).plan * gaps(x, y)).sum(),
    "log": lambda x, y: ot.sinkhorn([], [], gaps(x, y), 1.0, log=True)[0][0, 1],
}
LINE = fastot.Grid(5).matrix()
every_loss = pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)


def clouds(*batch, dtype=torch.float64):
    return torch.randn(2, *batch, 5, 2, generator=torch.Generator().manual_seed(0), dtype=dtype)


def eagerly(loss, x, y):
    (value := loss(x := x.clone().requires_grad_(), y)).backward()
    return value.detach(), x.grad


@every_loss
def test_compiled(loss):
    torch.compiler.reset()
    compiled = torch.compile(lambda x, y: loss(2 * x, y) / 3, backend="aot_eager")
    x, y = clouds()
    assert_close(eagerly(compiled, x, y), eagerly(lambda x, y: loss(2 * x, y) / 3, x, y))
    with torch.no_grad():
        assert_close(compiled(x, y), loss(2 * x, y) / 3)


def test_a_whole_step_is_compiled():
    step = torch.compile(lambda x, y: eagerly(LOSSES["emd2"], x, y), backend="aot_eager")
    assert_close(step(*clouds()), eagerly(LOSSES["emd2"], *clouds()))


@every_loss
def test_grad_jacrev_and_vmap(loss):
    X, Y = clouds(3)
    each = [eagerly(loss, x, y) for x, y in zip(X, Y, strict=True)]
    values, slopes = map(torch.stack, zip(*each, strict=True))
    assert_close(grad(loss)(X[0], Y[0]), slopes[0])
    assert_close(jacrev(lambda x: torch.arange(3) * loss(x, Y[0]))(X[0])[2], 2 * slopes[0])
    assert_close(vmap(loss)(X, Y), values)
    assert_close(vmap(loss, (2, None))(X.movedim(0, 2), Y[1])[1], values[1])
    assert_close(vmap(vmap(loss, (0, None)), (None, 0))(X, Y).diagonal(), values)
    assert_close(vmap(grad(loss))(X, Y), slopes)
    assert_close(vmap(jacrev(loss))(X, Y), slopes)
    assert_close(jacrev(vmap(loss))(X, Y).sum(0), slopes)
    assert_close(eagerly(lambda X, Y: vmap(loss)(X, Y).sum(), X, Y)[1], slopes)


@pytest.mark.parametrize("name", ["single", "histograms", "solve", "match", "emd2"])
def test_vmap_is_one_call(name, monkeypatch):
    calls, solve = [], Engine.solve
    monkeypatch.setattr(Engine, "solve", lambda *a, **k: calls.append(1) or solve(*a, **k))
    vmap(grad(LOSSES[name]))(*clouds(6))
    assert len(calls) == 1


@every_loss
def test_checkpoints_and_hooks_that_copy(loss):
    wanted = eagerly(loss, *clouds())
    assert_close(eagerly(lambda *xy: checkpoint(loss, *xy, use_reentrant=False), *clouds()), wanted)
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda saved: saved):
        assert_close(eagerly(loss, *clouds()), wanted)


def test_second_and_forward_derivatives_are_refused():
    (x, y), loss = clouds(), LOSSES["single"]
    with pytest.raises(RuntimeError, match="no second derivatives"):
        grad(lambda x: grad(loss)(x, y).square().sum() + x.sum())(x)
    with pytest.raises(NotImplementedError, match="forward-mode"):
        torch.func.jvp(loss, (x, y), (y, x))


def test_a_single_pair_is_a_batch_of_one():
    x, y = clouds()
    weighted, whole = (x, y[:, 0].exp()), (x[None], y[None, :, 0].exp())
    assert paired(weighted, y, metric=SQUARED) == paired(whole, y[None], metric=SQUARED)[0]
    assert paired(x[:, 0], x[:, 0] + 2, metric=SQUARED).tolist() == pytest.approx(4)


@pytest.mark.parametrize("loss", [solve, ot.emd2, lambda *given: ot.sinkhorn2(*given, 1.0)])
def test_the_backward_pass_frees_the_solution(loss):
    x, total = torch.rand(300, 2, requires_grad=True), 0
    tracemalloc.start()
    for step in range(8):
        value = loss(None, None, ot.dist(x, x.detach().flip(0) + step))
        value.backward(retain_graph=True)
        value.backward()
        total += value
        if step == 1:
            gc.collect()
            before = tracemalloc.get_traced_memory()[0]
    gc.disable()
    growth = tracemalloc.get_traced_memory()[0] - before
    gc.enable()
    tracemalloc.stop()
    assert growth < 8 * 300**2
    with pytest.raises(RuntimeError, match="retain_graph"):
        value.backward()


def train(compiled=False, autocast=False):
    """The validation loss after 200 steps, and the memory that the last 40 added."""
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(2, 16), torch.nn.Tanh(), torch.nn.Linear(16, 2))
    optimiser, (noise, data) = torch.optim.SGD(model.parameters(), 0.05), torch.randn(2, 201, 32, 2)

    def loss(z, y):
        with torch.autocast("cpu", enabled=autocast):
            M = ot.dist(x := model(z), y)
            return paired(x, y, metric=SQUARED) + (ot.emd([], [], M.detach()) * M).sum()

    loss = torch.compile(loss, backend="aot_eager") if compiled else loss
    for step in range(200):
        optimiser.zero_grad()
        loss(noise[step], data[step] / 4 + 3).backward()
        optimiser.step()
        if step == 160:
            tracemalloc.start()
    gc.collect()
    added = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    with torch.no_grad():
        return loss(noise[-1], data[-1] / 4 + 3).item(), added


def test_a_model_trains_alike_in_every_mode():
    torch.compiler.reset()
    (eager, *others), added = zip(train(), train(compiled=True), train(autocast=True), strict=True)
    assert eager < 0.2 and others == [pytest.approx(eager, 1e-3), pytest.approx(eager, 0.1)]
    assert max(added) < 40 * 8 * 32**2 / 2  # half of one cost matrix a step


class Remote(torch.Tensor):
    """A tensor on a device that has no float64, like Apple's. Its numbers are in `held`."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        assert held.dtype != torch.float64
        own = cls._make_wrapper_subclass(
            cls, held.shape, held.stride(), dtype=held.dtype, device="meta"
        )
        own.held = held
        return own

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return Device.__torch_dispatch__(None, operation, types, args, kwargs)


class Device(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        is_there = any(isinstance(x, Remote) for x in tree_leaves(args))
        if kwargs.get("device") is not None:
            is_there, kwargs["device"] = kwargs["device"].type == "meta", torch.device("cpu")
        result = operation(*tree_map_only(Remote, lambda x: x.held, args), **kwargs)
        return tree_map_only(torch.Tensor, Remote, result) if is_there else result


@pytest.mark.parametrize("name", ["single", "emd2"])
def test_a_device_without_float64(name):
    x, y = clouds(dtype=torch.float32)
    with Device():
        found = eagerly(LOSSES[name], x.to("meta"), y.to("meta"))
    assert_close(tuple(part.held for part in found), eagerly(LOSSES[name], x, y))


def test_batches_of_several_sizes_stay_within_the_limit_on_recompiling():
    def loss(x, y):
        M = ot.dist(2 * x, y)
        assert ot.emd2([], [], LINE) == 0  # on arrays
        return ot.emd2([], [], M) + solve(None, None, M, 1.0) + paired(x, y, metric=SQUARED)

    torch.compiler.reset()
    torch._dynamo.utils.counters.clear()
    compiled, (x, y) = torch.compile(loss, backend="eager"), clouds()
    for size, trains in (5, True), (3, True), (4, False):
        with torch.set_grad_enabled(trains):
            part = x[:size].clone().requires_grad_(trains)
            assert_close(compiled(part, y), loss(part, y))
    assert not [why for why in torch._dynamo.utils.counters["unimplemented"] if "limit" in why]


@every_loss
def test_a_second_backward_pass_under_a_checkpoint(loss):
    x, y = clouds()
    wanted = eagerly(loss, x, y)[1]
    value = checkpoint(loss, x.requires_grad_(), y, use_reentrant=False)
    value.backward(retain_graph=True)
    value.backward()
    assert_close(x.grad, 2 * wanted)


def test_refilling_an_input_never_changes_a_gradient_silently():
    x, y = clouds()
    value = ot.gromov_wasserstein2(A := gaps(x, x).requires_grad_(), gaps(y, y))
    A.detach().mul_(2)
    with pytest.raises(RuntimeError, match="inplace"):
        value.backward()


COSTS = torch.tensor([[0, 1], [2, 0.5]], dtype=torch.float64)
OPTIONS = {
    "reg": lambda r: solve(None, None, COSTS, r[0]),
    "mass": lambda r: solve(None, None, COSTS, mass=r[0] / 6),
    "one penalty": lambda r: solve(None, None, COSTS, 0.1, unbalanced=r[0]),
    "two penalties": lambda r: solve(None, None, COSTS, 0.1, unbalanced=r),
    "in a tuple": lambda r: solve(None, None, costs=COSTS, reg=0.1, unbalanced=(r[0], 1.0)),
    "reg_m": lambda r: ot.sinkhorn_unbalanced2([], [], COSTS, 0.1, r),
    "alpha": lambda r: ot.fused_gromov_wasserstein2(COSTS, COSTS, 3 * COSTS, alpha=r[0] / 6),
    "a count": lambda r: torch.as_tensor(ot.sinkhorn([], [], COSTS, r[0], log=True)[1]["niter"]),
}


@pytest.mark.parametrize("call", OPTIONS.values(), ids=OPTIONS)
def test_each_item_of_vmap_has_its_own_options(call):
    options = torch.tensor([[0.1, 0.1], [5, 5]], dtype=torch.float64)
    wanted = torch.stack(list(map(call, options)))
    assert wanted[0] != wanted[1]
    assert_close(vmap(call)(options), wanted)
    if call is OPTIONS["two penalties"]:
        assert wanted.tolist() == pytest.approx([0.1584, 0.3113], abs=1e-4)


def test_vmap_reports_any_item_that_fell_short():
    def value(M):
        result = ot.solve(M, reg=0.01, max_iter=2)
        assert result.status == "Not converged"
        return result.value

    with pytest.warns(fastot.ConvergenceWarning):
        vmap(value)(torch.stack([torch.zeros(5, 5), gaps(*clouds())]))


def test_vmap_refuses_logs_of_unequal_lengths():
    def first_move(start):
        found = ot.lp.free_support_barycenter([[[0.0]]], [[1]], start, log=True)
        return found[1]["displacement_square_norms"][0]

    with pytest.raises(ValueError, match="equal lengths"):
        vmap(first_move)(torch.tensor([[[0.0]], [[1.0]]]))
