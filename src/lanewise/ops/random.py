"""Random numbers as a hash of a key and a position, so that any threads give the same ones.

The hash is SplitMix64's.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lanewise.graph.dtypes import FLOAT32, FLOAT64, INT32, INT64, UINT64
from lanewise.graph.nodes import DType
from lanewise.ops.creation import positions
from lanewise.runtime.memory.views import Shape

_STRIDE = np.uint64(0x9E3779B97F4A7C15)


def _hashed(x: Any) -> Any:
    x = (x ^ x >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ x >> 27) * np.uint64(0x94D049BB133111EB)
    return x ^ x >> 31


def combined(first: Any, *others: Any) -> Any:
    """A key from traced integers."""
    key = _hashed(first.astype(UINT64) + _STRIDE)
    for each in others:
        key = _hashed(key + _STRIDE ^ each.astype(UINT64))
    return key


def _bits(key: Any, shape: Shape) -> Any:
    """The position is summed from one vector for each axis, so no table has the result's size."""
    total, stride = key, _STRIDE
    for axis in reversed(range(len(shape))):
        along = (
            positions(shape[axis]).astype(UINT64).reshape((-1,) + (1,) * (len(shape) - 1 - axis))
        )
        total = total + along * stride
        stride = _hashed(np.array([stride]))[0] | np.uint64(1)
    return _hashed(total)


def _fraction(bits: Any, dtype: DType) -> Any:
    if dtype == FLOAT64:
        return (bits >> 11).astype(INT64).astype(FLOAT64) * 2.0**-53
    return (bits >> 40).astype(INT32).astype(FLOAT32) * 2.0**-24


def uniform(key: Any, shape: Shape, dtype: DType) -> Any:
    """From 0 to below 1, in f64 for f64 and otherwise in f32."""
    return _fraction(_bits(key, shape), dtype)


def normal(key: Any, shape: Shape, dtype: DType) -> Any:
    """With the mean 0 and the variance 1, by Box and Muller's method. Types as for `uniform`."""
    bits = _bits(key, shape)
    radius = np.sqrt(-2 * np.log(1 - _fraction(bits, dtype)))
    angle = _fraction(_hashed(bits) if dtype == FLOAT64 else bits << 24, dtype)
    return radius * np.cos(2 * math.pi * angle)


def integers(key: Any, shape: Shape, low: int, high: int) -> Any:
    """Of int64, from `low` to below `high`."""
    return (_bits(key, shape) % (high - low)).view(INT64) + low
