"""Compile internal functions only as far as LLVM IR.

Numba optimises each function and generates its machine code, then does both again inside every
caller, and again in the caller's caller. Our internal functions never run by themselves, so that
work is left to the kernel that finally links them. This halves the time of a cold start.
"""

from types import SimpleNamespace
from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

# Without reference counts there is no variable to delete, and no array expression to fuse. Helpers
# also do without `with`, `raise` and literals. A name that Numba changes only costs time.
_IDLE_PASSES = {
    "FindLiterallyCalls",
    "IRLegalization",
    "InlineInlinables",
    "LiteralPropagationSubPipelinePass",
    "LiteralUnroll",
    "NopythonRewrites",
    "RewriteDynamicRaises",
    "RewriteSemanticConstants",
    "WithLifting",
}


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
    """Numba's own pipeline less its idle passes, writing into a library that can only be linked."""

    def define_pipelines(self) -> Any:
        (pipeline,) = super().define_pipelines()
        if not self.state.flags.nrt:
            pipeline.passes = [p for p in pipeline.passes if p[0].__name__ not in _IDLE_PASSES]
            pipeline.finalize()
        return [pipeline]

    def compile_extra(self, function: Any) -> Any:
        codegen = self.state.targetctx.codegen()
        self.state.library = _LinkOnlyLibrary(codegen, function.__qualname__)
        return super().compile_extra(function)
