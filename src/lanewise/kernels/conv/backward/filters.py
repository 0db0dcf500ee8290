"""Winograd's filters for the gradient of the weights, along one axis.

There the roles change: a few outputs' gradients are the filter's taps, and the weights are its
outputs. With a stride, each phase of the weights has a filter of its own.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import add

from lanewise.base.frozen import dataclass
from lanewise.ir.expr import Expr
from lanewise.kernels.conv.winograd.transforms import Filter

MOST_POINTS = 6  # of one phase; more would lose accuracy


@dataclass(frozen=True)
class GradientFilter:
    taps: int
    stride: int
    outputs: int  # in a tile

    @property
    def phases(self) -> list[Filter]:
        counts = (len(range(phase, self.taps, self.stride)) for phase in range(self.stride))
        return [Filter(taps, self.outputs) for taps in counts if taps]

    @property
    def points(self) -> int:
        return sum(phase.points for phase in self.phases)

    @property
    def pixels(self) -> int:
        return (self.outputs - 1) * self.stride + self.taps

    def transform_pixels(self, x: Sequence[Expr]) -> list[Expr]:
        points: list[Expr] = []
        for first, phase in enumerate(self.phases):
            own = x[first :: self.stride]
            points += own if phase.outputs == 1 else phase.transform_pixels(own)
        return points

    def transform_gradients(self, dy: Sequence[Expr]) -> list[Expr]:
        points: list[Expr] = []
        for phase in self.phases:
            if self.outputs == 1 or phase.outputs == 1:
                points += [*dy] * phase.outputs
            else:
                points += phase.transform_taps(dy)
        return points

    def transform_products(self, products: Sequence[Expr]) -> list[Expr]:
        weights = list(products[: self.taps])
        for first, phase in enumerate(self.phases):
            own, products = products[: phase.points], products[phase.points :]
            found = [reduce(add, own)] if phase.outputs == 1 else phase.transform_products(own)
            weights[first :: self.stride] = found
        return weights


def gradient_filters(taps: int, stride: int) -> list[GradientFilter]:
    """Those worth trying."""
    longest = -(-taps // stride)
    sizes = [n for n in (4, 3, 2) if longest > 1 and longest + n - 1 <= MOST_POINTS]
    return [GradientFilter(taps, stride, outputs) for outputs in sizes or [1]]
