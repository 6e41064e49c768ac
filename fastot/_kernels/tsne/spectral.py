"""The sparse product behind the spectral start."""

from fastot._kernels import simd
from fastot._kernels.simd import WIDTH, fma
from fastot._kernels.tsne.rows import SparseRows
from fastot._kernels.types import Singles
from fastot._runtime.compile import helper, kernel
from fastot._runtime.lanes import Team, share, spread, stopped


@helper
def _multiply_rows(team: Team, lane: int, P: SparseRows, block: Singles, out: Singles) -> None:
    width = block.shape[1]
    first, last = share(team, lane, len(out))
    for i in range(first, last):
        columns, values = P[1][P[0][i] : P[0][i + 1]], P[2][P[0][i] : P[0][i + 1]]
        for start in range(0, width, WIDTH):
            total = simd.double(0.0)
            for entry in range(len(columns)):
                row = simd.double(simd.load(block, columns[entry] * width + start))
                total = fma(row, values[entry], total)
            simd.store(out, i * width + start, total)


@kernel
def multiply(team: Team, P: SparseRows, block: Singles, out: Singles) -> bool:
    """``out = P @ block``, for a block of whole vectors. Returns whether to go on."""
    spread(team, _multiply_rows, (P, block, out))
    return not stopped(team)
