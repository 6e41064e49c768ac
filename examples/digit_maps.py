"""t-SNE maps of the same digits under Euclidean distance between images, and under exact W1."""

import argparse

import matplotlib.pyplot as plt
import numpy as np
from scipy.spatial import KDTree
from sklearn.datasets import load_digits

import fastot
from fastot import plot
from fastot.datasets import load_mnist


def main(size=10_000, mnist=None):
    images, labels = (
        load_mnist(mnist)[:2] if mnist else (load_digits().images, load_digits().target)
    )
    images, labels = images[:size], labels[:size]
    maps = {
        "Euclidean": fastot.tsne(images.reshape(len(images), -1)),
        "Exact W1": fastot.tsne(images, metric=fastot.EMD(fastot.Grid(images.shape[1:]))),
    }
    figure, axes = plt.subplots(1, 2, figsize=(12, 6.2), layout="constrained")
    for ax, (name, result) in zip(axes, maps.items(), strict=True):
        nearest = KDTree(result.coords).query(result.coords, 2)[1][:, 1]
        agree = np.mean(labels[nearest] == labels)
        plot.embedding(result, labels, ax=ax)
        ax.set_title(f"{name}: {agree:.1%} lie nearest to the same digit")
    return figure


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mnist", metavar="DIR", help="default: scikit-learn's 8x8 digits")
    main(**vars(parser.parse_args())).savefig("digit_maps.png", dpi=85)
