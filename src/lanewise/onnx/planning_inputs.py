"""Inputs whose values decide a shape or a branch, such as the start of a slice.

A small integer travels as the length of an empty array, and so is a run-time size like any other.
All else becomes part of the plan's key.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from lanewise.base.errors import UnsupportedError
from lanewise.graph.dtypes import INT32, INT64
from lanewise.onnx.size_arrays import size_array
from lanewise.onnx.values import Value
from lanewise.runtime.memory.views import Array

_LARGEST_INPUT = 1 << 16
_MOST_CARRIED, _LARGEST_CARRIED = 8, (1 << 31) - 1


def as_key(name: str, array: Any, carriers: list[Array]) -> tuple[Any, ...]:
    """What a plan depends on of the input. The values that are carried go into `carriers`."""
    array = array if type(array) is np.ndarray else array.to_host()
    if array.size > _LARGEST_INPUT:
        raise UnsupportedError(
            f"a shape inside the model depends on the values of the input {name!r}, which has "
            f"{array.size:,} elements; expected at most {_LARGEST_INPUT:,}"
        )
    native = array.astype(array.dtype.newbyteorder("="))
    if native.dtype not in (INT32, INT64) or array.size > _MOST_CARRIED:
        return name, native.dtype.name, array.shape, native.tobytes().hex()
    values = native.reshape(-1).tolist()
    carriers += [np.empty((0, n), bool) for n in values if 0 <= n <= _LARGEST_CARRIED]
    rest = tuple([None if 0 <= n <= _LARGEST_CARRIED else n for n in values])
    return name, native.dtype.char, array.shape, rest  # `dtype.name` takes microseconds


def from_key(key: tuple[Any, ...], carriers: Iterator[Value]) -> Value:
    _, dtype, shape, data = key
    if isinstance(data, str):
        return np.frombuffer(bytes.fromhex(data), dtype).reshape(shape)
    values = [next(carriers).shape[1] if n is None else n for n in data]
    return size_array(values, shape, np.dtype(dtype))
