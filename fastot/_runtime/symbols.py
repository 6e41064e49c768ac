"""Calls to a kernel through its symbol, rather than by linking it.

Numba copies a callee into its caller and optimises it again there, which takes many seconds for a
solver. A kernel that is called by symbol is compiled once, and comes from the cache ever after.

The caller has a slot for the kernel's address, and asks Python to fill it at its first call. So
its machine code needs nothing to be loaded beforehand, whichever cached function it was copied to.
"""

import functools
import importlib
from typing import NamedTuple, get_args

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.callconv import Status
from numba.core.compiler import CompileResult
from numba.core.imputils import impl_ret_borrowed
from numba.core.pythonapi import PythonAPI
from numba.core.typing import Context, Signature
from numba.extending import intrinsic

from fastot._runtime import threads
from fastot._runtime.compile import Function, jit, separate_helper
from fastot._runtime.emit import I32, WORD, Typed, call_external, typed

_SCALARS = {None: types.none, int: types.int64, float: types.float64}
_NOT_LOADED = "a kernel could not be loaded or compiled; the cause is printed above"


class _Callee(NamedTuple):
    module: str
    name: str
    signature: Signature


def embeddable(function: Function) -> Function:
    """Compile a thin function for users' own compiled code."""
    return jit(function)


def _compiled(module: str, name: str, signature: Signature) -> CompileResult:
    """Load or compile a kernel. The `signature` may be its arguments' types alone."""
    found = getattr(importlib.import_module(module), name)
    dispatcher = getattr(found, "kernel", found)
    dispatcher.compile(signature)
    return dispatcher.overloads[getattr(signature, "args", signature)]


def _address(module: str, name: str, signature: Signature) -> int:
    """Users' ``cache=True`` files call this, so its path and its arguments never change."""
    # On a thread of Python's, since the stack of one of Numba's may be too small for compiling.
    compiled = threads.run(lambda _: _compiled(module, name, signature), 1)
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)


def _emit_lookup(context: BaseContext, builder: ir.IRBuilder, callee: _Callee) -> ir.Value:
    """Emit code that gives a kernel's `_address`, which it asks for once, or 0 if that fails."""
    module, lookup = builder.module, functools.partial(_address, *callee)
    slot = cgutils.add_global_variable(module, WORD, module.get_unique_name("fastot.address"))
    slot.linkage, slot.initializer = "internal", WORD(0)
    with cgutils.if_unlikely(builder, builder.not_(_is_set(builder, slot))):
        python = context.get_python_api(builder)
        gil = python.gil_ensure()
        function = python.unserialize(python.serialize_object(lookup))
        with builder.if_then(cgutils.is_not_null(builder, function)):
            result = python.call_function_objargs(function, ())
            with builder.if_then(cgutils.is_not_null(builder, result)):
                builder.store_atomic(python.long_as_longlong(result), slot, "release", 8)
                python.decref(result)
            python.decref(function)
        with builder.if_then(builder.not_(_is_set(builder, slot))):
            _emit_dismissal(builder, python)
        python.gil_release(gil)
    return builder.load_atomic(slot, "acquire", 8)


def _is_set(builder: ir.IRBuilder, slot: ir.Value) -> ir.Value:
    return cgutils.is_not_null(builder, builder.load_atomic(slot, "acquire", 8))


def _emit_dismissal(builder: ir.IRBuilder, python: PythonAPI) -> None:
    """Emit code that prints Python's exception, or postpones it if it is Ctrl-C."""
    interrupt = python.get_c_object("PyExc_KeyboardInterrupt")
    matches = call_external(builder, "PyErr_ExceptionMatches", I32, interrupt)
    with builder.if_else(cgutils.is_not_null(builder, matches)) as (by_user, otherwise):
        with by_user:
            python.err_clear()
            call_external(builder, "PyErr_SetInterrupt", ir.VoidType())
        with otherwise:
            python.err_write_unraisable(python.get_null_object())


def _emit_call(
    context: BaseContext, builder: ir.IRBuilder, callee: _Callee, address: ir.Value, args: ir.Value
) -> tuple[Status, ir.Value]:
    """Emit the call of a kernel at this `address`, with a tuple of `args`."""
    convention, kinds = context.call_conv, (callee.signature.return_type, callee.signature.args)
    function = builder.inttoptr(address, convention.get_function_type(*kinds).as_pointer())
    return convention.call_function(builder, function, *kinds, cgutils.unpack_tuple(builder, args))


def _by_symbol(callee: _Callee, *kinds: types.Type) -> Typed:
    """The answer of an intrinsic whose last argument is the tuple of the callee's."""

    def emit(context: BaseContext, builder: ir.IRBuilder, *values: ir.Value) -> ir.Value:
        address = _emit_lookup(context, builder, callee)
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, address)):
            context.call_conv.return_user_exc(builder, RuntimeError, (_NOT_LOADED,))
        status, result = _emit_call(context, builder, callee, address, values[-1])
        with cgutils.if_unlikely(builder, status.is_error):
            context.call_conv.return_status_propagate(builder, status)
        return result

    return typed(callee.signature.return_type(*kinds), emit)


def _callee(kernel: types.Dispatcher, args: types.Type) -> _Callee:
    """Compile a kernel for a tuple of `args`, to learn what it returns."""
    path = kernel.dispatcher.py_func.__module__, kernel.dispatcher.py_func.__name__
    return _Callee(*path, _compiled(*path, tuple(args)).signature)


@intrinsic
def call(typing: Context, kernel: types.Dispatcher, args: types.Type) -> Typed:
    """``kernel(*args)``, for a kernel that returns no arrays."""
    args = types.unliteral(args)
    return _by_symbol(_callee(kernel, args), kernel, args)


@intrinsic
def call_or_nan(typing: Context, kernel: types.Dispatcher, args: types.Type) -> Typed:
    """`call` from users' own code, for a kernel that returns a float. An exception becomes NaN."""
    args = types.unliteral(args)
    callee = _callee(kernel, args)

    def emit(context: BaseContext, builder: ir.IRBuilder, *values: ir.Value) -> ir.Value:
        address = _emit_lookup(context, builder, callee)
        out = cgutils.alloca_once_value(builder, ir.DoubleType()(float("nan")))
        with builder.if_then(cgutils.is_not_null(builder, address)):
            status, result = _emit_call(context, builder, callee, address, values[-1])
            with builder.if_then(status.is_ok):
                builder.store(result, out)
        return builder.load(out)

    return typed(callee.signature.return_type(kernel, args), emit)


def on_demand(function: Function) -> Function:
    """Compile a helper only once it is reached. It must be annotated to return plain numbers."""
    annotation = function.__annotations__["return"]
    parts = [_SCALARS[part] for part in get_args(annotation)]
    returned = types.Tuple(parts) if parts else _SCALARS[annotation]

    @intrinsic
    def reach(typing: Context, *args: types.Type) -> Typed:
        packed = types.StarArgTuple.from_types([types.unliteral(arg) for arg in args])
        callee = _Callee(function.__module__, function.__name__, returned(*packed))
        return _by_symbol(callee, packed)

    reach.kernel = separate_helper(function)
    return reach


def _relabelled(kind: types.Array, *kinds: types.Type) -> Typed:
    """The first argument as this `kind`. Arrays of all layouts and permissions are one struct."""

    def emit(context: BaseContext, builder: ir.IRBuilder, *values: ir.Value) -> ir.Value:
        return impl_ret_borrowed(context, builder, kind, values[0])

    return typed(kind(*kinds), emit)


@intrinsic
def read_only(typing: Context, array: types.Type) -> Typed:
    """The array, typed as Python hands inputs to kernels."""
    return _relabelled(array.copy(readonly=True), array)


def _strided(array: types.Type, ndim: types.Type, writable: bool) -> Typed:
    if not isinstance(ndim, types.IntegerLiteral):
        return None
    kinds = types.Float if writable else (types.Float, types.Integer, types.Boolean)
    fits = isinstance(array, types.Array) and isinstance(array.dtype, kinds)
    if not fits or array.ndim != ndim.literal_value or (writable and not array.mutable):
        wanted = "a writable {}-D array of floats" if writable else "a {}-D array of real numbers"
        raise numba.TypingError(f"fastot needs {wanted.format(ndim.literal_value)}, not {array}")
    general = types.Array(array.dtype, array.ndim, "A", not writable, aligned=array.aligned)
    return _relabelled(general, array, ndim)


@intrinsic(prefer_literal=True)
def any_input(typing: Context, array: types.Type, ndim: types.Type) -> Typed:
    """The array, under the one type that serves all layouts of its dtype."""
    return _strided(array, ndim, writable=False)


@intrinsic(prefer_literal=True)
def any_output(typing: Context, array: types.Type, ndim: types.Type) -> Typed:
    """`any_input`, for an array to write to."""
    return _strided(array, ndim, writable=True)
