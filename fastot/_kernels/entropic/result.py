"""What both entropic solvers share: their memory, and the account of a finished solve."""

from typing import NamedTuple

from fastot._kernels import simd
from fastot._kernels.entropic import dual
from fastot._kernels.entropic.gibbs import new_gibbs
from fastot._kernels.entropic.kinds import Kernel
from fastot._kernels.ground import Ground, aligned, block_space
from fastot._kernels.types import Floats
from fastot._runtime.compile import allocating, helper, inline

_OUT_OF_REACH = 745.0  # exp(-745) is the least positive float64


class Space(NamedTuple):
    block: Floats
    gibbs: Kernel
    rows: Floats
    columns: Floats
    scalars: Floats
    # The solution. Row i of the plan is ``row_mass[i] * softmax((h - C[i]) / reg)``.
    f: Floats
    g: Floats
    row_mass: Floats
    h: Floats


class Account(NamedTuple):
    """How a solve ended, at the histograms' own masses."""

    status: int
    cost: float
    objective: float
    error: float
    sweeps: int


@allocating
def new_space(ground: Ground, n: int, m: int, n_lanes: int, tiles: Floats) -> Space:
    return space_around(new_gibbs(n, m, n_lanes, tiles), ground, n, m, n_lanes)


@allocating
def space_around(gibbs: Kernel, ground: Ground, n: int, m: int, n_lanes: int) -> Space:
    height, stride = simd.padded(n), simd.padded(m)
    longer = max(height, stride)  # The solution's sides change places if a problem is transposed.
    return Space(
        block_space(ground, n, m, n_lanes),
        gibbs,
        aligned(dual.ROW_ARRAYS * height),
        aligned(dual.COLUMN_ARRAYS * stride),
        aligned(dual.SCALARS),
        aligned(longer),
        aligned(longer),
        aligned(longer),
        aligned(longer),
    )


@inline
def unreachable(potential: float, rho: float) -> float:
    """`potential`, or a finite stand-in if no allowed move serves its bin."""
    return potential if potential < 1e295 / 2 else _OUT_OF_REACH * rho


@helper
def export(space: Space, n: int, m: int, rows: Floats, columns: Floats) -> None:
    """Write (f, row_mass) to `rows` and (g, h) to `columns`."""
    for i in range(n):
        rows[0, i], rows[1, i] = space.f[i], space.row_mass[i]
    for j in range(m):
        columns[0, j], columns[1, j] = space.g[j], space.h[j]
