"""Portable forms of rounding, scaling and conversion, which LLVM would leave to a library.

None of them makes or needs a denormal on the way, so they also hold where denormals are flushed.
"""

from __future__ import annotations

from lanewise.ir import ops
from lanewise.ir.expr import Expr, const, to_bits
from lanewise.ir.opcodes import Op
from lanewise.ir.types import BF16, F16, F32, I32, U16, U32, Kind, Type
from lanewise.rewrite.pattern import bf16, cast, f16, f32, node, real, saturating_cast
from lanewise.rewrite.rule import Rule
from lanewise.targets.target import Target

_FRACTION_BITS = {32: 23, 64: 52}
_EXPONENT_BIAS = {32: 127, 64: 1023}


def _bits(x: Expr) -> Expr:
    return ops.bitcast(x, Type(Kind.UINT, x.type.bits))


def _round(root: Expr, target: Target, x: Expr) -> Expr:
    """Adding a number so large that it has no fraction rounds half to even."""
    size, large = abs(x), 2.0 ** _FRACTION_BITS[x.type.bits]
    sign = _bits(x) & 1 << x.type.bits - 1

    def signed(value: Expr) -> Expr:
        return ops.bitcast(_bits(value) | sign, x.type.element)

    def one_if(condition: Expr) -> Expr:
        return ops.select(condition, const(x.type, 1), 0)

    whole = (size + large) - large
    if root.op is Op.TRUNC:
        whole -= one_if(whole > size)
    whole = signed(whole)
    if root.op is Op.FLOOR:
        whole -= one_if(whole > x)
    elif root.op is Op.CEIL:
        whole = signed(whole + one_if(whole < x))
    return ops.select(size < large, whole, x)


def _ldexp(root: Expr, target: Target, x: Expr, exponent: Expr) -> Expr:
    """Two factors, since one cannot span the range from denormals to infinity."""
    fraction_bits, bias = _FRACTION_BITS[x.type.bits], _EXPONENT_BIAS[x.type.bits]
    both = _bits(exponent + (2.0**fraction_bits + 2 * bias))  # an integer in the low bits
    first = both >> 1
    for biased in (first, both - first):
        x *= ops.bitcast(biased << fraction_bits, x.type.element)
    return x


def _to_integer(root: Expr, target: Target, x: Expr) -> Expr:
    type, fraction_bits = root.type, _FRACTION_BITS[x.type.bits]
    number = ops.select(ops.eq(x, x), x, 0)
    if type.bits < fraction_bits:
        shifted = ops.clamp(number, type.lowest, type.highest) + 1.5 * 2.0**fraction_bits
        return ops.cast(_bits(shifted), type.element)
    whole = ops.cast(ops.unary(Op.ROUND, ops.maximum(number, type.lowest)), type.element)
    return ops.select(x >= type.highest + 1, type.highest, whole)


def _from_bf16(root: Expr, target: Target, x: Expr) -> Expr:
    return ops.bitcast(ops.cast(_bits(x), U32) << 16, F32)


def _to_bf16(root: Expr, target: Target, x: Expr) -> Expr:
    bits = _bits(x)
    rounded = bits + 0x7FFF + (bits >> 16 & 1)
    kept = ops.select(ops.ne(x, x), bits | 0x400000, rounded)  # a NaN stays one, made quiet
    return ops.bitcast(ops.cast(kept >> 16, U16), BF16)


_F16_REBIAS = (127 - 15) << 23
_F16_LEAST_NORMAL = 2.0**-14


def _from_f16(root: Expr, target: Target, x: Expr) -> Expr:
    bits = ops.cast(_bits(x), I32)
    size = bits & 0x7FFF
    normal = (size << 13) + _F16_REBIAS
    denormal = ops.bitcast(ops.cast(size, F32) * 2.0**-24, I32)
    result = ops.select(size > 0x7BFF, normal + _F16_REBIAS, normal)
    return ops.bitcast(ops.select(size < 0x400, denormal, result) | (bits ^ size) << 16, F32)


def _to_f16(root: Expr, target: Target, x: Expr) -> Expr:
    size = ops.bitcast(abs(x), I32)
    normal = (size + (0xFFF - _F16_REBIAS) + (size >> 13 & 1)) >> 13
    # The last place of 0.5 is that of an f16 denormal, so the addition rounds.
    denormal = ops.bitcast(abs(x) + 0.5, I32) - to_bits(F32, 0.5)
    finite = ops.select(abs(x) < _F16_LEAST_NORMAL, denormal, ops.minimum(normal, 0x7C00))
    result = ops.select(ops.ne(x, x), 0x7E00, finite) | ops.bitcast(x, I32) >> 16 & 0x8000
    return ops.bitcast(ops.cast(result, U16), F16)


def _half_to_integer(root: Expr, target: Target) -> Expr | None:
    x = root.args[0]
    return ops.saturating_cast(ops.cast(x, F32), root.type.element) if x.type.is_half else None


ROUNDINGS = (Op.FLOOR, Op.CEIL, Op.TRUNC, Op.ROUND)

RULES = [
    Rule("expand_rounding", node(ROUNDINGS, real.x), _round, scalars=True),
    Rule("expand_ldexp", node(Op.LDEXP, real.x, real.exponent), _ldexp, scalars=True),
    Rule("expand_float_to_integer", saturating_cast(real.x), _to_integer, scalars=True),
    Rule("expand_half_to_integer", node(Op.SATURATING_CAST), _half_to_integer, scalars=True),
    Rule("expand_from_bf16", cast(bf16.x, F32), _from_bf16, scalars=True),
    Rule("expand_to_bf16", cast(f32.x, BF16), _to_bf16, scalars=True),
    Rule("expand_from_f16", cast(f16.x, F32), _from_f16, scalars=True),
    Rule("expand_to_f16", cast(f32.x, F16), _to_f16, scalars=True),
]
