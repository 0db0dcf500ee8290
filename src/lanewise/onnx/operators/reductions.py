"""Reductions, positions of extremes, and running sums."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from lanewise.graph.dtypes import BOOL, FLOAT64, INT64, is_float
from lanewise.graph.nodes import DType
from lanewise.graph.records import Scan
from lanewise.onnx.operators.table import operator
from lanewise.onnx.values import Value, axes_of, axis_of, cast_to, filled
from lanewise.ops.axes import along
from lanewise.ops.counts import divided_by_count
from lanewise.ops.scans import by_doubling
from lanewise.ops.tensor import Tensor
from lanewise.ops.widening import widened

Axes = tuple[int, ...]
_Reduction = Callable[[Value, Axes], Value]  # keeps the axes, and may return a wider type


def _reduction(name: str) -> Callable[[_Reduction], _Reduction]:
    def enter(reduce: _Reduction) -> _Reduction:
        @operator(name, known="axes", folds=True)
        def apply(
            x: Value, /, axes: Any = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
        ) -> Value:
            chosen = () if axes is None else tuple(dict.fromkeys(axes_of(axes, x.ndim)))
            if not chosen and not noop_with_empty_axes:
                chosen = tuple(range(x.ndim))
            result = cast_to(reduce(widened(x), chosen), x.dtype)
            return result if keepdims else np.squeeze(result, chosen)

        return reduce

    return enter


def _as_floats(x: Value) -> Value:
    return x if is_float(x.dtype) else x.astype(FLOAT64)


def _limits(dtype: DType) -> tuple[Any, Any]:
    if dtype == BOOL:
        return False, True
    return (-math.inf, math.inf) if is_float(dtype) else (np.iinfo(dtype).min, np.iinfo(dtype).max)


@_reduction("ReduceSum")
def _sum(x: Value, axes: Axes) -> Value:
    return np.sum(x, axes, x.dtype, keepdims=True) if axes else x


@_reduction("ReduceMean")
def _mean(x: Value, axes: Axes) -> Value:
    count = math.prod(x.shape[axis] for axis in axes)
    if is_float(x.dtype):
        total = _sum(x, axes)
        return divided_by_count(total, count) if type(total) is Tensor else total / count
    # Exact, and rounded towards 0. Dividing each element first keeps 64-bit sums in range.
    count = max(count, 1)
    whole, rest = (_sum(x // count, axes), x % count) if x.itemsize == 8 else (0, x.astype(INT64))
    rest = _sum(rest, axes)
    floor = whole + rest // count
    return floor + ((floor < 0) & (rest % count != 0))


def _extreme(find: Callable[..., Value], of_none: Any, x: Value, axes: Axes) -> Value:
    if any(x.shape[axis] == 0 for axis in axes):
        return filled(of_none, x.dtype, tuple(1 if i in axes else n for i, n in enumerate(x.shape)))
    return find(x, axes, keepdims=True) if axes else x


@_reduction("ReduceMax")
def _max(x: Value, axes: Axes) -> Value:
    return _extreme(np.max, _limits(x.dtype)[0], x, axes)


@_reduction("ReduceMin")
def _min(x: Value, axes: Axes) -> Value:
    return _extreme(np.min, _limits(x.dtype)[1], x, axes)


@_reduction("ReduceProd")
def _product(x: Value, axes: Axes) -> Value:
    return np.prod(x, axes, x.dtype, keepdims=True)


@_reduction("ReduceL1")
def _sum_of_sizes(x: Value, axes: Axes) -> Value:
    return _sum(np.abs(x), axes)


@_reduction("ReduceSumSquare")
def _sum_of_squares(x: Value, axes: Axes) -> Value:
    return _sum(x * x, axes)


@_reduction("ReduceL2")
def _length(x: Value, axes: Axes) -> Value:
    return np.sqrt(_sum_of_squares(_as_floats(x), axes))


@_reduction("ReduceLogSum")
def _log_of_sum(x: Value, axes: Axes) -> Value:
    return np.log(_sum(_as_floats(x), axes))


_reduction("ReduceLogSumExp")(lambda x, at: np.logaddexp.reduce(_as_floats(x), at, keepdims=True))


def _position(find: Callable[..., Value]) -> Callable[..., Value]:
    def apply(
        x: Value, /, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
    ) -> Value:
        if not select_last_index:
            return find(x, axis, keepdims=bool(keepdims))
        return x.shape[axis] - 1 - find(np.flip(x, axis), axis, keepdims=bool(keepdims))

    return apply


operator("ArgMax", folds=True)(_position(np.argmax))
operator("ArgMin", folds=True)(_position(np.argmin))


@operator("CumSum", known="axis", folds=True)
def running_sum(x: Value, axis: Any, /, *, exclusive: int = 0, reverse: int = 0) -> Value:
    return _running(np.add, x, axis_of(axis, x.ndim), exclusive, reverse)


@operator("CumProd", known="axis", folds=True)
def running_product(x: Value, axis: Any, /, *, exclusive: int = 0, reverse: int = 0) -> Value:
    return _running(np.multiply, x, axis_of(axis, x.ndim), exclusive, reverse)


@operator("LogCumSumExp")
def running_log_sum(x: Value, /, *, axis: int = 0) -> Value:
    return by_doubling(Scan("logaddexp", axis_of(axis, x.ndim)), widened(x)).astype(x.dtype)


def _running(ufunc: Any, x: Value, axis: int, exclusive: int, reverse: int) -> Value:
    terms = widened(np.flip(x, axis) if reverse else x)
    if exclusive:
        widths = [(int(i == axis), 0) for i in range(x.ndim)]
        terms = along(np.pad(terms, widths, constant_values=ufunc.identity), axis, slice(-1))
    sums = ufunc.accumulate(terms, axis, terms.dtype)
    return (np.flip(sums, axis) if reverse else sums).astype(x.dtype)
