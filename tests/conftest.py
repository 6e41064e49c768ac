import os

import pytest
from hypothesis import HealthCheck, settings

_common = dict(deadline=None, database=None, suppress_health_check=list(HealthCheck))
settings.register_profile("quick", max_examples=100, derandomize=True, **_common)
settings.register_profile("long", max_examples=20_000, **_common)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


@pytest.fixture(scope="session")
def mnist():
    """(train_images, train_labels, test_images, test_labels)"""
    if not os.environ.get("FASTOT_MNIST"):
        pytest.skip("set FASTOT_MNIST to a folder with the four MNIST files to run this test")
    from fastot.datasets import load_mnist

    return load_mnist()


@pytest.fixture
def sparse_rows_stay_sparse(monkeypatch):
    """Small matrices would otherwise never reach t-SNE's sparse search."""
    monkeypatch.setattr("fastot._tsne.vectors._is_better_dense", lambda _: False)
