"""Support vector machines on linearised transport, beside other features and kernels."""

import argparse
import functools
import time

import matplotlib.pyplot as plt
import numpy as np
from skimage.feature import hog
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVC

import fastot
from fastot.datasets import load_mnist
from fastot.estimators import KernelSVC, LinearTransport, PixelClouds

MOST_TRAINING, MOST_TESTS = 1000, 2000  # for the kernels that solve all pairs


def gradient_histograms(images):
    cell = (max(2, images.shape[1] // 7),) * 2
    return np.array([hog(image, pixels_per_cell=cell, cells_per_block=(2, 2)) for image in images])


def on_features(steps, train, known, test, components=200):
    reduction = [PCA(min(components, len(train)), random_state=0)] if components else []
    return make_pipeline(*steps, *reduction, SVC(C=10)).fit(train, known).predict(test)


def on_all_pairs(metric, train, known, test):
    """The distances take all the time, so C and gamma are tuned by cross-validation."""
    D, test = fastot.pairwise(train, metric=metric), test[:MOST_TESTS]
    grid = {"C": [1, 10, 100], "gamma": 2.0 ** np.arange(-2, 4) / np.median(D)}
    model = GridSearchCV(KernelSVC("precomputed"), grid).fit(D, known).best_estimator_
    D = np.zeros((len(test), len(train)))  # Only the support vectors' columns are read.
    D[:, model.support_] = fastot.pairwise(test, train[model.support_], metric=metric)
    return model.predict(D)


def methods(shape, size):
    pixels, flat = fastot.Grid(shape), FunctionTransformer(lambda X: X.reshape(len(X), -1))
    features = {
        "Linearised transport": [PixelClouds(), LinearTransport()],
        "The same on positions alone": [PixelClouds(patch=0), LinearTransport()],
        "Gaussian kernel on HOG": [FunctionTransformer(gradient_histograms)],
    }
    for name, steps in features.items():
        yield name, functools.partial(on_features, steps)
    yield "Gaussian kernel on pixels", functools.partial(on_features, [flat], components=None)
    if size <= MOST_TRAINING:
        yield "Exact kernel", functools.partial(on_all_pairs, fastot.EMD(pixels))
        divergence = fastot.Sinkhorn(pixels, reg=1.0, debias=True)
        yield "Sinkhorn kernel", functools.partial(on_all_pairs, divergence)


def main(sizes=(300, 1000), mnist=None):
    if mnist is None:
        digits, last = load_digits(), max(sizes)
        data = digits.images, digits.target, digits.images[last:][:300], digits.target[last:][:300]
    else:
        data = load_mnist(mnist)
    images, labels, test, hidden = data
    errors = {}
    for size in sizes:
        for name, classify in methods(images.shape[1:], size):
            start = time.perf_counter()
            answers = classify(images[:size], labels[:size], test)
            seconds, wrong = time.perf_counter() - start, answers != hidden[: len(answers)]
            error, early = 100 * wrong.mean(), 100 * wrong[:MOST_TESTS].mean()
            print(f"{name}, {size:,} digits, {seconds:.0f} s: {error:.2f}% error", end=" ")
            print(f"({early:.2f}% on the first {MOST_TESTS:,})", flush=True)
            if len(answers) == len(test):
                errors.setdefault(name, {})[size] = error

    figure, ax = plt.subplots(figsize=(7.5, 3.6), layout="constrained")
    for name, by_size in errors.items():
        ax.loglog(by_size.keys(), by_size.values(), "o-", label=name)
    ax.set(xlabel="Training digits", ylabel="Test error")
    ax.minorticks_off()
    ax.set_xticks(sizes, [f"{size:,}" for size in sizes])
    ax.set_yticks(ticks := [0.5, 1, 2, 5, 10], [f"{tick}%" for tick in ticks])
    figure.legend(loc="outside right center", frameon=False)
    return figure


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mnist", metavar="DIR", help="default: scikit-learn's 8x8 digits")
    parser.add_argument("--sizes", type=int, nargs="+", default=(300, 1000), help="to train on")
    main(**vars(parser.parse_args())).savefig("digit_classifier.png")
