"""Classify and map handwritten digits by optimal transport: ``python -m fastot.demo``."""

import argparse
import contextlib
import itertools
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

import fastot
from fastot import plot
from fastot._kernels.base.types import Floats
from fastot._runtime import extras
from fastot.datasets import load_mnist

__all__ = ["main"]

_TRAINING, _TEST_MNIST, _TEST_BUNDLED = 1000, 100, 300
_COMPONENTS, _MOST_SHOWN = 200, 96
# All kernels search the same grid. Gamma is in units of 1 / the median training distance.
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


def _linearized(train: np.ndarray, test: np.ndarray) -> Floats:
    """The vectors of linearised transport, first of the training images and then of the others."""
    from sklearn.decomposition import PCA
    from sklearn.pipeline import make_pipeline

    from fastot.estimators import LinearTransport, PixelClouds

    with _step("Solving each digit once against a reference (a first run may compile, too)"):
        features = make_pipeline(PixelClouds(), LinearTransport(), PCA(_COMPONENTS, random_state=0))
        return np.concatenate([features.fit_transform(train), features.transform(test)])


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


def _save_figure(
    file: Path, images: np.ndarray, labels: np.ndarray, coords: Floats, metric: fastot.EMD
) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(14, 6), layout="constrained")
    panels = figure.subplot_mosaic("STM;DTM", width_ratios=(1, 2.1, 2.4))
    source, target = images[np.argmax(labels == 3)], images[np.argmax(labels == 6)]
    for key, image, title, colours in (("S", source, "From", "Reds"), ("D", target, "To", "Blues")):
        plot.histogram(image, cmap=colours, ax=panels[key])
        panels[key].set_title(title)
    moves = metric.transport(source, target)
    plot.flow(moves, source, target, ax=panels["T"])
    panels["T"].set_title(f"The cheapest way to move the ink: {moves.cost:.2f} pixels on average")
    plot.embedding(coords, labels, ax=panels["M"])
    panels["M"].set_title(f"t-SNE of {len(coords):,} digits under the transport distance")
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
    vectors = _linearized(train, test)

    # `fastot.gram` serves one gamma. The distances serve every gamma, and the map as well.
    with _step("Solving every pair exactly for the Gram matrix"):
        transport = fastot.pairwise(train, metric=metric)
        transport_test = fastot.pairwise(test, train, metric=metric)

    def gaussian(rows: np.ndarray) -> _Classified:
        squared = cdist(rows, rows[:_TRAINING], "sqeuclidean")
        return _classify(squared[:_TRAINING], squared[_TRAINING:], known)

    with _step(f"Tuning three SVMs by {_FOLDS}-fold cross-validation on the training digits"):
        for name, result in (
            ("linearised transport", gaussian(vectors)),
            ("transport kernel    ", _classify(transport, transport_test, known)),
            ("Gaussian kernel     ", gaussian(images.reshape(len(images), -1))),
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


def _save_map(file: Path, coords: Floats, labels: np.ndarray) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 8), layout="constrained")
    axes = figure.subplots()
    plot.embedding(coords, labels, ax=axes)
    axes.set_title(f"t-SNE of {len(coords):,} digits after linearised transport")
    figure.savefig(file, dpi=110)


def _save_mistakes(file: Path, images: np.ndarray, labels: np.ndarray, read: np.ndarray) -> None:
    from matplotlib.figure import Figure

    wrong = np.flatnonzero(read != labels)
    shown, columns = wrong[:_MOST_SHOWN], 12
    rows = max(1, -(-shown.size // columns))
    figure = Figure(figsize=(9, 0.5 + 0.95 * rows), layout="constrained")
    part = "" if shown.size == wrong.size else f"{shown.size} of "
    figure.suptitle(f"{part}{wrong.size:,} mistakes in {len(labels):,} test digits: label → answer")
    for place, k in enumerate(shown, 1):
        axes = figure.add_subplot(rows, columns, place)
        axes.imshow(images[k], cmap="gray_r")
        axes.set_title(f"{labels[k]} → {read[k]}", fontsize=9)
        axes.set_axis_off()
    figure.savefig(file, dpi=100)


def _run_all(data: tuple[np.ndarray, ...], folder: Path) -> None:
    from sklearn.svm import SVC

    train, known, test, hidden = data
    print(f"{len(train):,} digits to train, and {len(test):,} to test")
    vectors = _linearized(train, test)
    with _step("Training and testing the SVM"):
        read = SVC(C=10).fit(vectors[: len(train)], known).predict(vectors[len(train) :])
        print(f"  linearised transport  test error {np.mean(read != hidden):.2%}")
    with _step("Mapping all digits with t-SNE"):
        coords = fastot.tsne(vectors).coords
    _save_map(folder / "mnist_map.png", coords, np.concatenate([known, hidden]))
    _save_mistakes(folder / "mnist_mistakes.png", test, hidden, read)
    print(f"Saved mnist_map.png and mnist_mistakes.png in {folder}")


def main(argv: Sequence[str] | None = None) -> None:
    """Run the demo with the command line's arguments, or with `argv`."""
    parser = argparse.ArgumentParser(
        "python -m fastot.demo",
        description="Classify and map handwritten digits by optimal transport.",
    )
    parser.add_argument(
        "--mnist",
        metavar="DIR",
        help="a folder with the four MNIST files (default: scikit-learn's 8x8 digits)",
    )
    parser.add_argument(
        "--all",
        action="store_true",
        help="with --mnist: classify and map all its digits, in a few minutes and 4 GB",
    )
    parser.add_argument(
        "--out",
        metavar="DIR",
        type=Path,
        default="demo-output",
        help="the folder for the figures (default: %(default)s)",
    )
    args = parser.parse_args(argv)
    if args.all and args.mnist is None:
        parser.error("--all needs --mnist DIR")
    try:  # Whatever the user must mend fails now, not after minutes of work.
        for module in ("sklearn", "matplotlib"):
            extras.load(module, "demo")
        images, labels = _load(args.mnist)
        whole = load_mnist(args.mnist) if args.all else None
        file = args.out.expanduser() / "digits.png"
        file.parent.mkdir(parents=True, exist_ok=True)
    except (ImportError, OSError, ValueError) as error:
        parser.error(str(error))
    if whole is not None:
        return _run_all(whole, file.parent)
    source = "scikit-learn's 8x8 digits" if args.mnist is None else f"The images in {args.mnist}"
    print(f"{source}: {_TRAINING:,} to train, the next {len(images) - _TRAINING} to test")
    _run(images, labels, file)


if __name__ == "__main__":
    main()
