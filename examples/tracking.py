"""Track particles between two frames, and match two persistence diagrams."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.collections import LineCollection

import fastot


def draw(ax, x, y, result, labels):
    plan = result.sparse_plan.tocoo()
    ax.add_collection(LineCollection(np.stack([x[plan.row], y[plan.col]], 1), colors="0.2", lw=1))
    for points, moved, label in zip((x, y), result.marginals, labels, strict=True):
        ax.scatter(*points.T, 14, label=label, zorder=3)
        stays = ax.scatter(*points[moved < 0.5].T, 110, "none", edgecolors="0.4")
    stays.set_label("unmatched")
    ax.set(aspect=1)


def main(count=70):
    rng = np.random.default_rng(0)
    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 4.8), layout="constrained")

    before = rng.random((count, 2)) * count**0.5
    after = before + rng.normal(0, 0.15, before.shape)
    after[: count // 10] = rng.random((count // 10, 2)) * count**0.5  # Some leave, and some enter.
    ones, cost = np.ones(count), fastot.Points(before, after, "sqeuclidean")
    draw(left, before, after, fastot.emd(ones, ones, cost, unmatched=0.15), ("before", "after"))
    left.set(title="Particles in two frames", xticks=[], yticks=[])
    left.legend(loc="upper center", bbox_to_anchor=(0.5, 0), ncols=3, frameon=False)

    x, y = (np.c_[rng.random(n), rng.exponential(0.25, n)].cumsum(1) for n in (18, 14))
    clouds = [(d, np.ones(len(d)), (d[:, 1] - d[:, 0]) / 2) for d in (x, y)]
    result = fastot.EMD("chebyshev", unmatched="own").transport(*clouds)
    draw(right, x, y, result, ("first", "second"))
    right.axline((0, 0), slope=1, color="0.7", lw=1)
    right.set(title=f"Diagrams at W1 = {result.objective:.2f}", xlabel="birth", ylabel="death")
    right.legend(loc="lower right")
    return figure


if __name__ == "__main__":
    main().savefig("tracking.png", dpi=100)
