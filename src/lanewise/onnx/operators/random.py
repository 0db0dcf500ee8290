"""The operators that draw random numbers."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.base.errors import ArgumentError, ShapeError
from lanewise.graph.dtypes import FLOAT64
from lanewise.onnx.element_types import dtype_of
from lanewise.onnx.limits import check_size
from lanewise.onnx.operators.table import operator
from lanewise.onnx.randomness import key_for
from lanewise.onnx.values import Value, filled, traced
from lanewise.ops.random import normal, uniform
from lanewise.ops.widening import widened

Seed = float | None


@operator("RandomUniform")
def random_uniform(
    *,
    shape: Any,
    dtype: int = 1,
    high: float = 1.0,
    low: float = 0.0,
    seed: Seed = None,
    outputs: list[str],
) -> Value:
    check_size(shape)
    like = filled(0, dtype_of(dtype), tuple(shape))
    return random_uniform_like(like, high=high, low=low, seed=seed, outputs=outputs)


@operator("RandomUniformLike", shape_only="x")
def random_uniform_like(
    x: Value,
    /,
    *,
    dtype: int = 0,
    high: float = 1.0,
    low: float = 0.0,
    seed: Seed = None,
    outputs: list[str],
) -> Value:
    goal = dtype_of(dtype) if dtype else x.dtype
    return (low + (high - low) * uniform(key_for(outputs[0], seed), x.shape, goal)).astype(goal)


@operator("RandomNormal")
def random_normal(
    *,
    shape: Any,
    dtype: int = 1,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: Seed = None,
    outputs: list[str],
) -> Value:
    check_size(shape)
    like = filled(0, dtype_of(dtype), tuple(shape))
    return random_normal_like(like, mean=mean, scale=scale, seed=seed, outputs=outputs)


@operator("RandomNormalLike", shape_only="x")
def random_normal_like(
    x: Value,
    /,
    *,
    dtype: int = 0,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: Seed = None,
    outputs: list[str],
) -> Value:
    goal = dtype_of(dtype) if dtype else x.dtype
    return (mean + scale * normal(key_for(outputs[0], seed), x.shape, goal)).astype(goal)


@operator("Bernoulli")
def bernoulli(p: Value, /, *, dtype: int = 0, seed: Seed = None, outputs: list[str]) -> Value:
    is_one = uniform(key_for(outputs[0], seed), p.shape, p.dtype) < widened(p)
    return is_one.astype(dtype_of(dtype) if dtype else p.dtype)


@operator("Multinomial")
def multinomial(
    logits: Value, /, *, dtype: int = 6, sample_size: int = 1, seed: Seed = None, outputs: list[str]
) -> Value:
    if logits.ndim != 2 or not logits.shape[1]:
        raise ShapeError(f"the input has the shape {logits.shape}; expected [batch, classes]")
    check_size(shape := (logits.shape[0], sample_size))
    wide = widened(logits)
    ends = np.cumsum(np.exp(wide - wide.max(1, keepdims=True)).astype(FLOAT64), 1)
    drawn = uniform(key_for(outputs[0], seed), shape, FLOAT64) * ends[:, -1:]
    return np.sum(ends[:, None, :-1] <= drawn[..., None], -1).astype(dtype_of(dtype))


@operator("Dropout", known="ratio training_mode", folds=True, since=7)
def dropout(
    x: Value,
    /,
    ratio: Any = None,
    training_mode: Any = None,
    *,
    seed: Seed = None,
    outputs: list[str],
    opset: int,
) -> tuple[Value, Value]:
    share = 0.5 if ratio is None else np.asarray(ratio).item()
    if not training_mode or share == 0:
        return x, filled(True, bool if opset >= 10 else x.dtype, x.shape)
    if not 0 < share < 1:
        raise ArgumentError(f"ratio is {share}; expected at least 0, and below 1")
    is_kept = uniform(key_for(outputs[0], seed), x.shape, x.dtype) >= share
    return (widened(traced(x)) * is_kept * (1 / (1 - share))).astype(x.dtype), is_kept
