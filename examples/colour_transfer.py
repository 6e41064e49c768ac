"""Give a whole photograph the colours of another, from one solve on sampled pixels."""

import matplotlib.pyplot as plt
import numpy as np
from scipy.spatial import KDTree
from sklearn.datasets import load_sample_image

import fastot


def recolour(image, palette, size):
    rng = np.random.default_rng(0)
    pixels = image.reshape(-1, 3)
    x, y = rng.choice(pixels, size), rng.choice(palette.reshape(-1, 3), size)
    # A little entropy averages over similar targets, which keeps smooth areas smooth.
    moved = fastot.sinkhorn(None, None, fastot.Points(x, y, "sqeuclidean"), reg=0.05).map(y)
    # Each pixel shifts as its nearest sample does, so detail between the samples survives.
    nearest = KDTree(x).query(pixels)[1]
    return np.clip(pixels + (moved - x)[nearest], 0, 1).reshape(image.shape)


def main(size=2000):
    china, flower = (load_sample_image(name) / 255 for name in ("china.jpg", "flower.jpg"))
    panels = {"Photograph": china, "Palette": flower, "Result": recolour(china, flower, size)}
    figure, axes = plt.subplots(1, 3, figsize=(12, 3), layout="constrained")
    for ax, (title, image) in zip(axes, panels.items(), strict=True):
        ax.imshow(image)
        ax.set_title(title)
        ax.set_axis_off()
    return figure


if __name__ == "__main__":
    main().savefig("colour_transfer.jpg", dpi=90)
