"""Choices that the convolution plans share: the register tile, the grid of tasks, code size."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from lanewise.kernels.brgemm import Gemm
from lanewise.kernels.epilogue import Epilogue
from lanewise.kernels.operands import Access
from lanewise.primitives.operation import Declined
from lanewise.primitives.partition import ceil_div
from lanewise.runtime.views import CACHE_LINE, View, aligned_empty

CODE_BUDGET = 64 << 10  # bytes, for one kernel
_INSTRUCTION_BYTES = 10  # generous, to cover constants and spills
_LOOP_INSTRUCTIONS = 600  # the indexing around the arithmetic
_SUMS_IN_FLIGHT = 10  # fewer independent sums than this leave the multipliers waiting


@dataclass(frozen=True)
class Blocks:
    """One dimension of a grid of tasks: `total` items in `count` nearly equal ranges."""

    name: str
    total: int
    count: int


def grid_arguments(grid: Sequence[Blocks]) -> tuple[dict[str, int], int]:
    """What `declare_block` declares for each dimension, the outermost first; and the tasks."""
    arguments, period = {}, 1
    for blocks in reversed(grid):
        arguments[f"{blocks.name}_total"] = blocks.total
        arguments[f"{blocks.name}_blocks"] = blocks.count
        arguments[f"{blocks.name}_period"] = period
        period *= blocks.count
    return arguments, period


def simple_blocks(name: str, total: int, threads: int, work: float) -> Blocks:
    """For work whose items cost the same and share nothing."""
    tasks = threads * (4 if threads > 1 else 1) * math.ceil(max(work, 1) / threads / 1e7)
    return Blocks(name, total, min(total, tasks))


def tile_time(rows: int, vectors: int) -> float:
    """Of one step along the summed axis, in multiply-adds."""
    return max(rows * vectors, _SUMS_IN_FLIGHT) + (rows + vectors) / 4


def with_best_width(gemm: Gemm, columns: int) -> Gemm:
    """With the panel width that wastes the least on this many columns."""
    needed = ceil_div(columns, gemm.lanes)

    def time(vectors: int) -> float:
        rows = gemm.most_rows(vectors)
        return ceil_div(needed, vectors) * tile_time(rows, vectors) / rows

    return replace(gemm, vectors=min(range(max(gemm.vectors, 3), 0, -1), key=time))


def best_rows(gemm: Gemm, rows: int) -> int:
    """The tile's height. A lower one must gain something, so that sizes share kernels."""
    most = gemm.most_rows(gemm.vectors)

    def time(height: int) -> float:
        penalty = 1 if height == most else 1.03
        return ceil_div(rows, height) * tile_time(height, gemm.vectors) * penalty

    return min(range(most, min(most, 4) - 1, -1), key=time)


def odd_lines(size: int) -> int:
    """A stride of at least `size` bytes that spreads rows over all of a cache's sets."""
    return ceil_div(size, CACHE_LINE) * CACHE_LINE | CACHE_LINE


def filled(size: int, byte: int = 0) -> View:
    """Constant memory that stands in for padding."""
    array = aligned_empty((size + CACHE_LINE,), np.dtype(np.uint8))
    array.fill(byte)
    return View.stored(array)


def estimated_code_size(instructions: int, epilogue: Epilogue, lanes: int, copies: int = 1) -> int:
    """Of a kernel with this much unrolled arithmetic, and `copies` of its epilogue."""
    arrays = epilogue.operands + epilogue.outputs
    moves = sum(20 + 3 * lanes * (array.access is Access.STRIDED) for array in arrays)
    total = _LOOP_INSTRUCTIONS + instructions + copies * (epilogue.formula.cost + moves)
    return total * _INSTRUCTION_BYTES


def over_budget(size: int) -> Declined | None:
    if size <= CODE_BUDGET:
        return None
    return Declined(f"its code would take about {size} bytes, over the budget of {CODE_BUDGET}")
