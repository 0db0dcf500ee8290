"""Each task counts a box of the elements in bins of its own: a row of `partials`.

Vectors compute a strip of indices into scratch, and a scalar loop counts those.
"""

from __future__ import annotations

from lanewise.base.frozen import dataclass
from lanewise.graph.formula import Formula
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, Value, broadcast, const
from lanewise.ir.statements import SCRATCH, TASK, Kernel
from lanewise.ir.types import F64, I64, U8, U32, Kind, Type
from lanewise.kernels.boxes import task_box, walk
from lanewise.kernels.formulas import apply_formula
from lanewise.kernels.map.rows import RowReader
from lanewise.kernels.operands import Operand
from lanewise.runtime.memory.views import CACHE_LINE
from lanewise.targets.target import Target

_STRIP = 1024
_WEIGHTS, _COPIES = 8 * _STRIP, 16 * _STRIP  # where they lie in scratch, after the indices
_UNROLL = 16


@dataclass(frozen=True)
class TallySpec:
    pre: Formula
    inputs: tuple[Operand, ...]
    rank: int
    lanes: int
    index_bits: int  # that hold the number of any bin
    is_direct: bool  # whether the one input is the indices, and has no value past the bins
    # If given, neighbouring elements count in so many copies of the bins, each with room for
    # `capacity` 32-bit counts. Equal elements then do not wait for each other.
    copies: int = 0
    capacity: int = 0

    @property
    def pitch(self) -> int:
        return 4 * self.capacity + CACHE_LINE  # so that equal bins fall into different sets

    @property
    def scratch_bytes(self) -> int:
        return _COPIES + self.copies * self.pitch

    def build(self, target: Target) -> Kernel:
        b = Builder("tally")
        starts, extents = task_box(b, self.rank)
        inputs = [o.declare(b, f"in{i}", self.rank).at(starts) for i, o in enumerate(self.inputs)]
        bins = b.integer("bins")
        row = b.let(b.pointer("partials") + TASK * b.integer("partials_stride"))
        if self.copies:
            with b.range(self.copies * self.pitch, step=CACHE_LINE) as at:
                b.store(SCRATCH + _COPIES + at, const(U8.with_lanes(CACHE_LINE), 0))
        else:
            with b.range(bins) as each:
                b.store(row + each * 8, const(I64, 0))
        with walk(b, extents[:-1]) as place:
            cursors = [cursor.at(place) for cursor in inputs]
            if self.is_direct:
                self._count(b, cursors[0].pointer, cursors[0].strides[-1], row, extents[-1])
            else:
                reader = RowReader(b, cursors, self.lanes, self.pre, target)
                with b.range(extents[-1], step=_STRIP, never_empty=True) as first:
                    count = b.let(ops.minimum(extents[-1] - first, _STRIP))
                    self._compute_strip(b, reader, first, count, target)
                    self._count(b, SCRATCH, self._index.bytes, row, count)
        if self.copies:
            type = U32.with_lanes(target.lanes(64))
            with b.range(bins, step=type.lanes) as each:
                places = [SCRATCH + _COPIES + n * self.pitch + each * 4 for n in range(self.copies)]
                total = sum([b.load(type, place) for place in places], const(type, 0))
                b.store(row + each * 8, ops.cast(total, I64), bins - each)
        return b.finish()

    def _compute_strip(
        self, b: Builder, reader: RowReader, first: Expr, count: Expr, target: Target
    ) -> None:
        with b.range(count, step=self.lanes, never_empty=True) as at:
            values = reader.load_ragged(first + at, b.let(count - at))
            results = apply_formula(self.pre, values, target)
            indices, *weights = (broadcast(result, self.lanes) for result in results)
            word = Type(Kind.UINT, max(indices.type.bits, self.index_bits))
            last = ops.cast(b.integer("bins") - 1, word)
            indices = ops.cast(ops.minimum(ops.cast(indices, word), last), self._index)
            b.store(SCRATCH + at * self._index.bytes, indices)
            for weight in weights:
                b.store(SCRATCH + _WEIGHTS + at * 8, weight)

    def _count(self, b: Builder, indices: Expr, stride: Value, row: Expr, count: Expr) -> None:
        def add(at: Expr, copy: int) -> None:
            position = ops.cast(b.load(self._index, indices + at * stride), I64)
            if self.copies:
                place, term = SCRATCH + position * 4 + (_COPIES + copy * self.pitch), const(U32, 1)
            elif len(self.pre.outputs) == 1:
                place, term = row + position * 8, const(I64, 1)
            else:
                place, term = row + position * 8, b.load(F64, SCRATCH + _WEIGHTS + at * 8)
            b.store(place, b.load(term.type, place) + term)

        whole = b.let(count & -_UNROLL)
        with b.range(whole, step=_UNROLL) as at:
            for n in range(_UNROLL):
                add(at + n, n % max(self.copies, 1))
        with b.range(count, start=whole) as at:
            add(at, 0)

    @property
    def _index(self) -> Type:
        return U8.with_bits(self.index_bits)
