"""Classify and map handwritten digits by their transport distance: ``python -m fastot.demo``."""

import argparse
import contextlib
import itertools
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

import fastot
from fastot._kernels.types import Floats
from fastot._runtime import extras
from fastot.datasets import load_mnist

__all__ = ["main"]

_TRAINING, _TEST_MNIST, _TEST_BUNDLED = 1000, 100, 300
# Both kernels search the same grid. Gamma is in units of 1 / the median training distance.
_GAMMAS = (0.125, 0.25, 0.5, 1, 2, 4, 8)
_PENALTIES = (1, 10, 100)
_FOLDS = 5


class _Classified(NamedTuple):
    predictions: np.ndarray
    validation: float  # the cross-validated accuracy on the training set
    gamma: float
    penalty: float


def _load(mnist: str | None) -> tuple[np.ndarray, np.ndarray]:
    """Images and labels: first those to train on, then those to test."""
    if mnist is None:
        from sklearn.datasets import load_digits

        bundled, count = load_digits(), _TRAINING + _TEST_BUNDLED
        return bundled.images[:count], bundled.target[:count]
    images, labels, _, _ = load_mnist(mnist)
    count = _TRAINING + _TEST_MNIST
    if len(images) < count:
        raise ValueError(f"{mnist} holds {len(images)} training images; the demo needs {count}")
    return images[:count], labels[:count]


def _classify(train: Floats, test: Floats, labels: np.ndarray) -> _Classified:
    """An SVM on exp(-gamma * distance), tuned by cross-validation on the training set alone.

    `train` and `test` hold distances to the training items, and `labels` are those items'.
    """
    from sklearn.model_selection import cross_val_score
    from sklearn.svm import SVC

    median = np.median(train[np.triu_indices(len(train), 1)])
    scores = {}
    for gamma, penalty in itertools.product(_GAMMAS, _PENALTIES):
        svm, kernel = SVC(C=penalty, kernel="precomputed"), np.exp(-gamma / median * train)
        scores[gamma, penalty] = cross_val_score(svm, kernel, labels, cv=_FOLDS).mean()
    gamma, penalty = max(scores, key=scores.__getitem__)
    svm = SVC(C=penalty, kernel="precomputed").fit(np.exp(-gamma / median * train), labels)
    predictions = svm.predict(np.exp(-gamma / median * test))
    return _Classified(predictions, scores[gamma, penalty], gamma, penalty)


def _draw_transport(axes: Any, source: np.ndarray, target: np.ndarray, transport: Any) -> None:
    """The two digits in one picture, with an arrow for each move, as heavy as its mass."""
    red, blue = source / source.max(), target / target.max()
    axes.imshow(1 - 0.45 * np.stack([blue, 0.8 * (red + blue), red], axis=-1))
    plan = transport.sparse_plan.tocoo()
    moves = plan.row != plan.col
    (y0, x0), (y1, x1) = (np.unravel_index(end[moves], source.shape) for end in plan.coords)
    shade = 0.1 + 0.9 * plan.data[moves] / plan.data[moves].max(initial=0)
    axes.quiver(
        x0, y0, x1 - x0, y1 - y0, alpha=shade, angles="xy", scale_units="xy", scale=1, width=0.004
    )
    axes.set_title(f"The cheapest way to move the ink: {transport.cost:.2f} pixels on average")


def _draw_map(axes: Any, coords: Floats, labels: np.ndarray) -> None:
    axes.scatter(*coords.T, c=labels, cmap="tab10", vmin=-0.5, vmax=9.5, s=12, linewidths=0)
    badge = {"boxstyle": "circle", "facecolor": "white", "alpha": 0.8}
    for label in np.unique(labels):
        members = coords[labels == label]
        centre = members[cdist(members, members).sum(axis=1).argmin()]
        axes.text(*centre, str(label), ha="center", va="center", weight="bold", bbox=badge)
    axes.set_aspect("equal", "datalim")
    axes.set_title(f"t-SNE of {len(coords):,} digits under the transport distance")


def _save_figure(
    file: Path, images: np.ndarray, labels: np.ndarray, coords: Floats, metric: Any
) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(14, 6), layout="constrained")
    panels = figure.subplot_mosaic("STM;DTM", width_ratios=(1, 2.1, 2.4))
    source, target = images[np.argmax(labels == 3)], images[np.argmax(labels == 6)]
    for key, image, title, colours in (("S", source, "From", "Reds"), ("D", target, "To", "Blues")):
        panels[key].imshow(image, cmap=colours)
        panels[key].set_title(title)
    _draw_transport(panels["T"], source, target, metric.transport(source, target))
    _draw_map(panels["M"], coords, labels)
    for axes in panels.values():
        axes.set(xticks=[], yticks=[])
    figure.savefig(file, dpi=120)


@contextlib.contextmanager
def _step(name: str) -> Iterator[None]:
    print(name, flush=True)
    start = time.perf_counter()
    yield
    print(f"  took {time.perf_counter() - start:.1f} s", flush=True)


def _run(images: np.ndarray, labels: np.ndarray, file: Path) -> None:
    train, test = images[:_TRAINING], images[_TRAINING:]
    known, hidden = labels[:_TRAINING], labels[_TRAINING:]
    metric = fastot.EMD(fastot.Grid(images.shape[1:]))

    # `fastot.gram` serves one gamma. The distances serve every gamma, and the map as well.
    with _step("Solving every pair exactly for the Gram matrix (a first run compiles, too)"):
        transport = fastot.pairwise(train, metric=metric)
        transport_test = fastot.pairwise(test, train, metric=metric)

    with _step(f"Tuning two SVMs by {_FOLDS}-fold cross-validation on the training digits"):
        pixels = images.reshape(len(images), -1)
        squared = cdist(pixels, pixels[:_TRAINING], "sqeuclidean")
        for name, result in (
            ("transport kernel", _classify(transport, transport_test, known)),
            ("Gaussian kernel ", _classify(squared[:_TRAINING], squared[_TRAINING:], known)),
        ):
            print(
                f"  {name}  test accuracy {np.mean(result.predictions == hidden):.3f}  "
                f"(validation {result.validation:.3f}, C = {result.penalty}, "
                f"gamma = {result.gamma} / median)"
            )

    with _step("Mapping the training digits with t-SNE"):
        coords = fastot.tsne(transport, metric="precomputed").coords
    _save_figure(file, train, known, coords, metric)
    print(f"Saved {file}")


def main(argv: Sequence[str] | None = None) -> None:
    """Run the demo with the command line's arguments, or with `argv`."""
    parser = argparse.ArgumentParser(
        "python -m fastot.demo",
        description="Classify and map handwritten digits by their transport distance.",
    )
    parser.add_argument(
        "--mnist",
        metavar="DIR",
        help="a folder with the four MNIST files (default: scikit-learn's 8x8 digits)",
    )
    parser.add_argument(
        "--out",
        metavar="DIR",
        type=Path,
        default="demo-output",
        help="the folder for the figure (default: %(default)s)",
    )
    args = parser.parse_args(argv)
    try:  # Whatever the user must mend fails now, not after minutes of work.
        for module in ("sklearn", "matplotlib"):
            extras.load(module, "demo")
        images, labels = _load(args.mnist)
        file = args.out.expanduser() / "digits.png"
        file.parent.mkdir(parents=True, exist_ok=True)
    except (ImportError, OSError, ValueError) as error:
        parser.error(str(error))
    source = "scikit-learn's 8x8 digits" if args.mnist is None else f"The images in {args.mnist}"
    print(f"{source}: {_TRAINING:,} to train, the next {len(images) - _TRAINING} to test")
    _run(images, labels, file)


if __name__ == "__main__":
    main()
