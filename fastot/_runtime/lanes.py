"""Parallel loops, as kernels see them.

A parallel step is a serial ``worker(team, lane, *args)``. ``spread(team, worker, args)`` runs it
once for each lane of the team, under the package's one `prange` loop, `drive`. That loop reaches
the worker through a pointer, which has three uses: a worker is compiled once; one thread and many
run the same machine code; and a kernel loads without starting Numba's threads.

Lanes may run in any order or one after another, so they never wait for each other. For results
that no lane count can change, cut the work into fixed blocks and reduce these in order.
"""

from typing import Any, NamedTuple

from llvmlite import ir
from numba import prange, types
from numba.core import cgutils
from numba.extending import intrinsic

from fastot._runtime.compile import inline, parallel_kernel

# The words of a team's signals, a cache line apart.
STOP, DONE, FAILED, SIGNAL_WORDS = 0, 8, 16, 24

_WORD = ir.IntType(64)
_ENTRY = ir.FunctionType(ir.VoidType(), [_WORD, _WORD])  # (frame, lane)
_DRIVER = ir.FunctionType(cgutils.voidptr_t, [_WORD, _WORD, _WORD])  # (entry, frame, n_lanes)


class Team(NamedTuple):
    """The threads of one call. `fastot._runtime.threads` hands these out."""

    n_lanes: int
    driver: int  # the address of `drive`; unused with one lane
    signals: int  # the address of SIGNAL_WORDS int64 shared with Python, or 0 if nobody watches


@intrinsic
def _enter(typing: Any, entry: Any, frame: Any, lane: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.call(builder.inttoptr(values[0], _ENTRY.as_pointer()), values[1:])
        return context.get_dummy_value()

    return types.none(types.int64, types.int64, types.int64), generate


@parallel_kernel
def drive(entry: int, frame: int, n_lanes: int) -> None:
    """Call ``entry(frame, lane)`` for every lane, each on a thread of its own."""
    for lane in prange(n_lanes):
        _enter(entry, frame, lane)


def _define_entry(context: Any, module: Any, worker: Any, frame_type: Any) -> Any:
    """Emit ``entry(frame, lane)``: unpack (team, args), call the worker, and flag an exception."""
    team_type, args_type = frame_type
    signature = worker.get_call_type(
        context.typing_context, (team_type, types.int64, *args_type), {}
    )
    compiled = worker.dispatcher.overloads[signature.args]
    context.add_linking_libs([compiled.library])

    name = module.get_unique_name("fastot.lane")
    entry = ir.Function(module, _ENTRY, name)
    entry.linkage = "internal"
    entry.attributes.add("noinline")
    builder = ir.IRBuilder(entry.append_basic_block())
    frame, lane = entry.args
    pointer = builder.inttoptr(frame, context.get_value_type(frame_type).as_pointer())
    team, args = cgutils.unpack_tuple(builder, builder.load(pointer))
    values = [team, lane, *cgutils.unpack_tuple(builder, args, len(args_type))]
    status, _ = context.call_internal_no_propagate(builder, compiled.fndesc, signature, values)
    signals = builder.extract_value(team, 2)
    with builder.if_then(builder.and_(status.is_error, cgutils.is_not_null(builder, signals))):
        words = builder.inttoptr(signals, _WORD.as_pointer())
        for word in (FAILED, STOP):
            builder.store_atomic(_WORD(1), builder.gep(words, [_WORD(word)]), "monotonic", 8)
    builder.ret_void()
    return entry


@intrinsic
def spread(typing: Any, team: Any, worker: Any, args: Any) -> Any:
    """Run ``worker(team, lane, *args)`` for each lane, and return when all have finished."""
    args = types.unliteral(args)
    frame_type = types.Tuple((team, args))

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        entry = _define_entry(context, builder.module, worker, frame_type)
        packed = context.make_tuple(builder, frame_type, [values[0], values[2]])
        frame = builder.ptrtoint(cgutils.alloca_once_value(builder, packed), _WORD)
        n_lanes, driver, _ = cgutils.unpack_tuple(builder, values[0])
        with builder.if_else(builder.icmp_signed("==", n_lanes, _WORD(1))) as (one, many):
            with one:
                builder.call(entry, [frame, _WORD(0)])
            with many:
                loop = builder.inttoptr(driver, _DRIVER.as_pointer())
                builder.call(loop, [builder.ptrtoint(entry, _WORD), frame, n_lanes])
        return context.get_dummy_value()

    return types.none(team, worker, args), generate


@intrinsic
def _add_atomically(typing: Any, address: Any, amount: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        word = builder.inttoptr(values[0], _WORD.as_pointer())
        return builder.atomic_rmw("add", word, values[1], "monotonic")

    return types.int64(types.int64, types.int64), generate


@intrinsic
def _read_atomically(typing: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load_atomic(builder.inttoptr(values[0], _WORD.as_pointer()), "monotonic", 8)

    return types.int64(types.int64), generate


@inline
def claim(counter: Any, count: int) -> int:
    """Take the next `count` tickets from ``counter[0]`` (int64), and return the first."""
    return _add_atomically(counter.ctypes.data, count)


@inline
def share(team: Team, lane: int, count: int) -> tuple[int, int]:
    """The lane's even, contiguous part of ``range(count)``."""
    return count * lane // team.n_lanes, count * (lane + 1) // team.n_lanes


@inline
def alone(team: Team) -> Team:
    """The team for work inside a lane: one thread, the same signals."""
    return Team(1, 0, team.signals)


@inline
def stopped(team: Team) -> bool:
    """Whether to give up. Poll every few milliseconds; the results are then thrown away."""
    return team.signals != 0 and _read_atomically(team.signals + 8 * STOP) != 0


@inline
def report(team: Team, count: int) -> None:
    """Advance the progress bar."""
    if team.signals != 0:
        _add_atomically(team.signals + 8 * DONE, count)
