"""Cheap work on transposed operands or short rows, in blocks of registers and without scratch."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.base.frozen import dataclass
from lanewise.base.sizes import bucket, is_size, least
from lanewise.graph.formula import Formula
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, broadcast
from lanewise.ir.statements import Fence, Kernel
from lanewise.ir.types import I64
from lanewise.kernels.boxes import places, task_box
from lanewise.kernels.formulas import apply_formula, formula_cost
from lanewise.kernels.map.kernel import Staging
from lanewise.kernels.map.layout import LoopNest
from lanewise.kernels.map.tasks import box_step, even_boxes, split_work
from lanewise.kernels.map.vectors import footprint
from lanewise.kernels.operands import Access, Cursor, Operand
from lanewise.kernels.partition import times
from lanewise.kernels.problem import Plan, Settings, with_tasks
from lanewise.kernels.transpose import SEGMENT_BYTES, transpose
from lanewise.runtime.memory.views import CACHE_LINE, View
from lanewise.targets.target import Target

_MOST_COST = 8  # of a formula, which is written out for each row of a block
_TILE_COLUMNS = 64  # are read side by side, as streams that the caches must hold
_CONFLICTING_STRIDE = 2048  # its multiples fall into so few sets that half-read lines are evicted


@dataclass(frozen=True)
class BlockMapSpec:
    """The last block along each axis overlaps the one before it, so that none is ragged."""

    formula: Formula
    operands: tuple[Operand, ...]  # the strided ones are dense along the axis before the last
    output: Operand
    rank: int
    height: int
    lanes: int
    streams: bool
    prefetches: bool
    writes_ahead: bool  # fetches the output's next plane, where a few rows interleave

    def build(self, target: Target) -> Kernel:
        b, rank = Builder("blocks"), self.rank
        cursors = [o.declare(b, f"post{i}", rank) for i, o in enumerate(self.operands)]
        cursors.append(self.output.declare(b, "out0", rank))
        starts, extents = task_box(b, rank)
        last_row = b.let(b.integer(f"size{rank - 2}") - self.height)
        last_column = b.let(b.integer(f"size{rank - 1}") - self.lanes)
        bottom, right = b.let(starts[-2] + extents[-2]), b.let(starts[-1] + extents[-1])
        with places(b, starts, extents[:-2]) as indices:
            cursors = [cursor.at(indices) for cursor in cursors]
            with b.range(right, start=starts[-1], step=_TILE_COLUMNS, never_empty=True) as left:
                stop = b.let(ops.minimum(left + _TILE_COLUMNS, right))
                with b.range(bottom, start=starts[-2], step=self.height, never_empty=True) as top:
                    row = ops.minimum(top, last_row)
                    rows = [cursor.moved(-2, row).at(()) for cursor in cursors]
                    with b.range(stop, start=left, step=self.lanes, never_empty=True) as column:
                        place = ops.minimum(column, last_column)
                        *operands, output = (cursor.moved(-1, place).at(()) for cursor in rows)
                        self._block(operands, output, target)
        if self.streams:
            b.add(Fence())
        return b.finish()

    def _block(self, operands: Sequence[Cursor], output: Cursor, target: Target) -> None:
        b = output.b
        results = [
            b.let(broadcast(apply_formula(self.formula, values, target)[0], self.lanes))
            for values in zip(*map(self._rows, operands), strict=True)
        ]

        def store(streaming: bool = False) -> None:
            pointer = output.pointer
            for result in results:
                b.store(pointer, result, streaming=streaming)
                if self.writes_ahead and not streaming:
                    b.prefetch(pointer + b.integer("ahead"), level=2)
                pointer += output.strides[-2]

        if self.streams:
            offsets = ops.cast(output.pointer, I64) | output.strides[-2]
            b.branch(ops.eq(offsets & CACHE_LINE - 1, 0), lambda: store(streaming=True), store)
        else:
            store()

    def _rows(self, cursor: Cursor) -> list[Expr]:
        if cursor.operand.access is not Access.STRIDED:
            return [cursor.moved(-2, row).load(self.lanes) for row in range(self.height)]
        b, pointer, columns = cursor.b, cursor.pointer, []
        for _ in range(self.lanes):
            columns.append(b.load(cursor.operand.type.with_lanes(self.height), pointer))
            if self.prefetches:
                b.prefetch(pointer + 2 * CACHE_LINE, level=2)
            pointer += cursor.strides[-1]
        return transpose([ops.concat(columns[row :: self.height]) for row in range(self.height)])


def plan_blocks(layout: LoopNest, settings: Settings) -> Plan | None:
    post, target, output = layout.post, settings.target, layout.post.outputs[0]
    if not _suits_blocks(layout):
        return None
    size, (rows, columns) = output.dtype.itemsize, output.shape[-2:]
    lanes, fills_lines = target.vector_bytes // size, target.vector_bytes == CACHE_LINE
    transposed = max(layout.staging.count(Staging.TRANSPOSED), 1)
    height = bucket(least(rows, min(lanes, target.registers // 2 // transposed)))
    strides = [output.strides[-2], *(view.strides[-1] for view in post.operands)]
    if columns < lanes or height * size < SEGMENT_BYTES:
        return None
    if not fills_lines and any(map(_conflicts, strides)):
        return None
    traffic, ahead = sum(map(footprint, post.views)), rows * output.strides[-2]
    prefetches = 4 * traffic > target.l3_bytes
    spec = BlockMapSpec(
        post.formula,
        tuple(map(Operand.of, post.operands)),
        Operand.of(output),
        output.ndim,
        height,
        lanes,
        streams=fills_lines and traffic >= 2 * target.l3_bytes,
        prefetches=prefetches,
        writes_ahead=prefetches and rows * columns * size < ahead <= target.l1_bytes,
    )
    work = times(output.size, (formula_cost(post.formula) + 6) / lanes)
    threads, tasks = split_work(work, traffic, settings)
    boxes = even_boxes(output.shape, tasks, threads, (CACHE_LINE // size,) * 2)
    step = box_step(spec, post.arguments() | {"ahead": ahead}, boxes, threads, 0)
    note = f"loops {' x '.join(map(str, output.shape))}, in blocks of {height} x {lanes}"
    return Plan([step], [with_tasks(note, step)])


def _suits_blocks(layout: LoopNest) -> bool:
    """Blocks overlap, so no operand may be the output's own memory. A staged one is not."""
    post, size = layout.post, layout.post.outputs[0].dtype.itemsize

    def suits(view: View, staging: Staging) -> bool:
        if staging is Staging.TRANSPOSED:
            return view.dtype.itemsize == size
        if staging is Staging.SHORT_ROWS:
            return view.dtype.itemsize == size == view.strides[-1]
        return view.strides[-1] == 0 or view.strides[-2:] == (0, view.dtype.itemsize)

    return (
        not {Staging.TRANSPOSED, Staging.SHORT_ROWS}.isdisjoint(layout.staging)
        and len(post.outputs) == 1
        and not post.formula.lookups
        and formula_cost(post.formula) <= _MOST_COST
        and Operand.of(post.outputs[0]).access is Access.DENSE
        and all(map(suits, post.operands, layout.staging))
    )


def _conflicts(stride: int) -> bool:
    return not is_size(stride) and stride != 0 and stride % _CONFLICTING_STRIDE == 0
