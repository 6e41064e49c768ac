"""What all intrinsics share. An *intrinsic* is a function for kernels that is written in LLVM IR.

Numba calls it with the types of its arguments. It answers with a signature and a generator of code,
or with None if those types do not fit.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic

I32, WORD = ir.IntType(32), ir.IntType(64)

Intrinsic = Callable[..., Any]  # Its result has a type in compiled code only.
Emit = Callable[..., ir.Value | None]
Generate = Callable[[BaseContext, ir.IRBuilder, Signature, Sequence[ir.Value]], ir.Value | None]
Typed = tuple[Signature, Generate] | None


def typed(signature: Signature, emit: Emit) -> Typed:
    """An intrinsic's answer, whose code comes from ``emit(context, builder, *arguments)``."""
    return signature, lambda context, builder, _, values: emit(context, builder, *values)


def instruction(signature_of: Callable[..., Signature]) -> Callable[[Emit], Intrinsic]:
    """Make an intrinsic of ``emit(builder, *arguments)``, with ``signature_of(*their types)``."""

    def define(emit: Emit) -> Intrinsic:
        @functools.wraps(emit)  # Numba then counts the arguments of `emit`.
        def answer(typing: object, *kinds: object) -> Typed:
            return typed(signature_of(*kinds), lambda _, *arguments: emit(*arguments))

        return intrinsic(answer)

    return define


def call_external(builder: ir.IRBuilder, name: str, returned: ir.Type, *args: ir.Value) -> ir.Value:
    """Emit a call of a C function, or of one of LLVM's own."""
    kind = ir.FunctionType(returned, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)
