"""Pooling and its gradients, on `[batch, *spatial, channels]`. Each thread has one result."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.expr import Expr, broadcast, const
from lanewise.ir.gpu.builder import GpuBuilder, wide
from lanewise.ir.statements import Kernel
from lanewise.ir.types import F32, Type
from lanewise.kernels.epilogue import Epilogue
from lanewise.kernels.gemm import widen
from lanewise.kernels.gpu.items import ItemSpec
from lanewise.kernels.gpu.windows import Absorb, Sliding, Tap, fold_window
from lanewise.kernels.operands import Cursor, Operand
from lanewise.kernels.reduce.folds import Fold
from lanewise.targets.target import Target

Place = Sequence[tuple[Sliding, Expr]]  # each spatial axis, with this thread's index along it


@dataclass(frozen=True)
class GpuPoolSpec(ItemSpec, ABC):
    inputs: tuple[Operand, ...]
    raw: Type
    epilogue: Epilogue
    taps: tuple[int, ...]  # as `unrolled_taps` gives them
    is_dilated: bool
    counts_padding: bool

    def build(self, target: Target) -> Kernel:
        b, grid = GpuBuilder("pool"), self.grid
        inputs = [each.declare(b, f"in{i}", grid.rank) for i, each in enumerate(self.inputs)]
        out = self.epilogue.declare(b, grid.rank, target)
        with grid.place(b) as indices:
            image, *own, channel = indices
            inputs = [each.moved(-1, wide(channel)).at([wide(image)]) for each in inputs]
            axes = [Sliding.declare(b, i, grid.counter, self.is_dilated) for i in range(len(own))]
            raw = self.result(inputs, list(zip(axes, own, strict=True)))
            out.at(list(map(wide, indices))).finish(ops.cast(raw, self.raw))
        return b.finish()

    @abstractmethod
    def result(self, inputs: Sequence[Cursor], place: Place) -> Expr: ...

    def vector(self, element: Type) -> Type:
        """In which such elements are computed."""
        return (F32 if element.is_half else element).with_lanes(self.grid.lanes)

    def folded(
        self, x: Cursor, place: Place, state: Sequence[Expr], absorb: Absorb
    ) -> Sequence[Expr]:
        axes = [(*each, taps) for each, taps in zip(place, self.taps, strict=True)]
        return fold_window(Tap(x), axes, state, absorb)

    def combined(self, kind: str, x: Cursor, place: Place) -> Expr:
        fold, type = Fold(kind), self.vector(self.raw)

        def absorb(state: Sequence[Expr], tap: Tap) -> list[Expr]:
            value = tap.select(widen(tap.x.load(type.lanes), type.element), fold.identity(type))
            return [fold.combine(state[0], value)]

        return self.folded(x, place, [fold.identity(type)], absorb)[0]

    def pixel_number(self, place: Place, pixels: Sequence[Expr], element: Type) -> Expr:
        number = const(element, 0)
        for (axis, _), pixel in zip(place, pixels, strict=True):
            number = number * ops.cast(axis.size, element) + ops.cast(pixel, element)
        return broadcast(number, self.grid.lanes)


@dataclass(frozen=True)
class GpuMaxPoolSpec(GpuPoolSpec):
    def result(self, inputs: Sequence[Cursor], place: Place) -> Expr:
        return self.combined("max", inputs[0], place)


@dataclass(frozen=True)
class GpuAveragePoolSpec(GpuPoolSpec):
    def result(self, inputs: Sequence[Cursor], place: Place) -> Expr:
        divisor = const(self.raw, 1)
        for axis, output in place:
            first, end = axis.taps_inside(output)
            padded = axis.taps_below(output, axis.before + axis.size + axis.after)
            divisor *= ops.cast(padded if self.counts_padding else end - first, self.raw)
        return self.combined("sum", inputs[0], place) / divisor


@dataclass(frozen=True)
class GpuWinnersSpec(GpuPoolSpec):
    def result(self, inputs: Sequence[Cursor], place: Place) -> Expr:
        type = self.vector(self.inputs[0].type)

        def absorb(state: Sequence[Expr], tap: Tap) -> list[Expr]:
            (best, winner), x = state, widen(tap.x.load(type.lanes), type.element)
            wins = (x > best) | (winner < 0)
            wins = wins | ops.ne(x, x) if type.is_float else wins
            new = x, self.pixel_number(place, tap.pixels, self.raw)
            pairs = zip(new, state, strict=True)
            return [tap.select(ops.select(wins, own, old), old) for own, old in pairs]

        lowest = const(type, -math.inf if type.is_float else type.lowest)
        return self.folded(inputs[0], place, [lowest, const(self.vector(self.raw), -1)], absorb)[1]


@dataclass(frozen=True)
class GpuUnpoolSpec(GpuPoolSpec):
    """A pixel gathers from the windows that hold it. A second input has their winners."""

    def result(self, inputs: Sequence[Cursor], place: Place) -> Expr:
        return self._gathered(inputs, place, 0, const(self.vector(self.raw), 0))

    def _gathered(self, inputs: Sequence[Cursor], place: Place, depth: int, total: Expr) -> Expr:
        b, lanes = inputs[0].b, self.grid.lanes
        if depth == len(place):
            share = widen(inputs[0].load(lanes), self.raw)
            for winners in inputs[1:]:
                own = self.pixel_number(place, [pixel for _, pixel in place], winners.operand.type)
                share = ops.select(ops.eq(winners.load(lanes), own), share, 0)
            return total + share
        axis, pixel = place[depth]
        padded, reach = b.let(pixel + axis.before), (axis.kernel - 1) * axis.dilation
        first = b.let((ops.maximum(padded, reach) - reach + axis.stride - 1) // axis.stride)
        end = b.let(ops.minimum(padded // axis.stride + 1, axis.outputs))
        with b.loop(end, start=first, carry=[total]) as loop:
            moved = [each.moved(1 + depth, wide(loop.counter)) for each in inputs]
            added = self._gathered(moved, place, depth + 1, loop.carried[0])
            if self.is_dilated:
                is_tap = ops.eq((padded - loop.counter * axis.stride) % axis.dilation, 0)
                added = ops.select(is_tap, added, loop.carried[0])
            loop.next = [added]
        return loop.results[0]
