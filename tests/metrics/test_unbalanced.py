"""An unbalanced metric is a distance."""

import pickle

import numpy as np
import pytest
from sklearn.datasets import load_digits

import fastot
from fastot import Grid, Sinkhorn
from fastot.estimators import KernelSVC

GRID, COUNTS = Grid((3, 3)), np.random.default_rng(0).integers(1, 30, (6, 9))


def test_it_classifies_raw_counts():
    images, labels = load_digits(return_X_y=True)
    metric = Sinkhorn(Grid((8, 8)), 0.5, unbalanced=5)
    nearest = fastot.pairwise(images[200:300], images[:200], metric=metric).argmin(axis=1)
    assert np.mean(labels[nearest] == labels[200:300]) == 0.93


@pytest.mark.parametrize(
    "metric",
    [
        Sinkhorn(GRID, 0.5, unbalanced=5),
        Sinkhorn(GRID.matrix(), 0.5).replace(unbalanced=5),
        KernelSVC(Sinkhorn(GRID, 0.5)).set_params(metric__unbalanced=5).metric,
        pickle.loads(pickle.dumps(Sinkhorn(GRID, 0.5))).replace(unbalanced=5),
    ],
)
def test_it_is_debiased_wherever_it_comes_from(metric):
    found = fastot.pairwise(COUNTS, metric=metric)
    assert np.array_equal(found, fastot.pairwise(COUNTS, metric=metric.replace(debias=True)))
    assert not found.diagonal().any()
    assert metric.replace(unbalanced=None)(*COUNTS[:2]) == Sinkhorn(metric.cost, 0.5)(*COUNTS[:2])


def test_the_plain_objective_must_be_asked_for():
    plain = Sinkhorn(GRID, 0.5, unbalanced=5, debias=False)
    wanted = fastot.sinkhorn(*COUNTS[:2], GRID, 0.5, unbalanced=5).objective
    assert plain(*COUNTS[:2]) == pytest.approx(wanted)
    with pytest.raises(ValueError, match="debias=False"):
        Sinkhorn(np.arange(1.0, 7).reshape(2, 3), 0.5, unbalanced=5)


def test_a_file_of_plain_objectives_is_not_continued_with_divergences(tmp_path):
    plain, out = Sinkhorn(GRID, 0.5, unbalanced=5, debias=False), tmp_path / "D.npy"
    wanted = np.array(fastot.pairwise(COUNTS, metric=plain, out=out))
    with pytest.raises(ValueError, match="changelog"):
        fastot.pairwise(COUNTS, metric=plain.replace(debias=None), out=out)
    assert np.array_equal(fastot.pairwise(COUNTS, metric=plain, out=out), wanted)
