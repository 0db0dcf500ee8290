"""Values that a model computes from its data, and that decide a shape.

The trace is cut where it needs one: see `dispatch/pieces`. Integers become run-time sizes, so a
new value needs no new trace.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.base.errors import UnsupportedError
from lanewise.base.sizes import has_sizes, is_size, plain
from lanewise.graph.dtypes import FLOAT32, FLOAT64, INT32, INT64
from lanewise.graph.known import known_array
from lanewise.onnx.size_arrays import Ratio, size_array
from lanewise.onnx.values import Value, integers, traced
from lanewise.ops.constant import Constant
from lanewise.ops.tensor import Tensor
from lanewise.ops.values import current_evaluator

FEW_SIZES, _MOST_SIZES = 8, 64
_LARGEST_VALUE = 1 << 16
_EXACT = 1 << 24  # f32 holds the integers below this


def is_a_few_integers(value: Value) -> bool:
    if type(value) is not Tensor or value.dtype not in (INT32, INT64):
        return False
    return not has_sizes(value.shape) and value.size <= FEW_SIZES


def known(value: Value, *, as_size: bool = True) -> Value:
    """As an array or a SizeArray. A float may be in the latter only `as_size`."""
    if type(value) not in (Tensor, Constant):
        return value
    x: Any = traced(value)
    if (array := known_array(x.node)) is not None:
        return array
    shape, evaluator = plain(x.shape), current_evaluator()
    if x.size > _LARGEST_VALUE:
        raise UnsupportedError(
            f"a shape inside the model depends on an array of {x.size:,} elements; "
            f"expected at most {_LARGEST_VALUE:,}"
        )
    if x.size == 0:
        return np.empty(shape, x.dtype)
    if x.dtype.kind in "iu" and x.size <= _MOST_SIZES:
        return size_array(evaluator.sizes(x.node), shape, x.dtype)
    if as_size and x.dtype in (FLOAT32, FLOAT64) and x.size == 1:
        is_count = (x == np.floor(x)) & (x >= 0) & (x < _EXACT)
        (count,) = evaluator.sizes(traced(np.where(is_count, x, -1).astype(INT64)).node)
        if count >= 0:
            return size_array([Ratio(count) if is_size(count) else count], shape, x.dtype)
    return evaluator.value(x.node)


def known_count(value: Value) -> int:
    """One integer, as an int or a run-time size."""
    (count,) = integers(known(value))
    return count
