"""Newton's preconditioner against the dense Hessian that it stands for."""

import numpy as np
import pytest
from scipy.special import softmax

from fastot._kernels.base import simd, vectors
from fastot._kernels.base.elementary import expm1
from fastot._kernels.entropic.ascent import dual, newton
from fastot._kernels.entropic.ascent.result import new_space
from fastot._kernels.entropic.gibbs import laplacian
from fastot._kernels.entropic.gibbs.gibbs import thread_tiles
from fastot._kernels.model.block import open_block
from fastot._kernels.model.ground import of_matrix
from fastot._model import inputs
from fastot._runtime.compile import helper, kernel
from fastot._runtime.threads import SOLO


@helper
def _invert(team, ground, bins, mass, space, room, damping, out):
    n, g = bins.size, space.g[: simd.padded(bins.size)]
    block = open_block(team, ground, bins, bins, space.block)
    point = dual.new_dual(space, block, mass, mass, 1.0, (np.inf, np.inf))
    vectors.fill(g, 0.0)
    dual.place(point, g, 1.0)
    dual.choose_kernel(point, 100.0, 8.0, False)
    dual.rebase(team, point)
    dual.evaluate(team, point)
    newton._precondition(team, point, room, damping, 0)
    for k in range(n):
        laplacian.apply_inverse(room.graph, n, n, out[k])


@kernel
def invert(team, ground, bins, mass, damping, out):
    n = bins.size
    space = new_space(ground, n, n, 1, thread_tiles(n, n), 0)
    _invert(team, ground, bins, mass, space, newton.new_newton_space(n, n), damping, out)


@kernel
def vector_expm1(x):
    for k in range(0, x.size, simd.WIDTH):
        simd.store(x, k, expm1(simd.load(x, k)))


def closed_groups(sizes):
    """Dense groups, which hang together by entries of about 1e-9 of their rows."""
    group = np.repeat(np.arange(len(sizes)), sizes)
    return 20.0 * (group[:, None] != group) + np.random.default_rng(0).random((group.size,) * 2)


@pytest.mark.parametrize(
    "costs",
    [
        closed_groups([150]),
        closed_groups([1] * 150),
        closed_groups([100] + [1] * 50),
        closed_groups([30] * 5),
        np.subtract.outer(np.arange(150.0), np.arange(150)) ** 2 / 10,
        np.where((np.arange(150) == 0) | np.eye(150, dtype=bool), 0.0, 200.0),
    ],
    ids=["dense", "pairs", "a core and pairs", "clusters", "chain", "star"],
)
def test_the_preconditioner_is_close_in_every_direction(costs):
    n, costs = len(costs), inputs.floats(costs, "costs")
    plan, damping, inverse = softmax(-costs, axis=1) / n, np.full(n, 1e-14), np.eye(n)
    links = n * plan.T @ plan * (1 - np.eye(n))
    hessian = np.diag(links.sum(axis=1) + damping) - links
    bins, mass = np.arange(n, dtype=np.uint32), np.full(n, 1 / n)
    invert(SOLO, of_matrix(costs, 1.0), bins, mass, damping, inverse)
    ratios = np.linalg.eigvals(inverse @ hessian).real
    assert ratios.min() > 0.1 and ratios.max() < 10


def test_expm1_keeps_its_relative_accuracy():
    x = np.outer([1, -1], np.geomspace(1e-300, 600, 4000)).ravel()
    wanted = np.expm1(x)
    vector_expm1(x)
    np.testing.assert_allclose(x, wanted, rtol=2e-15)
