"""Random numbers. They follow PyTorch's seed, but are not the numbers that it would draw."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from lanewise.graph.dtypes import BOOL, FLOAT32, is_half
from lanewise.graph.nodes import DType
from lanewise.ops.checks import require
from lanewise.ops.random import integers, normal, uniform
from lanewise.ops.sorting import argsort
from lanewise.ops.widening import widened
from lanewise.torch.operators.table import operator
from lanewise.torch.operators.values import Value, filled, is_number


@operator("rand.|generator")
def _rand(shape: Sequence[int], generator: None = None, *, key: Value, dtype: DType) -> Value:
    fraction = uniform(key, tuple(shape), dtype)
    if not is_half(dtype):
        return fraction
    steps = 2.0 ** (11 if dtype == np.float16 else 8)  # rounding to the nearest could give 1
    return np.floor(fraction * steps) * (1 / steps)


@operator("randn.|generator")
def _randn(shape: Sequence[int], generator: None = None, *, key: Value, dtype: DType) -> Value:
    return normal(key, tuple(shape), dtype)


@operator("rand_like")
def _rand_like(x: Value, *, key: Value, dtype: DType) -> Value:
    return _rand(x.shape, key=key, dtype=dtype)


@operator("randn_like")
def _randn_like(x: Value, *, key: Value, dtype: DType) -> Value:
    return normal(key, x.shape, dtype)


@operator("uniform")
def _uniform(x: Value, low: Value, high: Value, generator: None, *, key: Value) -> Value:
    return _rand(x.shape, key=key, dtype=x.dtype) * (high - low) + low


@operator("normal_functional")
def _normal(x: Value, mean: Value, deviation: Value, generator: None, *, key: Value) -> Value:
    return normal(key, x.shape, x.dtype) * deviation + mean


@operator("randint.low")
def _randint(low: int, high: int, shape: Sequence[int], *, key: Value) -> Value:
    return integers(key, tuple(shape), low, high)


@operator("randint")
def _randint_below(high: int, shape: Sequence[int], *, key: Value) -> Value:
    return integers(key, tuple(shape), 0, high)


@operator("randint_like.|low_dtype")
def _randint_like(x: Value, *bounds: int, key: Value) -> Value:
    return integers(key, x.shape, *(0, *bounds)[-2:])


@operator("randperm")
def _permutation(count: int, *, key: Value) -> Value:
    return argsort(uniform(key, (count,), np.dtype(np.float64)))


@operator("bernoulli")
def _bernoulli(p: Value, generator: None, *, key: Value) -> Value:
    require((p >= 0) & (p <= 1), "a probability is out of range; expected 0 to 1")
    return uniform(key, p.shape, p.dtype) < widened(p)


@operator("bernoulli.p", unless=lambda x, p, _: type(p) is not torch.SymFloat and not 0 <= p <= 1)
def _bernoulli_like(x: Value, p: Value, generator: None, *, key: Value) -> Value:
    return uniform(key, x.shape, FLOAT32) < p


@operator("native_dropout", unless=lambda x, *_: not x.is_floating_point())
def _dropout(x: Value, p: Value, is_training: Any, *, key: Value) -> tuple[Value, Value]:
    if is_training is False or is_number(p, 0):
        return x, filled(True, BOOL, x.shape)
    is_kept = uniform(key, x.shape, FLOAT32) >= p
    return _dropped(x, is_kept, 0.0 if is_number(p, 1) else 1 / (1 - p)), is_kept


@operator("native_dropout_backward")
def _dropped(x: Value, is_kept: Value, scale: Value) -> Value:
    """As a product, since a NaN that is dropped stays one in PyTorch."""
    x = widened(x)
    return x * np.where(is_kept, filled(scale, x.dtype, ()), 0)
