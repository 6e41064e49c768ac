"""Compile internal functions only as far as LLVM IR.

Numba optimises each function and generates its machine code, then does both again inside every
caller, and again in the caller's caller. Our internal functions never run by themselves, so that
work is left to the kernel that finally links them. This halves the time of a cold start.
"""

from types import SimpleNamespace
from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _LinkOnlyLibrary(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0

    @property
    def codegen(self) -> Any:
        """Without machine code, there is no slot to store the function's environment in."""
        return SimpleNamespace(set_env=lambda name, environment: None)


class DeferredCompiler(Compiler):
    """Numba's own pipeline, writing into a library that can only be linked."""

    def compile_extra(self, function: Any) -> Any:
        codegen = self.state.targetctx.codegen()
        self.state.library = _LinkOnlyLibrary(codegen, function.__qualname__)
        return super().compile_extra(function)
