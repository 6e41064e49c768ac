"""Distances between points in many dimensions, by a matrix product where that is safe.

|x - y|² = |x|² + |y|² - 2·x·y takes half the operations of the differences, but cancels for points
that are close beside their length. Those entries are measured by differences. So a distance keeps
all but five bits of its precision, and depends on its two points alone.
"""

from typing import NamedTuple

from fastot._kernels.base import simd
from fastot._kernels.base.intrinsics import scratch
from fastot._kernels.base.matmul import (
    ABSOLUTE_GAPS,
    HEIGHT,
    PANEL_BYTES,
    PRODUCTS,
    SQUARED_GAPS,
    Rows,
    Tile,
    add_term,
    sum_tile,
    tile_rows,
)
from fastot._kernels.base.simd import WIDTH, Vector, fma, load, load_span
from fastot._kernels.base.types import Floats, Indices, unsigned
from fastot._runtime.compile import helper, inline
from fastot._runtime.symbols import on_demand

MANY_AXES = 24
STORED_ENTRIES = 120_000_000  # of any table that only saves time: under 1 GB
_STORED_AXES = 96
PANEL = PANEL_BYTES // 8  # columns
BAND = 8 * HEIGHT  # rows, which stay in the cache together
_CANCELLATION = 32.0  # the most by which |x|² + |y|² may exceed the squared distance


class DistanceForm(NamedTuple):
    cityblock: bool  # or else Euclidean
    root: bool  # whether to take that of the sum
    scale: float


@inline
def layout_size(m: int, axes: int) -> int:
    """The floats that m columns take: their squared norms, and then their panels."""
    return (axes + 1) * (m + -m % PANEL)


@helper
def _squared_norm(point: Floats) -> float:
    lanes, whole = simd.double(0.0), point.size & -WIDTH
    for axis in range(0, whole, WIDTH):
        lanes = fma(load(point, axis), load(point, axis), lanes)
    total = simd.total(lanes)
    for coordinate in point[whole:]:
        total += coordinate * coordinate
    return total


@on_demand
def lay_out(y: Floats, columns: Indices, layout: Floats) -> None:
    """The padding repeats the last column."""
    axes, width, last = y.shape[1], columns.size + -columns.size % PANEL, columns.size - 1
    for j in range(0, width, WIDTH):
        for k in range(j, j + WIDTH):
            layout[k] = _squared_norm(y[columns[min(k, last)]])
        out = layout[width + (j & -PANEL) * axes + j % PANEL :]
        for axis in range(axes):
            for k in range(WIDTH):
                point = columns[unsigned(min(j + k, last))]
                out[unsigned(PANEL * axis + k)] = y[point, unsigned(axis)]


@inline
def _from_product(norms: Vector, product: Vector) -> Vector:
    """The squared distances, or -1 where they have cancelled."""
    squares = norms - 2.0 * product
    return simd.where_less(norms, _CANCELLATION * squares, squares, -1.0)


@helper
def _gaps(cityblock: bool, x: Floats, rows: Rows, panels: Floats, j: int) -> Tile:
    if cityblock:
        return sum_tile(ABSOLUTE_GAPS, x, rows, panels, j, (0, 1))
    return sum_tile(SQUARED_GAPS, x, rows, panels, j, (0, 1))


@inline
def _mend(squares: Tile, gaps: Tile) -> Tile:
    return (
        simd.where_less(squares[0], 0.0, gaps[0], squares[0]),
        simd.where_less(squares[1], 0.0, gaps[1], squares[1]),
        simd.where_less(squares[2], 0.0, gaps[2], squares[2]),
        simd.where_less(squares[3], 0.0, gaps[3], squares[3]),
        simd.where_less(squares[4], 0.0, gaps[4], squares[4]),
        simd.where_less(squares[5], 0.0, gaps[5], squares[5]),
    )


@inline
def _squares(row_norms: Floats, column_norms: Vector, products: Tile) -> Tile:
    return (
        _from_product(column_norms + row_norms[0], products[0]),
        _from_product(column_norms + row_norms[1], products[1]),
        _from_product(column_norms + row_norms[2], products[2]),
        _from_product(column_norms + row_norms[3], products[3]),
        _from_product(column_norms + row_norms[4], products[4]),
        _from_product(column_norms + row_norms[5], products[5]),
    )


@on_demand
def measure(
    x: Floats, rows: Indices, m: int, layout: Floats, form: DistanceForm, out: Floats, stride: int
) -> None:
    """Write the costs from at most BAND `rows` to the m columns of `layout`, `stride` apart."""
    panels = layout[m + -m % PANEL :]
    norms, tiles = scratch(BAND), -(-rows.size // HEIGHT)
    for i in range(HEIGHT * tiles):
        norms[i] = _squared_norm(x[rows[i]]) if i < rows.size else norms[i - 1]
    for j in range(0, m, simd.span(out)):
        for tile in range(tiles):
            first = HEIGHT * tile
            own = tile_rows(rows, first)
            if form.cityblock:
                sums = _gaps(True, x, own, panels, j)
            else:
                products = sum_tile(PRODUCTS, x, own, panels, j, (tile, tiles))
                sums = _squares(norms[first:], load_span(layout, j), products)
                least = sums[0]
                for k in range(1, HEIGHT):
                    least = simd.minimum(sums[k], least)
                if simd.mask_less(least, 0.0):
                    sums = _mend(sums, _gaps(False, x, own, panels, j))
            for k in range(HEIGHT):
                if first + k < rows.size:
                    costs = (simd.sqrt(sums[k]) if form.root else sums[k]) * form.scale
                    simd.store_first(out, (first + k) * stride + j, costs, m - j)


@helper
def squared_distance(x: Floats, y: Floats) -> float:
    """The entry that `measure` takes from the product, or -1 if it takes the differences."""
    product = simd.double(0.0)
    for axis in range(x.size):
        product = add_term(PRODUCTS, product, x[axis], simd.double(y[axis]))
    return simd.least(_from_product(simd.double(_squared_norm(y) + _squared_norm(x)), product))


def are_worth_storing(axes: int, n: int, m: int) -> bool:
    """Whether even a method of few passes should compute the costs only once."""
    return axes >= _STORED_AXES and n * m <= STORED_ENTRIES
