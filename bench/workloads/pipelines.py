"""Losses for PyTorch, and unequal masses."""

import importlib
from typing import Any

import numpy as np

import fastot
from bench import data, peers
from bench.spec import Figure, Peer, Race, Steps, workload

_CLOSE = 1e-3  # how near a value must be to the converged one


def _clouds(*shapes: tuple[int, ...]) -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    return [rng.normal(size=shape) + k / 2 for k, shape in enumerate(shapes)]


def _with_gradient(loss: Any, x: Any) -> tuple[float, np.ndarray]:
    """The value of ``loss(x)``, and its gradient."""
    x = x.detach().requires_grad_()
    value = loss(x)
    value.backward()
    return value.item(), x.grad.numpy()


def _errors(ours: tuple[float, np.ndarray], theirs: tuple[float, np.ndarray]) -> tuple[float, ...]:
    """The relative errors of a value and of its gradient."""
    return tuple(
        float(np.linalg.norm(np.subtract(own, other)) / np.linalg.norm(other))
        for own, other in zip(ours, theirs, strict=True)
    )


@workload("torch-exact", tracked=True, needs="torch")
def torch_exact() -> Steps:
    """The mean exact cost between 64 pairs of clouds with 128 points in 2 dimensions, under squared
    cost, forward and backward in float64. POT loops over `ot.dist` and `ot.emd2` on tensors. Both
    the value and the gradient must agree."""
    torch, ours = (importlib.import_module(name) for name in ("torch", "fastot.torch"))
    x, y = map(torch.tensor, _clouds((64, 128, 2), (64, 128, 2)))
    metric, even = fastot.EMD("sqeuclidean"), torch.tensor(data.even(128))

    def pot(ot: Any) -> Any:
        def loss(x: Any) -> Any:
            return sum(ot.emd2(even, even, ot.dist(*pair)) for pair in zip(x, y, strict=True)) / 64

        return _with_gradient(loss, x)

    yield Race(
        lambda: _with_gradient(lambda x: ours.paired(x, y, metric=metric).mean(), x),
        [Peer("POT", "ot", pot, 6)],
        error=lambda *both: max(_errors(*both)),
    )


@workload("torch-divergence", sizes=[0.5, 0.05])
def torch_divergence(reg: float) -> Steps:
    """The Sinkhorn divergence between two clouds of 1,000 points in 3 dimensions, under squared
    cost, forward and backward on float32 tensors. Each library gets the loosest of its settings
    whose value is within 0.1% of the converged one: `tol` for fastot, and `scaling` for GeomLoss's
    tensorized backend. The gradients' errors are shown too."""
    torch, ours = (importlib.import_module(name) for name in ("torch", "fastot.torch"))
    x, y = (torch.tensor(points).float() for points in _clouds((1, 1000, 3), (1, 1000, 3)))

    def by_fastot(tol: float) -> Any:
        metric = fastot.Sinkhorn("sqeuclidean", reg, debias=True, tol=tol)
        return _with_gradient(lambda x: ours.paired(x, y, metric=metric).sum(), x)

    def by_geomloss(scaling: float) -> Any:  # Its cost is half of ours.
        options = {"blur": (reg / 2) ** 0.5, "scaling": scaling, "backend": "tensorized"}
        loss = importlib.import_module("geomloss").SamplesLoss("sinkhorn", **options)
        return _with_gradient(lambda x: 2 * loss(x, y).sum(), x)

    converged = by_fastot(1e-9)

    def loosest(run: Any, settings: tuple[float, ...]) -> float:
        return next(one for one in settings if _errors(run(one), converged)[0] <= _CLOSE)

    tol = loosest(by_fastot, (1e-2, 1e-3, 1e-4, 1e-5, 1e-6))
    scaling = loosest(
        by_geomloss, (0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.93, 0.95, 0.97, 0.98, 0.99, 0.995)
    )
    outcome = yield Race(
        lambda: by_fastot(tol),
        [Peer("GeomLoss", "geomloss", lambda _: by_geomloss(scaling), 2)],
        f"reg {reg}, tol {tol:g}, scaling {scaling}",
        error=lambda *both: _errors(*both)[0],
        tolerance=2 * _CLOSE,
    )
    for name, answer in outcome.answers.items():
        yield Figure(f"reg {reg}: error of {name}'s gradient", _errors(answer, converged)[1])


@workload("torch-sinkhorn", sizes=[], tracked=[300], needs="torch")
def torch_sinkhorn(n: int) -> Steps:
    """That divergence between smaller clouds, at `reg` 0.5 and the default `tol`."""
    torch, ours = (importlib.import_module(name) for name in ("torch", "fastot.torch"))
    x, y = (torch.tensor(points).float() for points in _clouds((1, n, 3), (1, n, 3)))
    metric = fastot.Sinkhorn("sqeuclidean", 0.5, debias=True)
    yield Race(lambda: _with_gradient(lambda x: ours.paired(x, y, metric=metric).sum(), x))


@workload("two-penalties", sizes=[2000], tracked=[500])
def two_penalties(n: int) -> Steps:
    """The unbalanced plan with penalties of (1, 50) between 2,000 and 2,500 points in 30
    dimensions, as for two samples of cells. Squared costs are divided by their median, and `reg` is
    0.05. Both libraries get the cost array and their default tolerance. The plans must agree to
    1e-4 in L1."""
    cost = fastot.Points(*_clouds((n, 30), (n * 5 // 4, 30)), "sqeuclidean").matrix()
    cost /= np.median(cost)
    a, b = map(data.even, cost.shape)

    def pot(ot: Any) -> np.ndarray:
        return ot.sinkhorn_unbalanced(a, b, cost, 0.05, (1, 50), numItermax=10**6)

    yield Race(
        lambda: fastot.sinkhorn(a, b, cost, 0.05, unbalanced=(1, 50)).plan,
        [Peer("POT", "ot", pot, 4)],
        error=lambda ours, theirs: float(np.abs(ours - theirs).sum()),
        tolerance=10 * peers.ENTROPIC_TOLERANCE,
    )


@workload("partial", sizes=[0.5, 0.9], tracked=[0.5])
def partial(mass: float) -> Steps:
    """Exact transport of a share of the mass between two clouds of 1,000 points in 2 dimensions,
    under squared cost. Both libraries get the cost array."""
    cost = fastot.Points(*_clouds((1000, 2), (1000, 2)), "sqeuclidean").matrix()
    even = data.even(1000)

    def pot(ot: Any) -> float:
        return ot.partial.partial_wasserstein2(even, even, cost, mass, numItermax=10**9)

    yield Race(
        lambda: fastot.emd(even, even, cost, mass=mass).cost,
        [Peer("POT", "ot", pot, 4)],
        f"mass {mass}",
    )
