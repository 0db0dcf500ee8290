"""Cheap work on transposed operands, block by block in registers, and not through scratch."""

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
from lanewise.runtime.memory.views import CACHE_LINE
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

    def build(self, target: Target) -> Kernel:
        b, rank = Builder("transpose"), self.rank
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
    post, target = layout.post, settings.target
    if Staging.TRANSPOSED not in layout.staging or len(post.outputs) > 1 or post.formula.lookups:
        return None
    output, size = post.outputs[0], post.outputs[0].dtype.itemsize
    for view, staging in zip(post.operands, layout.staging, strict=True):
        # Blocks overlap, so no operand may be the output's own memory. A broadcast one is not.
        is_repeated = view.strides[-1] == 0 or view.strides[-2:] == (0, view.dtype.itemsize)
        if not (view.dtype.itemsize == size if staging is Staging.TRANSPOSED else is_repeated):
            return None
    cost, lanes = formula_cost(post.formula), target.vector_bytes // size
    rows, columns = output.shape[-2:]
    tallest = min(lanes, target.registers // 2 // layout.staging.count(Staging.TRANSPOSED))
    height = bucket(least(rows, tallest))
    is_dense = Operand.of(output).access is Access.DENSE
    if cost > _MOST_COST or not is_dense or columns < lanes or height * size < SEGMENT_BYTES:
        return None
    fills_lines = target.vector_bytes == CACHE_LINE
    strides = [output.strides[-2], *(view.strides[-1] for view in post.operands)]
    if not fills_lines and any(map(_conflicts, strides)):
        return None
    traffic = sum(map(footprint, post.views))
    streams = fills_lines and traffic >= 2 * target.l3_bytes
    prefetches = 4 * traffic > target.l3_bytes
    operands = tuple(map(Operand.of, post.operands))
    spec = BlockMapSpec(
        post.formula, operands, Operand.of(output), output.ndim, height, lanes, streams, prefetches
    )
    threads, tasks = split_work(times(output.size, (cost + 6) / lanes), traffic, settings)
    boxes = even_boxes(output.shape, tasks, threads, (CACHE_LINE // size,) * 2)
    step = box_step(spec, post.arguments(), boxes, threads, 0)
    loops = " x ".join(map(str, output.shape))
    note = f"loops {loops}, transposed in blocks of {height} x {lanes}"
    return Plan([step], [with_tasks(note, step)])


def _conflicts(stride: int) -> bool:
    return not is_size(stride) and stride != 0 and stride % _CONFLICTING_STRIDE == 0
