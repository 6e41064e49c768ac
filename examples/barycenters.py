"""Averages that move mass, beside the average of the pixels."""

import matplotlib.pyplot as plt
import numpy as np

import fastot
from fastot import plot


def main(size=48):
    y, x = np.indices((size, size)) / (size - 1)
    ring = abs(np.hypot(x - 0.33, y - 0.33) - 0.22) < 0.06
    across, down = abs(x - 0.68), abs(y - 0.68)
    cross = (np.minimum(across, down) < 0.06) & (np.maximum(across, down) < 0.26)
    shapes = np.array([shape / shape.sum() for shape in (ring, cross)])
    pixels = fastot.Grid((size, size), "sqeuclidean")

    def blend(t, **options):
        return fastot.barycenter(shapes, pixels, weights=(1 - t, t), **options)

    rows = {
        "Mean of the pixels": lambda t: (1 - t) * shapes[0] + t * shapes[1],
        "Barycenter, reg=8, debias=False": lambda t: blend(t, reg=8, debias=False),
        "Barycenter": blend,
    }
    figure, axes = plt.subplots(4, figsize=(8, 6.4), layout="constrained")
    for ax, (title, mean) in zip(axes, rows.items(), strict=False):
        frames = [mean(t) for t in np.linspace(0, 1, 6)]
        plot.histogram(np.hstack(frames), vmax=shapes.max(), ax=ax)
        ax.set_title(title)
        ax.set_axis_off()
    plot.interpolation(fastot.emd(*shapes, pixels), *shapes, steps=6, ax=axes[3])
    axes[3].set_title("Along the exact plan")
    return figure


if __name__ == "__main__":
    main().savefig("barycenters.png", dpi=85)
