"""Convolutions. Their results are channels-last in memory, under ONNX's order of axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lanewise.base.errors import ShapeError
from lanewise.onnx.operators.table import operator
from lanewise.onnx.values import Value, one_of
from lanewise.ops.axes import on_axis
from lanewise.ops.conv import Convolution, convolution_product
from lanewise.ops.conv_checks import checked_layer
from lanewise.ops.products import Factor
from lanewise.ops.tensor import Tensor
from lanewise.ops.transposed_conv import transposed_conv
from lanewise.ops.widening import narrowed

Margins = list[tuple[int, int]]


def per_axis(values: Sequence[int] | None, default: int, rank: int, name: str) -> Sequence[int]:
    if values is not None and len(values) != rank:
        raise ShapeError(f"{name} is {values}; expected {rank} integers")
    return (default,) * rank if values is None else values


def spans_of(kernel: Sequence[int], dilations: Sequence[int] | None) -> list[int]:
    gaps = per_axis(dilations, 1, len(kernel), "dilations")
    return [(taps - 1) * gap + 1 for taps, gap in zip(kernel, gaps, strict=True)]


def _given_margins(pads: Sequence[int] | None, rank: int) -> Margins:
    amounts = per_axis(pads, 0, 2 * rank, "pads")
    return list(zip(amounts[:rank], amounts[rank:], strict=True))


def _split_in_two(totals: Sequence[int], odd_one_after: bool) -> Margins:
    return [(n // 2, n - n // 2) if odd_one_after else (n - n // 2, n // 2) for n in totals]


def _is_same(auto_pad: str) -> bool:
    return "SAME" in one_of(auto_pad, "auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


def margins(
    x: Value, spans: Sequence[int], strides: Sequence[int] | None, pads: Any, auto_pad: str
) -> Margins:
    if len(spans) != x.ndim - 2:
        raise ShapeError(f"X has the shape {x.shape}; expected {len(spans)} spatial axes")
    if not _is_same(auto_pad):
        return _given_margins(None if auto_pad == "VALID" else pads, len(spans))
    axes = zip(x.shape[2:], spans, per_axis(strides, 1, len(spans), "strides"), strict=True)
    totals = [max(span - 1 - (size - 1) % stride, 0) for size, span, stride in axes]
    return _split_in_two(totals, auto_pad == "SAME_UPPER")


def convolved(
    image: Factor,
    weights: Factor,
    auto_pad: str,
    dilations: Any,
    group: int,
    pads: Any,
    strides: Any,
) -> Value:
    """The convolution without its bias, in the type that it is summed in."""
    padding = margins(image.values, spans_of(weights.shape[2:], dilations), strides, pads, auto_pad)
    geometry = strides or 1, padding, dilations or 1, group, "channels_first"
    layer = checked_layer(image.shape, weights.shape, *geometry)
    return convolution_product(Convolution(layer, stores_channels_last=True), image, weights)


def with_bias(y: Value, bias: Value) -> Value:
    if bias is not None and bias.shape != y.shape[1:2]:
        raise ShapeError(f"B has the shape {bias.shape}; expected {y.shape[1:2]}")
    return y if bias is None else y + on_axis(bias, 1, y.ndim)


@operator("Conv")
def conv(
    x: Tensor,
    w: Tensor,
    bias: Value = None,
    /,
    *,
    auto_pad: str = "NOTSET",
    dilations: Any = None,
    group: int = 1,
    kernel_shape: Any = None,
    pads: Any = None,
    strides: Any = None,
) -> Value:
    y = convolved(Factor.of(x, "X"), Factor.of(w, "W"), auto_pad, dilations, group, pads, strides)
    return narrowed(with_bias(y, bias), x.dtype)


@operator("ConvTranspose")
def conv_transpose(
    x: Tensor,
    w: Tensor,
    bias: Value = None,
    /,
    *,
    auto_pad: str = "NOTSET",
    dilations: Any = None,
    group: int = 1,
    kernel_shape: Any = None,
    output_padding: Any = None,
    output_shape: Any = None,
    pads: Any = None,
    strides: Any = None,
) -> Value:
    rank = x.ndim - 2
    strides = per_axis(strides, 1, rank, "strides")
    extras = per_axis(output_padding, 0, rank, "output_padding")
    axes = list(zip(x.shape[2:], strides, spans_of(w.shape[2:], dilations), strict=True))
    reached = [(size - 1) * stride + span for size, stride, span in axes]
    crops = _given_margins(None if auto_pad == "VALID" else pads, rank)
    if output_shape is not None or _is_same(auto_pad):
        sizes = output_shape[-rank:] if output_shape else [n * stride for n, stride, _ in axes]
        totals = [full + extra - n for full, extra, n in zip(reached, extras, sizes, strict=True)]
        halves = _split_in_two(totals, auto_pad == "SAME_UPPER")
        crops = [(0, n) if n < 0 else pair for n, pair in zip(totals, halves, strict=True)]
    crops = [(before, after - extra) for (before, after), extra in zip(crops, extras, strict=True)]
    y = transposed_conv(x, w, strides, crops, per_axis(dilations, 1, rank, "dilations"), group)
    return narrowed(with_bias(y, bias), x.dtype)
