"""How far optimal trees move each source point, on average."""

from fastot._kernels.base.types import Floats, Records
from fastot._runtime.compile import kernel


@kernel
def add_moves(x: Floats, y: Floats, nodes: Records, accounts: Records, out: Floats) -> None:
    """Add Σ P[i, j]·(y[j] - x[i]) over j to ``out[k, i]``, where P is the tree of ``nodes[k]``."""
    for k in range(accounts.size):
        n = accounts[k].n_rows
        for place in range(n + accounts[k].n_columns):
            node = nodes[k, place]
            if node.flow > 0:
                i, j = (node.bin, node.parent) if place < n else (node.parent, node.bin)
                for axis in range(x.shape[1]):
                    out[k, i, axis] += node.flow * (y[j, axis] - x[i, axis])
