"""What all convolutions share: the grid of tasks, the post-op's width, and a budget for code."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lanewise.base.frozen import dataclass
from lanewise.base.integers import ceil_div
from lanewise.base.sizes import bucket, estimate, is_size, least, most
from lanewise.graph.formula import Formula
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr
from lanewise.ir.statements import TASK
from lanewise.kernels.conv.problem import Arguments
from lanewise.kernels.epilogue import Epilogue
from lanewise.kernels.formulas import formula_cost
from lanewise.kernels.operands import Access
from lanewise.kernels.partition import useful_threads
from lanewise.kernels.problem import Declined, Settings
from lanewise.runtime.memory.views import CACHE_LINE, View, aligned_empty
from lanewise.runtime.steps import KernelSpec, Step

CODE_BUDGET = 64 << 10  # bytes, for one kernel
_WORK_PER_BLOCK = 10_000_000
_INSTRUCTION_BYTES = 10  # generous, to cover constants and spills
_LOOP_INSTRUCTIONS = 600  # the indexing around the arithmetic
_CHAINED_COST, _SPILLING_COST = 10, 120  # of post-ops that gain from several registers at once


@dataclass(frozen=True)
class Blocks:
    """One dimension of a grid of tasks: `total` items in `count` nearly equal ranges."""

    name: str
    total: int
    count: int


def even_share(b: Builder, part: Expr, parts: Expr, total: Expr) -> tuple[Expr, Expr]:
    """The start and the end of one of `parts` nearly equal ranges."""
    return b.let(part * total // parts), b.let((part + 1) * total // parts)


def declare_block(b: Builder, name: str) -> tuple[Expr, Expr]:
    """The task's range along one dimension of a grid of tasks, which `grid_step` binds."""
    blocks = b.integer(f"{name}_blocks")
    block = b.let(TASK // b.integer(f"{name}_period") % blocks)
    return even_share(b, block, blocks, b.integer(f"{name}_total"))


def grid_arguments(grid: Sequence[Blocks]) -> tuple[dict[str, int], int]:
    """What `declare_block` declares for each dimension, the outermost first; and the tasks."""
    arguments, period = {}, 1
    for blocks in reversed(grid):
        arguments[f"{blocks.name}_total"] = blocks.total
        arguments[f"{blocks.name}_blocks"] = blocks.count
        arguments[f"{blocks.name}_period"] = period
        period *= blocks.count
    return arguments, period


def grid_step(
    spec: KernelSpec, arguments: Arguments, grid: Sequence[Blocks], threads: int, scratch_bytes: int
) -> Step:
    bounds, tasks = grid_arguments(grid)
    return Step(spec, {**arguments, **bounds}, tasks, least(threads, tasks), scratch_bytes)


def simple_blocks(name: str, total: int, threads: int, work: int) -> Blocks:
    """For work whose items cost the same and share nothing."""
    tasks = threads * (4 if threads > 1 else 1) * ceil_div(most(work, 1), threads * _WORK_PER_BLOCK)
    return Blocks(name, total, least(total, tasks))


def simple_step(
    spec: KernelSpec,
    arguments: Arguments,
    name: str,
    total: int,
    work: int,
    settings: Settings,
    scratch_bytes: int = 0,
) -> Step:
    """For a kernel whose tasks are the `simple_blocks` of one dimension."""
    threads = least(total, useful_threads(work, settings))
    grid = [simple_blocks(name, total, threads, work)]
    return grid_step(spec, arguments, grid, threads, scratch_bytes)


def lanes_within(columns: int, lanes: int) -> int:
    """The widest vector, up to `lanes`, that fits into a row."""
    return bucket(least(lanes, most(columns, 1)))


def finish_lanes(formula: Formula, lanes: int, columns: int, overlaps: bool = True) -> int:
    """How many of a row's columns the post-op takes at a time.

    An activation is a long chain of dependent instructions, so it runs faster on several registers
    at once. Unless a last vector `overlaps` the one before, the row must be whole wide vectors.
    """
    cost = formula_cost(formula)
    times = {1: 1.0, 2: 0.7} if _CHAINED_COST <= cost <= _SPILLING_COST else {1: 1.0}
    if _CHAINED_COST <= cost <= _SPILLING_COST // 4:
        times[4] = 0.58
    fits = [n for n in times if n * lanes <= columns and (overlaps or columns % (n * lanes) == 0)]
    if not fits:
        return lanes_within(columns, lanes) if overlaps else lanes
    columns = estimate(least(columns, 16 * lanes)) if is_size(columns) else columns
    return lanes * min(fits, key=lambda n: ceil_div(columns, n * lanes) * n * times[n])


def filled(size: int, byte: int = 0) -> View:
    """Constant memory that stands in for padding."""
    array = aligned_empty((size + CACHE_LINE,), np.dtype(np.uint8))
    array.fill(byte)
    return View.stored(array)


def over_budget(
    instructions: int, epilogue: Epilogue, lanes: int, copies: int = 1
) -> Declined | None:
    """Declines a kernel whose unrolled arithmetic and `copies` of its epilogue are too long."""
    arrays = epilogue.operands + epilogue.outputs
    moves = sum(20 + 3 * lanes * (array.access is Access.STRIDED) for array in arrays)
    cost = formula_cost(epilogue.formula)
    finishing = copies * (cost + moves) * (2 if cost <= _SPILLING_COST else 1)
    size = (_LOOP_INSTRUCTIONS + instructions + finishing) * _INSTRUCTION_BYTES
    if size <= CODE_BUDGET:
        return None
    return Declined(f"its code would take about {size} bytes, over the budget of {CODE_BUDGET}")
