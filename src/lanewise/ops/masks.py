"""Indexing with a mask.

`x[mask]` stays a whole array beside its mask for as long as that serves: through element-wise work,
most reductions, and an assignment under the same mask. Only then is its size asked for.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lanewise.base.frozen import NamedTuple
from lanewise.graph.dtypes import BOOL, FLOAT64, computed_in, is_float
from lanewise.graph.known import known_array
from lanewise.graph.nodes import Node, current_graph
from lanewise.ops.compaction import expanded, selected_count, selected_rows
from lanewise.ops.expressions import apply_function, convert, typed
from lanewise.ops.numpy_names import numpy_name
from lanewise.ops.operators import numpy_operand
from lanewise.ops.tensor import Tensor, assignable
from lanewise.ops.values import run_time_size

_ELEMENTWISE = frozenset({"clip", "round", "around", "nan_to_num", "isclose", "copy", "astype"})


class Selection(NamedTuple):
    """`whole[mask]`, for a mask over the leading axes. Nothing else refers to these Tensors."""

    whole: Tensor
    mask: Tensor

    @property
    def spread_mask(self) -> Tensor:
        return self.mask.reshape(self.mask.shape + (1,) * len(self.row))

    @property
    def row(self) -> tuple[int, ...]:
        return self.whole.shape[self.mask.ndim :]

    def compacted(self) -> Node:
        rows = self.whole.reshape(self.mask.size, *self.row)
        count = run_time_size(selected_count(self.mask))
        return selected_rows(rows, self.mask.reshape(-1), count).node


def _lazy(whole: Any, mask: Tensor) -> Tensor:
    result = Tensor(whole.node)
    result.selection = Selection(Tensor(whole.node), Tensor(mask.node))
    result.is_scalar, result.is_fresh = False, True
    del result.node
    current_graph().state.has_selections = True
    return result


def _selection_of(value: Any) -> Selection | None:
    return value.selection if type(value) is Tensor else None


def _masked_view(x: Tensor, key: Any) -> tuple[Tensor, Tensor] | None:
    """For a key that is a traced mask and then integers and slices: what those leave of `x`, and
    the mask."""
    mask, *rest = key if type(key) is tuple and key else (key,)
    if type(mask) is not Tensor or mask.dtype != BOOL or not mask.ndim:
        return None
    if known_array(mask.node) is not None:  # it gives plain indices
        return None
    is_basic = all(type(each) in (int, slice) or each is ... for each in rest)
    if not is_basic or mask.shape != x.shape[: mask.ndim]:
        return None
    return x[(*[slice(None)] * mask.ndim, *rest)] if rest else x, mask


@numpy_name("mask.__getitem__")
def _selected(x: Tensor, key: Any) -> Tensor | None:
    found = _masked_view(x, key)
    return None if found is None else _lazy(found[0].copy(), found[1].copy())


@numpy_name("mask.__setitem__")
def _assign(x: Tensor, key: Any, value: Any) -> bool:
    """Whether the key was one for this."""
    found = _masked_view(x, key)
    if found is None:
        return False
    view, mask = found
    goal, source = Selection(view, mask), _selection_of(value)
    if source is not None and source.mask.node is mask.node and len(source.row) == len(goal.row):
        new = assignable(convert(source.whole.node, x.dtype, "astype"), view.shape)
    else:
        new = convert(typed(numpy_operand(value, "="), x.dtype), x.dtype, "astype")
        if len(new.shape) > len(goal.row) and new.shape[-len(goal.row) - 1] != 1:
            count = run_time_size(selected_count(mask))
            rows = Tensor(assignable(new, (count, *goal.row)))
            changed = expanded(view.reshape(mask.size, *goal.row), mask.reshape(-1), rows)
            view[...] = changed.reshape(view.shape)
            return True
        new = assignable(new, goal.row)
    view[...] = Tensor(apply_function("where", [goal.spread_mask.node, new, view.node]))
    return True


@numpy_name("mask.elementwise")
def _mapped(compute: Callable[..., Any], operands: Sequence[Any]) -> Tensor | None:
    """None, unless the operands are selections under one mask, and what broadcasts over a row."""
    selections = [each for each in map(_selection_of, operands) if each is not None]
    if not selections:
        return None
    mask, rank = selections[0].mask, len(selections[0].row)
    if any(each.mask.node is not mask.node or len(each.row) != rank for each in selections):
        return None
    others = [each for each in operands if _selection_of(each) is None]
    if any(type(each) in (list, tuple) or getattr(each, "ndim", 0) > rank for each in others):
        return None
    wholes = [each if (found := _selection_of(each)) is None else found.whole for each in operands]
    result = compute(*wholes)
    return _lazy(result, mask) if type(result) is Tensor else None


@numpy_name("mask.in_place")
def _changed(x: Tensor, compute: Callable[[Any, Any], Any], other: Any) -> Tensor | None:
    """`x[mask] += other`, between the reading and the assignment."""
    changed = _mapped(lambda whole, each: whole.copy().receive(compute(whole, each)), [x, other])
    if changed is None:
        return None
    x.selection = changed.selection
    return x


@numpy_name("mask.function")
def _applied(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Tensor | None:
    name = function.__name__
    if any(type(each) is Tensor or type(each) is np.ndarray for each in kwargs.values()):
        return None
    if name in _ELEMENTWISE or (name == "where" and len(args) == 3):
        return _mapped(lambda *wholes: function(*wholes, **kwargs), args)
    selection = _selection_of(args[0]) if args else None
    if selection is None or name not in _REDUCTIONS or len(args) > 2 or kwargs.keys() - {"axis"}:
        return None
    axis = args[1] if len(args) > 1 else kwargs.get("axis")
    if axis is not None and (type(axis) is not int or axis != 0):
        return None
    axes = None if axis is None else tuple(range(selection.mask.ndim))
    result: Tensor = _REDUCTIONS[name](selection, axes)
    return result


def _with_identity(reduce: Any, identity: bool) -> Callable[[Selection, Any], Any]:
    def reduction(selection: Selection, axes: Any) -> Any:
        filler = np.array(identity, selection.whole.dtype)[()]
        return reduce(np.where(selection.spread_mask, selection.whole, filler), axis=axes)

    return reduction


def _mean(selection: Selection, axes: Any) -> Any:
    whole, mask = selection
    dtype = whole.dtype if whole.dtype.kind == "c" or is_float(whole.dtype) else FLOAT64
    wide = Selection(whole.astype(computed_in(dtype)), mask)
    count = selected_count(mask) * (math.prod(selection.row) if axes is None else 1)
    return (_REDUCTIONS["sum"](wide, axes) / count).astype(dtype)


_REDUCTIONS: dict[str, Callable[[Selection, Any], Any]] = {
    "sum": _with_identity(np.sum, False),
    "any": _with_identity(np.any, False),
    "count_nonzero": _with_identity(np.count_nonzero, False),
    "prod": _with_identity(np.prod, True),
    "all": _with_identity(np.all, True),
    "mean": _mean,
}
