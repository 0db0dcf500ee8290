"""Which pixels an output reads along one axis: those of a sliding window, or those in a table."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace

from lanewise.base.frozen import dataclass
from lanewise.graph.geometry import Axis
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, index
from lanewise.ir.types import I32, I64, Type
from lanewise.runtime.memory.views import View

Tap = tuple[Expr, Expr | None]  # its place, and its weight if it has one
COUNT, LOW, HIGH, POSITIONS = range(4)  # the rows of a table, as `SeparableResample` describes


@dataclass(frozen=True)
class OutputTaps:
    count: Expr
    counted: Expr  # what a mean divides by
    tap: Callable[[Expr], Tap]
    unrolled: int
    usual: Sequence[Tap] = ()  # the first `unrolled`, which serve only if there are just so many

    def in_bytes(self, b: Builder, stride: Expr) -> OutputTaps:
        """With offsets for pixels. The usual ones are worked out here."""

        def tap(number: Expr) -> Tap:
            pixel, weight = self.tap(number)
            return b.let(pixel * stride), weight

        return replace(self, tap=tap, usual=[tap(index(n)) for n in range(self.unrolled)])


@dataclass(frozen=True)
class AxisTaps(ABC):
    unrolled: int  # the taps that most outputs have, or 0 if they are many

    @abstractmethod
    def of(self, b: Builder, axis: int, output: Expr) -> OutputTaps: ...

    @abstractmethod
    def columns(self, b: Builder, axis: int, first: Expr, last: Expr) -> tuple[Expr, Expr]:
        """A range of pixels that holds the taps of these outputs. It may end before it starts."""


@dataclass(frozen=True)
class WindowTaps(AxisTaps):
    """Those that fall into the padding are skipped."""

    dilated: bool
    counts_padding: bool

    def _geometry(self, b: Builder, axis: int) -> list[Expr]:
        names = "size", "kernel", "stride", "before"
        step = b.integer(f"axis{axis}_dilation") if self.dilated else index(1)
        return [*(b.integer(f"axis{axis}_{name}") for name in names), step]

    def of(self, b: Builder, axis: int, output: Expr) -> OutputTaps:
        size, kernel, stride, before, step = self._geometry(b, axis)
        origin = b.let(output * stride - before)

        def taps_below(pixel: Expr) -> Expr:
            return ops.minimum((ops.maximum(pixel - origin, 0) + (step - 1)) // step, kernel)

        skipped = b.let(taps_below(index(0)))
        counted = count = b.let(taps_below(size) - skipped)
        if self.counts_padding:
            counted = b.let(taps_below(size + b.integer(f"axis{axis}_after")))
        first = b.let(origin + skipped * step)
        return OutputTaps(count, counted, lambda tap: (first + tap * step, None), self.unrolled)

    def columns(self, b: Builder, axis: int, first: Expr, last: Expr) -> tuple[Expr, Expr]:
        size, kernel, stride, before, step = self._geometry(b, axis)
        end = last * stride - before + (kernel - 1) * step + 1
        return b.let(ops.maximum(first * stride - before, 0)), b.let(ops.minimum(end, size))


def window_arguments(axes: Sequence[Axis]) -> dict[str, int | View]:
    fields = [(n, *field) for n, axis in enumerate(axes) for field in asdict(axis).items()]
    return {f"axis{position}_{name}": value for position, name, value in fields}


@dataclass(frozen=True)
class ListedTaps(AxisTaps):
    """Both tables have dense rows."""

    weights: Type | None

    def _entry(self, b: Builder, axis: int, row: Expr | int, output: Expr) -> Expr:
        table = b.pointer(f"table{axis}") + b.integer(f"table{axis}_stride0") * row
        return b.let(ops.cast(b.load(I32, table + output * I32.bytes), I64))

    def of(self, b: Builder, axis: int, output: Expr) -> OutputTaps:
        def tap(number: Expr) -> Tap:
            pixel = self._entry(b, axis, number + POSITIONS, output)
            if self.weights is None:
                return pixel, None
            row = b.pointer(f"weights{axis}") + b.integer(f"weights{axis}_stride0") * number
            return pixel, b.load(self.weights, row + output * self.weights.bytes)

        count = self._entry(b, axis, COUNT, output)
        return OutputTaps(count, count, tap, self.unrolled)

    def columns(self, b: Builder, axis: int, first: Expr, last: Expr) -> tuple[Expr, Expr]:
        return self._entry(b, axis, LOW, first), self._entry(b, axis, HIGH, last)
