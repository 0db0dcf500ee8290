"""Matmul and convolution in one form: a batch of products of two windowed arrays."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from lanewise.base.frozen import dataclass
from lanewise.graph.convolution import Conv, ConvBackwardWeights
from lanewise.graph.geometry import Axis
from lanewise.graph.records import Matmul
from lanewise.kernels.gpu.line_layout import without_axis
from lanewise.kernels.post import Post
from lanewise.kernels.problem import Declined, Problem
from lanewise.runtime.memory.views import View, collapse

_LONG_SUM, _FEW_RESULTS = 2048, 1 << 18


@dataclass(frozen=True)
class Side:
    """`view` is [*batch, outer, *pixels, channel], with a pixel axis for each of `axes`."""

    view: View
    axes: tuple[Axis, ...] = ()
    sums_windows: bool = False  # as a WindowedOperand

    @property
    def extent(self) -> int:
        """The rows or columns that it gives the result."""
        return self.taps * self.channels if self.sums_windows else self.windows

    @property
    def windows(self) -> int:
        outer = self.view.shape[-2 - len(self.axes)]
        return outer * math.prod(axis.outputs for axis in self.axes)

    @property
    def channels(self) -> int:
        return self.view.shape[-1]

    @property
    def taps(self) -> int:
        return math.prod(axis.kernel for axis in self.axes)

    @property
    def is_deep(self) -> bool:
        """Whether memory runs along the summed axis."""
        sizes, strides = self.view.shape[-2:], self.view.strides[-2:]
        outer, depth = (
            abs(s) if n > 1 and s else math.inf for n, s in zip(sizes, strides, strict=True)
        )
        return depth <= outer

    def as_matrix(self) -> Side:
        """Weights without their window, where taps and channels lie as one axis."""
        shape = (*self.view.shape[: -1 - len(self.axes)], self.taps * self.channels)
        merged = self.view.reshaped(shape)
        return self if merged is None else Side(merged)

    def as_pixels(self) -> Side:
        """An image without its window, where that is one pixel and they lie as one axis."""
        if any((a.kernel, a.stride, a.before, a.outputs) != (1, 1, 0, a.size) for a in self.axes):
            return self
        batch = self.view.shape[: -2 - len(self.axes)]
        merged = self.view.reshaped((*batch, self.windows, self.channels))
        if merged is None:
            return self
        return Side(_swapped(merged) if self.sums_windows else merged)


@dataclass(frozen=True)
class WindowedProblem:
    """The Post's views are [*batch, *rows, columns]."""

    left: Side
    right: Side
    post: Post
    batch_rank: int
    accumulator: np.dtype[np.generic]
    may_split: bool = False  # whether work-groups may share a sum, whose order then varies by shape


def _with_batch(
    left: Side, right: Side, post: Post, rank: int, problem: Problem[Any]
) -> WindowedProblem:
    first, second, *others = collapse([left.view, right.view, *post.views], 0, rank)
    rank -= left.view.ndim - first.ndim
    others = collapse(others, rank, others[0].ndim - 1)
    if others[0].ndim == rank + 1:
        others = [view.with_axis(rank) for view in others]
    sides = replace(left, view=first), replace(right, view=second)
    return WindowedProblem(*sides, post.with_views(others), rank, problem.operation.dtype)


def matmul_form(problem: Problem[Matmul]) -> WindowedProblem:
    (a, b), post = problem.inputs, problem.post
    rank = a.ndim - 2
    b = _swapped(b)
    # Batch axes that share the right operand are more rows, where the left one's memory allows.
    while rank and (b.strides[rank - 1] == 0 or b.shape[rank - 1] == 1):
        merged = a.reshaped((*a.shape[: rank - 1], a.shape[rank - 1] * a.shape[rank], a.shape[-1]))
        if merged is None:
            break
        rank -= 1
        a, b = merged, without_axis(b, rank)
    form = _with_batch(Side(a), Side(b), post, rank, problem)
    is_gradient = not form.left.is_deep and not form.right.is_deep
    is_thin = a.shape[-1] >= _LONG_SUM and post.outputs[0].size <= _FEW_RESULTS
    # With constant weights, a row's bits must not depend on the batch.
    has_constant = a.is_constant or b.is_constant
    return replace(form, may_split=(is_gradient or is_thin) and not has_constant)


def conv_form(problem: Problem[Conv]) -> WindowedProblem | Declined:
    if problem.operation.algorithm == "winograd":
        return Declined("GPU targets have no Winograd convolution")
    layer = problem.operation.layer
    x, w = layer.image(problem.inputs[0]), layer.weights(problem.inputs[1])
    x, w = _grouped(x, layer.groups), _grouped(w, layer.groups)
    w = w.transposed([0, w.ndim - 1, *range(1, w.ndim - 1)])
    post = problem.post.mapped(lambda view: _grouped(layer.image(view), layer.groups))
    whole = tuple(Axis(size=axis.kernel, kernel=axis.kernel) for axis in layer.axes)
    return _with_batch(Side(x, layer.axes).as_pixels(), Side(w, whole), post, 1, problem)


def weights_gradient_form(problem: Problem[ConvBackwardWeights]) -> WindowedProblem | Declined:
    """The pixels of `dy` must lie as one axis."""
    if problem.operation.algorithm == "winograd":
        return Declined("GPU targets have no Winograd convolution")
    layer = problem.operation.layer
    x, dy = (_grouped(layer.image(view), layer.groups) for view in problem.inputs)
    left = Side(x, layer.axes, sums_windows=True)
    pixels = dy.reshaped((layer.groups, left.windows, dy.shape[-1]))
    assert pixels is not None
    post = problem.post.mapped(lambda view: _grouped(layer.weights(view), layer.groups))
    form = _with_batch(left.as_pixels(), Side(_swapped(pixels)), post, 1, problem)
    return replace(form, may_split=True)


def _swapped(view: View) -> View:
    return view.transposed([*range(view.ndim - 2), view.ndim - 1, view.ndim - 2])


def _grouped(view: View, groups: int) -> View:
    """[..., groups * channels] as [groups, ..., channels]."""
    channels = view.shape[-1] // groups
    shape = (groups, *view.shape[:-1], channels)
    return replace(view, shape=shape, strides=(channels * view.strides[-1], *view.strides))
