"""The one home of compile options. Every compiled function wears one of these decorators.

=============== ============== ================================================================
`kernel`        from Python    Cached on disk, releases the GIL, may allocate.
`allocating`    from kernels   May allocate and return arrays.
`helper`        from kernels   No reference counting, so it cannot allocate and MUST NOT return
                               an array, or a tuple with one, to a caller that counts references.
`inline`        from kernels   A `helper` that is always inlined, for hot loops.
`reassociating` from kernels   A `helper` whose sums may be reordered, so that they vectorise.
=============== ============== ================================================================

Arithmetic is strict IEEE everywhere else: `isfinite` tells the truth and compensated sums work.
A helper cannot define a closure. Each option is stated on each function, since Numba lets a callee
inherit from its first caller.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
from numba.extending import intrinsic

from fastot._runtime.cache import KernelCache
from fastot._runtime.deferred import DeferredCompiler, KernelCompiler

Function = TypeVar("Function", bound=Callable[..., Any])

_COMMON = {"error_model": "numpy", "fastmath": False, "forceinline": False, "nogil": True}
# Wrappers for Python callers take longer to compile than most functions do.
_INTERNAL = _COMMON | {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}


def _cached(function: Function, **options: Any) -> Function:
    dispatcher = numba.njit(**_COMMON, _nrt=True, **options)(function)
    dispatcher._cache = KernelCache(function)
    return dispatcher


def _internal(function: Function, **options: Any) -> Function:
    dispatcher = numba.njit(**_INTERNAL | options, pipeline_class=DeferredCompiler)(function)
    resolve = dispatcher.get_call_template
    # Otherwise every constant argument, such as a counter's first value, compiles a copy.
    dispatcher.get_call_template = lambda args, keywords: resolve(
        tuple(map(numba.types.unliteral, args)), keywords
    )
    return dispatcher


def kernel(function: Function) -> Function:
    """Compile an entry point."""
    return _cached(function, no_cfunc_wrapper=True, pipeline_class=KernelCompiler)


def parallel_kernel(function: Function) -> Function:
    """Compile a `prange` loop with a C entry point. See `fastot._runtime.team`."""
    return _cached(function, parallel=True)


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


def generic(cases: dict[type, Callable[..., Any]]) -> Any:
    """A function for kernels that is ``cases[type(first argument)]``, a NamedTuple class.

    The choice is made while compiling, so a kernel holds only the case that it uses.
    """

    @intrinsic
    def call(typing: Any, *args: Any) -> Any:
        packed = numba.types.StarArgTuple.from_types([numba.types.unliteral(a) for a in args])
        chosen: Any = cases[args[0].instance_class]
        signature = numba.typeof(chosen).get_call_type(typing, tuple(packed), {})

        def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
            compiled = chosen.overloads[signature.args]
            context.add_linking_libs([compiled.library])
            unpacked = [builder.extract_value(values[0], k) for k in range(len(args))]
            return context.call_internal(builder, compiled.fndesc, signature, unpacked)

        return signature.return_type(packed), generate

    return call
