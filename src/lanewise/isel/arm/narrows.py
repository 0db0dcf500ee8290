"""Narrowing that saturates, shifts and rounds in one instruction. Only NEON has these."""

from __future__ import annotations

from functools import cache

from lanewise.ir import ops
from lanewise.ir.expr import Expr
from lanewise.ir.opcodes import Op
from lanewise.ir.types import I8, I16, I32, I64, U8, U16, U32, U64, Type
from lanewise.isel.arm.instructions import NEON, WIDE, ArmInstruction
from lanewise.passes.bounds import never_wraps
from lanewise.rewrite.pattern import Build, Pattern, Wildcards, cast, node, saturating_cast
from lanewise.rewrite.rule import Rule
from lanewise.targets.target import Target

_SIGNED_WIDE, _UNSIGNED_WIDE = (I16, I32, I64), (U16, U32, U64)
_SIGNED_NARROW, _UNSIGNED_NARROW = (I8, I16, I32), (U8, U16, U32)

# The first letters of the mnemonic and its last, with the operand's and the result's types.
_FAMILIES = (
    ("sq", "n", _SIGNED_WIDE, _SIGNED_NARROW),
    ("uq", "n", _UNSIGNED_WIDE, _UNSIGNED_NARROW),
    ("sq", "un", _SIGNED_WIDE, _UNSIGNED_NARROW),
)


@cache
def _narrow(mnemonic: str, element: Type, places: int = 0) -> ArmInstruction:
    def meaning(x: Expr) -> Expr:
        shifted = x >> places
        if "rshr" in mnemonic:
            shifted += x >> places - 1 & 1
        return (
            ops.saturating_cast(shifted, element) if "q" in mnemonic else ops.cast(shifted, element)
        )

    return ArmInstruction(mnemonic, meaning, trailing=f", i32 {places}" if places else "")


def _plain(mnemonic: str) -> Build:
    def build(root: Expr, target: Target, x: Expr) -> Expr | None:
        if x.type.bits != 2 * root.type.bits:
            return None
        return _narrow(mnemonic, root.type.element)(target, x)

    return build


def _shifting(mnemonic: str) -> Build:
    def build(
        root: Expr, target: Target, x: Expr, places: Expr, half: Expr | None = None
    ) -> Expr | None:
        if x.type.bits != 2 * root.type.bits or not 0 < places.value <= root.type.bits:
            return None
        if half is not None:
            # The instruction's sum cannot wrap. Only saturation would show that the program's did.
            wraps = "q" in mnemonic and not never_wraps(root.args[0].args[0])
            if wraps or half.value != 1 << places.value - 1:
                return None
        return _narrow(mnemonic, root.type.element, places.value)(target, x)

    return build


def _by_halves(root: Expr, target: Target, x: Expr) -> Expr | None:
    if x.type.bits <= 2 * root.type.bits:
        return None
    return ops.saturating_cast(
        ops.saturating_cast(x, x.type.with_bits(x.type.bits // 2)), root.type
    )


def _shift(elements: tuple[Type, ...], rounds: bool) -> Pattern:
    constants, x = Wildcards(elements, (Op.CONST,)), Wildcards(elements).x
    return node(Op.SHR, x + constants.half if rounds else x, constants.places, of=elements)


def _rule(mnemonic: str, pattern: Pattern, build: Build, name: str = "") -> Rule:
    return Rule(name or mnemonic, pattern, build, needs=NEON, without=WIDE, mnemonic=mnemonic)


RULES = [
    *(
        _rule(name, saturating_cast(_shift(wide, verb == "rshr"), narrow), _shifting(name))
        for verb in ("rshr", "shr")
        for start, end, wide, narrow in _FAMILIES
        for name in [start + verb + end]
    ),
    _rule(
        "rshrn",
        cast(_shift(_SIGNED_WIDE + _UNSIGNED_WIDE, True), _SIGNED_NARROW + _UNSIGNED_NARROW),
        _shifting("rshrn"),
    ),
    *(
        _rule(name, saturating_cast(Wildcards(wide).x, narrow), _plain(name))
        for start, end, wide, narrow in _FAMILIES
        for name in [f"{start}xt{end}"]
    ),
    _rule(
        "sqxtn",
        saturating_cast(Wildcards((I32, I64)).x, (I8, U8, I16, U16)),
        _by_halves,
        "narrow_by_halves",
    ),
]
