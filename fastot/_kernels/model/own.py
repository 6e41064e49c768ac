"""Costs from a user's own function, which kernels reach by its address and are not compiled for.

The `kind` of its ground is the address of two more: that of a loop over the function, and that of
a Python function to be told of a failure. The address leaves room for the flags in `ground`.
"""

import numpy as np
from llvmlite import ir
from numba import types

from fastot._kernels.base.types import Floats
from fastot._kernels.model.ground import BACKWARDS, FLAGS, Ground
from fastot._runtime.emit import WORD, instruction
from fastot._runtime.symbols import on_demand

LARGEST_COST = 1e270  # that is finite
# The addresses of one point and of some others, their count and their axes, whether the one is
# the target, and the address of the values.
SIGNATURE = types.void(*[types.int64] * 6)
_LOOP, _FAILURE = range(2)

latest_failure = [""]  # in words, which Python has just been asked for


class DistanceError(ValueError):
    """A user's distance has raised, or has given no cost. Kernels raise it with no message."""

    def __init__(self, *message: str) -> None:
        super().__init__(*message or latest_failure)


@instruction(lambda *_: types.none(types.int64, types.int64, types.UniTuple(types.int64, 6)))
def _call(builder: ir.IRBuilder, table: ir.Value, entry: ir.Value, arguments: ir.Value) -> None:
    address = builder.load(builder.gep(builder.inttoptr(table, WORD.as_pointer()), [entry]))
    function = builder.inttoptr(address, ir.FunctionType(ir.VoidType(), [WORD] * 6).as_pointer())
    builder.call(function, [builder.extract_value(arguments, k) for k in range(6)])


@on_demand
def measure_own(ground: Ground, i: int, others: Floats, out: Floats) -> None:
    """Write the costs from ``x[i]`` to the points that lie end to end in `others`."""
    table, axes, is_target = ground.kind & ~FLAGS, ground.x.shape[1], ground.kind & BACKWARDS
    one, first = np.int64(ground.x[i].ctypes.data), np.int64(others.ctypes.data)
    _call(table, _LOOP, (one, first, out.size, axes, is_target, np.int64(out.ctypes.data)))
    least, are_costs = 0.0 if ground.power != 1 else -LARGEST_COST, True
    most = LARGEST_COST ** (1 / ground.power) if ground.power > 1 else LARGEST_COST
    for j in range(out.size):
        are_costs &= (out[j] >= least) & ((out[j] <= most) | (out[j] == np.inf))
    for j in range(0 if are_costs else out.size):
        if not (least <= out[j] <= most or out[j] == np.inf):
            _call(table, _FAILURE, (one, first + 8 * axes * j, 1, axes, is_target, 0))
            raise DistanceError
    for j in range(out.size if ground.power != 1 or ground.scale != 1 else 0):
        out[j] = (out[j] * out[j] if ground.power == 2 else out[j] ** ground.power) * ground.scale
