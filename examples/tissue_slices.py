"""Align two made-up slices of a tissue, which overlap in part and lie in different poses."""

import matplotlib.pyplot as plt
import numpy as np

import fastot

WAVES = np.random.default_rng(1).normal(size=(2, 12))  # Each of 12 genes varies across the tissue.


def cut(rng, spots, left):
    """The places of some spots in a window of the tissue, and their noisy counts of each gene."""
    places = rng.random((spots, 2)) * [6, 4] + [left, 0]
    return places, np.log1p(rng.poisson(20 * np.exp(np.sin(places @ WAVES))))


def main(spots=600):
    rng = np.random.default_rng(0)
    (x, genes_x), (truth, genes_y) = cut(rng, spots, 0), cut(rng, spots, 2.4)  # They share 60%.
    y = truth @ [[0.6, 0.8], [-0.8, 0.6]] + [8, -5]

    result = fastot.gromov(
        None, None, fastot.Points(x), fastot.Points(y),
        between=fastot.Points(genes_x, genes_y), mass=0.55,
    )  # fmt: skip

    # The turn and shift that best follow the plan
    sent, received = result.marginals
    centre_x, centre_y = sent @ x / sent.sum(), received @ y / received.sum()
    left, _, right = np.linalg.svd((y - centre_y).T @ result.push(x - centre_x))
    aligned = (y - centre_y) @ left @ right + centre_x
    print(f"{100 * np.linalg.norm(aligned - truth, axis=1).mean() / 6:.1f}% error, of the width")

    figure, axes = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
    for places, genes in (x, genes_x), (y, genes_y):
        axes[0].scatter(*places.T, s=10, c=genes[:, 0], vmin=1.5, vmax=4.2)
    for places, moved, colour in (x, sent, "C0"), (aligned, received, "C1"):
        axes[1].scatter(*places.T, s=10, color=colour, alpha=0.2 + 0.8 * (moved > 0))
    titles = "Two slices, coloured by one gene", "Aligned, with the unmatched spots pale"
    for ax, title in zip(axes, titles, strict=True):
        ax.set(aspect=1, title=title)
        ax.set_axis_off()
    return figure


if __name__ == "__main__":
    main().savefig("tissue_slices.png", dpi=100)
