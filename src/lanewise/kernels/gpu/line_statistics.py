"""What softmax and the norms must know of a line, as a state that parts of the line merge into."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial, reduce
from operator import add
from typing import ClassVar, Protocol

from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, const
from lanewise.ir.opcodes import Op
from lanewise.kernels.gpu.teams import Combine
from lanewise.kernels.gpu.weights import higher, weight_of
from lanewise.kernels.math.logarithm import log1p
from lanewise.kernels.normalize.weights import finite_level
from lanewise.targets.target import Target

Summary = Sequence[Expr]
Exists = Sequence[Expr | None]  # for each value, whether it is in the line; None if it surely is


class TermFolder(Protocol):
    def __call__(self, combine: Combine, *terms: Sequence[Expr]) -> list[Expr]:
        """Each list of terms as one value, perhaps together with those of other threads."""


def unless_past(exists: Expr | None, value: Expr, other: float) -> Expr:
    return value if exists is None else ops.select(exists, value, other)


def _squares(xs: Sequence[Expr]) -> Expr:
    return reduce(lambda total, x: ops.muladd(x, x, total), xs[1:], xs[0] * xs[0])


class LineStatistic(ABC):
    EMPTY: ClassVar[tuple[float, ...]]  # the summary of nothing
    PADDING: ClassVar[float] = 0  # the value of what lies past the line's end

    def __init__(self, b: Builder, target: Target) -> None:
        self.b, self.target = b, target

    @abstractmethod
    def summary(self, xs: Sequence[Expr], exists: Exists, count: Expr, fold: TermFolder) -> Summary:
        """`count`, a float, is the number of elements that `fold` takes in."""

    @abstractmethod
    def merged(self, parts: Sequence[Summary], fold: TermFolder) -> Summary: ...

    @abstractmethod
    def function(self, summary: Summary, length: Expr) -> Callable[[Expr], Expr]:
        """From an element to its result."""


class _WeightSum(LineStatistic):
    """The highest element, and the sum of the weights beside it."""

    EMPTY: ClassVar[tuple[float, ...]] = (-math.inf, 0)
    PADDING = -math.inf

    def _highest(self, xs: Sequence[Expr], fold: TermFolder) -> Expr:
        return fold(partial(higher, target=self.target), xs)[0]

    def _weight(self, x: Expr, highest: Expr) -> Expr:
        return weight_of(x - finite_level(highest), self.target)

    def summary(self, xs: Sequence[Expr], exists: Exists, count: Expr, fold: TermFolder) -> Summary:
        highest = self._highest(xs, fold)
        return [highest, *fold(add, [self.b.let(self._weight(x, highest)) for x in xs])]

    def merged(self, parts: Sequence[Summary], fold: TermFolder) -> Summary:
        highest = self._highest([part[0] for part in parts], fold)
        return [highest, *fold(add, [total * self._weight(top, highest) for top, total in parts])]

    def function(self, summary: Summary, length: Expr) -> Callable[[Expr], Expr]:
        highest, share = summary[0], self.b.let(1 / summary[1])
        return lambda x: self._weight(x, highest) * share


class _WeightSumApart(_WeightSum):
    """The weights of 1 are counted by themselves, or they would swamp tiny ones."""

    EMPTY = (-math.inf, 0, 0)

    def summary(self, xs: Sequence[Expr], exists: Exists, count: Expr, fold: TermFolder) -> Summary:
        highest = self._highest(xs, fold)
        tops = [(x, ops.eq(x - finite_level(highest), 0)) for x in xs]
        others = [ops.select(is_top, 0, self._weight(x, highest)) for x, is_top in tops]
        ones = [ops.select(is_top, const(x.type, 1), 0) for x, is_top in tops]
        return [highest, *fold(add, others, ones)]

    def merged(self, parts: Sequence[Summary], fold: TermFolder) -> Summary:
        highest, others, ones = self._highest([part[0] for part in parts], fold), [], []
        for top, rest, count in parts:
            is_top = ops.eq(top, highest)
            others.append(ops.select(is_top, rest, (rest + count) * self._weight(top, highest)))
            ones.append(ops.select(is_top, count, 0))
        return [highest, *fold(add, others, ones)]

    def function(self, summary: Summary, length: Expr) -> Callable[[Expr], Expr]:
        highest, others, ones = summary
        log_total = self.b.let(log1p(others + (ones - 1), self.target))
        return lambda x: (x - highest) - log_total


class _Squares(LineStatistic):
    EMPTY: ClassVar[tuple[float, ...]] = (0,)

    def summary(self, xs: Sequence[Expr], exists: Exists, count: Expr, fold: TermFolder) -> Summary:
        return fold(add, [_squares(xs)])

    def merged(self, parts: Sequence[Summary], fold: TermFolder) -> Summary:
        return fold(add, [part[0] for part in parts])

    def _scale(self, squares: Expr, length: Expr) -> Expr:
        epsilon = self.b.load(squares.type.element, self.b.pointer("epsilon"))
        return self.b.let(1 / ops.unary(Op.SQRT, squares / length + epsilon))

    def function(self, summary: Summary, length: Expr) -> Callable[[Expr], Expr]:
        scale = self._scale(summary[0], length)
        return lambda x: x * scale


class _Moments(_Squares):
    """The mean, the sum of the squared deviations from it, and the count."""

    EMPTY = (0, 0, 0)

    def summary(self, xs: Sequence[Expr], exists: Exists, count: Expr, fold: TermFolder) -> Summary:
        share = self.b.let(1 / ops.maximum(count, 1))
        guess = self.b.let(fold(add, xs)[0] * share)
        gaps = [unless_past(inside, x - guess, 0) for x, inside in zip(xs, exists, strict=True)]
        drift, squares = fold(add, gaps, [_squares(gaps)])
        return [*self._corrected(guess, drift, squares, share), count]

    def merged(self, parts: Sequence[Summary], fold: TermFolder) -> Summary:
        total, count = fold(add, [mean * n for mean, _, n in parts], [n for _, _, n in parts])
        share = self.b.let(1 / ops.maximum(count, 1))
        guess = self.b.let(total * share)
        drifts = [(mean - guess) * n for mean, _, n in parts]
        spreads = [own + (mean - guess) * n * (mean - guess) for mean, own, n in parts]
        drift, squares = fold(add, drifts, spreads)
        return [*self._corrected(guess, drift, squares, share), count]

    def _corrected(self, guess: Expr, drift: Expr, squares: Expr, share: Expr) -> Summary:
        """The deviations would sum to 0 but for the guess's rounding error, which they reveal."""
        error = self.b.let(drift * share)
        return self.b.let(guess + error), self.b.let(ops.maximum(0, squares - drift * error))

    def function(self, summary: Summary, length: Expr) -> Callable[[Expr], Expr]:
        mean, scale = summary[0], self._scale(summary[1], length)
        return lambda x: (x - mean) * scale


STATISTICS: dict[str, type[LineStatistic]] = {
    "softmax": _WeightSum,
    "log_softmax": _WeightSumApart,
    "layer_norm": _Moments,
    "plane_norm": _Moments,
    "rms_norm": _Squares,
}
