"""The one home of compile options. Every compiled function wears one of these decorators.

=============== ============== ================================================================
`kernel`        from Python    Cached on disk, releases the GIL, may allocate.
`allocating`    from kernels   May allocate and return arrays.
`helper`        from kernels   No reference counting, so it cannot allocate and MUST NOT return
                               an array, or a tuple with one, to a caller that counts references.
`inline`        from kernels   A `helper` that is always inlined, for hot loops.
`reassociating` from kernels   A `helper` whose sums may be reordered, so that they vectorise.
`on_demand`     from kernels   A `helper` for a rare branch, compiled and cached when it first
                               runs. It is in `symbols`.
=============== ============== ================================================================

Arithmetic is strict IEEE everywhere else: `isfinite` tells the truth and compensated sums work.
A helper cannot define a closure. Each option is stated on each function, since Numba lets a callee
inherit from its first caller.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import NoReturn, TypeVar

import numba
from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.dispatcher import Dispatcher
from numba.core.typing import Context
from numba.extending import intrinsic, models, register_model

from fastot._runtime.cache import KernelCache
from fastot._runtime.emit import Intrinsic, Typed, typed
from fastot._runtime.pipelines import HelperPipeline, KernelPipeline

Function = TypeVar("Function", bound=Callable[..., object])

_COMMON = {"error_model": "numpy", "fastmath": False, "forceinline": False, "nogil": True}
# Wrappers for Python callers take longer to compile than most functions do.
_NO_WRAPPERS = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}


class _WholeTuple(models.TupleModel):
    """A tuple that is passed as one value. Taking ours apart at each call is slow to compile."""

    def get_argument_type(self) -> ir.Type:
        return self.get_value_type()

    def as_argument(self, builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
        return value

    from_argument = as_argument


@register_model(types.NamedTuple)
def _tuple_model(manager: DataModelManager, kind: types.NamedTuple) -> models.TupleModel:
    is_ours = kind.instance_class.__module__.startswith("fastot.")
    return (_WholeTuple if is_ours else models.TupleModel)(manager, kind)


def jit(function: Function, **options: object) -> Dispatcher:
    """`numba.njit` with the common options."""
    if not numba.config.DISABLE_JIT:
        return numba.njit(**_COMMON | options)(function)

    @functools.wraps(function)
    def refuse(*args: object, **keywords: object) -> NoReturn:
        raise RuntimeError(
            "fastot cannot run with NUMBA_DISABLE_JIT set, because its kernels use vector "
            "instructions that exist only in compiled code; unset that variable"
        )

    vars(refuse)["compile"] = refuse
    return refuse


def _cached(function: Function, **options: object) -> Function:
    dispatcher = jit(function, **options)
    with contextlib.suppress(AttributeError):
        dispatcher._cache = KernelCache(function, dispatcher._cache)
    return dispatcher


def _internal(function: Function, **options: object) -> Function:
    dispatcher = jit(function, **_NO_WRAPPERS, **options, pipeline_class=HelperPipeline)
    with contextlib.suppress(AttributeError):
        resolve = dispatcher.get_call_template
        # Otherwise every constant argument, such as a counter's first value, compiles a copy.
        dispatcher.get_call_template = lambda args, keywords: resolve(
            tuple(map(types.unliteral, args)), keywords
        )
    return dispatcher


def kernel(function: Function) -> Function:
    """Compile an entry point."""
    return _cached(function, _nrt=True, no_cfunc_wrapper=True, pipeline_class=KernelPipeline)


def separate_helper(function: Function) -> Function:
    """Compile a `helper` into machine code of its own. See `symbols.on_demand`."""
    return _cached(function, _nrt=False, **_NO_WRAPPERS, pipeline_class=KernelPipeline)


def parallel_kernel(function: Function) -> Function:
    """Compile a `prange` loop with a C entry point. See `fastot._runtime.team`."""
    return _cached(function, _nrt=True, parallel=True)


def allocating(function: Function) -> Function:
    """Compile an internal function that creates or returns arrays."""
    return _internal(function, _nrt=True)


def helper(function: Function) -> Function:
    """Compile an internal function that works on its caller's arrays."""
    return _internal(function, _nrt=False)


def inline(function: Function) -> Function:
    """Compile a helper into each of its callers."""
    return _internal(function, _nrt=False, forceinline=True)


def reassociating(function: Function) -> Function:
    """Compile a helper whose reductions the compiler may vectorise."""
    return _internal(function, _nrt=False, fastmath={"reassoc", "contract"})


def generic(cases: dict[type, Callable[..., object]]) -> Intrinsic:
    """A function for kernels that is ``cases[type(first argument)]``, a NamedTuple class.

    The choice is made while compiling, so a kernel holds only the case that it uses.
    """

    @intrinsic
    def call(typing: Context, *args: types.Type) -> Typed:
        packed = types.StarArgTuple.from_types([types.unliteral(arg) for arg in args])
        chosen: Dispatcher = cases[args[0].instance_class]
        signature = numba.typeof(chosen).get_call_type(typing, tuple(packed), {})

        def emit(context: BaseContext, builder: ir.IRBuilder, values: ir.Value) -> ir.Value:
            compiled = chosen.overloads[signature.args]
            context.add_linking_libs([compiled.library])
            unpacked = [builder.extract_value(values, k) for k in range(len(args))]
            return context.call_internal(builder, compiled.fndesc, signature, unpacked)

        return typed(signature.return_type(packed), emit)

    return call
