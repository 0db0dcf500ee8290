"""Views, joins and pads. No memory is shared in a trace, so a view and its copy are the same."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from lanewise.base.sizes import least, most
from lanewise.dispatch.vjp import vjp
from lanewise.graph import shaping
from lanewise.graph.nodes import DType
from lanewise.graph.spans import Span, whole
from lanewise.ops.axes import along
from lanewise.ops.creation import positions
from lanewise.ops.diagonals import sliding_windows, writable_diagonal
from lanewise.ops.tensor import Tensor
from lanewise.torch.operators.table import operator
from lanewise.torch.operators.values import (
    Value,
    converted,
    filled,
    number_as,
    spread,
    with_axis,
)

_NO_END = 1 << 62  # PyTorch writes an open end as the largest int64

operator("alias alias_copy clone detach detach_copy lift_fresh_copy")(lambda x: x)
operator("permute permute_copy")(lambda x, dims: x.transpose(tuple(dims)))
operator("t t_copy")(lambda x: x.T)
operator("flip")(lambda x, dims: np.flip(x, tuple(dims)) if x.ndim else x)
operator("repeat")(lambda x, repeats: np.tile(x, tuple(repeats)))
operator("diagonal diagonal_copy")(lambda x, *where: np.diagonal(x, *where))
operator("tril")(lambda x, k: np.tril(x, k))
operator("triu")(lambda x, k: np.triu(x, k))


@operator("view view_copy _unsafe_view _reshape_alias _reshape_copy")
def _view(x: Value, shape: Sequence[int], strides: Any = None) -> Value:
    return Tensor(shaping.reshape(x.node, tuple(shape)))


@operator("view.dtype")
def _bits_as(x: Value, *, dtype: DType) -> Value:
    """Between types of different sizes, the low bytes come first."""
    if x.itemsize == dtype.itemsize:
        return x != 0 if dtype.kind == "b" else x.view(dtype)
    narrow, wide = (np.dtype(f"u{size}") for size in sorted((x.itemsize, dtype.itemsize)))
    count = wide.itemsize // narrow.itemsize
    shifts = (positions(count) * (8 * narrow.itemsize)).astype(wide)
    if x.itemsize > dtype.itemsize:
        bits = (x.view(wide)[..., None] >> shifts).astype(narrow)
        return _bits_as(bits.reshape(*x.shape[:-1], x.shape[-1] * count), dtype=dtype)
    parts = x.view(narrow).reshape(*x.shape[:-1], x.shape[-1] // count, count)
    return np.sum(parts.astype(wide) << shifts, -1).astype(wide).view(dtype)


@operator("transpose.int transpose_copy.int")
def _transpose(x: Value, first: int, second: int) -> Value:
    return np.swapaxes(x, first, second) if x.ndim else x


@operator("unsqueeze unsqueeze_copy")
def _unsqueeze(x: Value, dim: int) -> Value:
    axis = dim % (x.ndim + 1)
    return _view(x, (*x.shape[:axis], 1, *x.shape[axis:]))


@operator("squeeze.|dim|dims squeeze_copy.|dim|dims")
def _squeeze(x: Value, dims: Any = None) -> Value:
    dims = range(x.ndim) if dims is None else [dims] if type(dims) is int else dims
    axes = {dim % max(x.ndim, 1) for dim in dims}
    return _view(x, [size for i, size in enumerate(x.shape) if i not in axes or size != 1])


@operator("expand expand_copy")
def _expand(x: Value, shape: Sequence[int], implicit: bool) -> Value:
    own = (1,) * (len(shape) - x.ndim) + x.shape
    return spread(x, [old if new == -1 else new for old, new in zip(own, shape, strict=True)])


def _spans(x: Value, dim: int, start: Any, end: Any, step: int) -> list[Span]:
    size = x.shape[dim]

    def place(given: Any, default: int) -> int:
        if given is None or (type(given) is int and given >= _NO_END):
            return default if given is None else size
        return most(given + size, 0) if given < 0 else given if given <= size else size

    first, last = place(start, 0), place(end, size)
    span = Span(first, (last - first + step - 1) // step if last >= first else 0, step)
    return [span if axis == dim % x.ndim else whole(n) for axis, n in enumerate(x.shape)]


@operator("slice.Tensor slice_copy.Tensor")
def _slice(x: Value, dim: int, start: Any, end: Any, step: int = 1) -> Value:
    return Tensor(shaping.sliced(x.node, _spans(x, dim, start, end, step)))


@operator("narrow_copy")
def _narrow(x: Value, dim: int, start: int, length: int) -> Value:
    start = start + x.shape[dim] if start < 0 else start
    return _slice(x, dim, start, start + length)


@operator("slice_scatter")
def _with_slice(x: Value, part: Value, dim: int, start: Any, end: Any, step: int) -> Value:
    spans = _spans(x, dim, start, end, step)
    part = spread(converted(part, x.dtype), [span.length for span in spans])
    return Tensor(shaping.replaced(x.node, spans, part.node))


@operator("slice_backward")
def _slice_backward(
    g: Value, shape: Sequence[int], dim: int, start: Any, end: Any, step: int
) -> Value:
    return _with_slice(filled(0, g.dtype, shape), g, dim, start, end, step)


@operator("select.int select_copy.int")
def _select(x: Value, dim: int, index: int) -> Value:
    return along(x, dim % x.ndim, index)


@operator("select_scatter")
def _with_selected(x: Value, part: Value, dim: int, index: int) -> Value:
    start = index + x.shape[dim] if index < 0 else index
    return _with_slice(x, _unsqueeze(part, dim), dim, start, start + 1, 1)


@operator("select_backward")
def _select_backward(g: Value, shape: Sequence[int], dim: int, index: int) -> Value:
    return _with_selected(filled(0, g.dtype, shape), g, dim, index)


@operator("diagonal_scatter")
def _with_diagonal(x: Value, part: Value, offset: int, first: int, second: int) -> Value:
    y, first, second = Tensor(x.node), first % x.ndim, second % x.ndim
    if part.size:
        corner = along(y, second if offset > 0 else first, slice(abs(offset), None))
        writable_diagonal(corner, first, second)[...] = converted(part, x.dtype)
    return y


@operator("diagonal_backward")
def _diagonal_backward(g: Value, shape: Sequence[int], *where: int) -> Value:
    return _with_diagonal(filled(0, g.dtype, shape), g, *where)


@operator("split_with_sizes split_with_sizes_copy unsafe_split_with_sizes")
def _split_by_sizes(x: Value, sizes: Sequence[int], dim: int) -> list[Value]:
    ends = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [_slice(x, dim, start, end) for start, end in ends]


@operator("split.Tensor split_copy.Tensor unsafe_split.Tensor")
def _split(x: Value, size: int, dim: int, *, used: list[bool]) -> list[Value]:
    return [_slice(x, dim, i * size, (i + 1) * size) for i in range(len(used))]


@operator("unbind.int unbind_copy.int")
def _unbind(x: Value, dim: int, *, used: list[bool]) -> list[Value]:
    return [_select(x, dim, i) for i in range(len(used))]


@operator("cat")
def _cat(parts: Sequence[Value], dim: int, *, dtype: DType) -> Value:
    """An empty vector may be joined to anything."""
    kept = [x for x in parts if x.ndim > 1 or x.size] or parts
    return Tensor(shaping.concatenate([converted(x, dtype).node for x in kept], dim))


@operator("stack")
def _stack(parts: Sequence[Value], dim: int, *, dtype: DType) -> Value:
    return _cat([_unsqueeze(x, dim) for x in parts], dim, dtype=dtype)


@operator("roll")
def _roll(x: Value, shifts: Sequence[int], dims: Sequence[int]) -> Value:
    if not dims:
        return np.roll(x.reshape(-1), shifts[0], 0).reshape(x.shape)
    return np.roll(x, tuple(shifts), tuple(dims)) if x.ndim else x


@operator("unfold unfold_copy")
def _unfold(x: Value, dim: int, size: int, step: int) -> Value:
    lines, axis = with_axis(x, dim)
    windows = along(sliding_windows(lines, size, axis), axis, slice(None, None, step))
    return windows if x.ndim else windows[0]


def _padded(x: Value, amounts: Sequence[int], mode: str, **options: Any) -> Value:
    """The amounts start at the last axis. A negative one crops, after the other side has grown."""
    pairs = [*zip(amounts[::2], amounts[1::2], strict=True)][::-1]
    pairs = [(0, 0)] * (x.ndim - len(pairs)) + pairs
    if not x.ndim:
        return x
    widths = [(most(before, 0), most(after, 0)) for before, after in pairs]
    y = np.pad(x, widths, mode, **options)  # type: ignore[call-overload]
    ends = zip(pairs, y.shape, strict=True)
    return y[tuple([slice(most(-a, 0), size + least(b, 0)) for (a, b), size in ends])]


@operator("constant_pad_nd")
def _constant_pad(x: Value, amounts: Sequence[int], value: Value) -> Value:
    return _padded(x, amounts, "constant", constant_values=number_as(value, x.dtype))


def _padded_back(g: Value, x: Value, amounts: Sequence[int], mode: str = "") -> Value:
    return vjp(lambda x: _padded(x, amounts, mode))(x, g)


for _kind, _mode in {"reflection": "reflect", "replication": "edge"}.items():
    for _name in (f"{_kind}_pad{rank}d" for rank in (1, 2, 3)):
        operator(_name)(partial(_padded, mode=_mode))
        operator(f"{_name}_backward")(partial(_padded_back, mode=_mode))
