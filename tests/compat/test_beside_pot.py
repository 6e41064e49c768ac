"""Every call beside POT's, on arrays and on tensors. docs/pot.md lists what differs here."""

import contextlib
import warnings
from operator import attrgetter

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastot import compat

pot, torch = pytest.importorskip("ot"), pytest.importorskip("torch")

TIGHT = {"stopThr": 1e-12, "numItermax": 300}
FEW = {"tol": 1e-6, "numItermax": 200}  # In float32, POT would run to its limits.


def fields(result):
    return {name: getattr(result, name) for name in ("value", "value_linear", "plan", "marginal_a")}


def fused(ot, d):
    return [*map(d.fixed, [d.M, *structures(ot, d)])]


def structures(ot, d):
    return ot.dist(d.x), ot.dist(d.y), d.a, d.b


# For each call, its arguments from the library and the data.
CALLS = {
    "utils.dist": lambda ot, d: [d.x, d.y],
    "utils.dist0": lambda ot, d: [4],
    "utils.unif": lambda ot, d: [4, d.x],
    "solve": lambda ot, d: [d.M, d.a, d.b],
    "solve_sample": lambda ot, d: [d.x, d.y, d.a, d.b, {"reg": 0.3, "tol": 1e-12}],
    "lp.emd": lambda ot, d: [d.fixed(d.a), d.fixed(d.b), d.M],
    "lp.emd2": lambda ot, d: [d.a, d.b, d.M],
    "lp.emd_1d": lambda ot, d: [d.x[:, 0], d.y[:, 0], d.fixed(d.a), d.fixed(d.b)],
    "lp.emd2_1d": lambda ot, d: [d.x[:, 0], d.y[:, 0], d.fixed(d.a), d.fixed(d.b)],
    "lp.wasserstein_1d": lambda ot, d: [d.x[:, 0], d.y[:, 0], d.a, d.b, 2],
    "lp.wasserstein_circle": lambda ot, d: [d.x, d.y, {"p": 2}],
    "lp.free_support_barycenter": lambda ot, d: [
        [d.fixed(d.x), d.fixed(d.y)], [d.fixed(d.a), d.fixed(d.b)], d.fixed(d.y[:2]),
    ],
    "bregman.sinkhorn": lambda ot, d: [d.a, d.b, d.M, 0.3, {"tau": 10.0}],
    "bregman.sinkhorn2": lambda ot, d: [d.a, d.b, d.M, d.fixed(d.a[:1] + 0.2), {"tol": 1e-3}],
    "bregman.sinkhorn_stabilized": lambda ot, d: [d.a, d.b, d.M, 0.3],
    "bregman.sinkhorn_epsilon_scaling": lambda ot, d: [
        d.a, d.b, d.M, 0.3, {"epsilon0": 0.3, "numInnerItermax": 20, "numItermax": 5},
    ],
    "bregman.empirical_sinkhorn_divergence": lambda ot, d: [
        d.x, d.y, 0.3, d.a, d.b, "sqeuclidean", 200,
    ],
    "bregman.barycenter": lambda ot, d: [
        d.fixed(d.images[:, 0].T / d.images[:, 0].sum(1)), d.fixed(ot.dist(d.y)), 0.3, TIGHT,
    ],
    "bregman.convolutional_barycenter2d": lambda ot, d: [d.fixed(d.images), 0.3, TIGHT],
    "unbalanced.sinkhorn_unbalanced": lambda ot, d: [d.a, d.b, d.M, 0.3, 1.0, TIGHT],
    "unbalanced.sinkhorn_unbalanced2": lambda ot, d: [d.a, d.b, d.M, 0.3, 1.0, TIGHT],
    "unbalanced.sinkhorn_knopp_unbalanced": lambda ot, d: [d.a, d.b, d.M, 0.3, (1.0, 2.0), TIGHT],
    "partial.partial_wasserstein": lambda ot, d: [d.fixed(d.a), d.fixed(d.b), d.M, 0.6],
    "partial.partial_wasserstein2": lambda ot, d: [d.fixed(d.a), d.fixed(d.b), d.M, 0.6],
    "sliced.sliced_wasserstein_distance": lambda ot, d: [d.x, d.y, d.a, d.b, {"seed": d.seed()}],
    "gromov.gromov_wasserstein": lambda ot, d: [*structures(ot, d), {"numItermaxEmd": 10**6}],
    "gromov.gromov_wasserstein2": lambda ot, d: [*structures(ot, d), {"tol": 1e-5}],
    "gromov.fused_gromov_wasserstein": lambda ot, d: [d.M, *structures(ot, d)],
    "gromov.fused_gromov_wasserstein2": lambda ot, d: [d.M, *structures(ot, d)],
    "gromov.entropic_gromov_wasserstein": lambda ot, d: [*map(d.fixed, structures(ot, d)), FEW],
    "gromov.entropic_gromov_wasserstein2": lambda ot, d: [*map(d.fixed, structures(ot, d)), FEW],
    "gromov.entropic_fused_gromov_wasserstein": lambda ot, d: [*fused(ot, d), FEW],
    "gromov.entropic_fused_gromov_wasserstein2": lambda ot, d: [*fused(ot, d), FEW],
    "gromov.partial_gromov_wasserstein": lambda ot, d: [*fused(ot, d)[1:], 0.6],
    "gromov.partial_gromov_wasserstein2": lambda ot, d: [*fused(ot, d)[1:], 0.6],
    "gromov.partial_fused_gromov_wasserstein": lambda ot, d: [*fused(ot, d), 0.6],
    "gromov.partial_fused_gromov_wasserstein2": lambda ot, d: [d.M, *fused(ot, d)[1:], 0.6],
    "partial.partial_gromov_wasserstein": lambda ot, d: [*fused(ot, d)[1:], 0.6],
    "partial.partial_gromov_wasserstein2": lambda ot, d: [*fused(ot, d)[1:], 0.6],
}  # fmt: skip
WITHOUT_LOG = "dist", "unif", "solve", "lp.wasserstein"
# Other numbers of the same kind: potentials, scalings, and the course of the iterations.
GAUGES = {"u", "v", "U", "V", "logu", "logv", "alpha", "beta", "warmstart"}
COURSES = {"err", "loss", "niter", "n_iter", "displacement_square_norms"}


class Data:
    def __init__(self, mode):
        rng, self.is_numpy = np.random.default_rng(3), mode == "numpy"
        images = rng.random((2, 3, 4)) + 0.1
        arrays = {"a": rng.dirichlet([5] * 5), "b": rng.dirichlet([5] * 4), "M": rng.random((5, 4))}
        arrays |= {"x": rng.random((5, 2)), "y": rng.random((4, 2))}
        arrays["images"] = images / images.sum(axis=(1, 2), keepdims=True)
        for name, array in arrays.items():
            tensor = torch.tensor(array, dtype=torch.float32, requires_grad=mode != "plain")
            setattr(self, name, array if self.is_numpy else tensor)

    def fixed(self, value):
        return value if self.is_numpy else value.detach()

    def seed(self):
        return 0 if self.is_numpy else torch.Generator().manual_seed(0)


def assert_alike(ours, theirs, key, values=True):
    if isinstance(theirs, dict):
        assert ours.keys() >= theirs.keys(), key
        for name in theirs.keys() - COURSES:
            assert_alike(ours[name], theirs[name], name, name not in GAUGES | {"total_cost"})
    elif isinstance(theirs, list | tuple):
        assert type(ours) is type(theirs), key
        for pair in zip(ours, theirs, strict=True):
            assert_alike(*pair, key, values)
    elif isinstance(theirs, torch.Tensor):
        assert (type(ours), ours.dtype, ours.shape) == (torch.Tensor, theirs.dtype, theirs.shape), (
            key
        )
        assert ours.requires_grad >= (theirs.requires_grad and values), key
        assert ours.requires_grad <= torch.is_grad_enabled(), key
        assert_alike(ours.detach().numpy(), theirs.detach().numpy(), key, values)
    elif theirs is None:
        assert ours is None, key
    elif key == "cost" and isinstance(ours, torch.Tensor):  # POT leaves this one a float.
        assert_alike(ours.item(), theirs, key)
    else:
        assert isinstance(ours, np.ndarray) == isinstance(theirs, np.ndarray), key
        assert np.shape(ours) == np.shape(theirs), key
        if values:
            assert_allclose(ours, theirs, atol=3e-5, err_msg=key)


def run(ot, path, mode):
    """The result, and the gradients of a loss that is made of it."""
    data = Data(mode)
    with torch.no_grad() if mode == "no_grad" else contextlib.nullcontext():
        arguments = CALLS[path](ot, data)
        keywords = dict(arguments.pop()) if isinstance(arguments[-1], dict) else {}
        has_log = not any(part in path for part in WITHOUT_LOG) or "sliced" in path
        call = attrgetter(path)(ot)
        if (
            "circle" in path and ot is pot and mode != "numpy"
        ):  # Its bisection needs float64 to end.
            call = lambda x, y, p: pot.wasserstein_circle(x.double(), y.double(), p=p).float()  # noqa: E731
        result = call(*arguments, **keywords, **({"log": True} if has_log else {}))
        result = fields(result) if path.startswith("solve") else result
    if path.startswith("gromov.partial"):  # POT's have entries for its dummy bins.
        del result[1]["u"], result[1]["v"]
    main = result[0] if has_log else result["value"] if isinstance(result, dict) else result
    if not getattr(main, "requires_grad", False):
        return result, {}
    (main * torch.linspace(1, 2, main.numel()).reshape(main.shape)).sum().backward()
    return result, {name: getattr(data, name).grad for name in "abMxy"}


def test_every_call_is_here():
    topics = [name for name in compat.__all__ if hasattr(getattr(compat, name), "__all__")]
    paths = {f"{topic}.{name}" for topic in topics for name in getattr(compat, topic).__all__}
    assert CALLS.keys() == paths | {"solve", "solve_sample"}


@pytest.mark.parametrize("mode", ["numpy", "plain", "gradients", "no_grad"])
@pytest.mark.parametrize("path", CALLS)
def test_types_shapes_values_and_gradients(path, mode):
    if path.startswith("partial.partial_gromov") and mode != "numpy":
        pytest.skip("POT takes only NumPy arrays here")
    ours, our_slopes = run(compat, path, mode)
    with warnings.catch_warnings(action="ignore"):
        theirs, their_slopes = run(pot, path, mode)
    if "divergence" in path:
        theirs = theirs[0].reshape(()), theirs[1]
    with torch.set_grad_enabled(mode != "no_grad"):
        assert_alike(ours, theirs, path)
    is_centred = path.endswith(("emd2", "solve", "gromov_wasserstein2")) or "unbalanced" in path
    for name, slopes in their_slopes.items():
        if slopes is not None:
            own = our_slopes[name]
            if name in "ab" and not is_centred:  # Equal masses leave a constant open.
                own, slopes = own - own.mean(), slopes - slopes.mean()
            assert_allclose(own, slopes, atol=2e-4, err_msg=name)
