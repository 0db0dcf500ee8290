"""Winograd's minimal filters along one axis: m outputs of r taps from m + r - 1 products.

They are Toom-Cook's, at 0, at pairs of opposite points, and at infinity. Six points take the pairs
5/8 and 3/2, which are exact in binary and give a third of the error of the usual 1 and 2.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from lanewise.ir.expr import Expr
from lanewise.ir.ops import muladd

_A, _B = 5 / 8, 3 / 2
_PAIRS = {4: (1.0,), 6: (_A, _B)}
MOST_TAPS = 5


def _scaled(x: Expr, factor: float) -> Expr:
    return x if factor == 1 else x * factor


def _weighted_sum(terms: Sequence[tuple[Expr, float]]) -> Expr:
    total = _scaled(*terms[0])
    for x, factor in terms[1:]:
        total = total + x if factor == 1 else muladd(x, factor, total)
    return total


@dataclass(frozen=True)
class Filter:
    """F(1, 1) stands for an axis along which nothing is transformed."""

    outputs: int
    taps: int

    @staticmethod
    def all_for(taps: int) -> list[Filter]:
        if taps == 1:
            return [Filter(1, 1)]
        return [Filter(points + 1 - taps, taps) for points in (6, 4) if points > taps]

    @property
    def points(self) -> int:
        return self.outputs + self.taps - 1

    def transform_pixels(self, d: Sequence[Expr]) -> list[Expr]:
        if self.points == 1:
            return list(d)
        if self.points == 4:
            return [d[0] - d[2], d[2] + d[1], d[2] - d[1], d[3] - d[1]]
        product, total = (_A * _B) ** 2, _A**2 + _B**2
        result = [muladd(d[0], product, muladd(d[2], -total, d[4]))]
        for point, other in ((_A, _B), (_B, _A)):
            even, odd = muladd(d[2], -(other**2), d[4]), muladd(d[1], -(other**2), d[3])
            result += [muladd(odd, point, even), muladd(odd, -point, even)]
        return [*result, muladd(d[1], product, muladd(d[3], -total, d[5]))]

    def transform_taps(self, g: Sequence[Expr]) -> list[Expr]:
        if self.points == 1:
            return list(g)
        pairs = _PAIRS[self.points]
        result = [_scaled(g[0], math.prod(pairs) ** -2)]
        for point in pairs:
            scale = 0.5 / point**2 / math.prod(point**2 - p**2 for p in pairs if p != point)
            terms = [(tap, scale * point**power) for power, tap in enumerate(g)]
            even, odd = _weighted_sum(terms[::2]), _weighted_sum(terms[1::2])
            result += [even + odd, even - odd]
        return [*result, g[-1]]

    def transform_products(self, p: Sequence[Expr]) -> list[Expr]:
        if self.points == 1:
            return list(p)
        pairs = list(zip(_PAIRS[self.points], p[1:-1:2], p[2::2], strict=True))
        result = []
        for power in range(self.outputs):
            ends = [p[0]] * (power == 0) + [p[-1]] * (power == self.outputs - 1)
            terms = [(a - b if power % 2 else a + b, point**power) for point, a, b in pairs]
            result.append(_weighted_sum([*((end, 1.0) for end in ends), *terms]))
        return result
