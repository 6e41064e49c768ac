"""The cost between neighbouring bins, which sets the reg of a barycenter.

Debiasing undoes a blur. Under a kernel that is wider than the bins, the debiased barycenter of
unlike items is therefore a few dots, and under a much narrower one the sweeps crawl.
"""

import math

import numpy as np

from fastot._kernels.base.types import Floats, Indices
from fastot._model.geometry import Geometry
from fastot._runtime import threads

SHARPNESS = 0.75  # reg, in that cost. A lower one is slower, and at 2 a checkerboard appears.
_MOST_COPIES = 16  # A larger group of close bins is a cluster, whose inside counts.
_MOST_NEIGHBORS = 26  # as in a cubic grid
_DENSE_SHARE = 0.25  # of the bins may lie closer together
_RESOLUTION = 2.0**-28  # of the potentials, at which float64 still certifies the default tol
_TRICKLE = 1e-7  # of the mass, which need not move at that tol


def neighbor_cost(geometry: Geometry, items: Floats) -> float:
    """The cost from a bin to the next where the bins lie densely, or inf if no cost parts any two.

    `items` are the (k, bins) histograms of mass 1. Bins count half alike, and half by mass.
    """
    bins = np.arange(geometry.shape[0], dtype="u4")
    sources, stays = bins, np.nan_to_num(stay_costs(geometry), posinf=0.0)
    if geometry.grid is not None and geometry.profiles is not None:  # One bin stands for all.
        sources = bins[[np.ravel_multi_index([size // 2 for size in geometry.grid], geometry.grid)]]

    def gaps_from(sources: Indices) -> Floats:
        """The costs less those of staying, which no plan can change."""
        costs = geometry.costs(threads.SOLO, sources, bins)
        return np.abs(costs - (stays[sources, None] + stays) / 2)

    growth = max(3, geometry.projected_cost.power)
    parts = np.array_split(sources, 1 + sources.size * bins.size // 2**18)
    steps = np.concatenate([_steps(gaps_from(part), growth) for part in parts if part.size])
    order = np.argsort(steps)[: np.count_nonzero(steps < np.inf)]
    if not order.size:
        return np.inf
    below = (items.mean(axis=0) + 1 / bins.size)[sources[order]].cumsum()
    typical = order[below.searchsorted(_DENSE_SHARE * below[-1])]
    step, gaps = float(steps[typical]), gaps_from(sources[[typical]])[0]
    # In many dimensions, most bins are about as near as the nearest, and would share its mass.
    if (crowd := np.count_nonzero((step <= gaps) & (gaps < 1.9 * step))) > _MOST_NEIGHBORS:
        step /= 2 * math.log(crowd)
    return max(step, _RESOLUTION * _potential(gaps, items))


def stay_costs(geometry: Geometry) -> Floats:
    """Each bin's cost to itself."""
    bins = np.arange(geometry.shape[0], dtype="u4")
    if geometry.has_same_bins:
        return np.zeros(bins.size)
    parts = geometry.chunks(bins, bins)
    return np.concatenate([costs[:, part].diagonal().copy() for part, costs in parts])


def _steps(gaps: Floats, growth: float) -> Floats:
    """For each row the least positive gap, or more if that only leads to a near copy of its bin.

    Among evenly spread bins, the j-th nearest costs at most j**growth times the nearest. So each of
    the first few gives a lower bound on the step that the bins would have if they were even.
    """
    count = min(max(gaps.shape[1] // 4, 1), _MOST_COPIES)
    gaps[gaps == 0] = np.inf
    nearest = np.sort(np.partition(gaps, count - 1, axis=1)[:, :count], axis=1)
    bounds = nearest * np.arange(1.0, count + 1) ** -min(growth, 200)
    return np.where(bounds < np.inf, bounds, nearest[:, :1]).max(axis=1)


def _potential(gaps: Floats, items: Floats) -> float:
    """The rough size of the potentials. From one bin out, they climb each gap that mass crosses."""
    order = np.argsort(gaps)[: np.count_nonzero(gaps < np.inf)]
    within = items[:, order].cumsum(axis=1)
    is_crossed = np.ptp(within[:, :-1], axis=0) > _TRICKLE
    climbs = (np.diff(gaps[order]) * is_crossed).cumsum()
    return float((climbs * items.mean(axis=0)[order[1:]]).sum())
