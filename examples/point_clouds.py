"""Compare many large point clouds: exactly on subsamples, or sliced on all points."""

import matplotlib.pyplot as plt
import numpy as np

import fastot
from fastot import plot


def arc(rng, size, bend):
    """About `size` noisy points on an arc of length 2 that turns through `bend` radians."""
    t = rng.uniform(-1, 1, rng.integers(size // 2, 3 * size // 2))
    points = np.c_[np.sin(bend * t / 2), np.cos(bend * t / 2) - 1] * 2 / bend
    return points + rng.normal(scale=0.04, size=points.shape)


def main(size=20_000):
    rng = np.random.default_rng(0)
    bends = np.linspace(0.2, 6, 24)
    clouds = [arc(rng, size, bend) for bend in bends]  # a list, as their sizes differ
    samples = [rng.choice(cloud, 150, replace=False) for cloud in clouds]

    # Subsampling adds a floor of noise: two samples of one cloud are not at distance 0.
    metric = fastot.EMD("euclidean")
    exact = fastot.pairwise(samples, metric=metric)
    floor = metric(samples[0], rng.choice(clouds[0], 150, replace=False))
    print(f"Two samples of one cloud are {floor:.3f} apart.")
    # Slicing uses every point. It is another distance, and never larger than the exact one.
    sliced = fastot.pairwise(clouds, metric=fastot.Sliced("euclidean", n_projections=16))

    figure, axes = plt.subplot_mosaic(
        "FES;III", figsize=(11, 5), height_ratios=(3, 1.2), layout="constrained"
    )
    ends = samples[0], samples[-1]
    transport = fastot.EMD("sqeuclidean").transport(*ends)
    plot.flow(transport, *ends, alpha=0.25, ax=axes["F"])
    axes["F"].set_title("The first sample onto the last")
    plot.interpolation(transport, *ends, steps=5, ax=axes["I"])
    for key, D, title in (("E", exact, "EMD on 150 points"), ("S", sliced, "Sliced on all points")):
        figure.colorbar(plot.histogram(D, cmap="viridis", ax=axes[key]))
        axes[key].set(title=title, xlabel="cloud")
    return figure


if __name__ == "__main__":
    main().savefig("point_clouds.png", dpi=85)
