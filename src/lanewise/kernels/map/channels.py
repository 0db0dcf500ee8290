"""Element-wise work on rows that share several operands, as pixels share the vectors of a norm.

A few rows are taken at once, so that those operands are loaded once for all of them.
"""

from __future__ import annotations

from itertools import compress

from lanewise.base.frozen import dataclass
from lanewise.base.sizes import is_size
from lanewise.graph.formula import Formula
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, broadcast
from lanewise.ir.statements import Fence, Kernel
from lanewise.ir.types import I64
from lanewise.kernels.boxes import task_box, walk
from lanewise.kernels.formulas import apply_formula, formula_cost
from lanewise.kernels.map.layout import LoopNest, is_packed
from lanewise.kernels.map.rows import prefetch_rows
from lanewise.kernels.map.tasks import box_step, even_boxes, split_work
from lanewise.kernels.map.vectors import element_bytes, footprint
from lanewise.kernels.operands import Access, Cursor, Operand
from lanewise.kernels.partition import times
from lanewise.kernels.problem import Plan, Settings, with_tasks
from lanewise.runtime.memory.views import CACHE_LINE
from lanewise.targets.target import Target

_LEAST_SHARED, _LEAST_ROWS, _MOST_COST = 3, 64, 40
_REGISTERS = 4  # that a value of all the rows takes


@dataclass(frozen=True)
class ChannelsSpec:
    formula: Formula
    operands: tuple[Operand, ...]
    shared: tuple[bool, ...]  # for each operand, whether all rows have the same
    outputs: tuple[Operand, ...]
    rank: int
    lanes: int  # which divide a row
    together: int
    streams: bool
    prefetched: tuple[bool, ...]  # for each operand and output

    def build(self, target: Target) -> Kernel:
        b = Builder("map")
        starts, (*outer, height, width) = task_box(b, self.rank)
        arrays = [o.declare(b, f"post{i}", self.rank) for i, o in enumerate(self.operands)]
        arrays += [o.declare(b, f"out{i}", self.rank) for i, o in enumerate(self.outputs)]
        arrays, count = [each.at(starts) for each in arrays], len(self.operands)
        with (
            walk(b, outer) as indices,
            b.range(height, step=self.together, never_empty=True) as top,
        ):
            # The last row stands in for missing ones. All is read before anything is written.
            rows = [top, *[ops.minimum(top + i, height - 1) for i in range(1, self.together)]]
            pairs = zip(arrays, (*self.shared, *[False] * len(self.outputs)), strict=True)
            by_row = [
                [each.at([*indices, row]) for row in ([0] if is_shared else rows)]
                for each, is_shared in pairs
            ]
            with b.range(width, step=self.lanes, never_empty=True) as column:
                here = [[each.moved(-1, column) for each in cursors] for cursors in by_row]
                for first, *_ in compress(by_row, self.prefetched):
                    prefetch_rows(
                        first.moved(-2, 2 * self.together), self.together, column, self.lanes
                    )
                values = [self._loaded(cursors) for cursors in here[:count]]
                results = list(map(b.let, apply_formula(self.formula, values, target)))
                for cursors, result in zip(here[count:], results, strict=True):
                    self._store(cursors, broadcast(result, self.lanes * self.together))
        if self.streams:
            b.add(Fence())
        return b.finish()

    def _loaded(self, rows: list[Cursor]) -> Expr:
        return ops.concat([each.load(self.lanes) for each in rows] * (self.together // len(rows)))

    def _store(self, rows: list[Cursor], result: Expr) -> None:
        b = rows[0].b

        def store(streaming: bool) -> None:
            for number, row in enumerate(rows):
                part = ops.lanes_of(result, number * self.lanes, self.lanes)
                b.store(row.pointer, part, streaming=streaming)

        if not self.streams:
            return store(False)
        misalignment = (ops.cast(rows[0].pointer, I64) | rows[0].strides[-2]) & CACHE_LINE - 1
        b.branch(ops.eq(misalignment, 0), lambda: store(True), lambda: store(False))


def plan_channels(layout: LoopNest, settings: Settings) -> Plan | None:
    post, target = layout.post, settings.target
    formula, first = post.formula, post.outputs[0]
    if layout.staging or first.ndim < 2 or formula.lookups or len(post.operands) <= _LEAST_SHARED:
        return None
    shared = [view.strides[-2] == 0 for view in post.operands]
    operands, outputs = tuple(map(Operand.of, post.operands)), tuple(map(Operand.of, post.outputs))
    vectors = sum(a and o.access is Access.DENSE for a, o in zip(shared, operands, strict=True))
    if vectors < _LEAST_SHARED or any(o.access is Access.STRIDED for o in operands + outputs):
        return None
    widest, cost, columns = element_bytes(formula)[1], formula_cost(formula), first.shape[-1]
    width, lanes = target.vector_bytes // widest, max(target.vector_bytes, CACHE_LINE) // widest
    if cost > _MOST_COST or is_size(columns) or columns % lanes or first.shape[-2] < _LEAST_ROWS:
        return None
    traffic = sum(map(footprint, post.views))
    is_in_place = any(view.buffer == first.buffer for view in post.operands)
    fills_lines = all(lanes * each.type.bytes == CACHE_LINE for each in outputs)
    # The start of the output would leave the caches before the next step reads it.
    streams = fills_lines and not is_in_place and traffic > target.l3_bytes
    together = max(_REGISTERS * width // lanes, 2)
    prefetched = [
        *map(is_packed, post.operands),
        *[is_packed(v) and not streams for v in post.outputs],
    ]
    spec = ChannelsSpec(
        formula,
        operands,
        tuple(shared),
        outputs,
        first.ndim,
        lanes,
        together,
        streams,
        tuple(prefetched),
    )
    work = times(first.size, (cost + len(post.views) - vectors) / width)
    threads, tasks = split_work(work, traffic, settings)
    boxes = even_boxes(first.shape, tasks, threads, (together, columns))
    step = box_step(spec, post.arguments(), boxes, threads, 0)
    loops = " x ".join(map(str, first.shape))
    notes = [with_tasks(f"loops {loops}, {lanes} lanes of {together} rows", step)]
    return Plan([step], notes + ["stores bypass the caches"] * streams)
