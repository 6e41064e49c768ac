"""Support vector machines on five kernels, each tuned on the training digits alone."""

import argparse
import functools
import time

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.metrics import euclidean_distances
from sklearn.model_selection import GridSearchCV

import fastot
from fastot.datasets import load_mnist
from fastot.estimators import KernelSVC


def load(size, mnist, pool):
    """Training images and labels, then test images and labels: at most `size` of each."""
    if mnist is None:
        digits = load_digits()
        parts = digits.images, digits.target, digits.images[size:], digits.target[size:]
    else:
        parts = load_mnist(mnist)
    train, known, test, hidden = (part[:size] for part in parts)
    side = train.shape[1] // pool
    train, test = (x.reshape(-1, side, pool, side, pool).sum(axis=(2, 4)) for x in (train, test))
    ink = train.sum() / len(train)  # The unbalanced kernel sees masses, so make them about 1.
    return train / ink, known, test / ink, hidden


def squared_pixel_distances(X, Y):
    return euclidean_distances(X.reshape(len(X), -1), Y.reshape(len(Y), -1), squared=True)


def evaluate(distances, train, known, test, hidden):
    """The test accuracy, and the CPU seconds that the distances took."""
    distances(train[:2], train[:2])  # A first call may compile.
    start = time.process_time()
    D = distances(train, train)
    seconds = time.process_time() - start

    grid = {"C": [1, 10, 100], "gamma": 2.0 ** np.arange(-2, 4) / np.median(D)}
    model = GridSearchCV(KernelSVC("precomputed"), grid).fit(D, known).best_estimator_

    start = time.process_time()
    D = np.zeros((len(test), len(train)))  # Only the support vectors' columns are read.
    D[:, model.support_] = distances(test, train[model.support_])
    seconds += time.process_time() - start
    return model.score(D, hidden), seconds


def main(size=1000, mnist=None, pool=1):
    data = load(size, mnist, pool)
    pixels = fastot.Grid(data[0].shape[1:])
    metrics = {
        "Exact": fastot.EMD(pixels),
        "Sinkhorn": fastot.Sinkhorn(pixels, reg=1.0, debias=True),
        "Unbalanced": fastot.Sinkhorn(pixels, reg=1.0, debias=True, unbalanced=4.0),
        "Sliced": fastot.Sliced(pixels),
    }
    kernels = {name: functools.partial(fastot.pairwise, metric=m) for name, m in metrics.items()}

    figure, ax = plt.subplots(figsize=(6, 3.2), layout="constrained")
    print("| Kernel | Test accuracy | CPU seconds |\n|---|---|---|")
    for name, distances in (kernels | {"Gaussian": squared_pixel_distances}).items():
        accuracy, seconds = evaluate(distances, *data)
        error = np.sqrt(accuracy * (1 - accuracy) / len(data[3]))
        print(f"| {name} | {accuracy:.3f} ± {error:.3f} | {seconds:.2f} |", flush=True)
        ax.errorbar(seconds, accuracy, error, fmt="o", capsize=3, label=name)
    ax.set(xscale="log", xlabel="CPU seconds for the distances", ylabel="Test accuracy")
    figure.legend(loc="outside right center", frameon=False)
    return figure


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mnist", metavar="DIR", help="default: scikit-learn's 8x8 digits")
    parser.add_argument("--pool", type=int, default=1, choices=(1, 2, 4), help="pixels to merge")
    main(**vars(parser.parse_args())).savefig("digit_classifier.png")
