"""Move commuters from two districts to three others, along a made-up network of roads."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.collections import LineCollection
from scipy.sparse import coo_array
from scipy.spatial import Delaunay

import fastot


def town(size):
    """Its crossings, and the lengths of the roads between them."""
    places = np.indices((12 * size // 7, size)).reshape(2, -1).T
    crossings = (places + np.random.default_rng(0).uniform(0, 0.9, places.shape)) / size
    triangles = Delaunay(crossings).simplices
    i, j = np.unique(np.sort(np.c_[triangles.ravel(), np.roll(triangles, 1, 1).ravel()]), axis=0).T
    lengths = np.linalg.norm(crossings[i] - crossings[j], axis=1)
    # A river runs from north to south, and only two bridges cross it.
    over_river = (crossings[i, 0] < 0.85) != (crossings[j, 0] < 0.85)
    on_bridge = np.abs(np.abs(crossings[i, 1] - 0.5) - 0.3) < 0.56 / size
    kept = (lengths < 1.82 / size) & (on_bridge | ~over_river)
    return crossings, coo_array((lengths[kept], (i[kept], j[kept])), (len(crossings),) * 2)


def main(size=28):
    crossings, roads = town(size)
    homes, work = (
        sum(np.linalg.norm(crossings - centre, axis=1) < 0.13 for centre in districts)
        for districts in ([(0.2, 0.75), (0.45, 0.25)], [(1.15, 0.5), (1.5, 0.8), (1.5, 0.2)])
    )
    flow = fastot.emd(homes, work, fastot.Graph(roads), normalize=True).flow.tocoo()

    figure, ax = plt.subplots(figsize=(7, 4.2), layout="constrained")
    for edges, colour, width in (roads, "0.87", 0.5), (flow, "0.15", 0.3 + 10 * flow.data):
        ends = crossings[np.c_[edges.row, edges.col]]
        ax.add_collection(LineCollection(ends, colors=colour, lw=width, capstyle="round"))
    for people, label in (homes, "homes"), (work, "work"):
        ax.scatter(*crossings[people > 0].T, 12, label=label, zorder=3)
    ax.set(aspect=1)
    ax.set_axis_off()
    ax.legend(loc="upper center", ncols=2)
    return figure


if __name__ == "__main__":
    main().savefig("road_flow.png", dpi=100)
