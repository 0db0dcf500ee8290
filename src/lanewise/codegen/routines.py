"""Long, seldom needed element-wise code as a function of its own, compiled once for each kernel."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache

from lanewise.codegen.cpu import function_attributes
from lanewise.codegen.llvm_body import BodyWriter
from lanewise.ir import ops
from lanewise.ir import statements as st
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, placeholders, post_order
from lanewise.ir.opcodes import Instruction, Op
from lanewise.ir.spelling import type_name, type_suffix
from lanewise.ir.types import I64, Type
from lanewise.isel.select import Selector
from lanewise.targets.target import Target


def out_of_line(function: Callable[..., Expr], *operands: Expr, target: Target) -> Expr:
    """`function(*operands, target)`, all of one type, as a call that does a lane at a time."""
    if target.is_gpu:
        return function(*operands, target)
    type = operands[0].type
    return Expr(Op.INSTRUCTION, type, operands, _routine(function, type, len(operands), target))


@lru_cache(maxsize=64)
def _routine(function: Callable[..., Expr], type: Type, arity: int, target: Target) -> Instruction:
    name, spelled = f"{function.__name__}.{type_suffix(type)}", type_name(type)
    parameters = placeholders([type] * arity)
    writer = _RoutineWriter(name)
    writer.values.update({parameter: f"%{parameter.attr}" for parameter in parameters})
    (result,) = writer.block(_lane_by_lane(function, parameters, target).mapped(Selector(target)))
    signature = ", ".join(f"{spelled} %{parameter.attr}" for parameter in parameters)
    # The caller's attributes, because they decide how vectors are passed.
    attributes = function_attributes(target)
    definition = [
        f"define private {spelled} @{name}({signature}) cold {attributes} {{",
        "entry:",
        *writer.allocations,
        *writer.lines,
        f"ret {spelled} {result}",
        "}",
    ]
    arguments = ", ".join(f"{spelled} {{{i}}}" for i in range(arity))
    return Instruction(
        name=name,
        mnemonic="",
        needs=frozenset(),
        llvm=f"{{out}} = call {spelled} @{name}({arguments}) cold",
        meaning=lambda *values: function(*values, target),
        declarations=(*writer.declarations, "\n".join(definition)),
    )


def _lane_by_lane(
    function: Callable[..., Expr], parameters: list[Expr], target: Target
) -> st.Block:
    b, type = Builder("routine"), parameters[0].type

    def write() -> list[Expr]:
        arrays = [b.allocate(type.bytes) for _ in parameters]
        for array, parameter in zip(arrays, parameters, strict=True):
            b.store(array, parameter)
        with b.range(type.bytes, step=type.element_bytes, never_empty=True) as offset:
            lanes = [b.load(type.element, array + offset) for array in arrays]
            b.store(arrays[0] + offset, _with_tables_in_memory(b, function(*lanes, target)))
        return [b.load(type, arrays[0])]

    return b.block(write)


def _with_tables_in_memory(b: Builder, root: Expr) -> Expr:
    new: dict[Expr, Expr] = {}
    for node in post_order([root]):
        new[node] = node.with_args(tuple(new[arg] for arg in node.args))
        if node.op is Op.LOOKUP:
            size = node.type.bytes
            table = ops.table(b"".join(entry.to_bytes(size, "little") for entry in node.attr))
            position = ops.cast(new[node].args[0], I64) & len(node.attr) - 1
            new[node] = b.load(node.type, table + position * size)
    return new[root]


class _RoutineWriter(BodyWriter):
    def __init__(self, routine: str) -> None:
        super().__init__()
        self._routine = routine

    def name(self, stem: str = "%t") -> str:
        """Global names must differ from the kernel's."""
        return super().name(f"{stem}.{self._routine}." if stem.startswith("@") else stem)
