"""Images as clouds whose points carry the shape of the stroke around them."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from fastot._kernels.base.types import Floats
from fastot._model import inputs
from fastot._runtime import memory

STRENGTH, THRESHOLD = 8.0, 0.25
_CHUNK_PIXELS = 1 << 17
_TIE = 1e-6  # A pixel must pass the threshold by more than the rounding of a rescaled image.

Cloud = tuple[Floats, Floats]


def _stacks(images: object) -> list[tuple[int, np.ndarray]]:
    """Checked images in stacks of one shape, each with the index of its first."""
    given: list[np.ndarray] | np.ndarray
    if isinstance(images, list | tuple):
        given = [inputs.real_array(image, f"images[{k}]") for k, image in enumerate(images)]
    elif (given := inputs.real_array(images, "images")).ndim == 0:
        raise TypeError(f"images must be an array or a list of images, not {images!r}")
    stacks, first = [], 0
    for shape, group in itertools.groupby(given, np.shape):
        if len(shape) != 2 or 0 in shape:
            raise ValueError(
                f"images[{first}] has shape {shape}, but must be a grey image of (height, width) "
                "pixels; pass [image] for a single one, reshape flat rows, and make colours grey"
            )
        stop, step = first + sum(1 for _ in group), max(1, _CHUNK_PIXELS // (shape[0] * shape[1]))
        stacks += [
            (k, np.asarray(given[k : min(k + step, stop)])) for k in range(first, stop, step)
        ]
        first = stop
    return stacks


def _ink(first: int, stack: np.ndarray) -> Floats:
    """Each image over its largest value."""
    values = np.asarray(stack, np.float64)
    bad = ~((values >= 0) & (values < np.inf))
    for k in np.flatnonzero(bad.any(axis=(1, 2))):
        remedy = "ink must be finite, and 0 or more; clip or shift it"
        inputs.refuse_first(values[k], bad[k], f"images[{first + k}]", remedy)
    largest = values.max(axis=(1, 2), keepdims=True)
    return values / np.where(largest > 0, largest, 1.0)


def _gradients(ink: Floats, margin: int) -> Floats:
    """Sobel's estimate of the change a pixel, down and across, to `margin` beyond each edge."""
    padded = np.pad(ink, ((0, 0), (margin + 1,) * 2, (margin + 1,) * 2))
    down, across = padded[:, 2:] - padded[:, :-2], padded[:, :, 2:] - padded[:, :, :-2]
    down = down[:, :, :-2] + 2 * down[:, :, 1:-1] + down[:, :, 2:]
    across = across[:, :-2] + 2 * across[:, 1:-1] + across[:, 2:]
    return np.stack([down, across], axis=-1) / 8


def _clouds(
    ink: Floats, kept: np.ndarray, patch: int, strength: float, center: bool, points: Floats
) -> Iterator[Cloud]:
    count, height, width = ink.shape
    image, row, column = np.nonzero(kept)
    weights = ink[kept] / np.bincount(image, ink[kept], count)[image]
    for axis, place in enumerate((row, column)):
        points[:, axis] = place - center * np.bincount(image, weights * place, count)[image]
    if patch:
        windows = sliding_window_view(strength * _gradients(ink, patch // 2), (patch,) * 2, (1, 2))
        points[:, 2:] = windows[image, row, column].reshape(image.size, 2 * patch**2)
    for start, stop in itertools.pairwise(image.searchsorted(np.arange(count + 1)).tolist()):
        if start < stop:
            yield points[start:stop], weights[start:stop]
        else:
            middle = np.zeros((1, points.shape[1]))
            middle[0, :2] = (0, 0) if center else ((height - 1) / 2, (width - 1) / 2)
            yield middle, np.ones(1)


def pixel_clouds(
    images: ArrayLike | Sequence[ArrayLike],
    *,
    patch: int = 3,
    strength: float = STRENGTH,
    threshold: float = THRESHOLD,
    center: bool = True,
) -> list[Cloud]:
    """Turn grey images into weighted clouds, so that transport matches like strokes with like.

    Each image is first divided by its largest value, so its scale changes nothing. A pixel above
    `threshold` then becomes a point. Its coordinates are its row and its column, and then
    `strength` times the gradients down the image and those across it, on the `patch` × `patch`
    pixels around it. A gradient is Sobel's estimate of the change in one pixel, with 0 beyond the
    edges. A blank image becomes a single point in its middle, with gradients of 0.

    Parameters
    ----------
    images : array_like of shape (n, height, width), or a list of 2-D arrays of any shapes
        The ink, which is 0 or more. Invert images that are dark on a light ground.
    patch : int
        An odd number of pixels, or 0 for positions alone.
    strength : float
        A gradient that is steeper by g counts as a move of ``strength * g`` pixels.
    threshold : float
        The share of an image's largest value that a pixel must exceed, from 0 to below 1.
    center : bool
        Measure positions from the cloud's centre of mass, and not from the image's corner.

    Returns
    -------
    list of (points, weights)
        For each image, points of shape (k, 2 + 2·patch²), and the k pixels' shares of their sum.
        They are views of larger arrays, so copy a cloud that is to outlive the others.

    Examples
    --------
    >>> import fastot
    >>> ((points, weights),) = fastot.pixel_clouds([[[0, 9, 0], [0, 3, 1]]], patch=0, center=False)
    >>> points.tolist(), weights.tolist()
    ([[0.0, 1.0], [1.0, 1.0]], [0.75, 0.25])
    """
    if (patch := inputs.integer(patch, "patch", 0)) and patch % 2 == 0:
        raise ValueError(f"patch must be odd, so that it has a middle pixel, or 0, not {patch}")
    if not 0 <= (strength := inputs.real(strength, "strength")) < np.inf:
        raise ValueError(f"strength must be finite, and 0 or more, not {strength}")
    if not 0 <= inputs.real(threshold, "threshold") < 1:
        raise ValueError(f"threshold is a share of the largest value, below 1, not {threshold}")
    center, stacks = inputs.flag(center, "center"), _stacks(images)
    least = min(threshold * (1 + _TIE), (1 + threshold) / 2)
    kept = [_ink(*stack) > least for stack in stacks]
    starts = [0, *itertools.accumulate(int(np.count_nonzero(mask)) for mask in kept)]
    count = starts[-1]
    instead = "raise threshold, lower patch, or convert fewer images at a time"
    memory.require(8 * count * (3 + 2 * patch**2), f"making {count:,} points", instead)
    # The system takes one large array back when it is freed, but not the memory of many small ones.
    points = np.split(np.empty((count, 2 + 2 * patch**2)), starts[1:])
    return [
        cloud
        for stack, mask, room in zip(stacks, kept, points, strict=False)
        for cloud in _clouds(_ink(*stack), mask, patch, strength, center, room)
    ]
