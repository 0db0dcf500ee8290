"""Chooses the micro-kernel for two element types, from the dot instructions that a target has."""

from __future__ import annotations

from functools import cache

from lanewise.ir.types import BF16, F32, F64, I8, I16, I32, I64, U8, Type
from lanewise.kernels.gemm import Gemm
from lanewise.kernels.gemm.broadcast import BroadcastGemm
from lanewise.kernels.gemm.formats import FORMATS, SMALL_INT8
from lanewise.targets.target import DotUnit, Target

_UNIT_TYPES = {"uint8": U8, "int8": I8, "int16": I16, "bfloat16": BF16}


def _sum_type(left: Type, right: Type) -> Type:
    if left.is_integer and right.is_integer:
        return I64 if I64 in (left, right) else I32
    return F64 if F64 in (left, right) else F32


@cache
def gemm_for(left: Type, right: Type, target: Target, pairs_rows: bool = True) -> Gemm:
    """`pairs_rows` allows a unit that multiplies two rows at once."""
    summed = _sum_type(left, right)
    lanes, vectors = target.lanes(summed.bits), target.registers // 8
    registers = target.registers - 2
    units: dict[tuple[Type, Type], DotUnit] = {}
    for unit in reversed(target.dot_units):
        pair = _UNIT_TYPES[unit.left], _UNIT_TYPES[unit.right]
        if unit.rows == 1:
            units[pair] = units[pair[::-1]] = unit
        elif pairs_rows:
            units[pair] = unit
    candidates = [(left, right)]
    if summed is I32 and right is not I32:
        candidates += [(I8 if left is U8 else U8, right), (I16, I16)]
    a, b = next((pair for pair in candidates if pair in units), (summed, summed))
    factor, rows = (units[a, b].factor, units[a, b].rows) if (a, b) in units else (1, 1)
    weights = FORMATS[right, a]
    if rows == 2:
        from lanewise.kernels.gemm.row_pairs import RowPairs

        # Joining two rows takes an instruction, so tiles are wide and low.
        return RowPairs(weights, summed, factor, lanes, vectors * 3 // 2, registers)
    flips = a is not left and a.bits == 8
    by_lane = target.multiplies_by_lane and a.bits * factor == summed.bits
    return BroadcastGemm(weights, summed, factor, lanes, vectors, registers, flips, by_lane=by_lane)


def small_int8_gemm(like: Gemm) -> Gemm:
    """For `SMALL_INT8`, on a target that sums pairs of bytes. One register holds a constant."""
    return BroadcastGemm(SMALL_INT8, I32, 4, like.lanes, like.vectors, like.registers - 1)
