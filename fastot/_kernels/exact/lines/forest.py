"""Plans as lists of arcs with no cycle: from merged bins to their members, and to tree nodes."""

import numpy as np

from fastot._kernels.base.sums import accumulate
from fastot._kernels.base.types import Floats, Indices, Ints, Records
from fastot._kernels.exact.lines.line import LENGTH, Line, Steps, merge
from fastot._runtime.compile import kernel


@kernel
def share_out(mass: Floats, members: Ints, flow: Floats, arcs: Ints, out: Steps) -> int:
    """Split the arcs of each group among its members, and count the pieces.

    Group k has the masses from ``members[k]`` on, and the flows from ``arcs[k]`` on. A piece's row
    is its member, and its column its arc. What the arcs do not take stays with the last members.
    """
    count, wanted = 0, np.empty(flow.size + 1)
    for k in range(members.size - 1):
        own, size = mass[members[k] : members[k + 1]], arcs[k + 1] - arcs[k]
        held = lost = 0.0
        for member_mass in own:
            held, lost = accumulate(held, lost, member_mass)
        for place in range(size):
            wanted[place] = flow[arcs[k] + place]
            held, lost = accumulate(held, lost, -wanted[place])
        wanted[size] = held = held + lost
        taken = wanted[: size + (size == 0 or held > 2.0**-48 * wanted[0])]
        steps = Steps(out.row[count:], out.column[count:], out.flow[count:])
        for step in range(merge(LENGTH, Line(own, own), Line(taken, taken), steps)[1]):
            member, arc, piece = steps.row[step], steps.column[step], steps.flow[step]
            out.row[count], out.column[count] = members[k] + member, arcs[k] + arc
            out.flow[count] = piece
            count += arc < size and piece > 0
    return count


@kernel
def write_forest(
    rows: Ints, columns: Ints, flow: Floats, sides: tuple[Indices, Indices], nodes: Records
) -> None:
    """Give each arc to the TREE_NODE record of one of its ends. They are places in the `sides`."""
    n, size = sides[0].size, sides[0].size + sides[1].size
    degree, last = np.zeros(size, np.int64), np.zeros(size, np.int64)  # the XOR of a node's arcs
    for node in range(size):
        own, other = sides if node < n else (sides[1], sides[0])
        out = nodes[node]
        out.bin, out.parent, out.flow = own[node - n * (node >= n)], other[0], 0.0
    for arc in range(flow.size):
        for end in rows[arc], n + columns[arc]:
            degree[end], last[end] = degree[end] + 1, last[end] ^ arc
    for node in range(size):
        leaf = node
        while degree[leaf] == 1:
            arc = last[leaf]
            parent = n + columns[arc] if leaf < n else rows[arc]
            nodes[leaf].parent, nodes[leaf].flow = nodes[parent].bin, flow[arc]
            degree[leaf], degree[parent], last[parent] = 0, degree[parent] - 1, last[parent] ^ arc
            leaf = parent
