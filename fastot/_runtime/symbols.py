"""Calls to a kernel through its symbol, rather than by linking it.

Numba copies a callee into its caller and optimises it again there, which takes many seconds for a
solver. A kernel that is called by symbol is compiled once, and comes from the cache ever after.
A caller that is itself cached carries a hook, which loads the kernel before the caller's code.
"""

import functools
import hashlib
import importlib
from typing import Any

import numba
from llvmlite import binding
from numba import types
from numba.core import cgutils
from numba.core.imputils import impl_ret_borrowed
from numba.extending import intrinsic

from fastot._runtime.compile import _COMMON, Function

# Users' ``cache=True`` files call `_publish` with this path, which `fastot._legacy` keeps open.
EMBEDDED = "fastot._kernels.embedded"


def embeddable(function: Function) -> Function:
    """Compile a thin function for users' own compiled code.

    It is not cached, because Numba does not pass a cached callee's hooks on to its callers.
    """
    return numba.njit(**_COMMON)(function)


@functools.cache
def _publish(module: str, name: str, arguments: tuple[Any, ...]) -> tuple[str, Any]:
    """Load or compile a kernel. Return its symbol, the same in every process, and its signature."""
    dispatcher = getattr(importlib.import_module(module), name)
    dispatcher.compile(arguments)
    compiled = dispatcher.overloads[arguments]
    digest = hashlib.sha256(" ".join(map(str, arguments)).encode()).hexdigest()[:16]
    symbol = f"{module}.{name}.{digest}"
    address = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
    binding.add_symbol(symbol, address)
    return symbol, compiled.signature


def _call_by_symbol(module: str, kernel: Any, args: Any) -> tuple[Any, Any]:
    """The kernel's return type, and a function that emits the call and gives (status, result)."""
    hook = functools.partial(_publish, module, kernel.dispatcher.py_func.__name__, tuple(args))
    symbol, callee = hook()

    def emit(context: Any, builder: Any, packed: Any) -> Any:
        context.active_code_library._reload_init.add(hook)
        shape = context.call_conv.get_function_type(callee.return_type, callee.args)
        declared = cgutils.get_or_insert_function(builder.module, shape, symbol)
        unpacked = cgutils.unpack_tuple(builder, packed, len(args))
        return context.call_conv.call_function(
            builder, declared, callee.return_type, callee.args, unpacked
        )

    return callee.return_type, emit


@intrinsic
def call(typing: Any, kernel: Any, args: Any) -> Any:
    """``kernel(*args)``, for a kernel that returns no arrays."""
    args = types.unliteral(args)
    returned, emit = _call_by_symbol(kernel.dispatcher.py_func.__module__, kernel, args)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        status, result = emit(context, builder, values[1])
        with cgutils.if_unlikely(builder, status.is_error):
            context.call_conv.return_status_propagate(builder, status)
        return result

    return returned(kernel, args), generate


@intrinsic
def call_or_nan(typing: Any, kernel: Any, args: Any) -> Any:
    """`call` from users' own code, for a kernel that returns a float. An exception becomes NaN."""
    args = types.unliteral(args)
    returned, emit = _call_by_symbol(EMBEDDED, kernel, args)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        status, result = emit(context, builder, values[1])
        return builder.select(status.is_error, result.type(float("nan")), result)

    return returned(kernel, args), generate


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
