"""einsum, tensordot and dot on traced values, by way of matmul."""

from __future__ import annotations

import math
import string
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from lanewise.base.errors import ArgumentError, ShapeError
from lanewise.base.sizes import has_sizes
from lanewise.graph.nodes import users_line
from lanewise.graph.shaping import checked_axes
from lanewise.ops.arguments import as_array, cast
from lanewise.ops.contraction_order import Tree, cheapest_order
from lanewise.ops.diagonals import writable_diagonal
from lanewise.ops.matmul import numpy_product
from lanewise.ops.numpy_names import numpy_name, numpy_names
from lanewise.ops.promotion import common_type
from lanewise.ops.tensor import Tensor
from lanewise.ops.windows import MOST_TAPS, are_many, is_windows

_Labelled = tuple[Tensor, list[Any]]  # a label for each axis


class _SubscriptsError(ShapeError, ArgumentError):
    """Subscripts do not fit an array. Either may be at fault, so it is both kinds."""


def _sizes(operands: Sequence[_Labelled]) -> dict[Any, int]:
    sizes: dict[Any, int] = {}
    for x, labels in operands:
        for label, size in zip(labels, x.shape, strict=True):
            if label not in sizes or sizes[label] == 1:
                sizes[label] = size
            elif size not in (sizes[label], 1):
                raise _unequal_sizes(label, sizes[label], size)
    return sizes


def _contracted(left: _Labelled, right: _Labelled, kept: Collection[Any]) -> _Labelled:
    """The product, summed over the labels that are not kept."""
    (a, a_labels), (b, b_labels) = (
        _summed(left, {*kept, *right[1]}),
        _summed(right, {*kept, *left[1]}),
    )
    sizes = _sizes([(a, a_labels), (b, b_labels)])
    batch = [label for label in a_labels if label in b_labels and label in kept]
    inner = [label for label in a_labels if label in b_labels and label not in kept]
    rows = [label for label in a_labels if label not in b_labels]
    columns = [label for label in b_labels if label not in a_labels]

    labels = batch + rows + columns
    taps = [sizes[label] for label in inner]
    is_filter = (not columns and _is_filtered(a, taps)) or (not rows and _is_filtered(b, taps))
    if not inner or (batch and not rows and not columns) or is_filter:  # no product would gain
        products = _aligned(a, a_labels, labels + inner) * _aligned(b, b_labels, labels + inner)
        return _summed((products, labels + inner), labels)

    def matrices(x: Tensor, labels: list[Any], *groups: list[Any]) -> Tensor:
        full: Any = np.broadcast_to(x, [sizes[label] for label in labels])
        order = [labels.index(label) for group in (batch, *groups) for label in group]
        merged = [math.prod(sizes[label] for label in group) for group in groups]
        return full.transpose(order).reshape([sizes[label] for label in batch] + merged)  # type: ignore[no-any-return]

    product = numpy_product(
        matrices(a, a_labels, rows, inner), matrices(b, b_labels, inner, columns)
    )
    return product.reshape([sizes[label] for label in labels]), labels


def _is_filtered(x: Tensor, taps: Sequence[int]) -> bool:
    """Whether it is many small windows, which with one filter make a stencil."""
    is_small = not has_sizes(taps) and math.prod(taps) <= MOST_TAPS
    node = x.node.inputs[0] if x.node.attr == "astype" else x.node
    return is_windows(node) and is_small and are_many(x.shape)


def _aligned(x: Tensor, own: list[Any], labels: list[Any]) -> Tensor:
    """With an axis for each of `labels`."""
    ordered = x.transpose([own.index(label) for label in labels if label in own])
    return ordered.reshape([x.shape[own.index(k)] if k in own else 1 for k in labels])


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
            size, other = (x.shape[axis] for axis in axes)
            if size != other:
                raise _unequal_sizes(label, size, other)
            x = writable_diagonal(x, *axes)
            labels = [each for axis, each in enumerate(labels) if axis not in axes] + [label]
    return x, labels


def _unequal_sizes(label: Any, size: int, other: int) -> ShapeError:
    return ShapeError(
        f"the axis {label!r} has the sizes {size} and {other}; expected one size{users_line()}"
    )


def _multiplied(tree: Tree, operands: Sequence[_Labelled], kept: Collection[Any]) -> _Labelled:
    if isinstance(tree, int):
        return operands[tree]
    left, right = (
        _multiplied(part, operands, {*kept, *(k for i in _leaves(other) for k in operands[i][1])})
        for part, other in (tree, tree[::-1])
    )
    return _contracted(left, right, kept)


def _leaves(tree: Tree) -> list[int]:
    return [tree] if isinstance(tree, int) else _leaves(tree[0]) + _leaves(tree[1])


def einsum(subscripts: str, *arrays: Any, sums_ellipsis: bool = False) -> Tensor:
    """Multiplies in the cheapest order, each pair as one batched product.

    With `sums_ellipsis` the result may leave out the operands' ellipsis, which NumPy forbids.
    """
    sources, arrow, goal = subscripts.replace(" ", "").partition("->")
    terms, tensors = sources.split(","), [as_array(a, "einsum") for a in arrays]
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
    tree = cheapest_order([labels for _, labels in operands], wanted, _sizes(operands))
    x, labels = _summed(_multiplied(tree, operands, wanted), wanted)
    x = x.transpose([labels.index(label) for label in wanted])
    is_view = len(tensors) == 1 and len(wanted) == len(known)  # in NumPy too
    return x if is_view and tensors[0].is_writable else x.copy()


def _spelled(sublist: Any) -> str:
    """The subscripts for a list of numbers. Implicit results sort capitals first."""
    letters = string.ascii_uppercase + string.ascii_lowercase
    if not all(each is ... or 0 <= each < len(letters) for each in sublist):
        raise ArgumentError(f"the subscripts are {sublist}; expected 0 to 51{users_line()}")
    return "".join("..." if each is ... else letters[each] for each in sublist)


@numpy_name("einsum")
def _numpy_einsum(
    *operands: Any,
    optimize: Any = False,
    dtype: Any = None,
    order: str = "K",
    casting: str = "safe",
) -> Tensor:
    subscripts, *arrays = operands
    if not isinstance(subscripts, str):
        arrays, subscripts = list(operands[:-1:2]), ",".join(map(_spelled, operands[1::2]))
        subscripts += f"->{_spelled(operands[-1])}" if len(operands) % 2 else ""
    arrays = [as_array(each, "einsum") for each in arrays]
    goal = common_type(*(x.dtype for x in arrays)) if dtype is None else dtype
    return einsum(subscripts, *(cast(x, goal, casting, "einsum") for x in arrays))


def _tensordot(a: Any, b: Any, axes: Any = 2) -> Tensor:
    a, b = as_array(a, "tensordot"), as_array(b, "tensordot")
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


def _dot(a: Any, b: Any) -> Any:
    a, b = as_array(a, "dot"), as_array(b, "dot")
    if a.ndim == 1 and a.shape == b.shape:  # the same product, traced in half the time
        return numpy_product(a.reshape(1, a.size), b.reshape(b.size, 1)).reshape(())
    return _tensordot(a, b, (-1, max(b.ndim - 2, 0))) if a.ndim and b.ndim else a * b


def _inner(a: Any, b: Any) -> Any:
    a, b = as_array(a, "inner"), as_array(b, "inner")
    return _tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else a * b


numpy_names(
    {
        "tensordot": _tensordot,
        "linalg.tensordot": _tensordot,
        "dot": _dot,
        "inner": _inner,
        "outer": lambda a, b: (
            as_array(a, "outer").reshape(-1, 1) * as_array(b, "outer").reshape(-1)
        ),
    }
)
