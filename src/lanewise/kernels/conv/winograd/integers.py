"""Winograd's filters for integers, which give a multiple of the outputs and so need no fractions.

Transformed bytes fit 16 bits. The sums wrap, and the odd part of the multiple is undone exactly by
its inverse modulo 2**32. Only the power of two costs range.
"""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.base.frozen import dataclass
from lanewise.ir.expr import Expr
from lanewise.kernels.conv.winograd.transforms import Filter, Halves, Polyphase


@dataclass(frozen=True)
class Doubled(Filter):
    """For up to four points: 0, 1, -1 and infinity."""

    multiple = 2
    tap_growth = 3

    def transform_taps(self, g: Sequence[Expr]) -> list[Expr]:
        if self.taps == 1:
            return [g[0] << 1]
        even = sum(g[2::2], start=g[0])
        return [g[0] << 1, even + g[1], even - g[1], *[g[-1] << 1] * (self.points == 4)]


@dataclass(frozen=True)
class DoubledHalves(Halves):
    multiple = Doubled.multiple
    tap_growth = Doubled.tap_growth
    half_filter = Doubled


@dataclass(frozen=True)
class DoubledPolyphase(DoubledHalves, Polyphase):
    pass


@dataclass(frozen=True)
class SixPoints(Filter):
    """F(4, 3) at 0, 1, -1, 2, -2 and infinity. A pixel's size grows by 10 at most."""

    multiple = 24
    tap_growth = 12

    def transform_pixels(self, d: Sequence[Expr]) -> list[Expr]:
        even, odd = d[4] - d[2], d[3] - d[1]
        first, second = d[4] - (d[2] << 2), d[3] - (d[1] << 2)
        ends = even + (d[0] - d[2] << 2), d[5] - d[3] - (odd << 2)
        twice = odd + odd
        return [ends[0], first + second, first - second, even + twice, even - twice, ends[1]]

    def transform_taps(self, g: Sequence[Expr]) -> list[Expr]:
        """The last lacks a factor of 8, which would not fit."""
        ends, even, odd = g[0] + g[2], g[0] + (g[2] << 2), g[1] << 1
        return [g[0] * 6, (ends + g[1]) * -4, (ends - g[1]) * -4, even + odd, even - odd, g[2] * 3]

    def transform_products(self, p: Sequence[Expr]) -> list[Expr]:
        sums, differences = (p[1] + p[2], p[3] + p[4]), (p[1] - p[2], p[3] - p[4])
        return [
            p[0] + sums[0] + sums[1],
            differences[0] + (differences[1] << 1),
            sums[0] + (sums[1] << 2),
            differences[0] + (differences[1] + p[5] << 3),
        ]


def integer_filters_for(taps: int, stride: int) -> list[Filter]:
    """Those worth trying along an axis, if any."""
    if taps == 1:
        return [Doubled(1, 1)]
    halves = [outputs for outputs in (3, 2) if outputs + (taps - 1) // 2 <= 4]
    if stride == 2:
        return [DoubledPolyphase(outputs, taps) for outputs in halves]
    if taps == 3:
        return [SixPoints(4, 3), Doubled(2, 3)]
    return [Doubled(3, 2)] if taps == 2 else [DoubledHalves(n, taps) for n in halves[:1]]


def lost_bits(multiple: int) -> int:
    return (multiple & -multiple).bit_length() - 1


def divided(total: Expr, multiple: int) -> Expr:
    """The quotient of a sum that may have wrapped, which must fit the bits that are not lost."""
    shift = lost_bits(multiple)
    inverse = (pow(multiple >> shift, -1, 2**32) + 2**31) % 2**32 - 2**31
    return (total if inverse == 1 else total * inverse) >> shift
