"""P for a stored map that lacks it, from its items and its bandwidths."""

import numpy as np

from fastot._kernels.base.types import Floats
from fastot._tsne.affinity import Neighborhoods
from fastot._tsne.matrices import Csr
from fastot._tsne.sources import Precomputed

_FIRST_K, _SAMPLE, _AGREEMENT = 128, 255, 1e-6
_MOST_EDGES = 1 << 25  # of a search that is followed by a wider one
_REMEDY = (
    "this map was stored without its affinities, and {}; continue it with "
    "tsne(X, init=coords, early_iter=0) and the options that made it"
)


def _entropies(squares: Floats, sigma: Floats) -> Floats:
    """Of each row's probabilities over its nearest 1, 2, ... neighbours, for each row of sigma."""
    exponents = (squares - squares[:, :1]) / sigma[..., None] ** 2 / 2
    mass = (weights := np.exp(-exponents)).cumsum(axis=-1)
    return np.log(mass) + (weights * exponents).cumsum(axis=-1) / mass


def _guess(distances: Floats, sigma: Floats) -> tuple[Floats, int]:
    """The perplexities and k, from sorted distances. At the right k, all rows have one entropy."""
    with np.errstate(all="ignore"):
        lengths = np.minimum(distances / sigma[0, :, None], 1e100)
        entropies = _entropies(lengths**2, sigma / sigma[0])
    usual = np.median(entropies, axis=1, keepdims=True)
    discord = np.median(np.abs(entropies - usual), axis=1).max(axis=0)
    if discord.size > 1 and discord[best := 1 + int(discord[1:].argmin())] < _AGREEMENT:
        return np.clip(np.exp(usual[:, 0, best]), 1, best + 1), best + 1
    # An approximate search missed other neighbours than it does now. So look for whole perplexities
    # that have the default k.
    places = np.arange(discord.size)
    perplexities = np.exp(usual[:, 0]).round()
    fits = np.flatnonzero(3 * perplexities.max(axis=0) == places + 1)
    best = fits[discord[fits].argmin()] if fits.size else places[-1]
    return perplexities[:, best], int(best) + 1


def recovered(near: Neighborhoods | None, sigma: Floats | None, n_jobs: int | None) -> Csr:
    """Neither k nor the perplexity was stored. A guess stands if it gives the same bandwidths."""
    if near is None or sigma is None or isinstance(near.source, Precomputed):
        raise ValueError(_REMEDY.format("without the items"))
    n, widths, reach = near.source.n, np.atleast_2d(sigma), 0
    rows = np.flatnonzero(((widths > 0) & (widths < np.inf)).all(axis=0))
    rows = rows[:: 1 + rows.size // _SAMPLE]
    while rows.size and reach < n - 1 and n * reach < _MOST_EDGES:
        reach = min(max(_FIRST_K, 4 * reach), n - 1)
        graph = near.source.neighbors(None, reach, n_jobs, None)
        distances = np.sort(graph.data.reshape(n, reach)[rows])
        perplexities, k = _guess(np.sqrt(distances) if near.squared else distances, widths[:, rows])
        if k < reach or reach == n - 1:
            P, again = near.fit(perplexities, k, False, n_jobs, None)
            if np.median(np.abs(again[:, rows] / widths[:, rows] - 1)) < 1e-4:
                return P
    raise ValueError(_REMEDY.format("its bandwidths do not determine them"))
