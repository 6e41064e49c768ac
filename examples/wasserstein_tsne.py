"""Perplexity, and t-SNE maps of the same images under two distances."""

import matplotlib.pyplot as plt
import numpy as np

import fastot
from fastot import plot


def spots(size, side=24):
    """Images of one small spot each, anywhere on three rings, with each spot's ring."""
    rng = np.random.default_rng(0)
    rings, angles = rng.choice(3, size, p=[0.15, 0.35, 0.5]), rng.uniform(0, 2 * np.pi, size)
    centres = (2.5 + 3.7 * rings) * np.exp(1j * angles) + (side - 1) / 2 * (1 + 1j)
    rows, columns = np.indices((side, side))
    return np.maximum(1 - abs(columns + 1j * rows - centres[:, None, None]), 0), rings


def main(size=600):
    images, rings = spots(size)
    metric = fastot.EMD(fastot.Grid(images.shape[1:]))
    figure, axes = plt.subplots(1, 4, figsize=(12, 3.3), layout="constrained")
    plot.histogram(images.sum(axis=0), ax=axes[0])
    axes[0].set(title=f"{size} spots, superimposed", xticks=[], yticks=[])

    # Perplexity is the effective number of neighbours. The search finds the σ that gives it.
    near = fastot.NeighborIndex(images, metric=metric).query(images[:1], k=60).distances[:, 1:]
    for perplexity in (5, 15, 40):
        found = fastot.perplexity_search(near, perplexity)
        label = f"perplexity {perplexity}: σ = {found.sigma[0]:.2f}"
        axes[1].plot(near[0], found.probabilities[0], ".-", label=label)
    axes[1].set(title="One image's neighbours", xlabel="distance in pixels", ylabel="p(j|i)")
    axes[1].legend()

    # Pixels put all spots that do not overlap equally far apart. Transport says how far.
    maps = {
        "t-SNE of the pixels": fastot.tsne(images.reshape(size, -1)),
        "t-SNE under EMD": fastot.tsne(images, metric=metric),
    }
    for ax, (title, result) in zip(axes[2:], maps.items(), strict=True):
        plot.embedding(result, np.array(["inner", "middle", "outer"])[rings], ax=ax)
        ax.set_title(title)
    return figure


if __name__ == "__main__":
    main().savefig("wasserstein_tsne.png", dpi=85)
