import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from sklearn.datasets import load_digits

import fastot
from fastot import pixel_clouds

IMAGES = load_digits().images[:40]


def twin(image, patch, strength, threshold, center):
    ink, far = image / image.max(), patch // 2
    wide = np.pad(ink, patch)
    gradients = [ndimage.sobel(wide, axis, mode="constant") / 8 for axis in (0, 1)]
    places = np.argwhere(ink > threshold)
    weights = ink[ink > threshold] / ink[ink > threshold].sum()
    steps = range(patch - far, patch + far + 1) if patch else ()
    around = [[g[i + p, j + q] for g in gradients for p in steps for q in steps] for i, j in places]
    return np.c_[places - center * (weights @ places), strength * np.array(around)], weights


@given(
    arrays("u1", array_shapes(min_dims=2, max_dims=2, max_side=9)).filter(np.any),
    st.sampled_from([0, 1, 3, 5]),
    st.sampled_from([0, 0.25, 0.9]),
    st.booleans(),
)
def test_agrees_with_a_loop_over_pixels(image, patch, threshold, center):
    options = dict(patch=patch, strength=2.5, threshold=threshold, center=center)
    for ours, expected in zip(
        *pixel_clouds([image], **options), twin(image, **options), strict=True
    ):
        assert_allclose(ours, expected, atol=1e-12)


@pytest.mark.parametrize("scale", [0.1, 1 / 255, 1e-300, 1e300, np.float32(1 / 3), np.uint8(15)])
def test_no_scale_moves_a_pixel_across_the_threshold(scale):
    scaled = IMAGES.astype(type(scale)) * scale  # Many pixels are a quarter of the largest.
    for ours, expected in zip(pixel_clouds(scaled), pixel_clouds(IMAGES), strict=True):
        assert_allclose(ours[0], expected[0], atol=1e-5)
        assert_allclose(ours[1], expected[1], rtol=1e-6)


def test_a_cloud_depends_on_its_own_image_alone(monkeypatch):
    monkeypatch.setattr("fastot._linear.pixels._CHUNK_PIXELS", 200)
    images = [*IMAGES[:7], np.zeros((3, 6), bool), IMAGES[8, 1:], *IMAGES[9:11].astype("f2")]
    for image, cloud in zip(images, pixel_clouds(images), strict=True):
        for ours, alone in zip(cloud, *pixel_clouds(image[None]), strict=True):
            assert_array_equal(ours, alone)
    assert pixel_clouds([]) == pixel_clouds(IMAGES[:0]) == []


def test_a_blank_image_is_one_point_in_the_middle():
    ((points, weights),) = pixel_clouds(np.zeros((1, 3, 6)), center=False)
    assert points.tolist() == [[1, 2.5] + [0] * 18] and weights.tolist() == [1]
    assert not pixel_clouds(np.zeros((1, 3, 6)))[0][0].any()


def test_a_shift_is_all_that_centring_removes():
    one = np.pad(IMAGES[0], 3)
    both = [one, np.roll(one, (2, -1), (0, 1))]
    metric = fastot.EMD("sqeuclidean")
    assert metric(*pixel_clouds(both)) == pytest.approx(0, abs=1e-12)
    assert metric(*pixel_clouds(both, center=False)) == pytest.approx(5)


@pytest.mark.parametrize(
    "metric",
    [
        fastot.EMD("euclidean"),
        fastot.Sinkhorn("sqeuclidean", 5, debias=True),
        fastot.Sliced("cityblock"),
    ],
    ids=repr,
)
def test_the_clouds_serve_every_metric_and_the_index(metric):
    clouds = pixel_clouds(IMAGES[:12])
    distances = fastot.pairwise(clouds[:3], clouds, metric=metric)
    found = fastot.NeighborIndex(clouds, metric=metric).query(clouds[:3], k=2)
    assert_array_equal(found.distances, np.sort(distances)[:, :2])
    assert_array_equal(found.indices[:, 0], range(3))


@pytest.mark.parametrize(
    ("images", "options", "message"),
    [
        (IMAGES[0], {}, r"pass \[image\]"),
        (IMAGES.reshape(40, 64), {}, "reshape flat rows"),
        (np.ones((2, 4, 4, 3)), {}, "make colours grey"),
        ([IMAGES[0], np.ones((0, 3))], {}, r"images\[1\] has shape \(0, 3\)"),
        ([IMAGES[0], -IMAGES[1]], {}, r"images\[1\]\[0, 3\] is -12"),
        (IMAGES * np.nan, {}, r"images\[0\]\[0, 0\] is nan"),
        (IMAGES, {"patch": 2}, "must be odd"),
        (IMAGES, {"threshold": 64}, "share of the largest"),
        (IMAGES, {"strength": -1}, "strength must be"),
    ],
)
def test_bad_input_is_named(images, options, message):
    with pytest.raises(ValueError, match=message):
        pixel_clouds(images, **options)


def test_too_many_points_are_refused_at_once():
    with pytest.raises(MemoryError, match="lower patch"):
        pixel_clouds(IMAGES, patch=100_001)
