"""Calls to a kernel through its symbol, rather than by linking it.

Numba copies a callee into its caller and optimises it again there, which takes many seconds for a
solver. A kernel that is called by symbol is compiled once, and comes from the cache ever after.

The caller has a slot for the kernel's address, and asks Python to fill it at its first call. So
its machine code needs nothing to be loaded beforehand, whichever cached function it was copied to.
"""

import functools
import importlib
from typing import Any, get_args

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import impl_ret_borrowed
from numba.extending import intrinsic

from fastot._runtime import threads
from fastot._runtime.compile import Function, jit, separate_helper

_WORD = ir.IntType(64)
_SCALARS = {None: types.none, int: types.int64, float: types.float64}
_NOT_LOADED = "a kernel could not be loaded or compiled; the cause is printed above"


def embeddable(function: Function) -> Function:
    """Compile a thin function for users' own compiled code."""
    return jit(function)


def _compiled(module: str, name: str, signature: Any) -> Any:
    """Load or compile a kernel. The `signature` may be its arguments' types alone."""
    found = getattr(importlib.import_module(module), name)
    dispatcher = getattr(found, "kernel", found)
    dispatcher.compile(signature)
    return dispatcher.overloads[getattr(signature, "args", signature)]


def _address(module: str, name: str, signature: Any) -> int:
    """Users' ``cache=True`` files call this, so its path and its arguments never change."""
    # On a thread of Python's, since the stack of one of Numba's may be too small for compiling.
    compiled = threads.run(lambda _: _compiled(module, name, signature), 1)
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)


def _call_c(builder: Any, name: str, returned: Any, *args: Any) -> Any:
    kind = ir.FunctionType(returned, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def _emit_lookup(context: Any, builder: Any, lookup: Any) -> Any:
    """Emit code that gives the integer ``lookup()``, which runs once, or 0 if that fails."""
    module = builder.module
    slot = cgutils.add_global_variable(module, _WORD, module.get_unique_name("fastot.address"))
    slot.linkage, slot.initializer = "internal", _WORD(0)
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


def _is_set(builder: Any, slot: Any) -> Any:
    return cgutils.is_not_null(builder, builder.load_atomic(slot, "acquire", 8))


def _emit_dismissal(builder: Any, python: Any) -> None:
    """Emit code that prints Python's exception, or postpones it if it is Ctrl-C."""
    interrupt = python.get_c_object("PyExc_KeyboardInterrupt")
    matches = _call_c(builder, "PyErr_ExceptionMatches", ir.IntType(32), interrupt)
    with builder.if_else(cgutils.is_not_null(builder, matches)) as (by_user, otherwise):
        with by_user:
            python.err_clear()
            _call_c(builder, "PyErr_SetInterrupt", ir.VoidType())
        with otherwise:
            python.err_write_unraisable(python.get_null_object())


def _emit_call(context: Any, builder: Any, callee: Any, address: Any, packed: Any) -> Any:
    """Emit the call of a function with the signature `callee`, and give (status, result)."""
    convention, kinds = context.call_conv, (callee.return_type, callee.args)
    function = builder.inttoptr(address, convention.get_function_type(*kinds).as_pointer())
    return convention.call_function(
        builder, function, *kinds, cgutils.unpack_tuple(builder, packed)
    )


def _by_symbol(module: str, name: str, callee: Any) -> Any:
    """The code generator of an intrinsic whose last argument is the tuple of the callee's."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _emit_lookup(context, builder, functools.partial(_address, module, name, callee))
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, address)):
            context.call_conv.return_user_exc(builder, RuntimeError, (_NOT_LOADED,))
        status, result = _emit_call(context, builder, callee, address, values[-1])
        with cgutils.if_unlikely(builder, status.is_error):
            context.call_conv.return_status_propagate(builder, status)
        return result

    return generate


@intrinsic
def call(typing: Any, kernel: Any, args: Any) -> Any:
    """``kernel(*args)``, for a kernel that returns no arrays."""
    args, function = types.unliteral(args), kernel.dispatcher.py_func
    path = function.__module__, function.__name__
    callee = _compiled(*path, tuple(args)).signature
    return callee.return_type(kernel, args), _by_symbol(*path, callee)


@intrinsic
def call_or_nan(typing: Any, kernel: Any, args: Any) -> Any:
    """`call` from users' own code, for a kernel that returns a float. An exception becomes NaN."""
    args, function = types.unliteral(args), kernel.dispatcher.py_func
    path = function.__module__, function.__name__
    callee = _compiled(*path, tuple(args)).signature

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _emit_lookup(context, builder, functools.partial(_address, *path, callee))
        out = cgutils.alloca_once_value(builder, ir.DoubleType()(float("nan")))
        with builder.if_then(cgutils.is_not_null(builder, address)):
            status, result = _emit_call(context, builder, callee, address, values[1])
            with builder.if_then(status.is_ok):
                builder.store(result, out)
        return builder.load(out)

    return callee.return_type(kernel, args), generate


def on_demand(function: Function) -> Function:
    """Compile a helper only once it is reached. It must be annotated to return plain numbers."""
    annotation = function.__annotations__["return"]
    parts = [_SCALARS[part] for part in get_args(annotation)]
    returned = types.Tuple(parts) if parts else _SCALARS[annotation]

    @intrinsic
    def reach(typing: Any, *args: Any) -> Any:
        packed = types.StarArgTuple.from_types([types.unliteral(arg) for arg in args])
        callee = returned(*packed)
        return returned(packed), _by_symbol(function.__module__, function.__name__, callee)

    reach.kernel = separate_helper(function)
    return reach


def _relabel(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Arrays of all layouts and permissions are the same struct."""
    return impl_ret_borrowed(context, builder, signature.return_type, values[0])


@intrinsic
def read_only(typing: Any, array: Any) -> Any:
    """The array, typed as Python hands inputs to kernels."""
    return array.copy(readonly=True)(array), _relabel


def _strided(array: Any, ndim: Any, writable: bool) -> Any:
    if not isinstance(ndim, types.IntegerLiteral):
        return None
    kinds = types.Float if writable else (types.Float, types.Integer, types.Boolean)
    fits = isinstance(array, types.Array) and isinstance(array.dtype, kinds)
    if not fits or array.ndim != ndim.literal_value or (writable and not array.mutable):
        wanted = "a writable {}-D array of floats" if writable else "a {}-D array of real numbers"
        raise numba.TypingError(f"fastot needs {wanted.format(ndim.literal_value)}, not {array}")
    general = types.Array(array.dtype, array.ndim, "A", not writable, aligned=array.aligned)
    return general(array, ndim), _relabel


@intrinsic(prefer_literal=True)
def any_input(typing: Any, array: Any, ndim: Any) -> Any:
    """The array, under the one type that serves all layouts of its dtype."""
    return _strided(array, ndim, writable=False)


@intrinsic(prefer_literal=True)
def any_output(typing: Any, array: Any, ndim: Any) -> Any:
    """`any_input`, for an array to write to."""
    return _strided(array, ndim, writable=True)
