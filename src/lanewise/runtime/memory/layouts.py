"""What an Executable expects of each argument."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from lanewise.base.frozen import NamedTuple
from lanewise.runtime.memory.views import Array, Shape


class Layout(NamedTuple):
    """The shape, strides and type of an array. The strides of axes of size 1 do not matter."""

    shape: Shape
    strides: Shape
    dtype: np.dtype[Any]

    @staticmethod
    def of(array: Array | Any) -> Layout:
        """Of an array or a View."""
        return Layout(array.shape, array.strides, array.dtype)

    def in_parts(self) -> Layout:
        """A complex array as reals, with a last axis for the two parts. Any other as it is."""
        if self.dtype.kind != "c":
            return self
        size = self.dtype.itemsize // 2
        return Layout((*self.shape, 2), (*self.strides, size), np.dtype(f"f{size}"))

    def extent(self) -> tuple[int, int]:
        """The bytes that the array spans, from the address of its first element."""
        if 0 in self.shape:
            return 0, 0
        reaches = [(n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True)]
        start = sum(reach for reach in reaches if reach < 0)
        return start, sum(reaches) - start + self.dtype.itemsize


class FloatArgument(NamedTuple):
    """A Python float, which steps see as a 0-d array of `dtype`: f32 or f64."""

    dtype: np.dtype[Any]


class Address:
    """A Python int, at which an array begins. The caller vouches for its layout."""


Expected: TypeAlias = Layout | FloatArgument | Address


class Writes(NamedTuple):
    """By their position, the inputs that a call writes to, and if there are any, the others that
    it reads. None of the first may overlap any of either."""

    written: tuple[int, ...] = ()
    read: tuple[int, ...] = ()


NO_WRITES = Writes()
