"""PTX's instructions for what would otherwise be expanded: 16-bit floats and rounding."""

from __future__ import annotations

from functools import cache, partial

from lanewise.ir import ops
from lanewise.ir.expr import Expr
from lanewise.ir.opcodes import Instruction, Op
from lanewise.ir.types import BF16, F16, F32, F64, U32, Type
from lanewise.rewrite.pattern import bf16, cast, f16, f32, node, real
from lanewise.rewrite.rule import Rule
from lanewise.targets.gpu import MATRIX_UNITS
from lanewise.targets.target import Target

_ROUNDINGS = {Op.FLOOR: "rmi", Op.CEIL: "rpi", Op.TRUNC: "rzi", Op.ROUND: "rni"}


def _register(type: Type) -> tuple[str, str]:
    """The type in LLVM, and its constraint in inline assembly."""
    if type.is_half:
        return "i16", "h"
    return {F32: ("float", "f"), F64: ("double", "d"), U32: ("i32", "r")}[type]


@cache
def _instruction(mnemonic: str, result: Type, operands: tuple[Type, ...], op: Op) -> Instruction:
    slots = ", ".join(f"${i}" for i in range(len(operands) + 1))
    constraints = ",".join(_register(type)[1] for type in (result, *operands))
    values = ", ".join(f"{_register(type)[0]} {{{i}}}" for i, type in enumerate(operands))
    assembly = f'asm "{mnemonic} {slots};", "={constraints}"'
    llvm = f"{{out}} = call {_register(result)[0]} {assembly}({values})"

    def meaning(*values: Expr) -> Expr:
        if len(values) == 1:
            return Expr(op, result, values)
        high, low = values
        pair = ops.cast(ops.concat([low, high]), BF16 if "bf16" in mnemonic else F16)
        return ops.bitcast(pair, U32)

    return Instruction(mnemonic, mnemonic, frozenset(), llvm, meaning)


def _apply(mnemonic: str, result: Type, op: Op, *operands: Expr) -> Expr:
    instruction = _instruction(mnemonic, result, tuple(x.type for x in operands), op)
    return Expr(Op.INSTRUCTION, result, operands, instruction)


def _by_lane(mnemonic: str, root: Expr, target: Target, x: Expr) -> Expr:
    lanes = (ops.lanes_of(x, lane) for lane in range(x.type.lanes))
    return ops.concat([_apply(mnemonic, root.type.element, root.op, lane) for lane in lanes])


def _by_pair(mnemonic: str, root: Expr, target: Target, x: Expr) -> Expr | None:
    if x.type.lanes % 2:
        return None
    pairs = [(ops.lanes_of(x, low + 1), ops.lanes_of(x, low)) for low in range(0, x.type.lanes, 2)]
    words = ops.concat([_apply(mnemonic, U32, Op.CAST, *pair) for pair in pairs])
    return ops.bitcast(words, root.type.element)


def _widened_pairs(root: Expr, target: Target, x: Expr) -> Expr | None:
    """One instruction for each bf16, where taking the lanes apart first makes it one and a half."""
    if x.type.lanes % 2:
        return None
    words = ops.bitcast(x, U32)
    return ops.bitcast(ops.interleave([words << 16, words & 0xFFFF0000]), F32)


def _rules() -> list[Rule]:
    # The conversions of pairs and to bf16 came with the matrix units.
    newer, rules = [MATRIX_UNITS], []
    conversions = [
        ("cvt.rn.bf16x2.f32", cast(f32.x, BF16), _by_pair, newer),
        ("cvt.rn.f16x2.f32", cast(f32.x, F16), _by_pair, newer),
        ("cvt.rn.bf16.f32", cast(f32.x, BF16), _by_lane, newer),
        ("cvt.rn.f16.f32", cast(f32.x, F16), _by_lane, []),
        ("cvt.f32.f16", cast(f16.x, F32), _by_lane, []),
    ]
    for op, mode in _ROUNDINGS.items():
        for element in (F32, F64):
            pattern = node(op, real.x, of=element)
            conversions.append((f"cvt.{mode}.{element}.{element}", pattern, _by_lane, []))
    for name, pattern, build, needs in conversions:
        rules.append(
            Rule(name, pattern, partial(build, name), needs=needs, scalars=True, mnemonic=name)
        )
    return [*rules, Rule("widen bf16 pairs", cast(bf16.x, F32), _widened_pairs)]


RULES = _rules()
