"""The dense plan of an optimal tree. NumPy's indexing would take half as long as a tiny solve."""

from fastot._kernels.base.types import Floats, Records
from fastot._runtime.compile import kernel


@kernel
def write_flows(nodes: Records, n_rows: int, mass: float, plan: Floats) -> None:
    """Write the arcs of the TREE_NODE records `nodes` to a `plan` of zeros."""
    for k in range(nodes.size):
        node = nodes[k]
        if node.flow > 0:  # The root has no arc, and no flow.
            row, column = (node.bin, node.parent) if k < n_rows else (node.parent, node.bin)
            plan[row, column] = node.flow * mass
