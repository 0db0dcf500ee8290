"""Batch and group norm, and their gradients.

Images are [image, group, channel in the group, pixel], and parameters broadcast against that.
"""

import math
from typing import Any

import numpy as np

from lanewise.cli.bench.reference.compare import Near
from lanewise.cli.bench.reference.sampling import Array

OVER_BATCH, OVER_GROUP = (0, 2, 3), (2, 3)
_ROUNDINGS = 8


class Normalized:
    """`x` with the statistics over `axes`, unless they are given. Any parameter may be None."""

    def __init__(
        self, x: Array, axes: tuple[int, ...], eps: float, mean: Any, variance: Any, scale: Any
    ) -> None:
        self._axes, self._is_given = axes, mean is not None
        self._scale = 1.0 if scale is None else scale
        offset = np.abs(mean) if self._is_given else self._mean(np.abs(x))
        if not self._is_given:
            mean = self._mean(x)
            variance = self._mean((x - mean) ** 2)
        self.statistics = Near(mean, _ROUNDINGS * offset), Near(variance, _ROUNDINGS * variance)
        self._deviation = np.sqrt(variance + eps)
        self._unit = (x - mean) / self._deviation
        self._unit_size = (np.abs(x) + offset) / self._deviation  # before the mean cancels

    def result(self, *added: Any) -> Near:
        """With a shift, or other terms."""
        terms = [term for term in added if term is not None]
        size = self._unit_size * np.abs(self._scale) + sum(map(np.abs, terms))
        return Near(self._unit * self._scale + sum(terms), _ROUNDINGS * size)

    def gradients(self, dy: Near) -> tuple[Near, Near, Near]:
        """Of `x`, the scale and the shift."""
        size: Any = dy.size + _ROUNDINGS * np.abs(dy.values)
        dx, dx_size = dy.values * self._scale, size * np.abs(self._scale)
        if not self._is_given:
            dx = dx - self._mean(dx) - self._unit * self._mean(dx * self._unit)
            along_unit = self._unit_size * self._mean(dx_size * self._unit_size)
            dx_size = dx_size + self._mean(dx_size) + along_unit
        return (
            Near(dx / self._deviation, dx_size / self._deviation),
            Near((dy.values * self._unit).sum((0, 3)), (size * self._unit_size).sum((0, 3))),
            Near(dy.values.sum((0, 3)), size.sum((0, 3))),
        )

    def _mean(self, x: Array) -> Any:
        return x.sum(self._axes, keepdims=True) / math.prod(x.shape[axis] for axis in self._axes)


def in_groups(groups: int, *arrays: Any) -> list[Any]:
    """Arrays of [image, channel, *pixel], or None, in the shape that `Normalized` takes."""

    def grouped(a: Array) -> Array:
        return a.reshape(len(a), groups, a.shape[1] // groups, math.prod(a.shape[2:]))

    return [a if a is None else grouped(a) for a in arrays]
