"""The map kernel: one formula over strided arrays of one shape."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum

from lanewise.base.frozen import dataclass
from lanewise.graph.formula import Formula
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, index
from lanewise.ir.statements import SCRATCH, Fence, Kernel
from lanewise.kernels.boxes import task_box, walk
from lanewise.kernels.map.rows import RowSchedule, RowWriter
from lanewise.kernels.map.staging import stage_planes, stage_short_rows, stage_transposed
from lanewise.kernels.operands import Access, Cursor, Operand
from lanewise.targets.target import Target


class Staging(Enum):
    """How an operand's tile gets into scratch, if it does."""

    NONE = "read in place"
    TRANSPOSED = "transposed"
    PERIODIC = "repeated"  # every row is the same, so one copy serves all tiles
    PLANES = "interleaved"
    SHORT_ROWS = "gathered"


@dataclass(frozen=True)
class MapSpec:
    formula: Formula
    operands: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    rank: int
    schedule: RowSchedule
    staging: tuple[Staging, ...] = ()  # for each operand; if given, the last two axes are tiled
    period: int = 0  # if given, the last axis has this size, and a tile is walked as one row

    def build(self, target: Target) -> Kernel:
        b, rank = Builder("map"), self.rank
        operands = [o.declare(b, f"post{i}", rank) for i, o in enumerate(self.operands)]
        outputs = [o.declare(b, f"out{i}", rank) for i, o in enumerate(self.outputs)]
        starts, extents = task_box(b, rank)
        operands, outputs = _at(operands, starts), _at(outputs, starts)
        writer = RowWriter(b, self.formula, self.schedule, target)
        with walk(b, extents[: -2 if self.staging else -1]) as indices:
            operands, outputs = _at(operands, indices), _at(outputs, indices)
            if self.period:
                self._short_rows(writer, operands, outputs, extents[-2])
            elif self.staging:
                self._tiles(writer, operands, outputs, extents[-2], extents[-1])
            else:
                writer.write(operands, outputs, extents[-1])
        if self.schedule.streams:
            b.add(Fence())
        return b.finish()

    def _tiles(
        self,
        writer: RowWriter,
        operands: Sequence[Cursor],
        outputs: Sequence[Cursor],
        rows: Expr,
        columns: Expr,
    ) -> None:
        b = writer.b
        tile_rows, tile_columns = b.integer("tile_rows"), b.integer("tile_columns")
        with (
            b.range(rows, step=tile_rows, never_empty=True) as top,
            b.range(columns, step=tile_columns, never_empty=True) as left,
        ):
            height = b.let(ops.minimum(tile_rows, rows - top))
            width = b.let(ops.minimum(tile_columns, columns - left))
            sources = _moved(operands, top, left)
            for position, staging in enumerate(self.staging):
                if staging is Staging.TRANSPOSED:
                    source = sources[position]
                    staged = sources[position] = _staged(source, position)
                    stage_transposed(
                        b,
                        source.operand.type,
                        (source.pointer, source.strides[-1]),
                        (staged.pointer, staged.strides[-2]),
                        (height, width),
                        writer.target,
                    )
            with b.range(height, never_empty=True) as row:
                writer.write(_moved(sources, row), _moved(outputs, top + row, left), width)

    def _short_rows(
        self, writer: RowWriter, operands: Sequence[Cursor], outputs: Sequence[Cursor], rows: Expr
    ) -> None:
        b, period = writer.b, self.period
        tile_rows = b.integer("tile_rows")
        staged = {
            position: _staged(operands[position], position)
            for position, staging in enumerate(self.staging)
            if staging is not Staging.NONE
        }
        for position, copy in staged.items():
            if self.staging[position] is Staging.PERIODIC:
                height = ops.minimum(tile_rows, rows)
                stage_short_rows(operands[position], copy.pointer, height, period)
        with b.range(rows, step=tile_rows, never_empty=True) as top:
            height = b.let(ops.minimum(tile_rows, rows - top))
            sources = _moved(operands, top)
            for position, copy in staged.items():
                source, sources[position] = sources[position], copy
                if self.staging[position] is Staging.PLANES:
                    stage_planes(source, copy.pointer, height, period, writer.target)
                elif self.staging[position] is Staging.SHORT_ROWS:
                    stage_short_rows(source, copy.pointer, height, period)
            writer.write(sources, _moved(outputs, top), b.let(height * period))


def _at(cursors: Sequence[Cursor], indices: Sequence[Expr]) -> list[Cursor]:
    return [cursor.at(indices) for cursor in cursors]


def _moved(cursors: Sequence[Cursor], row: Expr, column: Expr | int = 0) -> list[Cursor]:
    return [cursor.moved(-2, row).moved(-1, column).at(()) for cursor in cursors]


def _staged(source: Cursor, position: int) -> Cursor:
    b, type = source.b, source.operand.type
    pointer = SCRATCH + b.integer(f"staged{position}_offset")
    strides = (b.integer(f"staged{position}_pitch"), index(type.bytes))
    return Cursor(b, Operand(type, Access.DENSE), pointer, strides)
