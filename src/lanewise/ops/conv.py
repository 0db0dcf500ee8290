"""`lanewise.conv` and its two gradients."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lanewise.base.errors import ShapeError, UnsupportedError
from lanewise.base.frozen import dataclass
from lanewise.base.sizes import has_sizes
from lanewise.graph import shaping
from lanewise.graph.convolution import Conv, ConvBackwardData, ConvBackwardWeights, Layer
from lanewise.graph.dtypes import INT32
from lanewise.graph.geometry import Axis
from lanewise.ops import rules
from lanewise.ops.conv_checks import (
    check_gradient_shape,
    checked_algorithm,
    checked_layer,
    checked_shape,
)
from lanewise.ops.products import (
    Contraction,
    Factor,
    accumulator_dtype,
    dequantized_product,
    finished,
    natural_dtype,
    ones,
)
from lanewise.ops.public import operation
from lanewise.ops.rules import apply
from lanewise.ops.tensor import Tensor, as_tensor
from lanewise.runtime.memory.views import Shape
from lanewise.targets.options import current_options

__all__ = ["conv", "conv_backward_data", "conv_backward_weights"]

_MOST_MARGIN, _LEAST_PADDED_PIXELS = 8, 2048


@dataclass(frozen=True)
class Convolution(Contraction):
    """The totals count only taps inside the image, so padding stands for the zero point."""

    layer: Layer
    algorithm: str = "auto"
    stores_channels_last: bool = False

    def multiply(self, a: Tensor, b: Tensor) -> Tensor:
        options = self.layer, self.algorithm, self.stores_channels_last, current_options().precision
        return apply(Conv(self.layer.y_shape, accumulator_dtype(a, b), *options), a, b)

    def left_totals(self, a: Tensor) -> Tensor:
        layer = self.layer if self.layer.groups > 1 else replace(self.layer, out_channels=1)
        return Convolution(layer, "direct").multiply(a, ones(layer.w_shape, beside=a))

    def right_totals(self, b: Tensor) -> Tensor:
        """With channels last in memory, as the kernels' epilogues read fastest."""
        layer, first = (
            replace(self._varying_part(), channels_first=False),
            self.layer.channels_first,
        )
        spatial = range(2, b.ndim)
        w = b.transpose(*spatial, 1, 0) if first else b
        totals = Convolution(layer, "direct").multiply(_image_of_ones(layer, beside=w), w)
        return totals.transpose(0, b.ndim - 1, *(axis - 1 for axis in spatial)) if first else totals

    def terms(self) -> Tensor:
        depth = self.layer.in_channels // self.layer.groups
        layer = replace(self._varying_part(), in_channels=depth, out_channels=1, groups=1)
        w = as_tensor(np.ones(layer.w_shape, np.int8), "ones")
        return Convolution(layer).multiply(_image_of_ones(layer, beside=w), w)

    def from_right(self, parameter: Tensor) -> Tensor:
        return _along_channels(parameter, self.layer)

    def _varying_part(self) -> Layer:
        """On an image of ones, outputs differ only along the axes that have padding."""
        axes = (a if a.reads_padding else Axis(a.kernel, a.kernel) for a in self.layer.axes)
        return replace(self.layer, batch=1, axes=tuple(axes))


@dataclass(frozen=True)
class TransposedConvolution(Contraction):
    """The totals count only the taps that reach each pixel."""

    layer: Layer
    algorithm: str = "direct"

    def multiply(self, a: Tensor, b: Tensor) -> Tensor:
        layer, dtype = self.layer, accumulator_dtype(a, b)
        return apply(ConvBackwardData(layer.x_shape, dtype, layer, self.algorithm), a, b)

    def left_totals(self, a: Tensor) -> Tensor:
        layer = self.layer if self.layer.groups > 1 else replace(self.layer, in_channels=1)
        return TransposedConvolution(layer).multiply(a, ones(layer.w_shape, beside=a))

    def right_totals(self, b: Tensor) -> Tensor:
        layer = replace(self.layer, batch=1)
        pixel = _along_channels(ones((layer.out_channels,), beside=b), layer)
        image = Tensor(shaping.broadcast(pixel.node, layer.y_shape))
        return TransposedConvolution(layer).multiply(image, b)

    def terms(self) -> Tensor:
        depth = self.layer.out_channels // self.layer.groups
        layer = replace(self.layer, in_channels=1, out_channels=depth, groups=1)
        w = as_tensor(np.ones(layer.w_shape, np.int8), "ones")
        return TransposedConvolution(layer).right_totals(w)

    def from_right(self, parameter: Tensor) -> Tensor:
        layer = self.layer
        if parameter.size > 1:
            by_group = (
                parameter.reshape(parameter.shape[:2])
                if layer.channels_first
                else parameter.reshape(parameter.shape[-2:]).T
            )
            shape = layer.groups, layer.in_channels // layer.groups
            parameter = Tensor(shaping.broadcast(by_group.node, shape))
        return _along_channels(parameter, layer)

    def summed_weight_axes(self) -> list[int]:
        """The axis of `dy`'s channels is not summed where each group has only one of them."""
        rank, first = len(self.layer.w_shape), self.layer.channels_first
        taps = list(range(2, rank) if first else range(rank - 2))
        is_summed = self.layer.out_channels != self.layer.groups
        return [*taps, 0 if first else rank - 1] if is_summed else taps


def convolution_product(contraction: Convolution, image: Factor, weights: Factor) -> Tensor:
    """`dequantized_product`. With a zero point and padding, each output has a correction of its
    own, so a large image is padded with its zero point instead: its producer writes it in place."""
    layer, zero_point = contraction.layer, image.zero_point
    is_pixel = zero_point is not None and zero_point.dtype == image.values.dtype
    if zero_point is None or not is_pixel or zero_point.size != 1 or not _pads_cheaply(layer):
        return dequantized_product(contraction, image, weights)
    widths = [(0, 0), *((axis.before, axis.after) for axis in layer.axes)]
    widths.insert(1 if layer.channels_first else len(widths), (0, 0))
    pad: Any = np.pad
    padded = pad(image.values, widths, constant_values=zero_point.reshape(()))
    axes = (replace(a, size=a.before + a.size + a.after, before=0, after=0) for a in layer.axes)
    contraction = replace(contraction, layer=replace(layer, axes=tuple(axes)))
    return dequantized_product(contraction, replace(image, values=padded), weights)


def _pads_cheaply(layer: Layer) -> bool:
    """At run-time sizes the corrections would take a second convolution on each call."""
    margins = [margin for axis in layer.axes for margin in (axis.before, axis.after)]
    if has_sizes(margins) or not 0 < max(margins) <= _MOST_MARGIN:
        return False
    sizes = [axis.outputs for axis in layer.axes]
    return has_sizes(sizes) or math.prod(sizes) >= _LEAST_PADDED_PIXELS


def _image_of_ones(layer: Layer, beside: Tensor) -> Tensor:
    pixel = _along_channels(ones((layer.in_channels,), beside), layer)
    return Tensor(shaping.broadcast(pixel.node, layer.x_shape))


def _along_channels(values: Tensor, layer: Layer) -> Tensor:
    """One value for each channel, shaped to broadcast against an image."""
    spatial = (1,) * len(layer.axes)
    shape = (1, values.size, *spatial) if layer.channels_first else (1, *spatial, values.size)
    return values.reshape(shape)


def _checked_bias(bias: Any, channels: int, layer: Layer) -> Tensor | None:
    if bias is None:
        return None
    values = as_tensor(bias, "bias")
    if values.shape != (channels,):
        raise ShapeError(
            f"bias has shape {values.shape}; expected {(channels,)}, a value for each channel of "
            "the result"
        )
    return _along_channels(values, layer)


def _plain_factor(operand: Any, name: str) -> Factor:
    factor = Factor.of(operand, name)
    if factor.scale is not None:
        raise UnsupportedError(
            f"{name} is quantized; expected an array, as the weights' gradient takes no scales"
        )
    return factor


@operation
def conv(
    x: Any,
    w: Any,
    *,
    bias: Any = None,
    stride: int | Sequence[int] = 1,
    padding: Any = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    layout: str = "channels_last",
    algorithm: str = "auto",
    post: Callable[..., Any] | None = None,
    post_args: Sequence[Any] = (),
    dtype: Any = None,
) -> Any:
    """`post(cross-correlation of x with w + bias, *post_args)`, in one to three dimensions.

    `channels_last` takes `x[N, *spatial, C]` and `w[*kernel, C/groups, O]`; `channels_first` takes
    `x[N, C, *spatial]` and `w[O, C/groups, *kernel]`. `padding` is "same", "valid", an integer, or
    for each spatial axis an integer or `(before, after)`. `algorithm` is "auto", "direct" or
    "winograd". Weights that do not change are faster as a `constant`.

    `stride` and `dilation` are an int, or one for each spatial axis; a dilation of 1 is dense.
    "same" gives ceil(size / stride) outputs, with the odd pixel after. "winograd" raises where it
    does not apply. `bias` has an entry for each output channel.

    >>> x = np.arange(4.0).reshape(1, 4, 1)  # one signal of four samples, with one channel
    >>> lw.conv(x, np.ones((3, 1, 1)), padding=1).ravel()
    array([1., 3., 6., 5.])
    """
    image, weights = Factor.of(x, "x"), Factor.of(w, "w")
    layer = checked_layer(image.shape, weights.shape, stride, padding, dilation, groups, layout)
    rank = len(image.shape)
    image.check_summed_axes(range(1, rank))
    weights.check_summed_axes(range(1, rank) if layer.channels_first else range(rank - 1))
    sums_floats = accumulator_dtype(image.values, weights.values) != INT32
    contraction = Convolution(layer, checked_algorithm(algorithm, layer, sums_floats))
    return finished(
        convolution_product(contraction, image, weights),
        natural_dtype(image, weights),
        bias=_checked_bias(bias, layer.out_channels, layer),
        post=post,
        post_args=post_args,
        dtype=dtype,
    )


@rules.gradient(Conv)
def _gradient(node: Conv, g: Tensor, y: Tensor, x: Tensor, w: Tensor) -> Any:
    return _to_image(node, g, w), _to_weights(node, x, g)


@rules.gradient(ConvBackwardData)
def _transposed_gradient(node: ConvBackwardData, g: Tensor, y: Any, dy: Tensor, w: Tensor) -> Any:
    return _to_result(node, g, w), _to_weights(node, g, dy)


@rules.gradient(ConvBackwardWeights)
def _weights_gradient(node: ConvBackwardWeights, g: Tensor, y: Any, x: Tensor, dy: Tensor) -> Any:
    return _to_image(node, dy, g), _to_result(node, x, g)


def _to_result(node: Any, x: Tensor, w: Tensor) -> Tensor:
    layer = node.layer
    return apply(Conv(layer.y_shape, accumulator_dtype(x, w), layer, _algorithm(node)), x, w)


def _to_image(node: Any, dy: Tensor, w: Tensor) -> Tensor:
    layer, dtype = node.layer, accumulator_dtype(dy, w)
    return apply(ConvBackwardData(layer.x_shape, dtype, layer, _algorithm(node)), dy, w)


def _to_weights(node: Any, x: Tensor, dy: Tensor) -> Tensor:
    layer, dtype = node.layer, accumulator_dtype(x, dy)
    return apply(ConvBackwardWeights(layer.w_shape, dtype, layer, _algorithm(node)), x, dy)


def _algorithm(node: Any) -> str:
    """Whoever asked for direct sums gets them in the gradients too."""
    return "direct" if node.algorithm == "direct" else "auto"


@operation
def conv_backward_data(
    dy: Any,
    w: Any,
    x_shape: Shape,
    *,
    bias: Any = None,
    stride: int | Sequence[int] = 1,
    padding: Any = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    layout: str = "channels_last",
    algorithm: str = "auto",
    post: Callable[..., Any] | None = None,
    post_args: Sequence[Any] = (),
    dtype: Any = None,
) -> Any:
    """The gradient of `conv(x, w)` with respect to an `x` of shape `x_shape`, given that of its
    result. The options are `conv`'s.

    This is also the transposed convolution, for which `bias` has a value for each channel of `x`,
    and both operands may be `quantized`.

    >>> dy = np.array([1.0, 2.0]).reshape(1, 2, 1)
    >>> lw.conv_backward_data(dy, np.ones((2, 1, 1)), (1, 4, 1), stride=2).ravel()
    array([1., 1., 2., 2.])
    """
    gradient, weights = Factor.of(dy, "dy"), Factor.of(w, "w")
    x_shape = checked_shape(x_shape, "x_shape")
    layer = checked_layer(x_shape, weights.shape, stride, padding, dilation, groups, layout)
    check_gradient_shape(gradient.shape, layer)
    sums_floats = accumulator_dtype(gradient.values, weights.values) != INT32
    contraction = TransposedConvolution(layer, checked_algorithm(algorithm, layer, sums_floats))
    gradient.check_summed_axes(range(1, len(x_shape)))
    weights.check_summed_axes(contraction.summed_weight_axes())
    return finished(
        dequantized_product(contraction, gradient, weights),
        natural_dtype(gradient, weights),
        bias=_checked_bias(bias, layer.in_channels, layer),
        post=post,
        post_args=post_args,
        dtype=dtype,
    )


@operation
def conv_backward_weights(
    x: Any,
    dy: Any,
    w_shape: Shape,
    *,
    stride: int | Sequence[int] = 1,
    padding: Any = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    layout: str = "channels_last",
    algorithm: str = "auto",
    dtype: Any = None,
) -> Any:
    """The gradient of `conv(x, w)` with respect to a `w` of shape `w_shape`, given that of its
    result. The options are `conv`'s. The gradient of the bias is a `sum` of `dy`.

    >>> x = np.arange(4.0).reshape(1, 4, 1)  # one signal of four samples, with one channel
    >>> lw.conv_backward_weights(x, np.ones((1, 3, 1)), (2, 1, 1)).ravel()
    array([3., 6.])
    """
    image, gradient = _plain_factor(x, "x"), _plain_factor(dy, "dy")
    w_shape = checked_shape(w_shape, "w_shape")
    layer = checked_layer(image.shape, w_shape, stride, padding, dilation, groups, layout)
    check_gradient_shape(gradient.shape, layer)
    raw = accumulator_dtype(image.values, gradient.values)
    algorithm = checked_algorithm(algorithm, layer, raw != INT32)
    node = ConvBackwardWeights(w_shape, raw, layer, algorithm)
    product = apply(node, image.values, gradient.values)
    return finished(product, natural_dtype(image, gradient), dtype=dtype)
