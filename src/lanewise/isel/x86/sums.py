"""Dot products and horizontal sums. Each rule takes the first stage of a longer sum too."""

from __future__ import annotations

from collections.abc import Callable

from lanewise.ir import ops
from lanewise.ir.expr import Expr, const
from lanewise.ir.opcodes import Op
from lanewise.ir.types import I8, I16, I32, I64, U8, U32, Type
from lanewise.isel.instructions import add_in_order
from lanewise.isel.x86 import instructions as x86
from lanewise.isel.x86.instructions import AVX512_BF16, AVX512_VNNI, AVX_VNNI, SSE2, SSSE3
from lanewise.passes.bounds import bounds, contains
from lanewise.passes.exact import exact
from lanewise.passes.reductions import BF16_DOT, factor_of, finish_sum, widened_pairs
from lanewise.rewrite.pattern import (
    INTEGERS,
    Build,
    Wildcards,
    i8,
    i16,
    node,
    reduce_add,
    saturating_cast,
    u8,
)
from lanewise.rewrite.rule import Rule
from lanewise.targets.target import Target

_byte, _word = Wildcards((U8, I8)), Wildcards((I32, U32))


def _products_fit(a: Expr, b: Expr, count: int, element: Type = I32) -> bool:
    corners = [x * y * count for x in bounds(a) for y in bounds(b)]
    return contains(element, (min(corners), max(corners)))


def _add_pairs(target: Target, total: Expr, a: Expr, b: Expr) -> Expr:
    return add_in_order(total, x86.pmaddwd(target, a, b))


def _accumulate(family: Callable[..., Expr], factor: int) -> Build:
    def build(root: Expr, target: Target, total: Expr, a: Expr, b: Expr) -> Expr | None:
        if a.type.lanes != total.type.lanes * factor:
            return None
        return ops.cast(family(target, ops.cast(total, I32), a, b), root.type)

    return build


def _bf16_dot(root: Expr, target: Target, total: Expr, a: Expr, b: Expr, sums: Expr) -> Expr | None:
    return x86.vdpbf16ps(target, total, a, b) if factor_of(sums) == 2 else None


def _vpdpbusd(root: Expr, target: Target, a: Expr, b: Expr) -> Expr:
    zero = const(I32.with_lanes(a.type.lanes // 4), 0)
    return finish_sum(x86.vpdpbusd(target, zero, a, b), root)


def _psadbw(root: Expr, target: Target, a: Expr, b: Expr) -> Expr:
    return finish_sum(x86.psadbw(target, a, b), root)


def _sum_bytes(root: Expr, target: Target, x: Expr) -> Expr:
    zero = const(U8.with_lanes(x.type.lanes), 0)
    if not x.type.is_signed:
        return _psadbw(root, target, x, zero)
    raised = x86.psadbw(target, ops.cast(x, U8) ^ 128, zero)  # each lane is 128 too large
    return finish_sum(ops.cast(raised, I64) - 8 * 128, root)


def _saturated_pairs(root: Expr, target: Target, a: Expr, b: Expr) -> Expr | None:
    return x86.pmaddubsw(target, a, b) if a.type.lanes == 2 * root.type.lanes else None


def _small_pairs(root: Expr, target: Target, a: Expr, b: Expr) -> Expr | None:
    """pmaddubsw saturates, so it is a dot product only of values that are known to be small."""
    return finish_sum(x86.pmaddubsw(target, a, b), root) if _products_fit(a, b, 2, I16) else None


def _byte_quads(root: Expr, target: Target, a: Expr, b: Expr) -> Expr:
    """Even bytes with even and odd with odd, which needs no shuffle."""
    even, odd = (
        x86.pmaddwd(target, ops.cast(x, I16), ops.cast(y, I16))
        for x, y in zip(widened_pairs(a), widened_pairs(b), strict=True)
    )
    return finish_sum(even + odd, root)


def _pmaddwd(root: Expr, target: Target, a: Expr, b: Expr) -> Expr:
    pairs = x86.pmaddwd(target, a, b)
    if root.type.bits == 64 and not _products_fit(a, b, 2):
        # Only the greatest sum, 2**31, wraps, and the least is well above -2**31.
        pairs = ops.cast(pairs - 1, I64) + 1
    return finish_sum(pairs, root)


def _byte_pairs(root: Expr, target: Target, x: Expr) -> Expr | None:
    if root.type.bits == 8:
        return None
    ones = const((U8 if x.type.is_signed else I8).with_lanes(x.type.lanes), 1)
    return finish_sum(x86.pmaddubsw(target, *((ones, x) if x.type.is_signed else (x, ones))), root)


def _word_pairs(root: Expr, target: Target, x: Expr) -> Expr | None:
    return (
        finish_sum(x86.pmaddwd(target, x, const(x.type, 1)), root) if root.type.bits > 16 else None
    )


_BYTE_DOT = reduce_add(exact(u8.a * i8.b), 4, INTEGERS)
_WORD_DOT = reduce_add(exact(i16.a * i16.b), 2, INTEGERS)

RULES = [
    Rule("vdpbf16ps", BF16_DOT, _bf16_dot, needs=AVX512_BF16, mnemonic="vdpbf16ps"),
    *(
        Rule(name, pattern, build, needs=needs, mnemonic=name.partition("_")[0])
        for needs in (AVX512_VNNI, AVX_VNNI)
        for name, pattern, build in (
            ("vpdpbusd", _word.total + _BYTE_DOT, _accumulate(x86.vpdpbusd, 4)),
            ("vpdpwssd", _word.total + _WORD_DOT, _accumulate(x86.vpdpwssd, 2)),
            ("vpdpbusd_from_zero", _BYTE_DOT, _vpdpbusd),
        )
    ),
    *(
        Rule(name, pattern, build, needs=needs, mnemonic=name.partition("_")[0])
        for name, needs, pattern, build in (
            ("pmaddwd_into", SSE2, _word.total + _WORD_DOT, _accumulate(_add_pairs, 2)),
            ("psadbw", SSE2, reduce_add(exact(node(Op.ABSD, u8.a, u8.b)), 8), _psadbw),
            ("psadbw_sum", SSE2, reduce_add(exact(_byte.x), 8), _sum_bytes),
            (
                "pmaddubsw",
                SSSE3,
                saturating_cast(exact(reduce_add(u8.a * i8.b, 2)), I16),
                _saturated_pairs,
            ),
            ("pmaddubsw_small", SSSE3, reduce_add(exact(u8.a * i8.b), 2), _small_pairs),
            ("pmaddwd_bytes", SSE2, reduce_add(exact(_byte.a * _byte.b), 4), _byte_quads),
            ("pmaddwd", SSE2, _WORD_DOT, _pmaddwd),
            ("pmaddubsw_sum", SSSE3, reduce_add(exact(_byte.x), 2), _byte_pairs),
            ("pmaddwd_sum", SSE2, reduce_add(exact(i16.x), 2), _word_pairs),
        )
    ),
]
