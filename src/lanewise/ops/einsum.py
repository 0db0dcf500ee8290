"""einsum and NumPy's other products on traced values, all by way of matmul."""

from __future__ import annotations

import math
import string
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from lanewise.base.errors import ArgumentError, ShapeError
from lanewise.graph.dtypes import is_float
from lanewise.graph.nodes import refusal, users_line
from lanewise.graph.shaping import checked_axes
from lanewise.ops.numpy_names import numpy_names
from lanewise.ops.promotion import common_type
from lanewise.ops.tensor import Tensor, as_tensor

_Labelled = tuple[Tensor, list[Any]]  # a label for each axis


class _SubscriptsError(ShapeError, ArgumentError):
    """Subscripts do not fit an array. Either may be at fault, so it is both kinds."""


def _contracted(left: _Labelled, right: _Labelled, kept: Collection[Any]) -> _Labelled:
    """The product, summed over the labels that are not kept."""
    (a, a_labels), (b, b_labels) = (
        _summed(left, {*kept, *right[1]}),
        _summed(right, {*kept, *left[1]}),
    )
    sizes = dict(zip(a_labels, a.shape, strict=True))
    for label, size in zip(b_labels, b.shape, strict=True):
        if sizes.get(label, 1) not in (1, size) and size != 1:
            raise _unequal_sizes(label, sizes[label], size)
        sizes[label] = size if sizes.get(label, 1) == 1 else sizes[label]
    batch = [label for label in a_labels if label in b_labels and label in kept]
    inner = [label for label in a_labels if label in b_labels and label not in kept]
    rows = [label for label in a_labels if label not in b_labels]
    columns = [label for label in b_labels if label not in a_labels]

    def matrices(x: Tensor, labels: list[Any], *groups: list[Any]) -> Tensor:
        full: Any = np.broadcast_to(x, [sizes[label] for label in labels])
        order = [labels.index(label) for group in (batch, *groups) for label in group]
        merged = [math.prod(sizes[label] for label in group) for group in groups]
        return full.transpose(order).reshape([sizes[label] for label in batch] + merged)  # type: ignore[no-any-return]

    a, b = matrices(a, a_labels, rows, inner), matrices(b, b_labels, inner, columns)
    dtype = common_type(a.dtype, b.dtype)
    if inner and is_float(dtype):
        product = a.astype(dtype) @ b.astype(dtype)
    else:  # integers keep their type here, and wrap, as NumPy's do
        product = (a[..., None] * b[..., None, :, :]).sum(-2, dtype=dtype) if inner else a * b
    labels = batch + rows + columns
    return product.reshape([sizes[label] for label in labels]), labels


def _summed(operand: _Labelled, kept: Collection[Any]) -> _Labelled:
    x, labels = operand
    axes = tuple(axis for axis, label in enumerate(labels) if label not in kept)
    return x.sum(axes, dtype=x.dtype) if axes else x, [label for label in labels if label in kept]


def _labels(term: str, rank: int) -> list[Any]:
    """The axes under an ellipsis are labelled by their distance from its end."""
    before, dots, after = term.partition("...")
    hidden = rank - len(before + after)
    if hidden < 0 or (hidden and not dots) or not set(before + after) <= set(string.ascii_letters):
        raise _SubscriptsError(
            f"the subscripts {term!r} do not fit an array of rank {rank}{users_line()}"
        )
    return [*before, *range(-hidden, 0), *after]


def _diagonals(x: Any, labels: list[Any]) -> _Labelled:
    """A label that is repeated picks a diagonal."""
    for label in dict.fromkeys(labels):
        while labels.count(label) > 1:
            axes = [axis for axis, each in enumerate(labels) if each == label][:2]
            square = np.moveaxis(x, axes, (-2, -1))
            *leading, size, other = square.shape
            if size != other:
                raise _unequal_sizes(label, size, other)
            x = square.reshape((*leading, size * size))[..., :: size + 1]
            labels = [each for axis, each in enumerate(labels) if axis not in axes] + [label]
    return x, labels


def _unequal_sizes(label: Any, size: int, other: int) -> ShapeError:
    return ShapeError(
        f"the axis {label!r} has the sizes {size} and {other}; expected one size{users_line()}"
    )


def einsum(subscripts: Any, *arrays: Any, sums_ellipsis: bool = False) -> Tensor:
    """Multiplies from left to right, each pair as one batched product.

    With `sums_ellipsis` the result may leave out the operands' ellipsis, which NumPy forbids.
    """
    if not isinstance(subscripts, str):
        raise refusal("np.einsum can be traced only with a string of subscripts")
    sources, arrow, goal = subscripts.replace(" ", "").partition("->")
    terms, tensors = sources.split(","), [as_tensor(a, "an operand of np.einsum") for a in arrays]
    if len(terms) != len(tensors):
        raise ArgumentError(
            f"einsum got {len(tensors)} arrays; expected {len(terms)}{users_line()}"
        )
    dtype = common_type(*(x.dtype for x in tensors))
    operands = [
        _diagonals(x.astype(dtype, copy=False), _labels(t, x.ndim))
        for x, t in zip(tensors, terms, strict=True)
    ]
    known = {label for _, labels in operands for label in labels}
    if not arrow:
        goal = "..." + "".join(sorted(c for c in sources if c.isalpha() and sources.count(c) == 1))
    hidden = 0 if sums_ellipsis and "..." not in goal else sum(type(k) is int for k in known)
    wanted = _labels(goal, len(goal.replace("...", "")) + hidden)
    if len(known.intersection(wanted)) < len(wanted):
        raise ArgumentError(
            f"the subscripts {subscripts!r} end in an unknown or repeated index{users_line()}"
        )
    result = operands.pop(0)
    while operands:
        right = operands.pop(0)
        result = _contracted(result, right, {*wanted, *(k for _, ks in operands for k in ks)})
    x, labels = _summed(result, wanted)
    x = x.transpose([labels.index(label) for label in wanted])
    is_view = len(tensors) == 1 and len(wanted) == len(known)  # in NumPy too
    # A diagonal cannot be changed in place, and as a view it says so.
    return x if is_view and tensors[0].is_writable else x.copy()


def _tensordot(a: Any, b: Any, axes: Any = 2) -> Tensor:
    a, b = as_tensor(a, "a"), as_tensor(b, "b")
    is_count = isinstance(axes, int | np.integer)
    pair: Sequence[Any] = (range(-axes, 0), range(axes)) if is_count else axes
    left, right = checked_axes(pair[0], a.ndim, "axes"), checked_axes(pair[1], b.ndim, "axes")
    if [a.shape[axis] for axis in left] != [b.shape[axis] for axis in right]:
        raise ShapeError(
            f"a has the shape {a.shape} and b has {b.shape}; "
            f"expected equal sizes along the axes {left} and {right}{users_line()}"
        )
    labels = [left[right.index(i)] if i in right else a.ndim + i for i in range(b.ndim)]
    kept = set(range(a.ndim)).symmetric_difference(labels)
    return _contracted((a, list(range(a.ndim))), (b, labels), kept)[0]


def _dot(a: Any, b: Any) -> Tensor:
    a, b = as_tensor(a, "a"), as_tensor(b, "b")
    return _tensordot(a, b, (-1, max(b.ndim - 2, 0))) if a.ndim and b.ndim else a * b


numpy_names(
    {
        "einsum": lambda subscripts, *arrays, optimize=False: einsum(subscripts, *arrays),
        "tensordot": _tensordot,
        "dot": _dot,
        "outer": lambda a, b: as_tensor(a, "a").reshape(-1, 1) * as_tensor(b, "b").reshape(-1),
    }
)
