"""Many histograms on one cost.

Full histograms, where a peer builds the kernel once and sweeps all pairs in one matrix product.
"""

from typing import Any

import numpy as np

import fastot
from bench import data
from bench.peers import ENTROPIC_TOLERANCE, numpy_sweeps, pot_sinkhorn, pot_sweeps
from bench.spec import Peer, Race, Steps, workload

_GRID = fastot.Grid((data.SIDE, data.SIDE))


def _full_digits(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Two digits, and `count` others, with 1 added to every pixel."""
    images = data.digits(2 + count)[0] + 1.0
    return images[:2], images[2:]


def _for_peers(few: np.ndarray, many: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The few as normalised rows, the many as normalised columns, and the cost."""
    rows, columns = data.shares(few), np.ascontiguousarray(data.shares(many).T)
    return rows, columns, data.pixel_costs("euclidean")


@workload("shared-dense", sizes=[256], tracked=[16], digits=True)
def shared_dense(count: int) -> Steps:
    """`pairwise` between 2 and 256 digits with 1 added to every pixel, under Euclidean distance at
    `reg=1`. POT's `sinkhorn2` gets the 256 as columns, and stops at an L2 error of 1e-7 over all of
    them, which is where the worst reaches fastot's `tol`. Figures are for one pair."""
    few, many = _full_digits(count)
    rows, columns, cost = _for_peers(few, many)
    pot = Peer(
        "POT", "ot", lambda ot: [pot_sinkhorn(ot, a, columns, cost, 1, 1e-7) for a in rows], 25
    )
    yield Race(
        lambda: fastot.pairwise(few, many, metric=fastot.Sinkhorn(_GRID, 1.0), n_jobs=1),
        [pot],
        per=2 * count,
        tolerance=ENTROPIC_TOLERANCE,
    )


@workload("shared-sweeps", sizes=[256], tracked=[8], digits=True)
def shared_sweeps(count: int) -> Steps:
    """The same digits at `reg=1.6` and `sweeps=20`, as in Cuturi's paper. fastot scales the source
    first and POT the target, so POT gets the transposed problem, which makes the 20 sweeps the
    same. "NumPy" is the textbook loop of two matrix products a sweep."""
    few, many = _full_digits(count)
    rows, columns, cost = _for_peers(few, many)
    metric = fastot.Sinkhorn(_GRID, 1.6, sweeps=20)

    def pot(ot: Any) -> list[np.ndarray]:
        return [pot_sweeps(ot, a, columns, cost, 1.6, 20) for a in rows]

    def textbook(_: Any) -> np.ndarray:
        return numpy_sweeps(rows, columns, cost, 1.6, 20)

    yield Race(
        lambda: fastot.pairwise(many, few, metric=metric, n_jobs=1).T,
        [Peer("POT", "ot", pot, 4), Peer("NumPy", "numpy", textbook)],
        per=2 * count,
        tolerance=ENTROPIC_TOLERANCE,
    )
