"""Saturating, halving, rounding and widening arithmetic."""

from __future__ import annotations

from functools import partial

from lanewise.ir import ops
from lanewise.ir.expr import Expr, binary
from lanewise.ir.opcodes import Op
from lanewise.ir.types import I8, I16, I32, I64, U8, U16, U32, U64, Kind, Type
from lanewise.isel.arm.instructions import NEON, SVE, ArmInstruction, sign_letter
from lanewise.isel.instructions import as_intrinsic, in_registers
from lanewise.passes.exact import exact
from lanewise.rewrite.pattern import NARROW_INTEGERS, SIGNED, Pattern, Wildcards, cast, node, signed
from lanewise.rewrite.rule import Rule
from lanewise.targets.target import Target

_NARROW = {"u": (U8, U16, U32), "s": (I8, I16, I32)}
_ALL = {"u": (*_NARROW["u"], U64), "s": (*_NARROW["s"], I64)}


def _on_two(op: Op, elements: tuple[Type, ...]) -> Pattern:
    lanes = Wildcards(elements)
    return node(op, lanes.a, lanes.b)


def _saturating(sign: str, verb: str, op: Op) -> list[Rule]:
    name = f"{sign}q{verb}"
    instruction = ArmInstruction(name, partial(binary, op), sve=SVE, sve_function=f"{name}.x")
    return instruction.in_place_of(_on_two(op, _ALL[sign]))


def _halving(element: Type) -> list[Rule]:
    def meaning(a: Expr, b: Expr) -> Expr:
        return ops.cast((ops.widen(a) + ops.widen(b)) >> 1, a.type)

    hadd = ArmInstruction(f"{sign_letter(element)}hadd", meaning)
    lanes = Wildcards(element)
    return hadd.rules(
        cast(exact((lanes.a + lanes.b) >> 1), element),
        lambda root, target, a, b: hadd(target, a, b),
        name=f"{hadd.mnemonic}_{element}",
    )


def _absolute_differences(sign: str) -> list[Rule]:
    abd = ArmInstruction(
        f"{sign}abd", ops.absd, sve=SVE, sve_function=f"{sign}abd.u", predicated=True
    )
    half_abd = ArmInstruction(abd.mnemonic, ops.absd, first_bits=64)
    difference, totals = _on_two(Op.ABSD, _NARROW[sign]), Wildcards(_ALL["u"])

    def accumulate(root: Expr, target: Target, total: Expr, a: Expr, b: Expr) -> Expr | None:
        if total.type.bits == a.type.bits:
            return total + ops.cast(abd(target, a, b), total.type)
        if total.type.bits != 2 * a.type.bits:
            return None
        return in_registers(
            64, lambda x, y, z: z + ops.cast(half_abd(target, x, y), z.type), [a, b, total]
        )

    return [
        *half_abd.rules(totals.total + difference, accumulate, mnemonic=f"{sign}aba"),
        *half_abd.rules(totals.total + cast(difference), accumulate, mnemonic=f"{sign}abal"),
        *abd.in_place_of(difference),
    ]


_MULL = {
    sign: ArmInstruction(f"{sign}mull", lambda a, b: ops.widen(a) * ops.widen(b), first_bits=64)
    for sign in "us"
}


def _widening_multiplies(element: Type) -> list[Rule]:
    mull, lanes, wide = _MULL[sign_letter(element)], Wildcards(element), 2 * element.bits
    wides = (Type(Kind.UINT, wide), Type(Kind.INT, wide))

    def multiply(root: Expr, target: Target, a: Expr, b: Expr) -> Expr | None:
        return ops.cast(mull(target, a, b), root.type) if root.type.bits == wide else None

    def accumulate(root: Expr, target: Target, total: Expr, a: Expr, b: Expr) -> Expr:
        return total + ops.cast(mull(target, a, b), root.type)

    product, mlal = exact(lanes.a * lanes.b), f"{sign_letter(element)}mlal"
    return [
        *mull.rules(Wildcards(wides).total + product, accumulate, f"{mlal}_{element}", mlal),
        *mull.rules(product, multiply, f"{mull.mnemonic}_{element}"),
    ]


def _multiply_high(sign: str) -> list[Rule]:
    name = f"{sign}mulh"
    mulh = ArmInstruction(name, partial(binary, Op.MULTIPLY_HIGH), None, SVE, f"{name}.u", True)
    return mulh.in_place_of(_on_two(Op.MULTIPLY_HIGH, _NARROW[sign]))


_sqrdmulh = ArmInstruction("sqrdmulh", partial(binary, Op.FRACTION_MULTIPLY))

RULES = [
    *(
        rule
        for sign in "us"
        for rules in (
            _saturating(sign, "add", Op.SATURATING_ADD),
            _saturating(sign, "sub", Op.SATURATING_SUB),
            ArmInstruction(f"{sign}rhadd", partial(binary, Op.ROUNDING_AVERAGE)).in_place_of(
                _on_two(Op.ROUNDING_AVERAGE, _NARROW[sign])
            ),
            _absolute_differences(sign),
            _multiply_high(sign),
        )
        for rule in rules
    ),
    *(rule for element in NARROW_INTEGERS for rule in _halving(element)),
    *(rule for element in NARROW_INTEGERS for rule in _widening_multiplies(element)),
    *_sqrdmulh.in_place_of(_on_two(Op.FRACTION_MULTIPLY, (I16, I32))),
    Rule(
        "abs",
        node(Op.ABS, signed.x, of=SIGNED),
        as_intrinsic("abs", "abs", NEON, ", i1 0"),
        needs=NEON,
        mnemonic="abs",
    ),
]
