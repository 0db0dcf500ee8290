"""How a thread walks a window over an image `[batch, *spatial, channels]`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import TypeAlias

from lanewise.base.frozen import NamedTuple
from lanewise.graph.geometry import Axis
from lanewise.ir import ops
from lanewise.ir.expr import Expr, Value, const
from lanewise.ir.gpu.builder import GpuBuilder, wide
from lanewise.ir.types import Type
from lanewise.kernels.operands import Cursor

_MOST_UNROLLED_TAPS = 9


class Sliding(NamedTuple):
    """An `Axis` as unsigned parameters. Pixels before the image wrap round to huge numbers."""

    size: Expr
    kernel: Expr
    stride: Expr
    dilation: Expr
    before: Expr
    after: Expr
    outputs: Expr

    @staticmethod
    def declare(b: GpuBuilder, axis: int, type: Type, is_dilated: bool = True) -> Sliding:
        own = Sliding(*[b.integer(f"axis{axis}_{name}", type) for name in Sliding._fields])
        return own if is_dilated else own._replace(dilation=const(type, 1))

    def pixel(self, output: Expr, tap: Value) -> Expr:
        return output * self.stride - self.before + self.dilation * tap

    def taps_below(self, output: Expr, edge: Expr) -> Expr:
        """How many taps of a window lie before `edge`, which counts from the padding's start."""
        start = output * self.stride
        room = ops.maximum(edge, start) - start
        return ops.minimum((room + (self.dilation - 1)) // self.dilation, self.kernel)

    def taps_inside(self, output: Expr) -> tuple[Expr, Expr]:
        """The first tap in the image, and the one after the last."""
        ends = self.before, self.before + self.size
        return self.taps_below(output, ends[0]), self.taps_below(output, ends[1])


class Tap(NamedTuple):
    """Where it is not inside the image, `x` points at some pixel that is."""

    x: Cursor
    pixels: tuple[Expr, ...] = ()
    is_inside: Expr | None = None  # None if it surely is

    def select(self, inside: Expr, outside: Expr) -> Expr:
        return inside if self.is_inside is None else ops.select(self.is_inside, inside, outside)


Absorb: TypeAlias = Callable[[Sequence[Expr], Tap], Sequence[Expr]]


def fold_window(
    tap: Tap,
    axes: Sequence[tuple[Sliding, Expr, int]],
    state: Sequence[Expr],
    absorb: Absorb,
) -> Sequence[Expr]:
    """`state = absorb(state, tap)` for each tap, in C order. Each axis comes with the window's
    position and with its `unrolled_taps`, whose loads need not wait for each other."""
    if not axes:
        return absorb(state, tap)
    b, (axis, output, taps), moved = tap.x.b, axes[0], 1 + len(tap.pixels)

    def visit(pixel: Expr, is_inside: Expr | None, state: Sequence[Expr]) -> Sequence[Expr]:
        here = Tap(tap.x.moved(moved, wide(pixel)).at(()), (*tap.pixels, pixel), is_inside)
        return fold_window(here, axes[1:], state, absorb)

    for number in range(taps):
        pixel = b.let(axis.pixel(output, number))
        own = pixel < axis.size
        both = own if tap.is_inside is None else own & tap.is_inside
        state = visit(b.let(ops.select(own, pixel, 0)), both, state)
    if taps:
        return state
    first, end = axis.taps_inside(output)
    with b.loop(b.let(end), start=b.let(first), carry=state) as loop:
        loop.next = visit(b.let(axis.pixel(output, loop.counter)), tap.is_inside, loop.carried)
    return loop.results


def unrolled_taps(axes: Sequence[Axis]) -> tuple[int, ...]:
    """The kernel's size for the last axes, as far as they are small, and else 0 for a loop."""
    taps, total = list[int](), 1
    for axis in reversed(axes):
        total *= axis.kernel
        is_small = total <= _MOST_UNROLLED_TAPS and all(each.size for each in axes)
        taps.insert(0, int(axis.kernel) if is_small else 0)
    return tuple(taps)


def window_reach(axes: Sequence[Axis]) -> int:
    """No number in a walk over these windows is greater."""
    return max(a.before + a.size + a.after + a.outputs * a.stride + 2 * a.span for a in axes)


def window_arguments(axes: Sequence[Axis]) -> dict[str, int]:
    return {f"axis{i}_{name}": n for i, axis in enumerate(axes) for name, n in asdict(axis).items()}
