"""Look-ups in tables that lie in registers."""

from __future__ import annotations

from lanewise.ir import ops
from lanewise.ir.expr import Expr
from lanewise.ir.opcodes import Op
from lanewise.ir.types import F32, F64, I32, I64, U32, U64, Kind, Type
from lanewise.isel.instructions import Family, bits_in, in_registers
from lanewise.isel.x86 import instructions as x86
from lanewise.isel.x86.instructions import AVX2, AVX512
from lanewise.rewrite.pattern import Wildcards, node
from lanewise.rewrite.rule import Rule
from lanewise.targets.target import Target

_ELEMENTS = {F32: (F32, I32, U32), F64: (F64, I64, U64)}


def _permute(family: Family, real: Type, registers: int, needs: frozenset[str]) -> Rule:
    def build(root: Expr, target: Target, position: Expr) -> Expr | None:
        table_bits = len(root.attr) * real.bits // registers
        form = family.form_for(target, max(table_bits, bits_in(position)))
        if table_bits > form.bits:
            return None
        lanes = form.bits // real.bits
        entries = root.attr * (registers * lanes // len(root.attr))  # repeated, to ignore high bits
        first, *second = (
            Expr(Op.VECTOR, real.with_lanes(lanes), (), entries[start : start + lanes])
            for start in range(0, len(entries), lanes)
        )
        found = in_registers(form.bits, lambda p: family.once(form, first, p, *second), [position])
        return ops.bitcast(found, root.type.element)

    positions = Wildcards((Type(Kind.UINT, real.bits), Type(Kind.INT, real.bits)))
    pattern = node(Op.LOOKUP, positions.position, of=_ELEMENTS[real])
    return Rule(family.mnemonic, pattern, build, needs=needs, mnemonic=family.mnemonic)


def _word_by_word(root: Expr, target: Target, position: Expr) -> Expr:
    """AVX2 permutes only 32-bit lanes by a register, so each half of an entry has its table."""
    words, lanes = ops.bitcast(position, U32), position.type.lanes
    halves = [ops.lookup(U32, [bits >> shift for bits in root.attr], words) for shift in (0, 32)]
    picks = (half * 2 * lanes + 2 * lane for lane in range(lanes) for half in (0, 1))
    return ops.bitcast(ops.shuffle(halves, picks), root.type.element)


RULES = [
    _permute(x86.vpermps, F32, 1, AVX2),
    _permute(x86.vpermi2ps, F32, 2, AVX512),
    _permute(x86.vpermpd, F64, 1, AVX512),
    _permute(x86.vpermi2pd, F64, 2, AVX512),
    Rule(
        "vpermps_halves",
        node(Op.LOOKUP, Wildcards((U64, I64)).position, of=_ELEMENTS[F64]),
        _word_by_word,
        needs=AVX2,
        without=("avx512f",),
        mnemonic="vpermps",
    ),
]
