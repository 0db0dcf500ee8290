"""The vectors and the unrolling with which a formula is run along rows."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lanewise.graph.formula import Formula
from lanewise.ir.types import stored_type
from lanewise.kernels.formulas import formula_cost
from lanewise.kernels.map.interleaving import Bundles
from lanewise.kernels.map.rows import RowSchedule
from lanewise.kernels.operands import Access, Operand
from lanewise.kernels.post import Post
from lanewise.runtime.memory.views import View
from lanewise.targets.target import Target

_LONG_ROW_BYTES = 4096  # from here on, it pays to start a row with a ragged vector that aligns it


def element_bytes(formula: Formula) -> tuple[int, int]:
    """The narrowest element that the formula reads or writes, and the widest that it holds."""
    dtypes = formula.dtypes
    read = [dtype.itemsize for dtype in formula.inputs]
    narrowest = min(read + [dtypes[output].itemsize for output in formula.outputs])
    computed = [stored_type(term.dtype) for term in formula.terms if term.function != "literal"]
    # Integers that NumPy computes in 64 bits mostly need fewer, and the passes narrow them.
    held = [max(t.bytes, 4) if t.is_float else min(t.bytes, 4) for t in computed]
    return narrowest, max([narrowest, *read, *held])


def has_scattered_reads(formula: Formula) -> bool:
    return any([lookup.is_scattered for lookup in formula.lookups])


def choose_lanes(formula: Formula, target: Target) -> int:
    """Enough to fill a register with the narrowest type, while the widest still fits."""
    narrowest, widest = element_bytes(formula)
    if has_scattered_reads(formula):  # each lane takes instructions of its own
        return max(target.lanes(32), 8)
    cost = formula_cost(formula)
    registers_per_value = 4 if cost <= 24 else 2 if cost <= 100 else 1
    return min(
        target.vector_bytes // narrowest, target.vector_bytes // widest * registers_per_value
    )


def access_cost(operands: Sequence[Operand], lanes: int) -> int:
    """Roughly the instructions that move one vector of each operand."""
    return sum(lanes if operand.access is Access.STRIDED else 1 for operand in operands)


def footprint(view: View) -> int:
    """The bytes that a view's distinct elements take."""
    sizes = (size for size, stride in zip(view.shape, view.strides, strict=True) if stride)
    return math.prod(sizes) * view.dtype.itemsize


def fitted_lanes(lanes: int, row: int, itemsize: int) -> int:
    """Fewer lanes for a short row, which then needs no masks. Those on bytes are very slow."""
    while lanes > row and (lanes > 4 or lanes * itemsize > 16):
        lanes //= 2
    return lanes


def choose_vectors(formula: Formula, row: int, target: Target) -> tuple[int, int]:
    """The lanes, and the vectors in a round of the main loop, for rows of this length."""
    lanes, (narrowest, widest) = choose_lanes(formula, target), element_bytes(formula)
    lanes = fitted_lanes(lanes, row, narrowest)
    cost = formula_cost(formula) + len(formula.inputs)
    registers = 4 if cost <= 40 else 2 if cost <= 100 else 1
    unroll = max(registers * target.vector_bytes // (lanes * widest), 1) if cost <= 200 else 0
    if has_scattered_reads(formula):
        unroll = 1
    while unroll * lanes > row:
        unroll //= 2
    return lanes, unroll


def has_long_chains(formula: Formula) -> bool:
    return formula_cost(formula) > 8 and any(
        stored_type(term.dtype).is_float for term in formula.terms
    )


def row_schedule(post: Post, row: int, target: Target, bundles: Bundles = ()) -> RowSchedule:
    lanes, unroll = choose_vectors(post.formula, row, target)
    if any(Operand.of(view).access is Access.STRIDED for view in post.views):
        unroll = min(unroll, 1)
    first = post.outputs[0]
    is_dense = Operand.of(first).access is Access.DENSE
    if bundles:  # LLVM interleaves three rows of bytes well only for a plain store
        is_dense = len(bundles[0]) != 3 or first.dtype.itemsize >= 4
    aligns = bool(unroll) and is_dense and row * first.dtype.itemsize >= _LONG_ROW_BYTES
    aligns &= not has_scattered_reads(post.formula)  # which would be written out once more
    in_place = any(view.buffer == first.buffer for view in post.operands)
    streams = aligns and not in_place and sum(map(footprint, post.views)) >= 2 * target.l3_bytes
    return RowSchedule(lanes, unroll, has_long_chains(post.formula), aligns, streams, bundles)
