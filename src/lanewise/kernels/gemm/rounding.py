"""Rounds a block of floats to integers that share one scale: in kernels, and for constants."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, const
from lanewise.ir.opcodes import Op
from lanewise.ir.types import F32, I8, I16, I32, U8, U32, Type
from lanewise.runtime.memory.views import Array

_ROUNDER = 0x4B40_0000  # the bits of 1.5 * 2**23: a sum with it has the integer in its low bits
_EXPONENT = 0x7F80_0000
_ONE = 0x3F80_0000
_BINADE = 1 << 23
_SAFE_BINADES = 50  # within so many of 1, a block's largest squares neither overflow nor vanish


class Scales(NamedTuple):
    """Of one block in each lane. Its integers are `x * boost * multiplier`, rounded."""

    scale: Expr  # 0 for a block of zeros, and NaN for one that holds a NaN or an infinity
    boost: Expr  # a power of two: the two factors' product may lie outside the range of f32
    multiplier: Expr


def magnitude(x: Expr) -> Expr:
    """Of f32, as int32. These have the order of the magnitudes, and NaN is the largest."""
    return ops.bitcast(x, I32) & I32.highest


def boost_of(largest: Expr) -> Expr:
    """The power of two that brings this `magnitude` near 1."""
    return ops.bitcast(2 * _ONE - _binade(largest), F32)


def is_extreme(largest: Expr) -> Expr:
    """Whether the squares of a block with this `magnitude` must be summed after its boost."""
    span = _SAFE_BINADES * _BINADE
    return ((largest < _ONE - span) & (largest > 0)) | (largest > _ONE + span)


def _binade(largest: Expr) -> Expr:
    return ops.clamp(largest & _EXPONENT, _BINADE, 2 * _ONE - _BINADE)


@dataclass(frozen=True)
class Rounding:
    """An integer `q` of a block stands for `q * scale / unit`.

    The unit keeps a scale near its block's magnitude, so that the product of two scales overflows
    or vanishes only where the products of the floats would.
    """

    element: Type
    largest: int  # no integer's magnitude is greater
    unit: int
    norm: int = 0  # if not 0, a bound on a block's Euclidean norm, before it is rounded
    zero: int = 0  # is added to each integer

    def scales(self, b: Builder, largest: Expr, squares: Expr | None = None) -> Scales:
        """`largest` is each block's greatest `magnitude`. A `norm` needs `squares`: the sum of
        the squares of the block's elements, each times `boost_of(largest)`."""
        boost = b.let(boost_of(largest))
        step = ops.bitcast(largest, F32) * boost * (self.unit / self.largest)
        if self.norm:
            assert squares is not None
            step = ops.maximum(step, ops.unary(Op.SQRT, squares) * (self.unit / self.norm))
        # Rounded up, and the multiplier follows from it, so that a denormal scale is right too.
        scale = b.let(ops.bitcast(step * ops.bitcast(_binade(largest), F32), I32) + 1)
        scale = b.let(ops.bitcast(ops.select(largest > 0, scale, 0), F32))
        multiplier = b.let(self.unit / ops.maximum(scale * boost, 2.0**-64))
        return Scales(b.let(ops.select(largest < _EXPONENT, scale, np.nan)), boost, multiplier)

    def rounded(self, x: Expr, boost: Expr, multiplier: Expr) -> Expr:
        """The integers for a vector of f32. The factors are vectors of its length, or scalars."""
        return ops.saturating_cast(self._bits(x, boost, multiplier) - _ROUNDER, self.element)

    def interleaved(self, parts: Sequence[Expr], boost: Expr, multiplier: Expr) -> Expr:
        """The integers for several vectors, as `ops.interleave` orders them, without shuffles."""
        bits = self.element.bits
        if len(parts) * bits > 32:
            halves = parts[: len(parts) // 2], parts[len(parts) // 2 :]
            words = [ops.bitcast(self.interleaved(half, boost, multiplier), U32) for half in halves]
            return ops.bitcast(ops.interleave(words), self.element)
        *lower, word = (ops.bitcast(self._bits(x, boost, multiplier), U32) for x in parts)
        for part in reversed(lower):
            word = word << bits | part & (1 << bits) - 1
        return ops.bitcast(word, self.element)

    def _bits(self, x: Expr, boost: Expr, multiplier: Expr) -> Expr:
        rounder = ops.bitcast(const(I32, _ROUNDER + self.zero), F32)
        return ops.bitcast(ops.muladd(x * boost, multiplier, rounder), I32)

    def round_columns(self, blocks: Array) -> tuple[Array, Array]:
        """The integers and the f32 scales of `[..., depth, columns]`, whose columns are blocks."""
        with np.errstate(all="ignore"):
            x = blocks.astype(np.float64)
            step = np.maximum(x.max(-2), -x.min(-2)) / self.largest
            if self.norm:
                step = np.maximum(step, np.sqrt(np.einsum("...kn,...kn->...n", x, x)) / self.norm)
            scale = np.nextafter((step * self.unit).astype(np.float32), np.float32(np.inf))
            x *= (self.unit / scale.astype(np.float64))[..., None, :]
            integers = np.rint(x, out=x).astype(self.element.dtype)
        return integers, np.where(np.isfinite(step), scale * (step > 0), np.float32(np.nan))


# Rounding adds at most half the root of its length to a block's norm, and 46,340 squared fits in
# int32. So by Cauchy-Schwarz no sum of two blocks of up to 6,400 overflows. Past 512 elements the
# unit would let the largest scales overflow.
WORDS = Rounding(I16, 32767, unit=1024, norm=46300)
BYTES = Rounding(I8, 127, unit=32)
RAISED_BYTES = Rounding(U8, 127, unit=32, zero=128)  # for a unit that multiplies u8 by i8
SMALL_BYTES = Rounding(I8, 64, unit=32)  # two products with raised bytes fit in 16 bits
