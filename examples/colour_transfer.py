"""Give a whole photograph the colours of another, from one solve between all their colours."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_sample_image

import fastot


def recolour(image, palette):
    x, places, a = np.unique(image.reshape(-1, 3), axis=0, return_inverse=True, return_counts=True)
    y, b = np.unique(palette.reshape(-1, 3), axis=0, return_counts=True)
    result = fastot.emd(a, b, fastot.Points(x, y, "sqeuclidean"), normalize=True)
    return result.map(y)[places.ravel()].reshape(image.shape)


def main(size=427):
    step = 427 // size
    china, flower = (
        load_sample_image(f"{n}.jpg")[::step, ::step] / 255 for n in ("china", "flower")
    )
    panels = {"Photograph": china, "Palette": flower, "Result": recolour(china, flower)}
    figure, axes = plt.subplots(1, 3, figsize=(12, 3), layout="constrained")
    for ax, (title, image) in zip(axes, panels.items(), strict=True):
        ax.imshow(image)
        ax.set_title(title)
        ax.set_axis_off()
    return figure


if __name__ == "__main__":
    main().savefig("colour_transfer.jpg", dpi=90)
