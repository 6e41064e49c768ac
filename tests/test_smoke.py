"""One pass through each part that rests on Numba's internals, for trying other versions quickly."""

import subprocess
import sys

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastot
from fastot.nopython import emd_cost

IMAGES = np.random.default_rng(0).dirichlet(np.full(64, 0.3), 12)
PIXELS = fastot.Grid((8, 8))


def test_solvers():
    a, b = IMAGES[:2]
    expected = fastot.reference.emd_linprog(a, b, PIXELS)
    assert fastot.emd(a, b, PIXELS).cost == pytest.approx(expected)
    assert fastot.sinkhorn(a, b, PIXELS, 0.001).cost == pytest.approx(expected, rel=1e-3)
    assert numba.njit(lambda *args: emd_cost(*args))(a, b, PIXELS.matrix()) == pytest.approx(
        expected
    )


def test_threads():
    distances = fastot.pairwise(IMAGES, metric=fastot.EMD(PIXELS), n_jobs=2)
    assert_array_equal(distances, fastot.pairwise(IMAGES, metric=fastot.EMD(PIXELS), n_jobs=1))
    assert_allclose(distances[0], [fastot.emd(IMAGES[0], b, PIXELS).cost for b in IMAGES])


def test_tsne():
    groups = np.arange(150) % 3
    X = np.random.default_rng(0).normal(size=(150, 5)) + 20 * np.eye(5)[groups]
    coords = fastot.tsne(X, perplexity=10, method="fast", n_jobs=1).coords
    nearest = np.linalg.norm(coords - coords[:, None], axis=2).argsort()[:, 1]
    assert_array_equal(groups[nearest], groups)


def test_a_second_process_compiles_nothing():
    fastot.emd(*IMAGES[:2], PIXELS)
    script = (
        "import fastot, numba.core.event as event, numpy as np\n"
        "with event.install_recorder('numba:compile') as seen:\n"
        "    fastot.emd(*np.eye(64)[:2] + 1, fastot.Grid((8, 8)))\n"
        "print(len(seen.buffer))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "0"
