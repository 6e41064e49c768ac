import sys

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import fastot
from fastot import plot


@pytest.fixture
def ax():
    figure = Figure(figsize=(2, 2))
    yield figure.add_subplot()
    figure.draw_without_rendering()


def dot(row, column):
    image = np.zeros((4, 6))
    image[row, column] = 1
    return image


def test_histograms(ax):
    assert [bar.get_height() for bar in plot.histogram([3, 1, 2], ax=ax)] == [3, 1, 2]
    assert_array_equal(plot.histogram(dot(1, 2), ax=ax, cmap="Reds").get_array(), dot(1, 2))
    deep = ax.figure.add_subplot(projection="3d")
    assert plot.histogram(dot(1, 2), "surface", ax=deep) in deep.collections


@pytest.mark.parametrize("shape", [(3, 5), (1001, 700)])
def test_a_plan_keeps_all_its_mass(ax, shape):
    x, y = (np.linspace(0, 1, size) for size in shape)
    result = fastot.emd(None, None, fastot.Points(x, y, "sqeuclidean"))
    for given in (result, result.plan, result.sparse_plan):
        image, rows, columns = plot.plan(given, ax=ax)
        assert image.get_array().sum() == pytest.approx(1)
        assert max(image.get_array().shape) <= 500
        assert_allclose(rows.get_data().values, image.get_array().sum(axis=1))
        assert_allclose(columns.get_data().values, image.get_array().sum(axis=0))
    assert image.axes.yaxis_inverted() and rows.axes.yaxis_inverted()


def test_flow_points_from_source_to_target(ax):
    a, b, grid = 2 * dot(0, 1) + dot(3, 0), 2 * dot(2, 5) + dot(3, 1), fastot.Grid((4, 6))
    arrows = plot.flow(fastot.emd(a, b, grid), a, b, max_arrows=1, ax=ax)
    assert_array_equal(np.r_[arrows.X, arrows.Y, arrows.U, arrows.V], [1, 0, 4, 2])
    assert plot.flow(fastot.emd(a, a, grid), a, a, ax=ax).N == 0


def test_interpolation_moves_the_mass_steadily(ax):
    a, b = dot(0, 0), dot(3, 5)
    frames = plot.interpolation(fastot.emd(a, b, fastot.Grid((4, 6))), a, b, steps=5, ax=ax)
    for t, frame in zip(np.linspace(0, 1, 5), frames, strict=True):
        assert frame.get_array().sum() == pytest.approx(1)
        assert_allclose((np.indices((4, 6)) * frame.get_array()).sum((1, 2)), [3 * t, 5 * t])
    x, y = [[0, 0], [1, 0]], [[0, 4], [1, 4]]
    frames = plot.interpolation(np.eye(2), x, y, steps=3, ax=ax)
    assert_array_equal(frames[1].get_offsets()[:, 1], [2, 2])


def test_a_map_names_its_labels(ax):
    coords = [[0, 0], [0, 1], [0, 2], [9, 9]]
    points = plot.embedding(coords, ["b", "b", "b", "a"], ax=ax)
    assert_array_equal(points.get_offsets(), coords)
    assert {t.get_text(): t.get_position() for t in ax.texts} == {"a": (9, 9), "b": (0, 1)}
    assert plot.embedding(coords, [1, 1, 1, 2], color="k", ax=ax).get_array() is None


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda ax: plot.histogram([1, np.nan], ax=ax), ValueError, r"weights\[1\]"),
        (lambda ax: plot.histogram(dot(0, 0), "bars", ax=ax), ValueError, "1 axes"),
        (lambda ax: plot.histogram(dot(0, 0), "surface", ax=ax), TypeError, "projection"),
        (lambda ax: plot.flow(np.eye(3), dot(0, 0), dot(0, 0), ax=ax), ValueError, "3 by 3"),
        (lambda ax: plot.embedding(np.eye(3), ax=ax), ValueError, "two columns"),
        (lambda ax: plot.embedding(np.eye(2), [1], ax=ax), ValueError, "labels"),
    ],
)
def test_refusals(ax, call, error, words):
    with pytest.raises(error, match=words):
        call(ax)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match=r"fastot\[plot\]"):
        plot.histogram([1, 2])
