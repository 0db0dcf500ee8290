"""ONNX Runtime's operators on block-quantised weights. Constant ones are packed at load.

The attribute `unpacked` is ours. It says that codes and zero points have an element each.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np

from lanewise.base.errors import ArgumentError, DTypeError, ShapeError, UnsupportedError
from lanewise.base.integers import ceil_div
from lanewise.graph.dtypes import FLOAT32, INT64, is_float
from lanewise.onnx.operators.table import operator
from lanewise.onnx.values import Value, as_constant, axis_of, filled, one_of
from lanewise.ops.matmul import matmul
from lanewise.ops.quantized import quantized
from lanewise.ops.take import take
from lanewise.ops.tensor import Tensor
from lanewise.ops.widening import narrowed
from lanewise.runtime.memory.views import Shape
from lanewise.targets.options import options

MATMUL, GATHER = "com.microsoft.MatMulNBits", "com.microsoft.GatherBlockQuantized"
_INT8_ACCURACY = 4


def spread(data: Value, bits: int) -> Value:
    """The codes in the bytes along the last axis, from the low bits up."""
    if data.dtype != np.uint8:
        raise DTypeError(f"packed codes are {data.dtype}; expected uint8")
    if one_of(bits, "bits", 2, 4, 8) == 8:
        return data
    if bits == 4 and type(data) is not Tensor:  # many times faster
        words = data.astype("<u2", order="C")
        return ((words | words << 4) & 0x0F0F).astype("<u2", copy=False).view(np.uint8)
    codes = data[..., None] >> np.arange(0, 8, bits, dtype=np.uint8) & (1 << bits) - 1
    return codes.reshape(*data.shape[:-1], data.shape[-1] * 8 // bits)


def _shaped(value: Value, name: str, shape: Shape) -> Value:
    if value.size != math.prod(shape):
        raise ShapeError(f"{name} has the shape {value.shape}; expected {shape}")
    return value.reshape(shape)


def _operand(codes: Value, scale: Value, zero_point: Any, block: int, offset: Value = None) -> Any:
    """Arrays are packed, in 4 bits if they fit."""
    if type(codes) is Tensor:
        return quantized(codes, scale, zero_point, block=block, offset=offset)
    low = -8 if codes.dtype.kind == "i" else 0
    parts = codes, np.asarray(zero_point)
    fits = all(low <= x.min(initial=0) and x.max(initial=0) < low + 16 for x in parts)
    bits = 4 if fits else 8
    return quantized(as_constant(codes), scale, zero_point, block=block, bits=bits, offset=offset)


def _checked_block(block_size: int) -> int:
    if block_size < 1:
        raise ArgumentError(f"block_size is {block_size}; expected a positive number")
    return block_size


def matrix_parts(
    b: Value, scales: Value, zero_points: Value, attributes: dict[str, Any]
) -> tuple[Value, Value, Value]:
    """MatMulNBits's codes, scales and zero points, each with a row for each column."""
    depth, columns, bits = attributes["K"], attributes["N"], attributes.get("bits", 4)
    if attributes.get("weight_prepacked"):
        raise UnsupportedError("weight_prepacked is set; expected weights in the plain layout")
    block = _checked_block(attributes["block_size"])
    blocks = ceil_div(depth, block)
    scales = _shaped(scales, "scales", (columns, blocks))
    if not attributes.get("unpacked"):
        b = spread(_shaped(b, "B", (columns, blocks * block * bits // 8)), bits)[:, :depth]
        if zero_points is not None and not is_float(zero_points.dtype):
            packed = _shaped(zero_points, "zero_points", (columns, ceil_div(blocks * bits, 8)))
            zero_points = spread(packed, bits)[:, :blocks]
    if zero_points is None:
        default = 0 if attributes.get("unpacked") else 1 << bits - 1
        zero_points = np.broadcast_to(np.array(default, b.dtype), scales.shape)
    return b, scales, _shaped(zero_points, "zero_points", scales.shape)


def matrix(codes: Value, scales: Value, zero_points: Value, block: int) -> Any:
    """The right operand that `matrix_parts` stand for."""
    if not is_float(zero_points.dtype):
        return _operand(codes, scales, zero_points, block).T
    offset = -zero_points.astype(FLOAT32) * scales.astype(FLOAT32)
    return _operand(codes, scales, 0, block, offset).T


def product_with(weights: Any, accuracy_level: int) -> Callable[..., Value]:
    return partial(_product, weights, accuracy_level)  # unlike a closure, it can be pickled


def _product(weights: Any, accuracy_level: int, a: Value, bias: Value = None, /) -> Value:
    with options(precision="low") if accuracy_level == _INT8_ACCURACY else nullcontext():
        return narrowed(matmul(a, weights, bias=bias, dtype=FLOAT32), a.dtype)


@operator(MATMUL)
def block_product(
    a: Value,
    b: Value,
    scales: Value,
    zero_points: Value = None,
    g_idx: Value = None,
    bias: Value = None,
    /,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
    unpacked: bool = False,
) -> Value:
    if not b.size:  # a projection that is left out
        zeros = filled(0, a.dtype, (*a.shape[:-1], N))
        return zeros if bias is None else bias + zeros
    attributes = {"K": K, "N": N, "block_size": block_size, "bits": bits}
    attributes |= {"weight_prepacked": weight_prepacked, "unpacked": unpacked}
    codes, scales, zero_points = matrix_parts(b, scales, zero_points, attributes)
    if g_idx is not None:  # each step of the sum names its block
        scales, zero_points = (take(x, g_idx[:K], 1) for x in (scales, zero_points))
    weights = matrix(codes, scales, zero_points, block_size if g_idx is None else 1)
    return product_with(weights, accuracy_level)(a, bias)


def table(data: Value, scales: Value, zero_points: Value, attributes: dict[str, Any]) -> Any:
    """What GatherBlockQuantized reads, with the axis of its blocks and its last one exchanged."""
    axis, bits = axis_of(attributes.get("quantize_axis", 1), data.ndim), attributes.get("bits", 4)
    block, default = _checked_block(attributes.get("block_size", 128)), 0
    if not attributes.get("unpacked"):
        data, default = spread(data, bits), 1 << bits - 1
        if zero_points is not None:
            zero_points = spread(zero_points, bits)[..., : scales.shape[-1]]
    shape = (*data.shape[:axis], ceil_div(data.shape[axis], block), *data.shape[axis + 1 :])
    scales = _shaped(scales, "scales", shape).swapaxes(axis, -1)
    if zero_points is not None:
        zero_points = _shaped(zero_points, "zero_points", shape).swapaxes(axis, -1)
    return _operand(
        data.swapaxes(axis, -1), scales, default if zero_points is None else zero_points, block
    )


def gather_from(weights: Any, dtype: Any, attributes: dict[str, Any]) -> Callable[..., Value]:
    """`weights` is a `table`. Unlike in Gather, an index that is out of range gives zeros."""
    rank = weights.ndim
    axis = axis_of(attributes.get("gather_axis", 0), rank)
    blocked = axis_of(attributes.get("quantize_axis", 1), rank)
    order = [{blocked: rank - 1, rank - 1: blocked}.get(each, each) for each in range(rank)]
    return partial(_gather, weights, dtype, attributes, axis, order)


def _gather(
    weights: Any,
    dtype: Any,
    attributes: dict[str, Any],
    axis: int,
    order: list[int],
    indices: Value,
    /,
) -> Value:
    rank = weights.ndim
    flat, size = indices.reshape(-1).astype(INT64), weights.shape[order[axis]]
    is_inside = (flat >= -size) & (flat < size)
    if attributes.get("checks_indices"):
        entries = take(weights, flat, order[axis]).transpose(order)
    else:
        entries = take(weights, np.where(is_inside, flat, 0), order[axis]).transpose(order)
        entries = np.where(is_inside.reshape(-1, *[1] * (rank - 1 - axis)), entries, 0)
    shape = (*entries.shape[:axis], *indices.shape, *entries.shape[axis + 1 :])
    return narrowed(entries, dtype).reshape(shape)


@operator(GATHER)
def block_gather(
    data: Value,
    indices: Value,
    scales: Value,
    zero_points: Value = None,
    /,
    *,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    block_size: int = 128,
    bits: int = 4,
    unpacked: bool = False,
    checks_indices: bool = False,  # ours too, where it stands for a Gather
) -> Value:
    attributes = {"gather_axis": gather_axis, "quantize_axis": quantize_axis, "bits": bits}
    attributes |= {"block_size": block_size, "unpacked": unpacked, "checks_indices": checks_indices}
    weights = table(data, scales, zero_points, attributes)
    return gather_from(weights, scales.dtype, attributes)(indices)
