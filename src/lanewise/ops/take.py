"""Reading and writing at indices that are arrays or traced integers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.base.errors import DTypeError, IndexRangeError
from lanewise.graph import shaping
from lanewise.graph.dtypes import BOOL
from lanewise.graph.nodes import Node, current_graph, refusal
from lanewise.graph.records import (
    Scatter,
    Take,
)
from lanewise.ops.checks import checked_axis
from lanewise.ops.expressions import apply_function, typed
from lanewise.ops.likeness import inheriting
from lanewise.ops.numpy_names import numpy_name
from lanewise.ops.operands import listed
from lanewise.ops.operators import numpy_operand
from lanewise.ops.public import operation
from lanewise.ops.rules import apply
from lanewise.ops.tensor import Tensor, as_tensor, assignable, elementwise, is_array_index

__all__ = ["take"]


@operation
def take(x: Any, indices: Any, axis: int | None = 0) -> Tensor:
    """The entries of `x` at `indices` along `axis`. Negative indices count from the end."""
    if isinstance(indices, list | tuple | range):
        indices = listed(indices, "indices")
    x, indices = as_tensor(x, "x"), as_tensor(indices, "indices")
    if axis is None:
        x, axis = x.reshape(-1), 0
    axis = checked_axis(x, axis)
    if indices.dtype.kind not in "iu" and indices.size:
        raise DTypeError(f"indices has the element type {indices.dtype}; expected integers")
    if x.shape[axis] == 0 and indices.size:
        raise IndexRangeError(f"x has the shape {x.shape}; expected entries along axis {axis}")
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    if 0 in shape and indices.size:  # an empty result is not computed, so this checks the indices
        entries: Any = np.broadcast_to(elementwise("astype", 0, dtype=BOOL), (x.shape[axis],))
        current_graph().checks.append(apply(Take(indices.shape, BOOL, 0), entries, indices).node)
    return apply(Take(shape, x.dtype, axis), x, indices)


def scatter(x: Tensor, indices: Tensor, values: Tensor, axis: int, function: str = "") -> Tensor:
    """A copy of `x` in which `take(x, indices, axis)` is replaced by `values`, of that shape and
    type, or is combined with them by a function that `Scatter` lists."""
    if indices.dtype.kind not in "iu" or 0 in x.shape:
        take(x, indices, axis)  # for its errors
    return Tensor(_scattered(x.node, indices, axis, values.node, function))


@numpy_name("take")
def _numpy_take(a: Any, indices: Any, axis: Any = None) -> Any:
    return take(a, _as_indices(indices), axis)


@numpy_name("ndarray.__getitem__")
def _gathered(x: Tensor, entries: Sequence[Any]) -> Any:
    """`x[entries]`, where at least one entry is an array or a traced integer."""
    picks = _picks(entries)
    rest = tuple(slice(None) if i in picks else entry for i, entry in enumerate(entries))
    result = x if all(type(entry) is slice and entry == slice(None) for entry in rest) else x[rest]
    for position, indices in picks.items():
        axis = sum(entry is None or type(entry) is slice for entry in entries[:position])
        result = inheriting(_picked(result, indices, axis), [result])
        if indices.ndim and axis:  # NumPy puts the picked axes first in memory
            result.is_ordered = False
    return result


def _picked(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """NumPy gives a view for an integer, and a copy for an array, even one of rank 0."""
    if not (x.is_writable and indices.is_surely_scalar):
        return Tensor.wrap(take(x, indices, axis).node)
    view = x.viewed(
        lambda base: take(Tensor(base), indices, axis).node,
        lambda base, new: _scattered(base, indices, axis, new),
    )
    view.is_dense = x.is_dense and axis == 0
    return view


@numpy_name("ndarray.__setitem__")
def _with_assignment(whole: Node, key: Any, new: Node) -> Node:
    """`whole` after `whole[key] = new`, where the key holds an array or a traced integer."""
    if not isinstance(key, tuple) and (mask := _as_indices(key)).dtype == BOOL:
        if mask.shape != whole.shape or new.shape:
            raise refusal("this assignment cannot be traced; use np.where")
        return apply_function("where", [mask.node, new, whole])
    return _assigned(whole, shaping.expanded_index(key, len(whole.shape)), new)


def _assigned(whole: Node, entries: Sequence[Any], new: Node) -> Node:
    """The picked rows are taken out, changed and put back, so the rest of `whole` is not read."""
    if not any(map(is_array_index, entries)):
        spans, shape = shaping.index_spans(whole.shape, entries)
        return shaping.replaced(whole, spans, assignable(new, shape))
    position, indices = next(iter(_picks(entries).items()))
    axis = sum(entry is not None for entry in entries[:position])
    inner = [*entries[:position], *[slice(None)] * indices.ndim, *entries[position + 1 :]]
    rows = _assigned(take(Tensor(whole), indices, axis).node, inner, new)
    return _scattered(whole, indices, axis, rows)


def _scattered(whole: Node, indices: Tensor, axis: int, rows: Node, function: str = "") -> Node:
    if 0 in rows.shape:
        return whole
    values = Tensor(rows).reshape((*whole.shape[:axis], indices.size, *whole.shape[axis + 1 :]))
    return apply(Scatter(axis, function), Tensor(whole), values, indices.reshape(-1)).node


def _as_indices(value: Any) -> Tensor:
    return value if type(value) is Tensor else Tensor(typed(numpy_operand(value, "indexing"), None))


def _picks(entries: Sequence[Any]) -> dict[int, Tensor]:
    """By their position in a subscript, the entries that are arrays or traced integers."""
    picks = {i: _as_indices(entry) for i, entry in enumerate(entries) if is_array_index(entry)}
    is_alone = sum(entry is not None and type(entry) is not slice for entry in entries) == 1
    if any(each.dtype.kind not in "iu" or (each.ndim and not is_alone) for each in picks.values()):
        raise refusal(
            "indexing with a mask, or with an array beside other indices, cannot be traced; "
            "use np.where or lw.take"
        )
    return picks
