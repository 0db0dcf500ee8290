"""The element types that the library computes with."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from lanewise.base.errors import ArgumentError, DTypeError
from lanewise.graph.nodes import DType
from lanewise.runtime.memory.dlpack import bfloat16

BOOL, INT32 = np.dtype(bool), np.dtype(np.int32)
INT64, UINT64 = np.dtype(np.int64), np.dtype(np.uint64)
FLOAT16, FLOAT32, FLOAT64 = np.dtype(np.float16), np.dtype(np.float32), np.dtype(np.float64)
COMPLEX64, COMPLEX128 = np.dtype(np.complex64), np.dtype(np.complex128)


def is_bfloat(dtype: DType) -> bool:
    return dtype.type.__name__ == "bfloat16"


def is_float(dtype: DType) -> bool:
    return dtype.kind == "f" or is_bfloat(dtype)


def is_inexact(dtype: DType) -> bool:
    return dtype.kind in "fc" or is_bfloat(dtype)


def part_type(dtype: DType) -> DType:
    """The type of the real part."""
    return _plain("f", dtype.itemsize // 2) if dtype.kind == "c" else dtype


def complex_type(part: DType) -> DType:
    return COMPLEX128 if part == FLOAT64 else COMPLEX64


def is_half(dtype: DType) -> bool:
    return dtype.itemsize == 2 and dtype.kind not in "iu"


def computed_in(dtype: DType) -> DType:
    return FLOAT32 if is_half(dtype) else dtype


def checked_dtype(value: Any, name: str) -> DType:
    """The supported type, in the machine's byte order, that `value` names."""
    try:
        dtype: DType = value if isinstance(value, np.dtype) else _parsed(value)
    except (TypeError, ValueError, SyntaxError):
        raise DTypeError(f"{name} is {value!r}; expected an element type") from None
    is_number = dtype.kind in "biufc" and dtype.type.__module__ == "numpy"
    if is_number and dtype.itemsize <= (16 if dtype.kind == "c" else 8):
        return _plain(dtype.kind, dtype.itemsize)
    if is_bfloat(dtype):
        return np.dtype(dtype.type)
    raise DTypeError(
        f"{name} has the element type {dtype}; "
        "expected float64, float32, float16, bfloat16, a complex or integer type, or bool"
    )


def _parsed(value: Any) -> DType:
    if type(value).__module__ == "torch":
        value = str(value).removeprefix("torch.")
    if isinstance(value, str) and value == "bfloat16":
        return bfloat16()
    dtype: DType = np.dtype(value)
    return dtype


@cache
def _plain(kind: str, itemsize: int) -> DType:
    """One object for each type, although `long` and `long long` may both be int64."""
    return np.dtype(f"{kind}{itemsize}")


def check_zero_point(zero_point: int, dtype: DType) -> None:
    limits = np.iinfo(dtype)
    if not limits.min <= zero_point <= limits.max:
        raise ArgumentError(
            f"zero_point holds {zero_point}; "
            f"expected {limits.min} to {limits.max}, as the values are {dtype}"
        )
