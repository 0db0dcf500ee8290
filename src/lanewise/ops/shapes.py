"""NumPy's functions that only rearrange elements, on traced values."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.base.errors import ArgumentError, DTypeError, ShapeError
from lanewise.base.sizes import least
from lanewise.graph import shaping
from lanewise.graph.dtypes import checked_dtype, is_float
from lanewise.graph.nodes import refusal, users_line
from lanewise.graph.shaping import checked_axes, integers
from lanewise.ops.expressions import convert, typed
from lanewise.ops.numpy_names import numpy_names
from lanewise.ops.operators import numpy_operand
from lanewise.ops.promotion import common_type
from lanewise.ops.tensor import Tensor, as_tensor


def _tensors(arrays: Any) -> list[Tensor]:
    return [
        each if type(each) is Tensor else Tensor(typed(numpy_operand(each, "a join"), None))
        for each in arrays
    ]


def _along(a: Tensor, axis: int, part: slice) -> Tensor:
    return a[(slice(None),) * axis + (part,)]


def _concatenate(arrays: Any, axis: Any = 0, *, dtype: Any = None) -> Tensor:
    parts = [part.reshape(-1) if axis is None else part for part in _tensors(arrays)]
    common = common_type(*dict.fromkeys(part.dtype for part in parts))
    goal = common if dtype is None else checked_dtype(dtype, "dtype")
    for part in parts if dtype is not None else ():
        if not (is_float(goal) or np.can_cast(part.dtype, goal, "same_kind")):
            raise DTypeError(
                f"dtype is {goal}, and an array to join is {part.dtype}; "
                f"expected a type of the same kind{users_line()}"
            )
    nodes = [convert(as_tensor(part, "a join").node, goal, "astype") for part in parts]
    return Tensor(shaping.concatenate(nodes, axis or 0))


def _stack(arrays: Any, axis: int = 0, *, dtype: Any = None) -> Tensor:
    return _concatenate([_expand_dims(part, axis) for part in _tensors(arrays)], axis, dtype=dtype)


def _with_rank(a: Tensor, rank: int) -> Tensor:
    return a if a.ndim >= rank else a.reshape((1,) * (rank - a.ndim) + a.shape)


def _hstack(tup: Any) -> Tensor:
    parts = [_with_rank(part, 1) for part in _tensors(tup)]
    return _concatenate(parts, min(parts[0].ndim - 1, 1))


def _is_count(value: Any) -> bool:
    return not isinstance(value, list | tuple) and np.ndim(value) == 0


def _array_split(ary: Tensor, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    (axis,) = checked_axes(axis, ary.ndim)
    cuts: Sequence[int] = integers(indices_or_sections, "indices_or_sections")
    if _is_count(indices_or_sections):
        if cuts[0] <= 0:
            raise ArgumentError(f"the sections are {cuts[0]}; expected at least 1{users_line()}")
        size, extra = divmod(ary.shape[axis], cuts[0])
        cuts = [i * size + least(i, extra) for i in range(1, cuts[0])]
    return [_along(ary, axis, slice(*ends)) for ends in itertools.pairwise([0, *cuts, None])]


def _split(ary: Tensor, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    parts = _array_split(ary, indices_or_sections, axis)
    if _is_count(indices_or_sections) and parts[0].shape != parts[-1].shape:
        raise ShapeError(
            f"axis {axis} has the size {ary.shape[axis]}; "
            f"expected a multiple of {len(parts)} for np.split{users_line()}"
        )
    return parts


def _expand_dims(a: Tensor, axis: Any) -> Tensor:
    rank = a.ndim + len(integers(axis, "axis"))
    added, sizes = checked_axes(axis, rank), iter(a.shape)
    return a.reshape([1 if i in added else next(sizes) for i in range(rank)])


def _squeeze(a: Tensor, axis: Any = None) -> Tensor:
    ones = [i for i, size in enumerate(a.shape) if size == 1]
    dropped = ones if axis is None else checked_axes(axis, a.ndim)
    if not set(dropped) <= set(ones):
        raise ShapeError(f"axis is {axis}; expected axes of size 1 in {a.shape}{users_line()}")
    return a.reshape([n for i, n in enumerate(a.shape) if i not in dropped]) if dropped else a


def _swapaxes(a: Tensor, axis1: int, axis2: int) -> Tensor:
    (first,), (second,) = checked_axes(axis1, a.ndim, "axis1"), checked_axes(axis2, a.ndim, "axis2")
    return a.transpose([{first: second, second: first}.get(i, i) for i in range(a.ndim)])


def _moveaxis(a: Tensor, source: Any, destination: Any) -> Tensor:
    moved = checked_axes(source, a.ndim, "source")
    places = checked_axes(destination, a.ndim, "destination")
    if len(moved) != len(places):
        raise ShapeError(f"destination is {destination}; expected {len(moved)} axes{users_line()}")
    order = [axis for axis in range(a.ndim) if axis not in moved]
    for place, axis in sorted(zip(places, moved, strict=True)):
        order.insert(place, axis)
    return a.transpose(order)


def _flip(m: Tensor, axis: Any = None) -> Tensor:
    flipped = range(m.ndim) if axis is None else checked_axes(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if i in flipped else 1) for i in range(m.ndim))]


def _roll(a: Tensor, shift: Any, axis: Any = None) -> Tensor:
    if axis is None:
        return _roll(a.reshape(-1), shift, 0).reshape(a.shape)
    for distance, along in np.broadcast(integers(shift, "shift"), integers(axis, "axis")):
        (along,) = checked_axes(along, a.ndim)
        cut = -int(distance) % max(a.shape[along], 1)
        a = _concatenate(_array_split(a, [cut], along)[::-1], along)
    return a


def _broadcast_to(array: Tensor, shape: Any) -> Tensor:
    return array.viewed(lambda node: shaping.broadcast(node, integers(shape, "shape")))


def _broadcast_arrays(*arrays: Any) -> tuple[Tensor, ...]:
    parts = _tensors(arrays)
    shape = shaping.broadcast_shape([part.node for part in parts], "np.broadcast_arrays")
    return tuple(_broadcast_to(part, shape) for part in parts)


def _repeated(a: Tensor, outer: Sequence[int], inner: Sequence[int]) -> Tensor:
    """Each axis repeated `outer` times as a whole, and each of its elements `inner` times."""
    triples = list(zip(outer, a.shape, inner, strict=True))
    spread = a.reshape([size for _, n, _ in triples for size in (1, n, 1)])
    grown = _broadcast_to(spread, [size for triple in triples for size in triple])
    return grown.reshape([math.prod(triple) for triple in triples]).copy()


def _tile(A: Tensor, reps: Any) -> Tensor:
    counts = integers(reps, "reps")
    a = _with_rank(A, len(counts))
    return _repeated(a, (1,) * (a.ndim - len(counts)) + counts, [1] * a.ndim)


def _repeat(a: Tensor, repeats: Any, axis: Any = None) -> Tensor:
    a = a.reshape(-1) if axis is None else a
    (along,), counts = checked_axes(axis or 0, a.ndim), integers(repeats, "repeats")
    if len(counts) != 1:
        raise refusal("np.repeat with a count for each element cannot be traced; use lw.take")
    return _repeated(a, [1] * a.ndim, [counts[0] if i == along else 1 for i in range(a.ndim)])


def _diff(a: Tensor, n: int = 1, axis: int = -1) -> Tensor:
    (axis,) = checked_axes(axis, a.ndim)
    for _ in range(n):
        later, earlier = _along(a, axis, slice(1, None)), _along(a, axis, slice(-1))
        a = later != earlier if a.dtype.kind == "b" else later - earlier
    return a


numpy_names(
    {
        "shape": lambda a: a.shape,
        "ndim": lambda a: a.ndim,
        "size": lambda a, axis=None: a.size if axis is None else a.shape[axis],
        "copy": lambda a, order="K": a.copy(order),
        "reshape": lambda a, shape, order="C": a.reshape(shape, order=order),
        "ravel": lambda a, order="C": a.ravel(order),
        "transpose": lambda a, axes=None: a.transpose(axes),
        "matrix_transpose": lambda x: _swapaxes(x, -1, -2),
        "atleast_1d": lambda a: _with_rank(a, 1),
        "atleast_2d": lambda a: _with_rank(a, 2),
        "swapaxes": _swapaxes,
        "moveaxis": _moveaxis,
        "expand_dims": _expand_dims,
        "squeeze": _squeeze,
        "flip": _flip,
        "fliplr": lambda m: _flip(m, 1),
        "flipud": lambda m: _flip(m, 0),
        "roll": _roll,
        "broadcast_to": _broadcast_to,
        "broadcast_arrays": _broadcast_arrays,
        "tile": _tile,
        "repeat": _repeat,
        "concatenate": _concatenate,
        "stack": _stack,
        "hstack": _hstack,
        "vstack": lambda tup: _concatenate([_with_rank(part, 2) for part in _tensors(tup)]),
        "split": _split,
        "array_split": _array_split,
        "unstack": lambda x, *, axis=0: tuple(_moveaxis(x, axis, 0)),
        "diff": _diff,
    }
)
