"""Look-ups in tables of bytes that are loaded into registers at run time."""

from __future__ import annotations

from lanewise.ir import ops
from lanewise.ir.expr import Expr
from lanewise.ir.opcodes import Op
from lanewise.isel.arm.instructions import NEON, SEGMENT_BITS, WIDE
from lanewise.isel.instructions import Encoding, Family, in_registers, tiled
from lanewise.rewrite.pattern import node, u8
from lanewise.rewrite.rule import Rule
from lanewise.targets.target import Target

_BYTES, _MOST_REGISTERS = SEGMENT_BITS // 8, 4


def _meaning(*operands: Expr) -> Expr:
    table, position = ops.concat(operands[:-1]), operands[-1]
    return ops.select(position < table.type.lanes, ops.permute(table, position), 0)


_tbl = Family("tbl", _meaning, ())


def _look_up(root: Expr, target: Target, table: Expr, position: Expr) -> Expr | None:
    size = table.type.lanes
    if size > _MOST_REGISTERS * _BYTES:
        return None
    parts = [tiled(table, start, _BYTES) for start in range(0, size, _BYTES)]
    form = Encoding(SEGMENT_BITS, NEON, f"aarch64.neon.tbl{len(parts)}")
    return in_registers(SEGMENT_BITS, lambda p: _tbl.once(form, *parts, p), [position & size - 1])


_PERMUTE = node(Op.PERMUTE, u8.table, u8.position)
RULES = [Rule("tbl_bytes", _PERMUTE, _look_up, needs=NEON, without=WIDE, mnemonic="tbl")]
