"""Compile internal functions only as far as LLVM IR.

Numba optimises each function and generates its machine code, then does both again inside every
caller, and again in the caller's caller. Our internal functions never run by themselves, so that
work is left to the kernel that finally links them. This saves most of a cold start.
"""

import operator
from collections.abc import Callable
from types import SimpleNamespace
from typing import ClassVar

from llvmlite import binding, ir
from numba import types
from numba.core.codegen import CPUCodeLibrary, JITCodeLibrary
from numba.core.compiler import Compiler, CompileResult
from numba.core.compiler_machinery import PassManager
from numba.core.typed_passes import NativeLowering
from numba.core.typing import Context, Signature

from fastot._runtime.lowering import LeanLowering

# Without reference counts there is no variable to delete, and no array expression to fuse. Helpers
# also do without `with`, `raise`, closures and literals. A name that Numba changes only costs time.
_IDLE_PASSES = {
    "FindLiterallyCalls",
    "IRLegalization",
    "InlineClosureLikes",
    "InlineInlinables",
    "InlineOverloads",
    "LiteralPropagationSubPipelinePass",
    "LiteralUnroll",
    "NopythonRewrites",
    "RewriteDynamicRaises",
    "RewriteSemanticConstants",
    "WithLifting",
}


class _KernelLibrary(JITCodeLibrary):
    """A library that runs LLVM's full passes once, over the kernel and all that it calls."""

    def _optimize_functions(self, module: binding.ModuleRef) -> None:
        """Only tidy up, since the full passes repeat whatever is done here."""
        module.data_layout = self._codegen._data_layout
        passes = binding.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, self._codegen._pass_builder())

    def _optimize_final_module(self) -> None:
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)
        # Else a kernel might run another's copy of a helper, which may be for another CPU.
        for function in self._final_module.functions:
            if function.linkage == binding.Linkage.linkonce_odr:
                function.linkage = "internal"


class _LinkOnlyLibrary(_KernelLibrary):
    """One function's IR, and a list of the libraries that it calls."""

    def add_ir_module(self, module: ir.Module) -> None:
        self._final_module = binding.parse_assembly(str(module))  # The kernel verifies it.
        self._optimize_functions(self._final_module)

    def finalize(self) -> None:
        self._finalized = True

    def _callees_first(self, found: dict[CPUCodeLibrary, None]) -> dict[CPUCodeLibrary, None]:
        for library in self._linking_libraries:
            if library not in found and isinstance(library, _LinkOnlyLibrary):
                library._callees_first(found)
            found[library] = None
        return found

    def _get_module_for_linking(self) -> binding.ModuleRef:
        """Link the function with all that it calls, now that a kernel asks for it."""
        whole = CPUCodeLibrary._get_module_for_linking(self).clone()
        # Callers go first, since a callee that nothing uses yet would be left out.
        for library in reversed(self._callees_first({})):
            whole.link_in(CPUCodeLibrary._get_module_for_linking(library), preserve=True)
        return whole

    def get_pointer_to_function(self, name: str) -> int:
        return 0

    @property
    def codegen(self) -> SimpleNamespace:
        """Without machine code, there is no slot to store the function's environment in."""
        return SimpleNamespace(set_env=lambda name, environment: None)


class _Remembering:
    """A typing context that works out each signature of an operator, or of our intrinsics, once.

    Other functions are resolved anew, since that also selects their code for the caller's flags.
    """

    known: ClassVar[dict[tuple[object, ...], Signature | None]] = {}

    def __init__(self, context: Context) -> None:
        self._context = context

    def __getattr__(self, name: str) -> object:
        return getattr(self._context, name)

    def resolve_function_type(
        self, function: object, args: tuple[types.Type, ...], keywords: dict[str, types.Type]
    ) -> Signature | None:
        origin = getattr(getattr(function, "typing_key", None), "__module__", "") or ""
        is_operator = origin == operator.add.__module__ and len(args) == 2
        if keywords or not (is_operator or origin.startswith("fastot.")):
            return self._context.resolve_function_type(function, args, keywords)
        if self.known.get(key := (function, *args)) is None:
            self.known[key] = self._context.resolve_function_type(function, args, keywords)
        return self.known[key]


class DeferredCompiler(Compiler):
    """Numba's own pipeline less its idle passes, writing into a library that can only be linked."""

    def define_pipelines(self) -> list[PassManager]:
        (pipeline,) = super().define_pipelines()
        if not self.state.flags.nrt:
            pipeline.passes = [
                (LeanLowering if step is NativeLowering else step, description)
                for step, description in pipeline.passes
                if step.__name__ not in _IDLE_PASSES
            ]
            pipeline.finalize()
        return [pipeline]

    def compile_extra(self, function: Callable[..., object]) -> CompileResult:
        codegen = self.state.targetctx.codegen()
        self.state.library = _LinkOnlyLibrary(codegen, function.__qualname__)
        self.state.typingctx = _Remembering(self.state.typingctx)
        return super().compile_extra(function)


class KernelCompiler(Compiler):
    """Numba's own pipeline, writing into a library that is optimised once."""

    def compile_extra(self, function: Callable[..., object]) -> CompileResult:
        self.state.library = _KernelLibrary(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)
