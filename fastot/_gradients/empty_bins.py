"""The one-sided derivative of an exact cost at its empty bins.

A first weight in an empty source bin takes the place of weight elsewhere. It goes to some target,
whose source is then free to serve another, and so on: a shortest path in reduced costs. Within a
*part*, a connected piece of the plan, such a path is free. Most plans are in one part, and the
derivative is then the c-transform from the non-empty targets. The targets' are the same in reverse.
"""

import numpy as np

from fastot._exact.c_transform import cheapest
from fastot._exact.solution import PartialTree, PricedTree, Vertex
from fastot._gradients.weights import Both
from fastot._kernels.base.types import Floats
from fastot._model.transport import other_bins

_ROUNDING = 1e-13  # the share of the mass that counts as no flow
_MOST_STEPS = 1 << 31  # of the shortest paths; with more parts than that allows, they count as one


def one_sided(solution: Vertex, slopes: Both, normalized: bool) -> Both:
    """The `slopes` of the objective, with those of the empty bins replaced."""
    geometry, a, b, totals = solution.problem
    if (a.bins.size, b.bins.size) == solution.shape or not (a.bins.size and b.bins.size):
        return slopes
    potentials = [side / geometry.unit for side in solution.potentials()]
    parts, found = _parts(solution), [side.copy() for side in slopes]
    for side, own in enumerate((a, b)):
        empty, f = other_bins(own.bins, solution.shape[side]), potentials[side][own.bins]
        if not empty.size:
            continue
        own_parts, other_parts = parts[side], parts[1 - side]
        count = 1 + max(own_parts.max(), other_parts.max())
        if count**2 * (count + empty.size) > _MOST_STEPS:
            own_parts, other_parts = 0 * own_parts, 0 * other_parts
        paths = _paths(solution, side, empty, potentials, own_parts, other_parts)
        # The parts that give the weight up, and what these slopes add to the potentials.
        sinks = np.bincount(own_parts[:-1], own.mass, paths.shape[1])
        offset = slopes[side][own.bins[0]] / geometry.unit - f[0]
        if isinstance(solution, PartialTree) and not normalized:
            moves_more = totals[side] < min(solution.mass, totals[1 - side])
            reservoir = (own_parts if moves_more else other_parts)[-1]
            sinks = np.bincount([reservoir], minlength=paths.shape[1])
            offset = potentials[1 - side].max() if moves_more else -f.max()
        if isinstance(solution, PricedTree) and not normalized:
            sinks = np.bincount([other_parts[-1]], minlength=paths.shape[1])
        shares = np.isfinite(paths) * sinks  # Forbidden moves may close some ways, or all.
        lengths = (np.where(shares > 0, paths, 0.0) * shares).sum(axis=1)
        reached = shares.any(axis=1)
        lengths = lengths[reached] / shares[reached].sum(axis=1)
        found[side][empty[reached]] = (lengths + offset) * geometry.unit
    return found[0], found[1]


def _parts(solution: Vertex) -> tuple[np.ndarray, np.ndarray]:
    """The part of each non-empty source, and of each such target.

    Each side has one more entry, for the reservoir that serves what the other side has left over.
    Without partial transport, it is put in the part of the first source.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    (_, a, b, totals), plan = solution.problem, solution.sparse().tocoo()
    n, m, least = a.bins.size, b.bins.size, _ROUNDING * solution.moved
    rows, columns = a.bins.searchsorted(plan.row), b.bins.searchsorted(plan.col)
    used = plan.data > least
    ends = [(rows[used], columns[used])]
    if isinstance(solution, PricedTree):  # Its reservoirs trade freely.
        ends.append((np.array([n]), np.array([m])))
    if isinstance(solution, PartialTree | PricedTree):
        i = np.flatnonzero(a.mass * totals[0] - np.bincount(rows, plan.data, n) > least)
        j = np.flatnonzero(b.mass * totals[1] - np.bincount(columns, plan.data, m) > least)
        ends += [(i, np.full(i.size, m)), (np.full(j.size, n), j)]
    else:
        ends.append((np.array([0, n]), np.array([m, m])))
    tails, heads = np.concatenate(ends, axis=1)
    graph = coo_array((np.ones(tails.size), (tails, n + 1 + heads)), (n + m + 2,) * 2)
    parts = connected_components(graph.tocsr(), directed=False)[1]
    return parts[: n + 1], parts[n + 1 :]


def _paths(
    solution: Vertex,
    side: int,
    empty: np.ndarray,
    potentials: list[Floats],
    own_parts: np.ndarray,
    other_parts: np.ndarray,
) -> Floats:
    """From each `empty` bin of a side to each part, the shortest path. Its first arc has no f."""
    geometry, a, b, _ = solution.problem
    own, others = (b.bins, a.bins) if side else (a.bins, b.bins)
    f, g = potentials[side][own], potentials[1 - side][others]
    count = 1 + max(own_parts.max(), other_parts.max())
    # The parts, and then the empty bins.
    paths, bins = np.full((count + empty.size, count), np.inf), np.r_[own, empty]
    starts, prices = np.r_[own_parts[:-1], count + np.arange(empty.size)], np.r_[f, 0 * empty]
    for part in np.unique(other_parts[:-1]):
        inside = other_parts[:-1] == part
        least = cheapest(geometry, bins, others[inside], g[inside], backwards=bool(side))[0]
        np.minimum.at(paths[:, part], starts, least - prices)
    if isinstance(solution, PartialTree):  # A reservoir costs nothing, at a price of minus the top.
        np.minimum.at(paths[:, other_parts[-1]], starts, f.max() - prices)
        np.minimum.at(paths[own_parts[-1]], other_parts[:-1], g.max() - g)
    if isinstance(solution, PricedTree):
        np.minimum.at(paths[:, other_parts[-1]], starts, solution.stays[side][bins] - prices)
        np.minimum.at(paths[own_parts[-1]], other_parts[:-1], solution.stays[1 - side][others] - g)
    np.maximum(paths[:count], 0.0, out=paths[:count])  # They are negative by rounding alone.
    for part in range(count):  # Floyd and Warshall
        np.minimum(paths, paths[:, part, None] + paths[part], out=paths)
    return paths[count:]
