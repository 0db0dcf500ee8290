"""Fused multiply-add, rounding, conversion, scaling and look-ups."""

from __future__ import annotations

from lanewise.ir import ops
from lanewise.ir.expr import Expr, const
from lanewise.ir.opcodes import Op
from lanewise.ir.types import BF16, F16, F32, I8, I16, I32, U8, U16, U32, Kind, Type
from lanewise.isel.arm.instructions import BF16_ARITHMETIC, NEON, SVE, WIDE, ArmInstruction
from lanewise.isel.instructions import (
    ROUNDING_INTRINSICS,
    as_float_conversion,
    as_intrinsic,
    in_registers,
)
from lanewise.rewrite.pattern import FLOATS, Wildcards, cast, f32, node, real, saturating_cast
from lanewise.rewrite.rule import Rule
from lanewise.targets.target import Target

_ROUNDINGS = {Op.FLOOR: "frintm", Op.CEIL: "frintp", Op.TRUNC: "frintz", Op.ROUND: "frintn"}


def _table_lookup(table: Expr, position: Expr) -> Expr:
    result = const(table.type, 0)
    for lane in range(table.type.lanes):
        result = ops.select(ops.eq(position, lane), ops.lanes_of(table, lane), result)
    return result


_fcvtns = ArmInstruction("fcvtns", lambda x: ops.saturating_cast(x, I32))
_fabd = ArmInstruction("fabd", ops.absd, sve=SVE, sve_function="fabd.u", predicated=True)
_fscale = ArmInstruction(
    "fscale", lambda x, n: ops.ldexp(x, ops.cast(n, x.type)), None, SVE, predicated=True
)
_tbl = ArmInstruction("tbl", _table_lookup, None, SVE)
_fma = as_intrinsic("fma", "fmla", NEON)


def _scale(root: Expr, target: Target, x: Expr, exponent: Expr) -> Expr:
    return _fscale(target, x, ops.cast(exponent, Type(Kind.INT, x.type.bits)))


def _look_up(root: Expr, target: Target, position: Expr) -> Expr | None:
    lanes, size = target.lanes(root.type.bits), len(root.attr)
    if size > lanes or len(set(root.attr)) == 1:
        return None
    table = Expr(Op.VECTOR, root.type.with_lanes(lanes), (), root.attr * (lanes // size))
    inside = position & size - 1
    return in_registers(target.vector_bits, lambda share: _tbl(target, table, share), [inside])


def _conversion(name: str, source: Type, to: Type, needs: frozenset[str]) -> Rule:
    mnemonic = name.partition("_")[0]
    build, pattern = as_float_conversion(to, mnemonic, needs), cast(Wildcards(source).x, to)
    without = WIDE if to is BF16 else ()  # LLVM has no SVE form of this for fixed vectors
    return Rule(name, pattern, build, needs=needs, without=without, mnemonic=mnemonic)


_lane = node(Op.BROADCAST, node(Op.SHUFFLE, real.source))
_positions = Wildcards((U32, I32))

RULES = [
    # LLVM folds the lane's broadcast into the instruction.
    Rule(
        "fmla_by_lane",
        node(Op.MULADD, _lane, real.b, real.c, of=FLOATS),
        _fma,
        needs=NEON,
        without=WIDE,
        mnemonic="fmla",
    ),
    Rule(
        "fmla",
        node(Op.MULADD, real.a, real.b, real.c, of=FLOATS),
        _fma,
        needs=NEON,
        scalars=True,
        mnemonic="fmla",
    ),
    *(
        Rule(
            name,
            node(op, real.x),
            as_intrinsic(ROUNDING_INTRINSICS[op], name, NEON),
            needs=NEON,
            scalars=True,
            mnemonic=name,
        )
        for op, name in _ROUNDINGS.items()
    ),
    _conversion("fcvt_from_f16", F16, F32, NEON),
    _conversion("fcvt_to_f16", F32, F16, NEON),
    _conversion("bfcvtn", F32, BF16, BF16_ARITHMETIC),
    *_fcvtns.rules(
        saturating_cast(f32.x, (I32, U8, I8, U16, I16)),
        lambda root, target, x: ops.saturating_cast(_fcvtns(target, x), root.type),
    ),
    *_fabd.in_place_of(node(Op.ABSD, real.a, real.b, of=FLOATS)),
    *_fscale.rules(node(Op.LDEXP, real.x, real.exponent, of=FLOATS), _scale),
    *_tbl.rules(node(Op.LOOKUP, _positions.position, of=(F32, I32, U32)), _look_up),
]
