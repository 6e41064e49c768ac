"""What the iteration asks of a Gibbs kernel, for each kind. The choice is made while compiling."""

from typing import Any

from fastot._kernels.entropic import gibbs, separable, softmin, sparse
from fastot._kernels.entropic import sweep as passes
from fastot._kernels.entropic.gibbs import Gibbs
from fastot._kernels.entropic.separable import Separable
from fastot._kernels.entropic.sparse import Sparse
from fastot._runtime.compile import generic

Kernel = Any  # a Gibbs, a Separable or a Sparse; all have `base` and `floor`

build = generic({Gibbs: gibbs.build, Separable: separable.build, Sparse: sparse.build})
sweep = generic({Gibbs: passes.sweep, Separable: separable.sweep, Sparse: sparse.sweep})
measure = generic({Gibbs: passes.measure, Separable: separable.measure, Sparse: sparse.measure})
column_minima = generic(
    {Gibbs: gibbs.column_minima, Separable: separable.column_minima, Sparse: sparse.column_minima}
)
soft_columns = generic(
    {Gibbs: softmin.soft_columns, Separable: separable.soft_columns, Sparse: sparse.soft_columns}
)
cost_at = generic({Gibbs: gibbs.block_cost, Separable: gibbs.block_cost, Sparse: sparse.cost_at})
spread = generic({Gibbs: gibbs.swap_spread, Separable: gibbs.swap_spread, Sparse: sparse.spread})

# For Newton's method.
round_trip = generic({Gibbs: passes.round_trip, Sparse: sparse.round_trip})
strip_tiles = generic({Gibbs: gibbs.own_strip_tiles, Sparse: sparse.strip_tiles})
row_tiles = generic({Gibbs: gibbs.row_tiles, Sparse: sparse.row_tiles})
tile_row = generic({Gibbs: gibbs.tile_row, Sparse: sparse.tile_row})
