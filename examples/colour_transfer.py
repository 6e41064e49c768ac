"""Give a whole photograph the colours of another, from one solve between all their colours."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_sample_image

from fastot.estimators import TransportMap


def recolour(image, palette):
    colours, counts = np.unique(palette.reshape(-1, 3), axis=0, return_counts=True)
    return TransportMap((colours, counts)).fit_transform(image.reshape(-1, 3)).reshape(image.shape)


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
