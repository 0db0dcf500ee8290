"""The portable matrix product: tiles in local memory, and a block of sums in each thread."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.expr import Expr, const
from lanewise.ir.gpu.builder import GpuBuilder, wide
from lanewise.ir.statements import Kernel
from lanewise.ir.types import F32, U32, Type
from lanewise.kernels.gpu.product import GpuProduct, Reader, Tile, sums_pitch
from lanewise.targets.target import Target

_PADDING = 4  # elements after each line of a tile, against bank conflicts


@dataclass(frozen=True)
class TiledSchedule:
    rows: int
    columns: int
    depth: int
    thread_rows: int
    thread_columns: int

    @property
    def threads(self) -> int:
        return self.rows * self.columns // (self.thread_rows * self.thread_columns)

    def stage_bytes(self, element_bytes: int) -> int:
        return self.depth * (self.rows + self.columns + 2 * _PADDING) * element_bytes

    def local_bytes(self, element_bytes: int) -> int:
        sums = self.rows * sums_pitch(self.columns) * element_bytes
        return max(2 * self.stage_bytes(element_bytes), sums)

    def __str__(self) -> str:
        block = f"{self.thread_rows} x {self.thread_columns}"
        return f"tiles of {self.rows} x {self.columns} x {self.depth}, {block} for each thread"


class _Side:
    """One operand's tile, which lies in local memory as [depth, outer]."""

    def __init__(
        self, spec: TiledSpec, reader: Reader, origin: Expr, size: int, start: int, thread: Expr
    ) -> None:
        self.b, self.reader, self.start = reader.b, reader, start
        self.type, self.pitch = spec.product.accumulator, size + _PADDING
        threads, depth = spec.schedule.threads, spec.schedule.depth
        fast = depth if reader.factor.deep else size
        minor, major = thread % fast, thread // fast
        # In a tile with fewer elements than there are threads, the others do not store.
        self.stores = thread < size * depth if size * depth < threads else None
        majors = [major + step for step in range(0, size * depth // fast, threads // fast)]
        self.places = [(m, minor) if reader.factor.deep else (minor, m) for m in majors]
        outers = dict.fromkeys(outer for outer, _ in self.places)
        self.lines = {outer: reader.outer(origin + outer) for outer in outers}

    def fetch(self, start: Expr) -> list[Expr]:
        reader, values = self.reader, []
        depths = {d: reader.depth(start + d) for d in dict.fromkeys(d for _, d in self.places)}
        for outer, depth in self.places:
            line, step = self.lines[outer], depths[depth]
            exists = step.channel < reader.unless_padding(line, step, reader.channels)
            offset = ops.select(exists, line.offset + step.offset, 0)
            value = self.b.load(reader.factor.type, reader.base + offset)
            values.append(ops.select(exists, _converted(value, self.type), 0))
        return values

    def put(self, stage: Expr, values: Sequence[Expr]) -> None:
        with nullcontext() if self.stores is None else self.b.when(self.stores):
            for (outer, depth), value in zip(self.places, values, strict=True):
                self.b.store(self._at(stage, depth * self.pitch + outer), value)

    def take(self, stage: Expr, depth: Expr, outers: Sequence[Expr], lanes: int) -> list[Expr]:
        type = self.type.with_lanes(lanes)
        line = self._at(stage, depth * self.pitch)
        vectors = [self.b.load(type, line + wide(o * self.type.bytes)) for o in outers[::lanes]]
        return [ops.lanes_of(vector, lane) for vector in vectors for lane in range(lanes)]

    def _at(self, stage: Expr, element: Expr) -> Expr:
        return stage + wide(element * self.type.bytes) + self.start


def _converted(value: Expr, type: Type) -> Expr:
    return ops.cast(ops.cast(value, F32) if value.type.is_half else value, type)


def _owned(thread: Expr, threads: int, count: int, lanes: int) -> list[Expr]:
    """A thread's rows or columns: runs of `lanes`, next to those of its neighbours."""
    return [thread * lanes + (i // lanes * threads * lanes + i % lanes) for i in range(count)]


@dataclass(frozen=True)
class TiledSpec:
    product: GpuProduct
    schedule: TiledSchedule

    @property
    def threads(self) -> int:
        return self.schedule.threads

    def build(self, target: Target) -> Kernel:
        b, shape, type = GpuBuilder("tiled_product"), self.schedule, self.product.accumulator
        tile, thread = Tile(b, self.product, shape.rows, shape.columns), b.thread()
        memory, stage_bytes = b.local(shape.local_bytes(type.bytes)), shape.stage_bytes(type.bytes)
        right_start = shape.depth * (shape.rows + _PADDING) * type.bytes
        left = _Side(self, tile.left, tile.row, shape.rows, 0, thread)
        right = _Side(self, tile.right, tile.column, shape.columns, right_start, thread)
        lanes = max(min(target.lanes(type.bits), shape.thread_rows, shape.thread_columns), 1)
        across = shape.columns // shape.thread_columns
        rows = _owned(thread // across, self.threads // across, shape.thread_rows, lanes)
        columns = _owned(thread % across, across, shape.thread_columns, lanes)

        def multiply(stage: Expr, step: Expr, sums: Sequence[Expr]) -> list[Expr]:
            xs, ys = left.take(stage, step, rows, lanes), right.take(stage, step, columns, lanes)
            pairs = zip(((x, y) for x in xs for y in ys), sums, strict=True)
            return [b.let(ops.muladd(x, y, total)) for (x, y), total in pairs]

        for side in (left, right):
            side.put(memory, side.fetch(const(U32, 0)))
        b.barrier()
        # Each round fetches the next tile, or zeros, while it multiplies this one.
        zeros, end = [const(type, 0)] * (len(rows) * len(columns)), ops.maximum(tile.depth, 1)
        with b.loop(end, step=shape.depth, carry=zeros, never_empty=True) as loop:
            parity = loop.counter // shape.depth & 1
            ready, filling = (b.let(memory + wide(p * stage_bytes)) for p in (parity, parity ^ 1))
            fetched = [side.fetch(loop.counter + shape.depth) for side in (left, right)]
            sums = loop.carried
            if lanes > 1:
                for step in range(shape.depth):
                    sums = multiply(ready, const(U32, step), sums)
            else:  # the driver's compiler unrolls this as far as its registers allow
                with b.loop(const(U32, shape.depth), carry=sums, never_empty=True) as inner:
                    inner.next = multiply(ready, inner.counter, inner.carried)
                sums = inner.results
            for side, values in zip((left, right), fetched, strict=True):
                side.put(filling, values)
            b.barrier()
            loop.next = sums

        for i, row in enumerate(rows):
            for j in range(0, len(columns), lanes):
                run = loop.results[i * len(columns) + j :][:lanes]
                b.store(tile.sum_at(memory, row, columns[j]), ops.concat(run))
        b.barrier()
        tile.finish(memory, thread, self.threads, target)
        return b.finish()
