"""Winograd's minimal filters along one axis: m outputs of r taps from m + r - 1 products.

They are Toom-Cook's, at 0, at pairs of opposite points, and at infinity if that makes up the
number. Two pairs are 5/8 and 3/2, which are exact in binary and give a third of the error of the
usual 1 and 2.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import ClassVar

from lanewise.base.frozen import dataclass
from lanewise.ir.expr import Expr
from lanewise.ir.ops import muladd

_A, _B = 5 / 8, 3 / 2
_MOST_POINTS = 6  # of one filter; more would lose accuracy


def _scaled(x: Expr, factor: float) -> Expr:
    return x if factor == 1 else x * factor


def _weighted_sum(terms: Sequence[tuple[Expr, float]]) -> Expr:
    total = _scaled(*terms[0])
    for x, factor in terms[1:]:
        total = total + x if factor == 1 else muladd(x, factor, total)
    return total


@dataclass(frozen=True)
class Filter:
    """F(outputs, taps). With one tap there is nothing to save, and nothing is transformed."""

    outputs: int
    taps: int
    multiple: ClassVar[int] = 1  # of the outputs, that it gives
    tap_growth: ClassVar[int] = 1  # for integers: the most by which a weight's size grows

    @property
    def points(self) -> int:
        return self.pixels

    @property
    def pixels(self) -> int:
        return self.outputs + self.taps - 1

    @property
    def weight_numbers(self) -> list[int]:
        """For each point, which result of `transform_taps` multiplies it."""
        return [0] * self.points if self.taps == 1 else list(range(self.points))

    @property
    def weights(self) -> int:
        return self.weight_numbers[-1] + 1

    @property
    def error_growth(self) -> float:
        """On random data: the outputs' relative error over that of the points' products."""
        return 1 if self.taps == 1 else 2.3 if self.points > 4 else 1.3

    @property
    def _pairs(self) -> tuple[float, ...]:
        return (_A, _B) if self.points > 4 else (1.0,)

    @property
    def _has_infinity(self) -> bool:
        return self.points % 2 == 0

    def transform_pixels(self, d: Sequence[Expr]) -> list[Expr]:
        if self.taps == 1:
            return list(d)
        if self.points <= 4:
            return [d[0] - d[2], d[2] + d[1], d[2] - d[1], *(last - d[1] for last in d[3:])]
        product, total = (_A * _B) ** 2, _A**2 + _B**2
        result = [muladd(d[0], product, muladd(d[2], -total, d[4]))]
        for point, other in ((_A, _B), (_B, _A)):
            even, odd = muladd(d[2], -(other**2), d[4]), muladd(d[1], -(other**2), d[3])
            result += [muladd(odd, point, even), muladd(odd, -point, even)]
        return [*result, *(muladd(d[1], product, muladd(d[3], -total, last)) for last in d[5:])]

    def transform_taps(self, g: Sequence[Expr]) -> list[Expr]:
        if self.taps == 1:
            return list(g)
        pairs = self._pairs
        result = [_scaled(g[0], math.prod(pairs) ** -2)]
        for point in pairs:
            scale = 0.5 / point**2 / math.prod(point**2 - p**2 for p in pairs if p != point)
            terms = [(tap, scale * point**power) for power, tap in enumerate(g)]
            even, odd = _weighted_sum(terms[::2]), _weighted_sum(terms[1::2])
            result += [even + odd, even - odd]
        return result + [g[-1]] * self._has_infinity

    def transform_products(self, p: Sequence[Expr]) -> list[Expr]:
        if self.taps == 1:
            return list(p)
        pairs = list(zip(self._pairs, p[1::2], p[2::2], strict=False))
        result = []
        for power in range(self.outputs):
            is_last = power == self.outputs - 1
            ends = [p[0]] * (power == 0) + [p[-1]] * (is_last and self._has_infinity)
            terms = [(a - b if power % 2 else a + b, point**power) for point, a, b in pairs]
            result.append(_weighted_sum([*((end, 1.0) for end in ends), *terms]))
        return result


@dataclass(frozen=True)
class Halves(Filter):
    """For more taps than one filter takes: the sum of two, each on half of the taps."""

    half_filter: ClassVar[type[Filter]] = Filter

    @property
    def points(self) -> int:
        return sum(half.points for half in self._halves)

    @property
    def weight_numbers(self) -> list[int]:
        first, second = self._halves
        return first.weight_numbers + [first.weights + number for number in second.weight_numbers]

    @property
    def error_growth(self) -> float:
        return max(half.error_growth for half in self._halves)

    @property
    def _halves(self) -> tuple[Filter, Filter]:
        half = self.half_filter
        return half(self.outputs, (self.taps + 1) // 2), half(self.outputs, self.taps // 2)

    def _split(self, values: Sequence[Expr], overlap: int) -> tuple[Sequence[Expr], ...]:
        """Taps, or the pixels under them."""
        middle = self._halves[0].taps
        return values[: middle + overlap], values[middle:]

    def transform_pixels(self, d: Sequence[Expr]) -> list[Expr]:
        parts = zip(self._halves, self._split(d, self.outputs - 1), strict=True)
        return [point for half, pixels in parts for point in half.transform_pixels(pixels)]

    def transform_taps(self, g: Sequence[Expr]) -> list[Expr]:
        parts = zip(self._halves, self._split(g, 0), strict=True)
        return [weight for half, taps in parts for weight in half.transform_taps(taps)]

    def transform_products(self, p: Sequence[Expr]) -> list[Expr]:
        first, second = self._halves
        parts = (
            first.transform_products(p[: first.points]),
            second.transform_products(p[first.points :]),
        )
        return [a + b for a, b in zip(*parts, strict=True)]


@dataclass(frozen=True)
class Polyphase(Halves):
    """For a stride of 2: even taps on the even pixels, plus odd taps on the odd ones."""

    @property
    def pixels(self) -> int:
        return 2 * (self.outputs - 1) + self.taps

    def _split(self, values: Sequence[Expr], overlap: int) -> tuple[Sequence[Expr], ...]:
        return values[::2], values[1::2]


def filters_for(taps: int, stride: int) -> list[Filter]:
    """Those worth trying along an axis. Few of them, so that image sizes share kernels."""
    if taps == 1:
        return [Filter(1, 1)]
    most_outputs = min(4, _MOST_POINTS + 1 - (taps + 1) // 2)  # of halves
    if stride == 2:
        return [Polyphase(outputs, taps) for outputs in (most_outputs, 2)]
    whole = [Filter(points + 1 - taps, taps) for points in (_MOST_POINTS, 4) if points > taps]
    return whole or [Halves(most_outputs, taps)]
