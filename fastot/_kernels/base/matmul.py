"""Matrix products in which a row's result depends on no other row.

BLAS chooses its order of summation by the shapes, so its bits would depend on the batch. Here
every entry is one chain of multiply-adds in rising order. The speed comes from keeping a *tile* of
such chains in registers, as in Goto and van de Geijn 2008, "Anatomy of high-performance matrix
multiplication".

The right factor is stored in *panels* of PANEL_BYTES a row, one after another.
"""

import numpy as np

from fastot._kernels.base import simd
from fastot._kernels.base.intrinsics import prefetch
from fastot._kernels.base.simd import Vector, fma, load_span
from fastot._kernels.base.types import Indices, signed, unsigned
from fastot._runtime.compile import helper, inline

PANEL_BYTES = 128
HEIGHT = 6  # rows in a tile
PRODUCTS, SQUARED_GAPS, ABSOLUTE_GAPS = range(3)  # the terms that a tile can sum
_SEED = 1e-30  # Sums in float32 start here, so that none is ever denormal.

Reals = np.ndarray  # of float32 or of float64
Rows = tuple[int, int, int, int, int, int]
Tile = tuple[Vector, Vector, Vector, Vector, Vector, Vector]


@inline
def panel_width(panels: Reals) -> int:
    return PANEL_BYTES // panels.itemsize


@inline
def tile_rows(rows: Indices, first: int) -> Rows:
    """HEIGHT entries from `first`. A tile that overhangs repeats the last."""
    last = rows.size - 1
    return (
        signed(rows[unsigned(first)]),
        signed(rows[unsigned(min(first + 1, last))]),
        signed(rows[unsigned(min(first + 2, last))]),
        signed(rows[unsigned(min(first + 3, last))]),
        signed(rows[unsigned(min(first + 4, last))]),
        signed(rows[unsigned(min(first + 5, last))]),
    )


@inline
def add_term(term: int, total: Vector, x: Vector | float, y: Vector) -> Vector:
    if term == PRODUCTS:
        return fma(y, x, total)
    return total + simd.absolute(y - x) if term == ABSOLUTE_GAPS else fma(y - x, y - x, total)


@inline
def sum_tile(term: int, x: Reals, rows: Rows, panels: Reals, j: int, turn: tuple[int, int]) -> Tile:
    """Σ term(x[i, k], y[k, j:]) over k, for a span of columns from j and each i of `rows`.

    This is turn number ``turn[0]`` of ``turn[1]`` at its panel, and fetches that part of the next.
    """
    depth, width = x.shape[1], panel_width(panels)
    start = (j & -width) * depth + j % width
    step = -(-width // turn[1])
    ahead = ((j & -width) + width + turn[0] * step) * depth
    x0, x1, x2 = x[unsigned(rows[0])], x[unsigned(rows[1])], x[unsigned(rows[2])]
    x3, x4, x5 = x[unsigned(rows[3])], x[unsigned(rows[4])], x[unsigned(rows[5])]
    seed = simd.like(_SEED if panels.itemsize == 4 else 0.0, load_span(panels, start))
    s0 = s1 = s2 = s3 = s4 = s5 = seed
    for k in range(depth):
        prefetch(panels, ahead + k * step)
        y, at = load_span(panels, start + k * width), unsigned(k)
        s0, s1 = add_term(term, s0, x0[at], y), add_term(term, s1, x1[at], y)
        s2, s3 = add_term(term, s2, x2[at], y), add_term(term, s3, x3[at], y)
        s4, s5 = add_term(term, s4, x4[at], y), add_term(term, s5, x5[at], y)
    return s0, s1, s2, s3, s4, s5


@helper
def multiply(x: Reals, rows: Indices, panels: Reals, out: Reals) -> None:
    """``out[rows] = x[rows] @ y``, for rows that fit the cache together. `out` may be padded."""
    tiles, width = -(-rows.size // HEIGHT), out.shape[1]
    for j in range(0, width, simd.span(panels)):
        for tile in range(tiles):
            own = tile_rows(rows, HEIGHT * tile)
            sums = sum_tile(PRODUCTS, x, own, panels, j, (tile, tiles))
            for k in range(HEIGHT):
                simd.store_first(out, own[k] * width + j, sums[k], width - j)
