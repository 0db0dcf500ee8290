"""Fused multiply-add, rounding, scaling and conversion."""

from __future__ import annotations

from lanewise.ir import ops
from lanewise.ir.expr import Expr, to_bits
from lanewise.ir.opcodes import Op
from lanewise.ir.types import BF16, F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64, Type
from lanewise.isel.instructions import (
    ROUNDING_INTRINSICS,
    Family,
    as_float_conversion,
    as_intrinsic,
)
from lanewise.isel.x86 import instructions as x86
from lanewise.isel.x86.instructions import AVX512, AVX512_BF16, F16C, FMA, SSE2, SSE41
from lanewise.rewrite.pattern import FLOATS, Wildcards, cast, f32, i64, node, real, saturating_cast
from lanewise.rewrite.rule import Rule
from lanewise.targets.target import Target


def _rounding(op: Op, function: str) -> Rule:
    build, pattern = as_intrinsic(function, "round", SSE41), node(op, real.x)
    return Rule(f"round_{function}", pattern, build, needs=SSE41, scalars=True, mnemonic="round")


def _f16_conversion(mnemonic: str, source: Type, to: Type) -> Rule:
    build = as_float_conversion(to, mnemonic, F16C)
    pattern = cast(Wildcards(source).x, to)
    return Rule(mnemonic, pattern, build, needs=F16C, scalars=True, mnemonic=mnemonic)


def _scale(element: Type, family: Family) -> Rule:
    lanes = Wildcards(element)
    return Rule(
        family.mnemonic,
        node(Op.LDEXP, lanes.x, lanes.exponent, of=element),
        lambda root, target, x, exponent: family(target, x, exponent),
        needs=AVX512,
        mnemonic=family.mnemonic,
    )


def _extreme_of_zero(op: Op, element: Type, family: Family) -> Rule:
    """LLVM finds other minima and maxima by itself, but makes this one a compare and a mask."""
    return Rule(
        family.mnemonic,
        node(op, 0, Wildcards(element).x, of=element),
        lambda root, target, x: family(target, *root.args),
        needs=SSE2,
        mnemonic=family.mnemonic,
    )


def _to_bf16(root: Expr, target: Target, x: Expr) -> Expr:
    """The instruction flushes a denormal, so that is lent an exponent of 1 for the trip."""
    bits = ops.bitcast(x, U32)
    is_tiny = ops.eq(bits & 0x7F800000, 0)
    normal = ops.bitcast(ops.select(is_tiny, bits | 1 << 23, bits), F32)
    rounded = ops.bitcast(x86.vcvtneps2bf16(target, normal), U16)
    return ops.bitcast(ops.select(is_tiny, rounded - (1 << 7), rounded), BF16)


def _to_integer(root: Expr, target: Target, x: Expr) -> Expr:
    """cvtps2dq gives the lowest i32 for NaN and for all that is out of range."""
    type = root.type
    number = ops.select(ops.eq(x, x), x, 0) if type.is_signed else x
    if type.element is I32:
        return x86.cvtps2dq(target, number) ^ -ops.cast(x >= 2.0**31, I32)
    return ops.saturating_cast(x86.cvtps2dq(target, ops.minimum(type.highest, number)), type)


def _i64_to_f64(root: Expr, target: Target, x: Expr) -> Expr:
    """Each half goes into the fraction of a large f64, and only their sum rounds."""
    bits = ops.cast(x, U64)
    low = ops.bitcast(bits & 0xFFFFFFFF | to_bits(F64, 2.0**52), F64)
    high = ops.bitcast(bits >> 32 ^ (to_bits(F64, 2.0**84) | 1 << 31), F64)
    return (high - (2.0**84 + 2.0**63 + 2.0**52)) + low


def _wide_integer_to_f32(root: Expr, target: Target, x: Expr) -> Expr:
    """By way of f64. Bits that it would round away first gather in one that it keeps."""
    bias = 1 << 53 if x.type.is_signed else 0  # so that one comparison tests both ends
    is_small = ops.cast(x, U64) + bias < (1 << 53) + bias
    gathered = (x | (x & 0x7FF) + 0x7FF) & ~0x7FF
    return ops.cast(ops.cast(ops.select(is_small, x, gathered), F64), F32)


# Before AVX-512 these have no instruction, and LLVM would convert lane by lane.
_WIDE_INTEGERS = [
    Rule(name, pattern, build, needs=SSE41, without=("avx512dq",), mnemonic=mnemonic)
    for name, pattern, build, mnemonic in (
        ("i64_to_f64", cast(i64.x, F64), _i64_to_f64, "addpd"),
        ("i64_to_f32", cast(Wildcards((I64, U64)).x, F32), _wide_integer_to_f32, "cvtpd2ps"),
    )
]

RULES = [
    *_WIDE_INTEGERS,
    Rule(
        "vfmadd",
        node(Op.MULADD, real.a, real.b, real.c, of=FLOATS),
        as_intrinsic("fma", "vfmadd", FMA),
        needs=FMA,
        scalars=True,
        mnemonic="vfmadd",
    ),
    *(_rounding(op, function) for op, function in ROUNDING_INTRINSICS.items()),
    _f16_conversion("vcvtph2ps", F16, F32),
    _f16_conversion("vcvtps2ph", F32, F16),
    Rule("vcvtneps2bf16", cast(f32.x, BF16), _to_bf16, needs=AVX512_BF16, mnemonic="vcvtneps2bf16"),
    Rule(
        "cvtps2dq",
        saturating_cast(f32.x, (I32, U8, I8, U16, I16)),
        _to_integer,
        needs=SSE2,
        mnemonic="cvtps2dq",
    ),
    *(_extreme_of_zero(op, element, family) for (op, element), family in x86.EXTREMES.items()),
    _scale(F32, x86.vscalefps),
    _scale(F64, x86.vscalefpd),
]
