"""The sparse product behind the spectral start."""

from fastot._kernels.base import simd
from fastot._kernels.base.simd import WIDTH, fma
from fastot._kernels.base.types import Singles
from fastot._kernels.tsne.rows import SparseRows, row_of
from fastot._runtime.compile import helper, kernel
from fastot._runtime.team import Team, share, spread, stopped


def block_width(count: int) -> int:
    """The columns of a block with more than `count`, in whole vectors."""
    return WIDTH * (count // WIDTH + 1)


@helper
def _multiply_rows(team: Team, thread: int, P: SparseRows, block: Singles, out: Singles) -> None:
    width = block.shape[1]
    for i in share(team, thread, len(out)):
        columns, values = row_of(P, i)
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
