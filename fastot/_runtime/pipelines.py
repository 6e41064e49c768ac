"""The way into Numba's compiler: announce the wait, and take the shortcuts of `deferred`.

Those rest on Numba's internals and only save time. After any failure, plain Numba takes over.
"""

import contextlib
import gc
import logging
from collections.abc import Callable, Iterator

from numba.core.compiler import Compiler, CompileResult

from fastot._runtime import notice

_shortcuts_work = True


@contextlib.contextmanager
def without_collections() -> Iterator[None]:
    """Pause the garbage collector. While Numba compiles or loads, it finds little and is slow."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class HelperPipeline(Compiler):
    _shortcut = "DeferredCompiler"

    def __init__(self, *arguments: object) -> None:
        super().__init__(*arguments)
        self._arguments = arguments

    def compile_extra(self, function: Callable[..., object]) -> CompileResult:
        global _shortcuts_work
        if _shortcuts_work:
            try:
                from fastot._runtime import deferred

                return getattr(deferred, self._shortcut)(*self._arguments).compile_extra(function)
            except Exception:
                _shortcuts_work = False
                logging.getLogger("fastot").info("compiling with plain Numba", exc_info=True)
        return super().compile_extra(function)


class KernelPipeline(HelperPipeline):
    _shortcut = "KernelCompiler"

    def compile_extra(self, function: Callable[..., object]) -> CompileResult:
        notice.announce_compiling()
        with without_collections():
            return super().compile_extra(function)
