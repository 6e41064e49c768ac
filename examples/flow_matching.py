"""Flow matching from noise to a ring of blobs, with random pairs and with matched ones."""

import matplotlib.pyplot as plt
import torch
from torch import nn

import fastot.torch

BATCH = 256


def blobs(count):
    angles = torch.randint(8, (count,)) * torch.pi / 4
    return 4 * torch.stack([angles.cos(), angles.sin()], 1) + 0.2 * torch.randn(count, 2)


def train(matched, steps):
    """A network that gives the velocity at a point and a time."""
    net = nn.Sequential(nn.Linear(3, 96), nn.SiLU(), nn.Linear(96, 96), nn.SiLU(), nn.Linear(96, 2))
    optimiser = torch.optim.Adam(net.parameters(), 3e-3)
    for _ in range(steps):
        x, y, t = torch.randn(BATCH, 2), blobs(BATCH), torch.rand(BATCH, 1)
        if matched:
            y = y[fastot.torch.match(x, y)]
        optimiser.zero_grad()
        (net(torch.cat([x + t * (y - x), t], 1)) - (y - x)).square().mean().backward()
        optimiser.step()
    return net


@torch.no_grad()
def paths(net, steps, count=400):
    points = [torch.randn(count, 2)]
    for t in torch.arange(steps) / steps:
        points.append(points[-1] + net(torch.cat([points[-1], t.expand(count, 1)], 1)) / steps)
    return torch.stack(points)


def main(steps=3000):
    torch.manual_seed(0)
    figure, axes = plt.subplots(
        1, 4, sharex=True, sharey=True, figsize=(11, 3.1), layout="constrained"
    )
    for both, name in zip(axes.reshape(2, 2), ("Random pairs", "Matched pairs"), strict=True):
        net = train(name == "Matched pairs", steps)
        for ax, count in zip(both, (40, 2), strict=True):
            x, y = paths(net, count).permute(2, 0, 1)
            ax.scatter(*blobs(1000).T, s=4, color="0.8")
            ax.plot(x, y, color="C0", alpha=0.15, linewidth=0.7)
            ax.scatter(x[-1], y[-1], s=4, color="C3", zorder=3)
            ax.set(xticks=[], yticks=[], aspect=1, title=f"{name}, {count} Euler steps")
    return figure


if __name__ == "__main__":
    main().savefig("flow_matching.png", dpi=90)
