"""What is read from the TREE_NODE records of optimal trees: dense plans, and mean moves."""

from fastot._kernels.base.types import Floats, Records
from fastot._runtime.compile import inline, kernel


@inline
def arc_of(nodes: Records, k: int, n_rows: int) -> tuple[int, int]:
    """The source bin and the target bin of node k's arc. The root has no arc, and no flow."""
    node = nodes[k]
    return (node.bin, node.parent) if k < n_rows else (node.parent, node.bin)


@kernel
def write_flows(nodes: Records, n_rows: int, mass: float, plan: Floats) -> None:
    """Write the arcs to a `plan` of zeros. NumPy would take half as long as a tiny solve."""
    for k in range(nodes.size):
        if nodes[k].flow > 0:
            plan[arc_of(nodes, k, n_rows)] = nodes[k].flow * mass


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
        tree, n = nodes[k], accounts[k].n_rows
        for place in range(n + accounts[k].n_columns):
            if tree[place].flow > 0:
                i, j = arc_of(tree, place, n)
                _add_move(x[i], y[j], factor * tree[place].flow, out[k, i])
