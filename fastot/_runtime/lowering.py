"""Less LLVM IR for the same functions. This saves a quarter of the time to compile them.

Our solvers pass their state in named tuples of dozens of arrays. Numba takes such a tuple apart at
every call, and copies it through memory at every use, all of which LLVM must then undo.
"""

from collections import defaultdict
from typing import Any

from llvmlite import ir as llvm
from numba.core import ir, types
from numba.core.analysis import compute_cfg_from_blocks
from numba.core.compiler_machinery import register_pass
from numba.core.lowering import Lower
from numba.core.typed_passes import NativeLowering
from numba.extending import models, register_model


class _WholeTuple(models.TupleModel):
    """A tuple that is passed as one value."""

    def get_argument_type(self) -> Any:
        return self.get_value_type()

    def as_argument(self, builder: Any, value: Any) -> Any:
        return value

    from_argument = as_argument


@register_model(types.NamedTuple)
def _tuple_model(manager: Any, kind: Any) -> Any:
    is_ours = kind.instance_class.__module__.startswith("fastot.")
    return (_WholeTuple if is_ours else models.TupleModel)(manager, kind)


class _LoopHint(llvm.MDValue):
    """Tells LLVM not to unroll a loop of unknown length. Ours are written as wide as they pay."""

    __eq__, __hash__ = object.__eq__, object.__hash__  # It must be its own first operand.

    def __init__(self, module: Any) -> None:
        hint = module.add_metadata(["llvm.loop.unroll.runtime.disable"])
        super().__init__(module, (self, hint), str(len(module.metadata)))


class _LeanLower(Lower):
    """For functions without reference counts: a variable that is set once needs no memory."""

    def pre_lower(self) -> None:
        super().pre_lower()
        graph, set_in, used_in = compute_cfg_from_blocks(self.blocks), defaultdict(list), {}
        for label, block in self.blocks.items():
            for assignment in block.find_insts(ir.Assign):
                set_in[assignment.target.name].append(label)
            used_in[label] = {var.name for statement in block.body for var in statement.list_vars()}
        self._direct = {name for name, labels in set_in.items() if len(labels) == 1}
        for (
            label,
            above,
        ) in graph.dominators().items():  # Blocks are lowered in the order of labels.
            earlier = {other for other in above if other <= label}
            self._direct -= {name for name in used_in[label] if not earlier & set(set_in[name])}
        self._values: dict[str, Any] = {}
        self._hints = {self.blkmap[head]: _LoopHint(self.module) for head in graph.loops()}

    def storevar(self, value: Any, name: str, argidx: int | None = None) -> None:
        if name in self._direct:
            self._values[name] = value
        else:
            super().storevar(value, name, argidx)

    def loadvar(self, name: str) -> Any:
        return self._values[name] if name in self._direct else super().loadvar(name)

    def post_block(self, block: Any) -> None:
        super().post_block(block)
        jump = self.builder.block.terminator
        for head, hint in self._hints.items():
            if head.is_terminated and head in jump.operands:  # back to a loop's head
                jump.set_metadata("llvm.loop", hint)


@register_pass(mutates_CFG=True, analysis_only=False)
class LeanLowering(NativeLowering):
    _name = "fastot_lean_lowering"
    lowering_class = _LeanLower
