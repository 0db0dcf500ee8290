"""Pack and Unpack: small codes, as a stream of bits along an axis."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lanewise.base.errors import ArgumentError, DTypeError, ShapeError
from lanewise.onnx.element_types import dtype_of
from lanewise.onnx.operators.table import operator
from lanewise.onnx.values import Value, axis_of, integers, traced


def _format(bits: Any, radix: Any, group_size: Any) -> tuple[int, int, int]:
    """The radix, the codes in a group, and a group's bits."""
    if bits in range(1, 9) and radix is None and group_size is None:
        return 1 << bits, 1, bits
    is_grouped = bits is None and radix in range(2, 257) and group_size in range(1, 63)
    if not is_grouped or radix**group_size >= 1 << 63:
        raise ArgumentError("expected bits of 1 to 8, or a radix and group_size that fit 63 bits")
    return radix, group_size, (radix**group_size - 1).bit_length()


def _word_bits(dtype: Any) -> int:
    if dtype not in (np.uint8, np.uint32):
        raise DTypeError(f"the words are {dtype}; expected uint8 or uint32")
    return 8 * int(dtype.itemsize)


def _in_groups(x: Value, size: int) -> Value:
    groups = -(-x.shape[-1] // size)
    padded = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, groups * size - x.shape[-1])])
    return padded.reshape(*x.shape[:-1], groups, size)


def _flattened(x: Value, count: int) -> Value:
    return x.reshape(*x.shape[:-2], x.shape[-2] * x.shape[-1])[..., :count]


def _recut(x: Value, old: int, new: int, count: int) -> Value:
    """The stream of fields of `old` bits, as `count` fields of `new` bits."""
    period, wide = math.lcm(old, new), np.min_scalar_type((1 << max(old, new)) - 1)
    given, fields = _in_groups(x, period // old).astype(wide), []
    for first in range(0, period, new):
        field: Value = 0
        for i in range(first // old, (first + new - 1) // old + 1):
            shift = i * old - first
            field = field | (given[..., i] << shift if shift >= 0 else given[..., i] >> -shift)
        fields.append(field & (1 << new) - 1)
    return _flattened(np.stack(fields, -1), count)


@operator("Pack")
def pack(
    x: Value,
    /,
    *,
    axis: int = -1,
    bits: Any = None,
    group_size: Any = None,
    output_type: int = 2,
    radix: Any = None,
) -> Value:
    (radix, size, width), word = _format(bits, radix, group_size), _word_bits(dtype_of(output_type))
    codes = np.moveaxis(x, axis_of(axis, x.ndim), -1)
    if size > 1:
        worths = traced(radix ** np.arange(size, dtype=np.uint64))
        codes = np.sum(_in_groups(codes, size) * worths, -1)
    words = _recut(codes, width, word, -(-codes.shape[-1] * width // word))
    return np.moveaxis(words.astype(dtype_of(output_type)), -1, axis)


@operator("Unpack", sized="count")
def unpack(
    x: Value,
    count: Any,
    /,
    *,
    axis: int = -1,
    bits: Any = None,
    group_size: Any = None,
    radix: Any = None,
) -> Value:
    (radix, size, width), word = _format(bits, radix, group_size), _word_bits(x.dtype)
    words, (length,) = np.moveaxis(x, axis_of(axis, x.ndim), -1), integers(count)
    groups = -(-length // size)
    if length < 0 or words.shape[-1] != -(-groups * width // word):
        raise ShapeError(f"count is {length}; expected as many codes as the words hold")
    codes = _recut(words, word, width, groups)
    if size > 1:
        codes = _flattened(np.stack([codes // radix**i % radix for i in range(size)], -1), length)
    return np.moveaxis(codes.astype(np.uint8), -1, axis)
