"""Packs the selected lanes of one register: by an instruction, or by a table of permutations."""

from __future__ import annotations

from functools import cache

from lanewise.ir import ops
from lanewise.ir.expr import Expr
from lanewise.ir.opcodes import Instruction, Op
from lanewise.ir.spelling import type_name, type_suffix
from lanewise.ir.types import I32, I64, U32, U64, Type
from lanewise.isel.instructions import bits_in
from lanewise.isel.x86.instructions import AVX2, AVX512
from lanewise.rewrite.pattern import Wildcards, any_, node
from lanewise.rewrite.rule import Rule
from lanewise.targets.target import Target

_WORDS = 8  # of 32 bits, in a register of AVX2


@cache
def _vpcompress(type: Type) -> Instruction:
    name, function = type_name(type), f"llvm.x86.avx512.mask.compress.{type_suffix(type)}"
    operands = f"{name} {{0}}, {name} zeroinitializer, <{type.lanes} x i1> {{1}}"
    llvm = f"{{out}} = call {name} @{function}({operands})"
    return Instruction(f"vpcompress.{type}", "vpcompress", AVX512, llvm, ops.compress)


@cache
def _by_table(type: Type) -> Instruction:
    """A row of the table lists the selected words, and is negative after them."""
    lanes, name, words = type.lanes, type_name(type), f"<{_WORDS} x i32>"
    permute, tests = "llvm.x86.avx2.permd", f"<{_WORDS} x i1>"
    rows = [
        bytes(word for word in range(_WORDS) if bits >> word * lanes // _WORDS & 1)
        for bits in range(1 << lanes)
    ]
    data = "".join(f"\\{byte:02X}" for row in rows for byte in row.ljust(_WORDS, b"\xff"))
    table = f'@compress{lanes} = private constant [{_WORDS << lanes} x i8] c"{data}", align 64'
    lines = [
        f"{{out}}.bits = bitcast <{lanes} x i1> {{1}} to i{lanes}",
        f"{{out}}.row = zext i{lanes} {{out}}.bits to i64",
        f"{{out}}.at = getelementptr i64, ptr @compress{lanes}, i64 {{out}}.row",
        f"{{out}}.bytes = load <{_WORDS} x i8>, ptr {{out}}.at",
        f"{{out}}.picks = sext <{_WORDS} x i8> {{out}}.bytes to {words}",
        f"{{out}}.in = bitcast {name} {{0}} to {words}",
        f"{{out}}.all = call {words} @{permute}({words} {{out}}.in, {words} {{out}}.picks)",
        f"{{out}}.past = icmp slt {words} {{out}}.picks, zeroinitializer",
        f"{{out}}.kept = select {tests} {{out}}.past, {words} zeroinitializer, {words} {{out}}.all",
        f"{{out}} = bitcast {words} {{out}}.kept to {name}",
    ]
    return Instruction(f"compress.{type}", "vperm", AVX2, "\n".join(lines), ops.compress, (table,))


def _build(root: Expr, target: Target, x: Expr, mask: Expr) -> Expr | None:
    if bits_in(x) != target.vector_bits:
        return None
    instruction = _vpcompress if target.features >= AVX512 else _by_table
    return Expr(Op.INSTRUCTION, x.type, (x, mask), instruction(x.type))


_ELEMENTS = I32, U32, I64, U64
_PATTERN = node(Op.COMPRESS, Wildcards(_ELEMENTS).x, any_.mask, of=_ELEMENTS)
RULES = [
    Rule("vpcompress", _PATTERN, _build, needs=AVX512, mnemonic="vpcompress"),
    Rule("compress_by_table", _PATTERN, _build, needs=AVX2, without=("avx512f",), mnemonic="vperm"),
]
