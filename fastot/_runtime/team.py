"""Parallel loops, as kernels see them.

A parallel step is a serial ``worker(team, thread, *args)``. ``spread(team, worker, args)`` runs it
once for each thread of the team, under the package's one `prange` loop, `drive`. That loop reaches
the worker through a pointer, which has three uses: a worker is compiled once; one thread and many
run the same machine code; and a kernel loads without starting Numba's threads.

Workers may run in any order or one after another, so they never wait for each other. For results
that no thread count can change, cut the work into fixed blocks and reduce these in order.

An exception cannot leave a `prange` loop. So the first worker that fails leaves its exception in
the frame that all share and tells the others to stop, and `spread` raises it once all are back.
"""

import contextlib
import ctypes
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from llvmlite import ir
from numba import prange, types
from numba.core import callconv, cgutils
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.imputils import RefType, _IternextResult, iternext_impl
from numba.core.typing import Context, Signature
from numba.extending import intrinsic, lower_builtin, models, register_model

from fastot._runtime.compile import inline, kernel, parallel_kernel
from fastot._runtime.emit import WORD, Typed, instruction, typed

# The words of a team's signals, a cache line apart.
STOP, DONE, GAINED, SIGNAL_WORDS = 0, 8, 16, 24

# The fields of a frame: (team, args), then a failure's return code (0 for none) and exception.
_JOB, _CODE, _EXCEPTION = range(3)

_ENTRY = ir.FunctionType(ir.VoidType(), [WORD, WORD])  # (frame, thread)
_DRIVER = ir.FunctionType(cgutils.voidptr_t, [WORD, WORD, WORD])  # (entry, frame, n_threads)


class Team(NamedTuple):
    """The threads of one call. `fastot._runtime.threads` hands these out."""

    n_threads: int
    driver: int  # the address of `drive`; unused with one thread
    signals: int  # the address of SIGNAL_WORDS int64 shared with Python, or 0 if nobody watches


@instruction(lambda *_: types.none(types.int64, types.int64, types.int64))
def _enter(builder: ir.IRBuilder, entry: ir.Value, frame: ir.Value, thread: ir.Value) -> None:
    builder.call(builder.inttoptr(entry, _ENTRY.as_pointer()), [frame, thread])


@parallel_kernel
def drive(entry: int, frame: int, n_threads: int) -> None:
    """Call ``entry(frame, thread)`` on each of so many threads."""
    for thread in prange(n_threads):
        _enter(entry, frame, thread)


def _field(builder: ir.IRBuilder, frame: ir.Value, field: int) -> ir.Value:
    return cgutils.gep_inbounds(builder, frame, 0, field)


def _record_failure(
    builder: ir.IRBuilder, frame: ir.Value, team: ir.Value, status: callconv.Status
) -> None:
    """Emit code that keeps a failure if it is the frame's first, and stops the other threads."""
    none = callconv.RETCODE_OK
    swap = builder.cmpxchg(_field(builder, frame, _CODE), none, status.code, "seq_cst")
    with builder.if_then(builder.extract_value(swap, 1)):
        builder.store(status.excinfoptr, _field(builder, frame, _EXCEPTION))
    # A lone thread may be nested in another, which must record the cause before anything stops.
    n_threads, _, signals = cgutils.unpack_tuple(builder, team)
    has_others = builder.icmp_signed(">", n_threads, WORD(1))
    with builder.if_then(builder.and_(has_others, cgutils.is_not_null(builder, signals))):
        words = builder.inttoptr(signals, WORD.as_pointer())
        builder.store_atomic(WORD(1), builder.gep(words, [WORD(STOP)]), "seq_cst", 8)


def _raise_failure(context: BaseContext, builder: ir.IRBuilder, frame: ir.Value) -> None:
    """Emit code that raises the frame's exception, if it holds one."""
    code = builder.load(_field(builder, frame, _CODE))
    with cgutils.if_unlikely(builder, cgutils.is_not_null(builder, code)):
        exception = builder.load(_field(builder, frame, _EXCEPTION))
        status = context.call_conv._get_return_status(builder, code, exception)
        context.call_conv.return_status_propagate(builder, status)


def _define_entry(
    context: BaseContext, module: ir.Module, worker: types.Type, job: types.Tuple, layout: ir.Type
) -> ir.Function:
    """Emit ``entry(frame, thread)``: unpack the job, call the worker, and record an exception."""
    team_type, args_type = job
    signature = worker.get_call_type(
        context.typing_context, (team_type, types.int64, *args_type), {}
    )
    compiled = worker.dispatcher.overloads[signature.args]
    context.add_linking_libs([compiled.library])

    entry = ir.Function(module, _ENTRY, module.get_unique_name("fastot.thread"))
    entry.linkage = "internal"
    entry.attributes.add("noinline")
    builder = ir.IRBuilder(entry.append_basic_block())
    address, thread = entry.args
    frame = builder.inttoptr(address, layout.as_pointer())
    team, args = cgutils.unpack_tuple(builder, builder.load(_field(builder, frame, _JOB)))
    values = [team, thread, *cgutils.unpack_tuple(builder, args, len(args_type))]
    status, _ = context.call_internal_no_propagate(builder, compiled.fndesc, signature, values)
    with cgutils.if_unlikely(builder, status.is_error):
        _record_failure(builder, frame, team, status)
    builder.ret_void()
    return entry


@intrinsic
def spread(typing: Context, team: types.Type, worker: types.Dispatcher, args: types.Type) -> Typed:
    """Run ``worker(team, thread, *args)`` for each thread. When all are back, return or raise."""
    args = types.unliteral(args)
    job_type = types.Tuple((team, args))

    def emit(context: BaseContext, builder: ir.IRBuilder, *values: ir.Value) -> None:
        own_team, _, own_args = values
        job = context.make_tuple(builder, job_type, [own_team, own_args])
        fields = job, callconv.RETCODE_OK, callconv.excinfo_ptr_t(None)
        frame = cgutils.alloca_once_value(builder, cgutils.make_anonymous_struct(builder, fields))
        entry = _define_entry(context, builder.module, worker, job_type, frame.allocated_type)
        address = builder.ptrtoint(frame, WORD)
        n_threads, driver, _ = cgutils.unpack_tuple(builder, own_team)
        with builder.if_else(builder.icmp_signed("==", n_threads, WORD(1))) as (one, many):
            with one:
                builder.call(entry, [address, WORD(0)])
            with many:
                loop = builder.inttoptr(driver, _DRIVER.as_pointer())
                builder.call(loop, [builder.ptrtoint(entry, WORD), address, n_threads])
        _raise_failure(context, builder, frame)

    return typed(types.none(team, worker, args), emit)


@instruction(lambda *_: types.int64(types.int64, types.int64))
def _add_atomically(builder: ir.IRBuilder, address: ir.Value, amount: ir.Value) -> ir.Value:
    word = builder.inttoptr(address, WORD.as_pointer())
    return builder.atomic_rmw("add", word, amount, "monotonic")


@instruction(lambda _: types.int64(types.int64))
def _read_atomically(builder: ir.IRBuilder, address: ir.Value) -> ir.Value:
    return builder.load_atomic(builder.inttoptr(address, WORD.as_pointer()), "monotonic", 8)


@inline
def _claim_at(team: Team, counter: int, handful: int, count: int) -> range:
    first = count if stopped(team) else _add_atomically(counter, handful)
    return range(first, min(first + handful, count))


@inline
def claim(team: Team, counter: np.ndarray, handful: int, count: int) -> range:
    """The next `handful` of ``range(count)``, by ``counter[0]`` (int64); none once `stopped`."""
    return _claim_at(team, counter.ctypes.data, handful, count)


class _Claims(types.SimpleIteratorType):
    """The type of `claims`. Its value is the arguments of `_claim_at`, and never changes."""

    def __init__(self, arguments: types.Tuple) -> None:
        self.arguments = arguments
        super().__init__(f"claims{arguments}", types.range_state64_type)


@register_model(_Claims)
class _ClaimsModel(models.StructModel):
    def __init__(self, manager: DataModelManager, kind: _Claims) -> None:
        super().__init__(manager, kind, [("arguments", kind.arguments)])


@instruction(lambda arguments: _Claims(arguments)(arguments))
def _as_claims(builder: ir.IRBuilder, arguments: ir.Value) -> ir.Value:
    return cgutils.make_anonymous_struct(builder, [arguments])


def _next_claim(arguments: tuple[Team, int, int, int]) -> tuple[range, bool]:
    claimed = _claim_at(*arguments)
    return claimed, len(claimed) > 0


@lower_builtin("iternext", _Claims)
@iternext_impl(RefType.UNTRACKED)
def _iterate_claims(
    context: BaseContext,
    builder: ir.IRBuilder,
    call: Signature,
    values: list[ir.Value],
    result: _IternextResult,
) -> None:
    kind, arguments = call.args[0], builder.extract_value(values[0], 0)
    signature = types.Tuple((kind.yield_type, types.boolean))(kind.arguments)
    found = context.compile_internal(builder, _next_claim, signature, [arguments])
    claimed, is_any = cgutils.unpack_tuple(builder, found)
    result.set_valid(is_any)
    result.yield_(claimed)


@inline
def claims(team: Team, counter: np.ndarray, handful: int, count: int) -> Iterator[range]:
    """`claim` again and again, until nothing is left."""
    return _as_claims((team, counter.ctypes.data, np.int64(handful), np.int64(count)))


@inline
def share(team: Team, thread: int, count: int) -> range:
    """The thread's even, contiguous part of ``range(count)``."""
    return range(count * thread // team.n_threads, count * (thread + 1) // team.n_threads)


@inline
def alone(team: Team) -> Team:
    """The team for work inside a worker: one thread, the same signals."""
    return Team(1, 0, team.signals)


@inline
def stopped(team: Team) -> bool:
    """Whether to give up. Poll every few milliseconds; the results are then thrown away."""
    return team.signals != 0 and _read_atomically(team.signals + 8 * STOP) != 0


class Stopped(Exception):
    """Ctrl-C ended a kernel early. Nobody waits for the result."""


def _signal(team: Team, word: int) -> ctypes.c_int64:
    """A word of the team's signals, for Python. Without signals it is a 0 that nobody reads."""
    if not team.signals:
        return ctypes.c_int64()
    return ctypes.c_int64.from_address(team.signals + 8 * word)


def has_stopped(team: Team) -> bool:
    """`stopped`, from Python."""
    return bool(_signal(team, STOP).value)


@inline
def report(team: Team, count: int) -> None:
    """Advance the progress bar."""
    if team.signals != 0:
        _add_atomically(team.signals + 8 * DONE, count)


@inline
def note_left(team: Team, share: float) -> None:
    """Say what `share` of one solve's error is left. GAINED has the most hundredths of a decade."""
    if team.signals != 0 and 0 < share < 1:
        address = team.signals + 8 * GAINED
        known = _read_atomically(address)
        if known >= 0:
            _add_atomically(address, max(int(-100 * math.log10(share)) - known, 0))


@kernel
def tell_left(team: Team, share: float) -> None:
    """`note_left`, from Python."""
    note_left(team, share)


@contextlib.contextmanager
def unnoted(team: Team) -> Iterator[None]:
    """Pass over what the solves in here note, since they are only a start."""
    gained = _signal(team, GAINED)
    before, gained.value = gained.value, -1
    yield
    gained.value = before
