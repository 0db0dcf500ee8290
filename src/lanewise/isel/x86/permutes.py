"""Look-ups in tables that are loaded into registers at run time."""

from __future__ import annotations

from lanewise.ir import ops
from lanewise.ir.expr import Expr
from lanewise.ir.opcodes import Op
from lanewise.ir.types import I8, U8, U16, U32, U64, Type
from lanewise.isel.instructions import Encoding, Family, bits_in, in_registers, tiled
from lanewise.isel.x86.instructions import AVX2, AVX512, BLOCK_BITS, SSSE3, since_sse
from lanewise.rewrite.pattern import Wildcards, node
from lanewise.rewrite.rule import Rule
from lanewise.targets.target import Target

_VBMI = AVX512 | {"avx512vbmi"}


def _in_blocks(table: Expr, position: Expr) -> Expr:
    size = BLOCK_BITS // 8
    found = [
        ops.permute(ops.lanes_of(table, start, size), ops.lanes_of(position, start, size))
        for start in range(0, table.type.lanes, size)
    ]
    return ops.select(ops.cast(position, I8) < 0, 0, ops.concat(found))


def _of_two(low: Expr, position: Expr, high: Expr) -> Expr:
    return ops.permute(ops.concat([low, high]), position)


def _rule(family: Family, element: Type, registers: int = 1) -> Rule:
    def build(root: Expr, target: Target, table: Expr, position: Expr) -> Expr | None:
        form = family.form_for(target, max(bits_in(table) // registers, bits_in(position)))
        if bits_in(table) > (BLOCK_BITS if family is _pshufb else form.bits * registers):
            return None
        if family is _pshufb:
            position &= 15
        lanes = form.bits // element.bits
        first, *second = (tiled(table, n * lanes, lanes) for n in range(registers))
        return in_registers(form.bits, lambda p: family.once(form, first, p, *second), [position])

    words, mnemonic = Wildcards(element), family.mnemonic
    pattern = node(Op.PERMUTE, words.table, words.position, of=element)
    return Rule(mnemonic, pattern, build, needs=family.forms[0].needs, mnemonic=mnemonic[:5])


def _by_one_or_two(letter: str, code: str, element: Type, needs: frozenset[str]) -> list[Rule]:
    forms = [Encoding(512, needs, f"x86.avx512.permvar.{code}.512")]
    forms[:0] = [Encoding(256, AVX2, "x86.avx2.permd")] * (element is U32)
    pair = f"x86.avx512.vpermi2var.{code if element.bits <= 16 else letter}.512"
    return [
        _rule(Family(f"vperm{letter}", ops.permute, forms), element),
        _rule(Family(f"vpermi2{letter}", _of_two, [Encoding(512, needs, pair)]), element, 2),
    ]


_pshufb = Family("pshufb", _in_blocks, since_sse(SSSE3, "ssse3.pshuf.b.128", "pshuf.b", "pshuf.b"))

RULES = [
    *_by_one_or_two("b", "qi", U8, _VBMI),
    _rule(_pshufb, U8),
    *_by_one_or_two("w", "hi", U16, AVX512),
    *_by_one_or_two("d", "si", U32, AVX512),
    *_by_one_or_two("q", "di", U64, AVX512),
]
