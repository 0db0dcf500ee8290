"""The micro-kernels that a `precision` permits, and that beat a target's f32 multiply-adds."""

from __future__ import annotations

from dataclasses import replace
from functools import cache

from lanewise.ir.types import BF16, I8, I16, U8
from lanewise.kernels.gemm import Gemm
from lanewise.kernels.gemm.choice import gemm_for, small_int8_gemm
from lanewise.kernels.gemm.formats import SMALL_INT8
from lanewise.kernels.gemm.rounding import BYTES, RAISED_BYTES, SMALL_BYTES, WORDS
from lanewise.kernels.gemm.scaled import Integers, ScaledGemm
from lanewise.targets.target import Target


@cache
def rounding_gemms(precision: str, target: Target, pairs_rows: bool = True) -> tuple[Gemm, ...]:
    """The fastest first. Each is a `ScaledGemm`, or the usual one for bf16."""
    found: list[Gemm] = []
    if precision == "low" and (bytes_ := _bytes(target, pairs_rows)):
        found.append(ScaledGemm.of(bytes_))
    words, halves = _words(target), gemm_for(BF16, BF16, target, pairs_rows)
    beats_words = not words or target.costs.bfloat16_step < target.costs.int16_step
    if precision in ("medium", "low") and halves.left is BF16 and beats_words:
        found.append(halves)
    if precision != "highest" and words:
        found.append(ScaledGemm.of(words))
    return tuple(found)


def product_time(gemm: Gemm, target: Target) -> float:
    """Of one multiplication in a tile's inner loop, against an f32 multiply-add."""
    costs = target.costs
    if gemm.left is BF16:
        return 1 / gemm.factor
    if gemm.left is I16:
        return costs.int16_step / 2
    return (costs.byte_step if gemm.weights == SMALL_INT8 else 1) / gemm.factor


def described(gemm: Gemm) -> str:
    """For `explain`: which of `rounding_gemms` runs."""
    if not isinstance(gemm, ScaledGemm):
        return 'precision "medium": bf16'
    if gemm.left is I16:
        return f'precision "high": int16 with a scale for each {gemm.SCALE_BLOCK}'
    bits = "8 by 7 bits" if gemm.integers.right == SMALL_BYTES else "int8"
    return f'precision "low": {bits} with a scale for each {gemm.SCALE_BLOCK}'


def _bytes(target: Target, pairs_rows: bool) -> Integers | None:
    for rounding in (BYTES, RAISED_BYTES):
        gemm = gemm_for(rounding.element, I8, target, pairs_rows)
        if gemm.left is rounding.element and not gemm.flips_left:
            return Integers(gemm, rounding, BYTES)
    if not target.sums_byte_pairs or target.multiplies_slowly:
        return None
    return Integers(small_int8_gemm(gemm), RAISED_BYTES, SMALL_BYTES)


def _words(target: Target) -> Integers | None:
    gemm = gemm_for(I16, I16, target)
    if not target.has_fma:  # its instructions overwrite an operand, so registers hold copies
        gemm = replace(gemm, registers=gemm.registers - 3)
    # Without a dot unit the addition needs a pipe of its own, and 512 bits leave none.
    adds_freely = gemm_for(U8, I8, target).factor == 4 or target.vector_bits < 512
    is_faster = gemm.factor == 2 and adds_freely and not target.multiplies_slowly
    return Integers(gemm, WORDS, WORDS) if is_faster else None
