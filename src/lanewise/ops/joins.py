"""NumPy's functions that build an array from parts of others."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lanewise.base.errors import DTypeError, IndexRangeError
from lanewise.base.integers import ceil_div
from lanewise.graph.nodes import refusal, users_line
from lanewise.graph.shaping import integers
from lanewise.ops.arguments import along, as_array, one_axis, with_rank, wrong_shape, wrong_value
from lanewise.ops.numpy_names import numpy_name, numpy_names
from lanewise.ops.tensor import Tensor

_MOST_RUNS = 8  # each slice is a step of its own, so more are gathered
_MOST_LINES = 256  # that apply_along_axis traces, one by one


def _target(arr: Any, obj: Any, axis: Any, function: str) -> tuple[Any, int]:
    """The array to change, and the axis."""
    if type(obj) is Tensor:
        raise refusal(f"np.{function} at positions that are traced values cannot be traced")
    arr = as_array(arr, function)
    return (arr.reshape(-1), 0) if axis is None else (arr, one_axis(axis, arr.ndim))


def _position(index: int, size: int, limit: int, function: str) -> int:
    if not -size <= index < limit:
        raise IndexRangeError(
            f"np.{function} got the position {index}; "
            f"expected one within the size {size}{users_line()}"
        )
    return index + size if index < 0 else index


def _picked(x: Any, order: Any, axis: int) -> Any:
    """`np.take` for positions that are known."""
    breaks = np.flatnonzero(np.diff(order) != 1) + 1
    if len(breaks) >= _MOST_RUNS or not len(order):
        return np.take(x, order, axis)
    runs = np.split(order, breaks)
    return np.concatenate([along(x, axis, int(run[0]), int(run[-1]) + 1) for run in runs], axis)


@numpy_name("delete")
def _delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    arr, axis = _target(arr, obj, axis, "delete")
    size = arr.shape[axis]
    if obj.__class__ is not int:
        return _picked(arr, np.delete(np.arange(int(size)), obj), axis)
    at = _position(obj, size, size, "delete")
    return np.concatenate([along(arr, axis, 0, at), along(arr, axis, at + 1)], axis)


@numpy_name("insert")
def _insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    arr, axis = _target(arr, obj, axis, "insert")
    size, before, after = arr.shape[axis], arr.shape[:axis], arr.shape[axis + 1 :]
    is_number = isinstance(values, int | float)
    new = np.full_like(arr, values, shape=()) if is_number else as_array(values, "insert")
    new = with_rank(new.astype(arr.dtype), arr.ndim)

    def filled(count: int) -> Any:
        block = np.empty_like(arr, shape=(*before, count, *after))
        block[...] = new
        return block

    if obj.__class__ is int or isinstance(obj, np.integer):
        at, new = (
            _position(integers(obj, "obj")[0], size, size + 1, "insert"),
            np.moveaxis(new, 0, axis),
        )
        parts = along(arr, axis, 0, at), filled(new.shape[axis]), along(arr, axis, at)
        return np.concatenate(parts, axis)
    order = np.insert(np.arange(int(size)), obj, -1)
    count = len(order) - int(size)
    count = int(new.shape[axis]) if count == 1 else count
    order = np.insert(np.arange(int(size)), obj, int(size) + np.arange(count))
    return _picked(np.concatenate([arr, filled(count)], axis), order, axis)


@numpy_name("append")
def _append(arr: Any, values: Any, axis: Any = None) -> Any:
    return np.concatenate([as_array(arr, "append"), as_array(values, "append")], axis)


@numpy_name("resize")
def _resize(a: Any, new_shape: Any) -> Any:
    shape = integers(new_shape, "new_shape")
    if any(size < 0 for size in shape):
        raise wrong_value("resize", "sizes of 0 or more", new_shape=new_shape)
    if not (a.size and (total := math.prod(shape))):
        return np.zeros_like(a, shape=shape)
    return np.tile(a.reshape(-1), ceil_div(total, a.size))[:total].reshape(shape).copy()


def _depth(nested: Any) -> int:
    if type(nested) is tuple:
        raise DTypeError(f"np.block got a tuple; expected lists of arrays{users_line()}")
    if type(nested) is not list:
        return 0
    depths = {_depth(each) for each in nested}
    if len(depths) != 1:
        raise wrong_value("block", "lists of equal depth that are not empty", arrays=nested)
    return depths.pop() + 1


@numpy_name("block")
def _block(arrays: Any) -> Any:
    def rank_of(nested: Any) -> int:
        return max(map(rank_of, nested)) if type(nested) is list else as_array(nested, "block").ndim

    def joined(nested: Any, depth: int) -> Any:
        if not depth:
            return with_rank(as_array(nested, "block"), rank)
        return np.concatenate([joined(each, depth - 1) for each in nested], -depth)

    rank = max(_depth(arrays), rank_of(arrays))
    return joined(arrays, _depth(arrays)).copy()


@numpy_name("column_stack")
def _column_stack(tup: Any) -> Any:
    parts = [as_array(each, "column_stack") for each in tup]
    return np.concatenate([x if x.ndim > 1 else x.reshape(x.size, 1) for x in parts], 1)


def _splitting(function: str, axis: int, least_rank: int) -> Any:
    def split(ary: Any, indices_or_sections: Any) -> Any:
        if ary.ndim < least_rank:
            raise wrong_shape(function, f"at least {least_rank} axes", ary=ary)
        return np.split(ary, indices_or_sections, min(axis, ary.ndim - 1))

    return split


@numpy_name("apply_along_axis")
def _apply_along_axis(func1d: Any, axis: int, arr: Any, *args: Any, **kwargs: Any) -> Any:
    axis = one_axis(axis, arr.ndim)
    lines = np.moveaxis(arr, axis, -1)
    outer = tuple(map(int, lines.shape[:-1]))
    if not 0 < math.prod(outer) <= _MOST_LINES:
        raise refusal(f"np.apply_along_axis can be traced only for 1 to {_MOST_LINES} lines")
    results = [
        as_array(func1d(lines[at], *args, **kwargs), "apply_along_axis") for at in np.ndindex(outer)
    ]
    shape, dtype = results[0].shape, results[0].dtype
    stacked = np.stack([np.broadcast_to(x.astype(dtype), shape) for x in results])
    inner = range(len(outer), len(outer) + len(shape))
    return np.moveaxis(stacked.reshape(outer + shape), inner, range(axis, axis + len(shape)))


numpy_names(
    {
        "dstack": lambda tup: np.concatenate(
            [np.atleast_3d(as_array(x, "dstack")) for x in tup], 2
        ),
        "vsplit": _splitting("vsplit", 0, 2),
        "hsplit": _splitting("hsplit", 1, 1),
        "dsplit": _splitting("dsplit", 2, 3),
    }
)
