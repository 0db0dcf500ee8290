"""NumPy's functions that make an array, for traced values.

NumPy offers no protocol for these, so `dispatch/freshness/interception.py` calls them in its place.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import GeneratorType
from typing import Any

import numpy as np

from lanewise.base.errors import ShapeError
from lanewise.base.sizes import is_size
from lanewise.graph import shaping
from lanewise.graph.dtypes import FLOAT64, checked_dtype
from lanewise.graph.nodes import current_graph, refusal, users_line
from lanewise.graph.numbers import TRACED_NUMBERS
from lanewise.ops.calls import called
from lanewise.ops.creation import positions
from lanewise.ops.expressions import convert, typed
from lanewise.ops.likeness import has_c_order, has_no_gaps
from lanewise.ops.numpy_names import numpy_name
from lanewise.ops.operators import numpy_operand
from lanewise.ops.pytrees import holds
from lanewise.ops.sealed import values_of
from lanewise.ops.tensor import Tensor, as_tensor
from lanewise.runtime.memory.views import Array


def traced_copy(array: Array) -> Tensor:
    """Takes the place of an array that the function has made."""
    bits = array.reshape(-1).view(np.uint8).reshape(-1, array.itemsize) if array.size else None
    if bits is not None and (bits == bits[0]).all():
        result = full(array.shape, array.flat[0])
    else:
        result = _fresh(as_tensor(array.copy(), "an array that the function made"))
    result.is_ordered, result.is_dense = has_c_order(array), has_no_gaps(array)
    return result


def _fresh(value: Any, order: str | None = "C") -> Tensor:
    result: Tensor = value.copy(order or "K")
    result.is_scalar = result.is_surely_scalar = False
    result.library = ""
    return result


def full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C") -> Tensor:
    sizes = shaping.integers(shape, "shape")
    if any(size < 0 for size in sizes):
        raise ShapeError(f"shape is {shape}; expected no negative size{users_line()}")
    goal = None if dtype is None else checked_dtype(dtype, "dtype")
    fill = typed(numpy_operand(fill_value, "np.full"), None if holds(fill_value, Tensor) else goal)
    filled = shaping.broadcast(convert(fill, goal or fill.dtype, "astype"), sizes)
    return _fresh(Tensor(filled), order)


def _filled(value: int, shape: Any, dtype: Any = None, order: str = "C") -> Tensor:
    goal = FLOAT64 if dtype is None else checked_dtype(dtype, "dtype")
    return full(shape, np.array(value, goal)[()], goal, order)


@numpy_name("array")
def _array(
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: str | None = "K",
    subok: bool = False,
    ndmin: int = 0,
) -> Tensor:
    x = object if type(object) is Tensor else _stacked(object, dtype)
    goal, letter = x.dtype if dtype is None else checked_dtype(dtype, "dtype"), order or "K"
    if copy or x is not object or goal != x.dtype or x.is_surely_scalar:
        if copy is False:
            raise refusal("np.array with copy=False cannot be traced where it needs a copy")
        result = _fresh(x.astype(goal), letter)
    else:
        result = x.astype(goal, letter, copy=False)
        if letter == "F" and result.ndim > 1:
            result.is_ordered = False
        if result.library or type(result.original) not in (np.ndarray, type(None)):
            result = result[...]
            result.library = ""
    missing = ndmin - result.ndim
    return result.reshape((1,) * missing + result.shape) if missing > 0 else result


def _stacked(value: Any, dtype: Any) -> Any:
    """Here Python's numbers are not weak."""
    if type(value) is Tensor:
        return value if dtype is None else value.astype(dtype)
    if type(value) in TRACED_NUMBERS:
        return _stacked(as_tensor(value, "an element"), dtype)
    if type(value) not in (list, tuple) or not holds(value, Tensor):
        return as_tensor(np.array(value, dtype), "an element")
    return np.stack([_stacked(each, dtype) for each in value])


def _asarray(a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None) -> Tensor:
    return _array(a, dtype, copy=copy, order=order)


def _contiguous(order: str, a: Any, dtype: Any = None) -> Tensor:
    return _array(a, dtype, copy=None, order=order, ndmin=1)


def _scalar(kind: type, value: Any) -> Tensor:
    result = _array(value, kind)
    result.is_scalar = result.is_surely_scalar = not result.shape
    return result


def _extreme(original: Any, is_better: Any, /, *given: Any, **options: Any) -> Any:
    """Python's `min` and `max`: the first of equals wins, and so does a NaN that comes first."""
    if len(given) == 1 and type(given[0]) in (GeneratorType, Tensor):
        given = (list(given[0]),)
    values = given[0] if len(given) == 1 else given
    if options or type(values) not in (list, tuple) or Tensor not in map(type, values):
        return original(*given, **options)
    kinds = {each.dtype for each in values if type(each) is Tensor}
    if all(each.is_scalar if type(each) is Tensor else np.isscalar(each) for each in values):
        best, *others = values
        for other in others:
            best = np.where(is_better(other, best), other, best)
        if kinds == {best.dtype}:  # or else the type depends on which wins
            return Tensor.wrap(best.node)
    return original(*given)


def _arange(original: Any, *args: Any, **kwargs: Any) -> Any:
    if len(args) == 1 and is_size(args[0]) and not kwargs and args[0] >= 0:
        return _fresh(positions(args[0]))
    return original(*args, **kwargs)


def _where_traced(ours: Callable[..., Any], original: Any, /, *args: Any, **kwargs: Any) -> Any:
    if current_graph().state.has_labels:
        args = values_of(args)
    if not holds([args, kwargs], Tensor):
        return original(*args, **kwargs)
    np.empty(0, device=kwargs.pop("device", None))  # NumPy rejects any but the CPU
    return called(ours, args, kwargs, f"np.{original.__name__}")


def _on_array(function: Any, a: Any, *args: Any, **kwargs: Any) -> Any:
    """For a function that NumPy hands over only if `a` itself is traced."""
    return function(a if type(a) is Tensor else _asarray(a), *args, **kwargs)


_ON_ARRAYS = np.repeat, np.sort, np.argsort, np.median, np.nanmedian, np.percentile, np.quantile
_ON_TRACED: dict[Any, Callable[..., Any]] = {
    np.array: _array,
    np.asarray: _asarray,
    np.asanyarray: _asarray,
    np.from_dlpack: _asarray,
    np.ascontiguousarray: partial(_contiguous, "C"),
    np.asfortranarray: partial(_contiguous, "F"),
    np.full: full,
    **{function: partial(_on_array, function) for function in _ON_ARRAYS},
    **{np.dtype(c).type: partial(_scalar, np.dtype(c).type) for c in "?bhilqBHILQefdFD"},
}
# By the id of NumPy's function: what serves in its place.
STAND_INS: dict[int, Callable[..., Any]] = {
    id(original): partial(_where_traced, ours, original) for original, ours in _ON_TRACED.items()
} | {
    id(np.arange): partial(_arange, np.arange),
    id(min): partial(_extreme, min, np.less),
    id(max): partial(_extreme, max, np.greater),
}
# The same, where the array is going to be written to. They allocate nothing, and pin no size.
FILLERS: dict[int, Callable[..., Any]] = {
    id(np.full): full,
    id(np.ones): partial(_filled, 1),
    **dict.fromkeys(map(id, (np.zeros, np.empty, np.ndarray)), partial(_filled, 0)),
}
