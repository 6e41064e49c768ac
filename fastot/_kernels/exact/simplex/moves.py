"""How far optimal trees move each source point, on average."""

from fastot._kernels.base.types import Floats, Records
from fastot._runtime.compile import inline, kernel


@inline
def _add_move(source: Floats, target: Floats, weight: float, out: Floats) -> None:
    for axis in range(out.size):
        out[axis] += weight * (target[axis] - source[axis])


@kernel
def add_moves(
    x: Floats, y: Floats, nodes: Records, accounts: Records, factor: float, out: Floats
) -> None:
    """Add factor·Σ P[i, j]·(y[j] - x[i]) to ``out[k, i]``, for the tree P of ``nodes[k]``."""
    for k in range(accounts.size):
        n = accounts[k].n_rows
        for place in range(n + accounts[k].n_columns):
            node = nodes[k, place]
            if node.flow > 0:
                i, j = (node.bin, node.parent) if place < n else (node.parent, node.bin)
                _add_move(x[i], y[j], factor * node.flow, out[k, i])
