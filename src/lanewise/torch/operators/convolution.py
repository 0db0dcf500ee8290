"""Convolutions. Their results are channels-last in memory, under PyTorch's order of axes."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.graph.dtypes import computed_in
from lanewise.ops import reduce
from lanewise.ops.axes import on_axis
from lanewise.ops.conv import Convolution, conv_backward_data, conv_backward_weights
from lanewise.ops.conv_checks import checked_layer
from lanewise.ops.transposed_conv import transposed_conv
from lanewise.ops.widening import widened
from lanewise.torch.operators.table import operator
from lanewise.torch.operators.values import Value, for_each_axis, lacks_floats, only_wanted


def _convolved(x: Value, w: Value, stride: Any, padding: Any, dilation: Any, groups: int) -> Value:
    layer = checked_layer(x.shape, w.shape, stride, padding, dilation, groups, "channels_first")
    return Convolution(layer, stores_channels_last=True).multiply(x, w)


@operator("convolution", unless=lambda x, w, *_: lacks_floats(x, w) or x.ndim != w.ndim)
def _convolution(x: Value, w: Value, bias: Value, *options: Any) -> Value:
    stride, padding, dilation, is_transposed, extra, groups = _for_axes(x, *options)
    if is_transposed:
        crops = [(before, before - more) for before, more in zip(padding, extra, strict=True)]
        y = transposed_conv(x, w, stride, crops, dilation, groups)
    else:
        y = _convolved(x, w, stride, padding, dilation, groups)
    return y if bias is None else y + on_axis(widened(bias), 1, y.ndim)


def _for_axes(x: Value, *options: Any) -> list[Any]:
    is_list = [isinstance(each, tuple | list) for each in options]
    pairs = zip(options, is_list, strict=True)
    return [for_each_axis(each, x.ndim - 2) if listed else each for each, listed in pairs]


@operator("convolution_backward", unless=lambda g, x, w, *_: lacks_floats(g, x, w))
def _convolution_backward(g: Value, x: Value, w: Value, bias_shape: Any, *options: Any) -> Value:
    stride, padding, dilation, is_transposed, extra, groups = _for_axes(x, *options[:-1])
    dtype, wanted = computed_in(x.dtype), options[-1]
    by_bias = reduce.sum(g, (0, *range(2, g.ndim)), dtype=dtype)
    if is_transposed:
        # What was added at the end takes the place of padding, and no tap reads the rest of it.
        ends = [before - more for before, more in zip(padding, extra, strict=True)]
        image, result = g[(..., *[slice(end if end < 0 else None) for end in ends])], x
        padding = [(before, max(end, 0)) for before, end in zip(padding, ends, strict=True)]
        by_x = _convolved(image, w, stride, padding, dilation, groups)
    else:
        image, result, by_x = x, g, _by_image(g, w, x, stride, padding, dilation, groups)
    geometry = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    by_w = conv_backward_weights(
        image, result, w.shape, layout="channels_first", dtype=dtype, **geometry
    )
    return only_wanted((by_x, by_w, by_bias), wanted)


def _by_image(
    g: Value, w: Value, x: Value, stride: Any, padding: Any, dilation: Any, groups: int
) -> Value:
    y = conv_backward_data(
        np.moveaxis(g, 1, -1),
        w.transpose(*range(2, w.ndim), 1, 0),
        (x.shape[0], *x.shape[2:], x.shape[1]),
        stride=stride,
        padding=padding,
        dilation=dilation,
        groups=groups,
        dtype=computed_in(x.dtype),
    )
    return np.moveaxis(y, -1, 1)
