"""What the iteration asks of a Gibbs kernel, for each kind. The choice is made while compiling."""

from typing import Any

from fastot._kernels.entropic import gibbs, separable, softmin
from fastot._kernels.entropic import sweep as passes
from fastot._kernels.entropic.gibbs import Gibbs
from fastot._kernels.entropic.separable import Separable
from fastot._runtime.compile import generic

Kernel = Any  # a Gibbs or a Separable; both have `base` and `floor`

build = generic({Gibbs: gibbs.build, Separable: separable.build})
sweep = generic({Gibbs: passes.sweep, Separable: separable.sweep})
measure = generic({Gibbs: passes.measure, Separable: separable.measure})
column_minima = generic({Gibbs: gibbs.column_minima, Separable: separable.column_minima})
soft_columns = generic({Gibbs: softmin.soft_columns, Separable: separable.soft_columns})
