"""Calls on arrays: their sparse plans, and their independence of PyTorch."""

import subprocess
import sys
import types
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from fastot import compat as ot


def test_a_sparse_plan_on_a_line_multiplies_entry_by_entry():
    x, y = [0, 1, 3], [0, 2, 7]
    for plan in ot.emd_1d(x, y, dense=False), ot.emd2_1d(x, y, dense=False, log=True)[1]["G"]:
        assert type(plan) is sparse.coo_array
        assert (plan * ot.dist(x, y)).sum() == pytest.approx(17 / 3)


@pytest.mark.parametrize("own_weights", [False, True])
def test_the_plans_of_several_lines(own_weights):
    pot, rng = pytest.importorskip("ot"), np.random.default_rng(0)
    a = rng.dirichlet(np.ones(6), 3).T
    given = rng.random((6, 3)), rng.random((4, 3)), a if own_weights else a[:, 0], None, 2
    ours, theirs = (lib.wasserstein_1d(*given, return_plans=True)[1] for lib in (ot, pot))
    entries = ot.wasserstein_1d(*given, return_plans="coo_tuple")[1]
    for plan, wanted, own in zip(ours, theirs, entries, strict=True):
        for found in plan, sparse.coo_array((own.data, (own.rows, own.cols))):
            assert_allclose(found.toarray(), wanted.toarray(), atol=1e-15)


def test_each_line_has_the_rounding_of_its_own_mass():
    a = np.array([[0.333333, 1e6]] * 3)
    assert_allclose(ot.wasserstein_1d(0 * a, np.ones((1, 2)), a, [[1.000001, 3e6]]), a.sum(0))


def old_torch(**more):
    return types.SimpleNamespace(Tensor=type("Tensor", (), {}), __version__="2.2.0", **more)


@pytest.mark.parametrize(
    "torch",
    [old_torch(compiler=object()), old_torch(), types.ModuleType("torch"), mock.Mock(), None],
    ids=["2.2", "1.13", "half imported", "a mock", "blocked"],
)
def test_any_imported_pytorch_leaves_arrays_alone(torch, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", torch)
    monkeypatch.delitem(sys.modules, "fastot._gradients.bridge", raising=False)
    assert ot.emd2([], [], [[1, 3], [3, 2]]) == 1.5


def test_a_tensor_of_an_old_pytorch_asks_for_a_newer_one():
    program = """
import sys, types
sys.modules["torch"] = torch = types.ModuleType("torch")
torch.Tensor, torch.__version__ = type("Tensor", (), {}), "2.2.0"
torch.autograd = types.SimpleNamespace(Function=object)
from fastot import compat
compat.emd2([], [], torch.Tensor())
"""
    run = subprocess.run(
        [sys.executable, "-c", program],
        capture_output=True,
        text=True,
        cwd=Path(__file__).parents[2],
    )
    assert "from PyTorch 2.4 on, not 2.2.0" in run.stderr
