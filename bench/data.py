"""Inputs that several workloads share."""

import functools
import itertools
import os

import numpy as np
from scipy.spatial.distance import cdist

from fastot.datasets import load_mnist

SIDE = 28
PIXELS = np.indices((SIDE, SIDE), dtype=float).reshape(2, -1).T
_TRAINING_DIGITS, _ALL_DIGITS = 60_000, 70_000


def has_mnist() -> bool:
    return bool(os.environ.get("FASTOT_MNIST"))


@functools.cache
def _mnist() -> tuple[np.ndarray, np.ndarray]:
    train_images, train_labels, test_images, test_labels = load_mnist()
    return np.concatenate([train_images, test_images]), np.concatenate([train_labels, test_labels])


def digits(count: int, *, test: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """The first `count` (28, 28) uint8 images and their labels; the test set follows the 60,000.

    They are MNIST's if ``$FASTOT_MNIST`` is set, and otherwise pen strokes with as much ink.
    """
    start = _TRAINING_DIGITS if test else 0
    if has_mnist():
        images, labels = _mnist()
        return images[start : start + count], labels[start : start + count]
    indices = np.arange(start, start + count)
    return np.array([_stroke(index) for index in indices]), (indices % 10).astype(np.uint8)


def digit_components(count: int, axes: int) -> np.ndarray:
    """The first digits on their principal axes. After 70,000 they come again, shifted."""
    images = digits(min(count, _ALL_DIGITS))[0].astype(np.float32)
    mean = images.mean(axis=0)
    pixels = (images - mean).reshape(len(images), -1)
    basis, parts = np.linalg.eigh(pixels.T @ pixels)[1][:, : -axes - 1 : -1], []
    shifts = sorted(itertools.product(range(-2, 3), repeat=2), key=lambda s: np.hypot(*s))
    for shift in shifts[: -(-count // len(images))]:
        parts.append((np.roll(images, shift, (1, 2)) - mean).reshape(len(images), -1) @ basis)
    return np.concatenate(parts)[:count].astype(np.float64)


def _stroke(index: int) -> np.ndarray:
    """A line through five corners: those of the class, index % 10, each moved a little."""
    corners = np.random.default_rng(index % 10).uniform(5, 22, (5, 2))
    corners += np.random.default_rng([1, index]).normal(0, 1.2, corners.shape)
    path = np.linspace(corners[:-1], corners[1:], 16).reshape(-1, 2)
    ink = np.clip(2.1 - cdist(PIXELS, path).min(axis=1), 0, 1)
    return (255 * ink).astype(np.uint8).reshape(SIDE, SIDE)


def digit_sets() -> tuple[np.ndarray, np.ndarray]:
    """Training images 0-19 and 100-119."""
    images, _ = digits(120)
    return images[:20], images[100:]


def pixel_costs(metric: str) -> np.ndarray:
    """The (784, 784) cost between pixels."""
    return cdist(PIXELS, PIXELS, metric)


def trimmed(a: np.ndarray, b: np.ndarray, cost: np.ndarray) -> tuple[np.ndarray, ...]:
    """A peer's best case: (a, b, cost) normalised and cut down to the non-empty bins."""
    a, b = a.ravel(), b.ravel()
    return a[a > 0] / a.sum(), b[b > 0] / b.sum(), cost[np.ix_(a > 0, b > 0)]


def clouds(n: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(a, b, cost): two uniform clouds of n normal 2-D points, 0.5 apart, under squared cost."""
    x, y = np.random.default_rng(0).normal(size=(2, n, 2))
    return even(n), even(n), cdist(x, y + 0.5, "sqeuclidean")


def even(n: int) -> np.ndarray:
    return np.full(n, 1 / n)


def shares(items: np.ndarray) -> np.ndarray:
    """Each item as a row with a mass of 1."""
    rows = items.reshape(len(items), -1)
    return rows / rows.sum(axis=1, keepdims=True)


def normal_points(n: int, m: int, axes: int = 2) -> tuple[np.ndarray, np.ndarray]:
    """Two independent samples of the standard normal distribution."""
    rng = np.random.default_rng(0)
    return rng.normal(size=(n, axes)), rng.normal(size=(m, axes))


def cloud_problem(n: int, m: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(a, b, cost) for `normal_points` in 2-D, with uniform weights and squared cost."""
    return even(n), even(m), cdist(*normal_points(n, m), "sqeuclidean")


def random_costs(n: int) -> np.ndarray:
    return np.random.default_rng(0).random((n, n))


def noisy_copy_costs(n: int, noise: float) -> np.ndarray:
    """The squared costs from a normal 2-D cloud to a shuffled copy, independent at a noise of 1."""
    x, other = normal_points(n, n)
    y = np.sqrt(1 - noise**2) * x + noise * other
    return cdist(x, np.random.default_rng(1).permutation(y), "sqeuclidean")
