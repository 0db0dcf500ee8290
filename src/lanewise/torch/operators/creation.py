"""Tensors that are made from sizes and numbers. Empty ones hold zeros."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from lanewise.base.sizes import most
from lanewise.graph.dtypes import FLOAT64, INT64, is_float
from lanewise.graph.nodes import DType
from lanewise.ops.creation import positions
from lanewise.torch.operators.strided import surely_equals
from lanewise.torch.operators.table import operator
from lanewise.torch.operators.values import Value, filled, is_number, operand_as, scaled, tensor_as
from lanewise.torch.symbolic import dense_order


@operator("full")
def _full(shape: Sequence[int], value: Value, *, dtype: DType) -> Value:
    return filled(value, dtype, shape)


def _is_not_dense(shape: Sequence[Any], strides: Sequence[Any]) -> bool:
    return dense_order(shape, strides, surely_equals) is None


@operator("empty_strided", unless=_is_not_dense)
@operator("zeros empty.memory_format empty_permuted")
def _zeros(shape: Sequence[int], order: Any = None, *, dtype: DType) -> Value:
    return filled(0, dtype, shape)


@operator("ones")
def _ones(shape: Sequence[int], *, dtype: DType) -> Value:
    return filled(1, dtype, shape)


@operator("scalar_tensor")
def _scalar(value: Value, *, dtype: DType) -> Value:
    return filled(value, dtype, ())


@operator("full_like fill.Scalar|Tensor zeros_like empty_like zero")
def _full_like(x: Value, value: Value = 0, *, dtype: DType) -> Value:
    return filled(value, dtype, x.shape)


@operator("ones_like")
def _ones_like(x: Value, *, dtype: DType) -> Value:
    return filled(1, dtype, x.shape)


@operator("new_full new_zeros new_empty")
def _new_full(x: Value, shape: Sequence[int], value: Value = 0, *, dtype: DType) -> Value:
    return filled(value, dtype, shape)


@operator("new_empty_strided", unless=lambda x, *layout: _is_not_dense(*layout))
def _new_strided(x: Value, shape: Sequence[int], strides: Any, *, dtype: DType) -> Value:
    return filled(0, dtype, shape)


@operator("new_ones")
def _new_ones(x: Value, shape: Sequence[int], *, dtype: DType) -> Value:
    return filled(1, dtype, shape)


@operator("eye.|m")
def _eye(rows: int, columns: int | None = None) -> Value:
    return positions(rows)[:, None] == positions(rows if columns is None else columns)


@operator("prims::iota")
def _steps(count: int, start: Value, step: Value, *_: Any) -> Value:
    steps = scaled(positions(count), step)
    return steps if is_number(start, 0) else steps + start


def _counts_by_floats(*bounds: Any) -> bool:
    """The length would be a run-time size that is rounded from floats."""
    kinds = set(map(type, bounds))
    return torch.SymFloat in kinds or ({torch.SymInt, float} <= kinds and not _is_whole(bounds))


def _is_whole(bounds: Sequence[Any]) -> bool:
    return all(type(each) is not float or each.is_integer() for each in bounds)


@operator("arange.|start|start_step", unless=_counts_by_floats)
def _arange(*bounds: Value, dtype: DType) -> Value:
    start, end, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    if _is_whole(bounds) or dtype == INT64:
        start, end, step = (int(n) if type(n) in (float, bool) else n for n in (start, end, step))
        count = -((start - end) // step) if step > 0 else -((end - start) // -step)
        return _steps(count, start, step)
    count = math.ceil((end - start) / step)
    if not is_float(dtype):
        return _steps(count, int(start), int(step))
    return positions(count).astype(FLOAT64) * step + start


@operator("linspace")
def _linspace(start: Value, end: Value, count: int, *, dtype: DType) -> Value:
    """From the nearer end, so that both are exact."""
    start, end = (tensor_as(operand_as(each, dtype), FLOAT64) for each in (start, end))
    at, step = positions(count), (end - start) / most(count - 1, 1)
    return np.where(at < most(count // 2, 1), start + step * at, end - step * (count - 1 - at))
