"""`Forward`: a convolution on views of memory, in the one form that all its planners take."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from lanewise.base.frozen import dataclass
from lanewise.base.sizes import bucket, least, plain
from lanewise.graph.convolution import Conv, ConvBackwardData, Layer
from lanewise.graph.geometry import Axis
from lanewise.ir.types import F32, Type, stored_type
from lanewise.kernels.conv.window import AXIS_FIELDS, AXIS_NAMES
from lanewise.kernels.post import Post
from lanewise.kernels.problem import Problem, Settings
from lanewise.runtime.memory.views import View

Arguments = dict[str, int | View]
_SHORT_AXIS, _LONG_AXIS = 16, 24  # outputs
_EXACT_F32_TERMS = 2**24 // 255**2  # products of bytes that f32 sums without rounding


def three_axes(layer: Layer) -> tuple[Axis, ...]:
    return (Axis(),) * (3 - len(layer.axes)) + layer.axes


def image_view(layer: Layer, view: View) -> View:
    """As [batch, depth, height, width, channels]."""
    view = layer.image(view)
    while view.ndim < 5:
        view = view.with_axis(1)
    return view


def split_channels(view: View, groups: int) -> View:
    """With the last axis as two: the groups, and the channels of each."""
    channels, step = view.shape[-1] // groups, view.strides[-1]
    shape, strides = (*view.shape[:-1], groups, channels), (*view.strides[:-1], channels * step)
    return replace(view, shape=shape, strides=(*strides, step))


def taps_view(layer: Layer, view: View) -> View:
    """Weights as [depth, height, width, a group's inputs, all outputs]."""
    view = layer.weights(view)
    while view.ndim < 5:
        view = view.with_axis(0)
    return view


def weights_view(layer: Layer, view: View) -> View:
    """As [groups, depth, height, width, a group's inputs, a group's outputs]."""
    return split_channels(taps_view(layer, view), layer.groups).transposed((4, 0, 1, 2, 3, 5))


def axis_arguments(axes: Sequence[Axis]) -> Arguments:
    """What `declare_axes` declares."""
    return {
        f"{name}_{field}": getattr(axis, field)
        for name, axis in zip(AXIS_NAMES, axes, strict=True)
        for field in AXIS_FIELDS
    }


def _with_outputs(axis: Axis, outputs: int) -> Axis:
    size = (outputs - 1) * axis.stride - axis.before + axis.span - axis.margins[1]
    return plain(replace(axis, size=size, after=0, outputs=outputs))


@dataclass(frozen=True)
class Forward:
    x: View  # as `image_view` gives it, like the views of `post`
    w: View  # as `weights_view` gives it
    post: Post
    axes: tuple[Axis, ...]  # three; padding may be negative here
    raw: np.dtype[Any]
    settings: Settings
    algorithm: str

    @staticmethod
    def of(problem: Problem[Conv] | Problem[ConvBackwardData]) -> Forward:
        operation, layer, (x, w) = problem.operation, problem.operation.layer, problem.inputs
        return Forward(
            image_view(layer, x),
            weights_view(layer, w),
            problem.post.mapped(partial(image_view, layer)),
            three_axes(layer),
            operation.dtype,
            problem.settings,
            operation.algorithm,
        )

    @property
    def x_type(self) -> Type:
        return stored_type(self.x.dtype)

    @property
    def w_type(self) -> Type:
        return stored_type(self.w.dtype)

    @property
    def summed_type(self) -> Type:
        """For kernels without a dot unit. Floats multiply faster than 32-bit integers."""
        raw = stored_type(self.raw)
        return F32 if raw.is_integer and self.taps * self.group_inputs <= _EXACT_F32_TERMS else raw

    @property
    def batch(self) -> int:
        return self.x.shape[0]

    @property
    def groups(self) -> int:
        return self.w.shape[0]

    @property
    def group_inputs(self) -> int:
        return self.w.shape[4]

    @property
    def group_outputs(self) -> int:
        return self.w.shape[5]

    @property
    def taps(self) -> int:
        return math.prod(axis.kernel for axis in self.axes)

    @property
    def image_outputs(self) -> int:
        """The pixels of one output image."""
        return math.prod(axis.outputs for axis in self.axes)

    @property
    def typical(self) -> Forward:
        """With the image size that stands for its own in the choice of an algorithm. That choice
        decides the bits, so it is made in this way for plain sizes too.

        A short axis stays as it is. The others get a size that image models have, such as 28 or 56.
        """
        long = [axis.outputs for axis in self.axes if axis.outputs >= _LONG_AXIS]
        if len(long) > 1:
            side = 28 << sum(math.prod(long) >= pixels for pixels in (2048, 8192))
        else:
            side = bucket(least(sum(long), 1024)) * 7 // 4

        def typical(axis: Axis) -> Axis:
            if axis.outputs < _SHORT_AXIS:
                return plain(axis)
            return _with_outputs(axis, side if axis.outputs >= _LONG_AXIS else 20)

        return replace(self, axes=tuple(map(typical, self.axes)))

    @property
    def is_empty_sum(self) -> bool:
        return self.x.size == 0 or self.w.size == 0
