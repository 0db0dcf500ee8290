"""Depthwise convolution of small planes, with channels first.

A row of such a plane hardly fills a vector. So a task stacks a vector's worth of planes in scratch,
a channel in each lane and with the padding around them, and transposes the sums back.
"""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, const, index
from lanewise.ir.statements import SCRATCH, Kernel
from lanewise.ir.types import I64, Type
from lanewise.kernels.conv.tasks import declare_block
from lanewise.kernels.conv.window import load_field, overlapping_vectors, walk
from lanewise.kernels.epilogue import Epilogue, EpilogueCursor
from lanewise.kernels.gemm import widen
from lanewise.kernels.transpose import transpose
from lanewise.targets.target import Target

SUMS_TOGETHER = 8  # each takes an address register


@dataclass(frozen=True)
class StackedSpec:
    """`x` is `[batch, channels, pixels]`, and the epilogue's views `[batch, channels, rows, row]`.

    Three tables hold offsets in the stack: `places` for each pixel, `windows` for each output,
    and `taps` for each tap, from the start of a window.
    """

    source: Type
    vector: Type  # of sums
    finish_lanes: int  # no more than a row has
    raw: Type
    epilogue: Epilogue

    def build(self, target: Target) -> Kernel:
        return _StackedWriter(self, target).kernel()


class _StackedWriter:
    def __init__(self, spec: StackedSpec, target: Target) -> None:
        self.spec, self.vector, self.lanes = spec, spec.vector, spec.vector.lanes
        self.b = b = Builder("conv_stacked")
        self.out = spec.epilogue.declare(b, 4, target)
        self.sums = SCRATCH + b.integer("sums_at")  # [lanes, outputs]

    def kernel(self) -> Kernel:
        b, vector = self.b, self.vector
        first, end = declare_block(b, "stack")
        with b.range(b.integer("sums_at"), step=vector.bytes, never_empty=True) as at:
            b.store(SCRATCH + at, const(vector, 0))

        def compute(_: Expr, indices: Sequence[Expr]) -> None:
            image, number = indices
            channel = b.let(ops.minimum(number * self.lanes, b.integer("channels") - self.lanes))
            offset = image * b.integer("x_stride0") + channel * b.integer("x_stride1")
            self._stack(b.let(b.pointer("x") + offset))
            self._sum(b.let(b.pointer("weights") + number * b.integer("weights_vector_stride")))
            # A last stack that would be partial is moved back, and stores only what is new.
            self._finish(self.out.at([image, channel]), b.let(number * self.lanes - channel))

        walk(b, first, end - first, [b.integer("vectors")], compute)
        return b.finish()

    def _stack(self, x: Expr) -> None:
        b, source = self.b, self.spec.source.with_lanes(self.lanes)
        with overlapping_vectors(b, index(0), b.integer("pixels"), self.lanes) as pixel:
            plane, rows = x + pixel * source.element_bytes, []
            for _ in range(self.lanes):
                rows.append(b.let(widen(b.load(source, plane), self.vector.element)))
                plane = b.let(plane + b.integer("x_stride1"))
            places = b.let(b.pointer("places") + pixel * I64.bytes)
            for i, value in enumerate(transpose(rows)):
                b.store(SCRATCH + load_field(b, places, i), value)

    def _sum(self, weights: Expr) -> None:
        b, lanes, size = self.b, self.lanes, self.vector.element_bytes
        step = max(lanes, SUMS_TOGETHER)
        with b.range(b.integer("outputs"), step=step, never_empty=True) as output:
            sums: list[Expr] = []
            for first in range(0, step, SUMS_TOGETHER):
                sums += self._add_taps(b.pointer("windows") + (output + first) * I64.bytes, weights)
            for first in range(0, step, lanes):
                into = self.sums + (output + first) * size
                for value in transpose(sums[first : first + lanes]):
                    b.store(into, value)
                    into = b.let(into + b.integer("sums_stride"))

    def _add_taps(self, windows: Expr, weights: Expr) -> list[Expr]:
        b, vector = self.b, self.vector
        corners = [b.let(SCRATCH + load_field(b, windows, i)) for i in range(SUMS_TOGETHER)]
        zeros = [const(vector, 0)] * SUMS_TOGETHER
        with b.loop(b.integer("tap_count"), carry=zeros, never_empty=True) as taps:
            offset = b.load(I64, b.pointer("taps") + taps.counter * I64.bytes)
            weight = b.load(vector, weights + taps.counter * vector.bytes)
            taps.next = [
                b.let(ops.muladd(b.load(vector, corner + offset), weight, total))
                for corner, total in zip(corners, taps.carried, strict=True)
            ]
        return taps.results

    def _finish(self, out: EpilogueCursor, first_lane: Expr) -> None:
        b, spec, size = self.b, self.spec, self.vector.element_bytes
        length, wide = b.integer("row_length"), self.vector.with_lanes(spec.finish_lanes)
        with (
            b.range(self.lanes, start=first_lane, never_empty=True) as lane,
            b.range(b.integer("rows"), never_empty=True) as row,
        ):
            sums = b.let(self.sums + (lane * b.integer("sums_stride") + row * length * size))
            here = out.at([0, lane, row])
            with overlapping_vectors(b, index(0), length, wide.lanes) as at:
                here.moved(-1, at).finish(ops.cast(b.load(wide, sums + at * size), spec.raw))
