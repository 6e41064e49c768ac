"""A cloud that slides down the gradient of three transport losses."""

import matplotlib.pyplot as plt
import numpy as np
import torch
from sklearn.datasets import make_moons

import fastot
import fastot.torch

LOSSES = {
    "Exact": fastot.EMD("sqeuclidean"),
    "Sinkhorn divergence": fastot.Sinkhorn("sqeuclidean", reg=0.1, debias=True),
    "Plain Sinkhorn objective": fastot.Sinkhorn("sqeuclidean", reg=0.1, unbalanced=1e3),
}
SHOWN = (0, 2, 6, 40)


def main(size=400):
    start = np.random.default_rng(0).normal((-1.2, 1.6), 0.25, (1, size, 2))
    target = torch.tensor(make_moons(size, noise=0.06, random_state=0)[0])[None]
    figure, axes = plt.subplots(len(LOSSES), len(SHOWN), figsize=(9, 6), layout="constrained")
    for row, (name, metric) in zip(axes, LOSSES.items(), strict=True):
        x = torch.tensor(start, requires_grad=True)
        optimiser = torch.optim.SGD([x], lr=0.15 * size)  # Each point has a weight of 1 / size.
        for step in range(max(SHOWN) + 1):
            if step in SHOWN:
                ax = row[SHOWN.index(step)]
                ax.scatter(*target[0].T, s=6, color="0.75")
                ax.scatter(*x.detach()[0].T, s=6, c=start[0, :, 0])
                ax.set(xticks=[], yticks=[], xlim=(-2, 2.3), ylim=(-0.8, 2.4), title=f"Step {step}")
            optimiser.zero_grad()
            fastot.torch.paired(x, target, metric=metric).sum().backward()
            optimiser.step()
        row[0].set_ylabel(name)
    return figure


if __name__ == "__main__":
    main().savefig("gradient_flow.png", dpi=90)
