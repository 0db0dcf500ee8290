"""The ring of tiles in local memory from which the matrix units are fed."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.base.frozen import NamedTuple, dataclass
from lanewise.ir import ops
from lanewise.ir.expr import Expr, const
from lanewise.ir.gpu import statements as gpu
from lanewise.ir.gpu.builder import GpuBuilder, wide
from lanewise.ir.gpu.statements import CHUNK, PANEL, PANEL_BYTES, ROW_BYTES, WARP
from lanewise.ir.types import U32
from lanewise.kernels.gpu.product import GpuProduct, Line, Reader, Tile, sums_pitch
from lanewise.targets.target import Target

CHUNK_ELEMENTS = CHUNK // 2
_CHUNKS_IN_ROW = ROW_BYTES // CHUNK


@dataclass(frozen=True)
class MatrixSchedule:
    rows: int
    columns: int
    warp_rows: int
    warp_columns: int
    stages: int  # tiles in the ring, each PANEL deep

    @property
    def threads(self) -> int:
        return WARP * self.rows * self.columns // (self.warp_rows * self.warp_columns)

    @property
    def stage_bytes(self) -> int:
        return (self.rows + self.columns) * ROW_BYTES

    def local_bytes(self, element_bytes: int = 4) -> int:
        sums = self.rows * sums_pitch(self.columns) * element_bytes
        return max(self.stages * self.stage_bytes, sums)

    def __str__(self) -> str:
        warp = f"{self.warp_rows} x {self.warp_columns} for each warp"
        return f"tiles of {self.rows} x {self.columns} x {PANEL} in {self.stages} stages, {warp}"


def swizzled(row: Expr, chunk: Expr) -> Expr:
    """The offset of a chunk in a panel. Eight rows put a column of chunks in all the banks."""
    return row * ROW_BYTES + (chunk ^ (row & 7)) * CHUNK


class _Chunk(NamedTuple):
    line: Line  # of its outer index
    existing: Expr  # the bytes of it that lie before the end of the outer axis
    depth: Expr  # within the tile
    offset: int  # from this thread's first chunk, in local memory


class _Copier:
    """This thread's chunks of one operand's tile."""

    def __init__(self, reader: Reader, origin: Expr, size: int, thread: Expr, threads: int) -> None:
        b = self.b = reader.b
        self.reader = reader
        row, chunk = thread // _CHUNKS_IN_ROW, thread % _CHUNKS_IN_ROW
        self.first, within = b.let(swizzled(row, chunk)), chunk * CHUNK_ELEMENTS
        step = threads // _CHUNKS_IN_ROW
        self.chunks: list[_Chunk] = []
        if reader.factor.deep:
            for outer in range(0, size, step):
                line = self._line(origin + row + outer)
                self.chunks.append(_Chunk(line, const(U32, CHUNK), within, outer * ROW_BYTES))
            return
        for panel in range(size // PANEL):
            outer_index = origin + within + panel * PANEL
            line, existing = (
                self._line(outer_index),
                b.let(bytes_before(outer_index, reader.extent)),
            )
            for depth in range(0, PANEL, step):
                offset = panel * PANEL_BYTES + depth * ROW_BYTES
                self.chunks.append(_Chunk(line, existing, row + depth, offset))

    def _line(self, position: Expr) -> Line:
        """With the operand's address as its offset. A chunk past the end stays aligned."""
        if not self.reader.factor.deep:
            position = ops.select(position < self.reader.extent, position, 0)
        line = self.reader.outer(position)
        return line._replace(offset=self.b.let(self.reader.base + line.offset))

    def copies(self, tile: Expr, start: Expr) -> list[gpu.StartCopy]:
        reader, copies = self.reader, []
        distinct = dict.fromkeys(chunk.depth for chunk in self.chunks)
        depths = {depth: reader.depth(start + depth) for depth in distinct}
        for line, existing, depth, offset in self.chunks:
            step = depths[depth]
            if reader.factor.deep:
                size = bytes_before(step.channel, reader.channels)
            else:
                size = ops.select(step.channel < reader.channels, existing, 0)
            size = reader.unless_padding(line, step, size)
            destination = tile + wide(self.first) + offset
            copies.append(gpu.StartCopy(destination, line.offset + step.offset, size))
        return copies


def bytes_before(position: Expr, end: Expr) -> Expr:
    """Of the chunk at `position`, those before `end`."""
    return ops.minimum(end - ops.minimum(position, end), CHUNK_ELEMENTS) * 2


class Ring:
    """A stage holds the left tile, then the right one."""

    def __init__(self, b: GpuBuilder, product: GpuProduct, schedule: MatrixSchedule) -> None:
        self.b, self.schedule = b, schedule
        self.tile = tile = Tile(b, product, schedule.rows, schedule.columns)
        self.thread, self.memory = b.thread(), b.local(schedule.local_bytes())
        self._copiers = [
            _Copier(tile.left, tile.row, schedule.rows, self.thread, schedule.threads),
            _Copier(tile.right, tile.column, schedule.columns, self.thread, schedule.threads),
        ]

    def tiles(self, depth: Expr) -> tuple[Expr, Expr]:
        """The left and the right tile that start at `depth`."""
        stage = depth // PANEL % self.schedule.stages
        left = self.b.let(self.memory + wide(stage * self.schedule.stage_bytes))
        return left, left + self.schedule.rows * ROW_BYTES

    def copies(self, depth: Expr) -> list[gpu.StartCopy]:
        """What fills those tiles. Past the end they become zeros."""
        pairs = zip(self._copiers, self.tiles(depth), strict=True)
        return [copy for copier, tile in pairs for copy in copier.copies(tile, depth)]

    def fill(self, depth: Expr) -> None:
        for copy in self.copies(depth):
            self.b.add(copy)
        self.b.add(gpu.CommitCopies())

    def fill_first(self, stages: int) -> None:
        with self.b.range(const(U32, stages * PANEL), step=PANEL, never_empty=True) as depth:
            self.fill(depth)

    def finish(self, sums: Sequence[Expr], row: Expr, column: Expr, target: Target) -> None:
        """`sums` are a warp's 16x8 fragments, row by row, of the block at `row` and `column`."""
        b, lane, shape = self.b, self.thread % WARP, self.schedule
        b.add(gpu.AwaitCopies(0))
        b.barrier()
        corner = b.let(self.tile.sum_at(self.memory, row + lane // 4, column + lane % 4 * 2))
        for first in range(0, len(sums), 2):
            down, across = divmod(first // 4, shape.warp_columns // 8)
            offset = (16 * down + first % 4 * 4) * sums_pitch(shape.columns) + 8 * across
            b.store(corner + 4 * offset, ops.concat(sums[first : first + 2]))
        b.barrier()
        self.tile.finish(self.memory, self.thread, shape.threads, target)
