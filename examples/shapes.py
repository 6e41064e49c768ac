"""Match two shapes that differ by a turn and a bend, and then map a collection of them."""

import matplotlib.pyplot as plt
import numpy as np

import fastot

# Each limb of a shape runs from one point to another.
KINDS = {
    "Fork": [(-2, 0, 0.5, 0), (0.5, 0, 2, 0.9), (0.5, 0, 1.3, -0.6)],
    "Comb": [(-2, 0, 2, 0), (-0.2, 0, -0.2, 1), (0.9, 0, 0.9, 1), (2, 0, 2, 1)],
    "Cross": [(-2, 0, 1.5, 0), (0.3, -1.5, 0.3, 1)],
}


def shape(rng, kind, size, bend):
    limbs = np.array(KINDS[kind]) @ np.kron(np.eye(2), [[1], [1j]])
    ends = np.r_[0, np.abs(limbs[:, 1] - limbs[:, 0]).cumsum()]
    along = (np.arange(size) + rng.random(size)) / size * ends[-1]
    k = ends.searchsorted(along) - 1
    z = limbs[k, 0] + (limbs[k, 1] - limbs[k, 0]) * (along - ends[k]) / np.diff(ends)[k]
    z += 0.05 * (rng.normal(size=size) + 1j * rng.normal(size=size))
    z = (1 / bend - z.imag) * np.exp(1j * bend * z.real) * np.exp(2j * np.pi * rng.random())
    return np.c_[z.real, z.imag] - [z.real.mean(), z.imag.mean()]


def main(count=40):
    rng = np.random.default_rng(0)
    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4.4), layout="constrained")

    x, y = shape(rng, "Fork", 300, 0.01), shape(rng, "Fork", 260, 0.45) + [4.5, 0]
    result = fastot.gromov(None, None, fastot.Points(x), fastot.Points(y))
    colours = np.arange(len(x))
    left.plot(*np.stack([x, result.map(y)])[:, ::10].transpose(2, 0, 1), color="0.8", linewidth=0.7)
    left.scatter(*x.T, s=10, c=colours, cmap="turbo", zorder=3)
    left.scatter(*y.T, s=10, c=result.T.map(colours), cmap="turbo", zorder=3)
    left.set(aspect=1, title="Colours, carried along the plan")

    kinds = np.repeat(list(KINDS), count)
    shapes = [shape(rng, kind, 50, rng.uniform(0.01, 0.45)) for kind in kinds]
    coords = fastot.tsne(shapes, metric=fastot.Gromov("euclidean"), perplexity=count / 2).coords
    size = np.ptp(coords)
    for k, kind in enumerate(KINDS):
        places, one = coords[kinds == kind], shapes[k * count]
        right.scatter(*places.T, s=10, color=f"C{k}", label=kind)
        right.scatter(*(places.mean(axis=0) + size * (0.05 * one - [0.22, 0])).T, s=3, color="0.4")
    right.legend(frameon=False)
    right.set(aspect=1, title="t-SNE under Gromov-Wasserstein")
    for ax in (left, right):
        ax.set_axis_off()
    return figure


if __name__ == "__main__":
    main().savefig("shapes.png", dpi=100)
