"""The gradients of pooling, on `[batch, *spatial, channels]`.

Each pixel gathers from the windows that hold it, so nothing is scattered. For max pooling, an
earlier kernel has noted the winner of each window.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, broadcast, const, index
from lanewise.ir.statements import Kernel
from lanewise.ir.types import F32, Type
from lanewise.kernels.boxes import task_box
from lanewise.kernels.epilogue import Epilogue, EpilogueCursor
from lanewise.kernels.gemm import widen
from lanewise.kernels.operands import Cursor, Operand, quotient
from lanewise.kernels.resample.taps import WindowTaps
from lanewise.targets.target import Target

_GEOMETRY = "size", "kernel", "stride", "dilation", "before", "outputs"
_Load = Callable[[Cursor], Expr]


@dataclass(frozen=True)
class _Reach:
    """Along one axis, the places in the inputs that one place in the result reads."""

    own: Expr
    first: Expr
    count: Expr
    step: Expr


@dataclass(frozen=True)
class WindowWalkSpec(ABC):
    inputs: tuple[Operand, ...]
    raw: Type  # a vector of channels
    epilogue: Epilogue
    spatial: int
    dilated: bool
    is_ragged: bool  # whether there are fewer channels than lanes

    def build(self, target: Target) -> Kernel:
        b, rank, lanes = Builder("pool_backward"), self.spatial + 2, self.raw.lanes
        starts, extents = task_box(b, rank)
        channels = extents[-1]  # a task takes all of them
        count = channels if self.is_ragged else None

        def walk(inputs: list[Cursor], out: EpilogueCursor, reaches: list[_Reach]) -> None:
            axis = len(reaches)
            if axis < self.spatial:
                with b.range(extents[axis + 1], never_empty=True) as i:
                    reach = self.reach(b, axis, b.let(starts[axis + 1] + i))
                    moved = [cursor.moved(axis + 1, reach.first).at(()) for cursor in inputs]
                    walk(moved, out.moved(axis + 1, reach.own).at(()), [*reaches, reach])
                return
            with b.range(channels, step=lanes, never_empty=True) as nominal:
                at = b.let(ops.maximum(ops.minimum(nominal, channels - lanes), 0))
                moved = [cursor.moved(-1, at) for cursor in inputs]
                raw = self.fold(b, moved, reaches, lambda cursor: cursor.load(lanes, count))
                out.moved(-1, at).finish(raw, count)

        given = [each.declare(b, f"in{i}", rank) for i, each in enumerate(self.inputs)]
        epilogue = self.epilogue.declare(b, rank, target)
        with b.range(starts[0] + extents[0], start=starts[0], never_empty=True) as image:
            walk([cursor.at([image]) for cursor in given], epilogue.at([image]), [])
        return b.finish()

    def geometry(self, b: Builder, axis: int) -> list[Expr]:
        return [
            b.integer(f"axis{axis}_{name}") if self.dilated or name != "dilation" else index(1)
            for name in _GEOMETRY
        ]

    @abstractmethod
    def reach(self, b: Builder, axis: int, own: Expr) -> _Reach: ...

    @abstractmethod
    def fold(
        self, b: Builder, inputs: Sequence[Cursor], reaches: Sequence[_Reach], load: _Load
    ) -> Expr: ...


def _visit(
    b: Builder,
    cursors: Sequence[Cursor],
    reaches: Sequence[_Reach],
    state: Sequence[Expr],
    absorb: Callable[[Sequence[Expr], Sequence[Cursor], Sequence[Expr]], Sequence[Expr]],
    places: Sequence[Expr] = (),
) -> Sequence[Expr]:
    """`state = absorb(state, cursors, places)` at each place that is reached, in C's order."""
    if len(places) == len(reaches):
        return absorb(state, cursors, places)
    reach = reaches[len(places)]
    with b.loop(reach.count * reach.step, step=reach.step, carry=state) as loop:
        moved = [cursor.moved(len(places) + 1, loop.counter) for cursor in cursors]
        here = [*places, reach.first + loop.counter]
        loop.next = _visit(b, moved, reaches, loop.carried, absorb, here)
    return loop.results


def _pixel_number(b: Builder, pixel: Sequence[Expr], type: Type) -> Expr:
    number = pixel[0]
    for axis, each in enumerate(pixel[1:], 1):
        number = number * b.integer(f"axis{axis}_size") + each
    return broadcast(ops.cast(number, type.element), type.lanes)


@dataclass(frozen=True)
class WinnersSpec(WindowWalkSpec):
    def reach(self, b: Builder, axis: int, own: Expr) -> _Reach:
        taps = WindowTaps(0, self.dilated, counts_padding=False).of(b, axis, own)
        _, _, _, dilation, _, _ = self.geometry(b, axis)
        return _Reach(own, b.let(taps.tap(index(0))[0]), taps.count, dilation)

    def fold(
        self, b: Builder, inputs: Sequence[Cursor], reaches: Sequence[_Reach], load: _Load
    ) -> Expr:
        stored = self.inputs[0].type
        type = (F32 if stored.is_half else stored).with_lanes(self.raw.lanes)

        def absorb(
            state: Sequence[Expr], at: Sequence[Cursor], pixel: Sequence[Expr]
        ) -> list[Expr]:
            (best, winner), x = state, b.let(widen(load(at[0]), type.element))
            wins = b.let((x > best) | ops.ne(x, x) if type.is_float else x > best)
            number = _pixel_number(b, pixel, self.raw)
            return [ops.select(wins, x, best), ops.select(wins, number, winner)]

        first = _pixel_number(b, [reach.first for reach in reaches], self.raw)
        for reach in reaches:
            first = ops.select(reach.count > 0, first, -1)
        lowest = const(type, -math.inf if type.is_float else type.lowest)
        return _visit(b, inputs, reaches, [lowest, b.let(first)], absorb)[1]


@dataclass(frozen=True)
class UnpoolSpec(WindowWalkSpec):
    """Its inputs are the windows' gradients and, for max pooling, their winners."""

    def reach(self, b: Builder, axis: int, own: Expr) -> _Reach:
        _, kernel, stride, dilation, before, outputs = self.geometry(b, axis)
        last = b.let(own + before)
        first = b.let(quotient(ops.maximum(last - (kernel - 1) * dilation, 0) + stride - 1, stride))
        count = ops.minimum(quotient(last, stride) + 1, outputs) - first
        return _Reach(own, first, b.let(count), index(1))

    def fold(
        self, b: Builder, inputs: Sequence[Cursor], reaches: Sequence[_Reach], load: _Load
    ) -> Expr:
        if has_winners := len(inputs) > 1:
            type = self.inputs[1].type.with_lanes(self.raw.lanes)
            own = b.let(_pixel_number(b, [reach.own for reach in reaches], type))

        def absorb(
            state: Sequence[Expr], at: Sequence[Cursor], window: Sequence[Expr]
        ) -> list[Expr]:
            share = widen(load(at[0]), self.raw.element)
            if has_winners:
                share = ops.select(ops.eq(load(at[1]), own), share, 0)
            elif self.dilated:
                for axis, (reach, output) in enumerate(zip(reaches, window, strict=True)):
                    _, _, stride, dilation, before, _ = self.geometry(b, axis)
                    is_tap = ops.eq((reach.own + before - output * stride) % dilation, 0)
                    share = ops.select(is_tap, share, 0)
            return [state[0] + share]

        return _visit(b, inputs, reaches, [const(self.raw, 0)], absorb)[0]
