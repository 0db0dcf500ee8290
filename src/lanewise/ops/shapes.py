"""NumPy's functions that only rearrange elements, on traced values."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from lanewise.base.errors import ArgumentError, ShapeError
from lanewise.base.sizes import least
from lanewise.graph import shaping
from lanewise.graph.dtypes import INT64, checked_dtype
from lanewise.graph.nodes import refusal, users_line
from lanewise.graph.shaping import checked_axes, integers
from lanewise.ops.arguments import along, as_array, cast, one_axis, with_rank, wrong_value
from lanewise.ops.expressions import convert
from lanewise.ops.numpy_names import numpy_function, numpy_names
from lanewise.ops.promotion import common_type
from lanewise.ops.tensor import Tensor, as_tensor


def _tensors(arrays: Any) -> list[Tensor]:
    return [as_array(each, "concatenate") for each in arrays]


def _concatenate(
    arrays: Any, axis: Any = 0, *, dtype: Any = None, casting: str = "same_kind"
) -> Tensor:
    parts = [part.reshape(-1) if axis is None else part for part in _tensors(arrays)]
    goal = common_type(*dict.fromkeys(part.dtype for part in parts))
    if dtype is not None or casting != "same_kind":
        goal = goal if dtype is None else checked_dtype(dtype, "dtype")
        parts = [cast(part, goal, casting, "concatenate") for part in parts]
    nodes = [convert(as_tensor(part, "a join").node, goal, "astype") for part in parts]
    return Tensor(shaping.concatenate(nodes, axis or 0))


def _stack(arrays: Any, axis: int = 0, **types: Any) -> Tensor:
    return _concatenate([_expand_dims(part, axis) for part in _tensors(arrays)], axis, **types)


def _hstack(tup: Any, **types: Any) -> Tensor:
    parts = [with_rank(part, 1) for part in _tensors(tup)]
    return _concatenate(parts, min(parts[0].ndim - 1, 1), **types)


def _vstack(tup: Any, **types: Any) -> Tensor:
    return _concatenate([with_rank(part, 2) for part in _tensors(tup)], **types)


def _at_least(rank: int, *arrays: Any) -> Any:
    parts = [with_rank(part, min(rank, 2)) for part in _tensors(arrays)]
    parts = [part[..., None] if part.ndim < rank else part for part in parts]
    return parts[0] if len(parts) == 1 else tuple(parts)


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
    return [along(ary, axis, *ends) for ends in itertools.pairwise([0, *cuts, None])]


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


def _rollaxis(a: Tensor, axis: int, start: int = 0) -> Tensor:
    axis, place = one_axis(axis, a.ndim), start + a.ndim if start < 0 else start
    if not 0 <= place <= a.ndim:
        raise wrong_value("rollaxis", f"{-a.ndim} to {a.ndim}", start=start)
    return _moveaxis(a, axis, place - (axis < place))


def _rot90(m: Tensor, k: int = 1, axes: Any = (0, 1)) -> Tensor:
    if len(axes) != 2:
        raise wrong_value("rot90", "two axes", axes=axes)
    first, second = checked_axes(axes, m.ndim, "axes")
    flipped = _flip(m, [(), (second,), (first, second), (first,)][k % 4])
    return _swapaxes(flipped, first, second) if k % 2 else flipped


def _roll(a: Tensor, shift: Any, axis: Any = None) -> Any:
    if axis is None:
        return _roll(a.reshape(-1), shift, 0).reshape(a.shape)
    if type(shift) is Tensor and not shift.ndim and np.ndim(axis) == 0:
        size = a.shape[one_axis(axis, a.ndim)]
        places = Tensor(shaping.iota(size, INT64))
        return np.take(a, places - shift.astype(INT64) % size, axis)
    for distance, each in np.broadcast(integers(shift, "shift"), integers(axis, "axis")):
        (each,) = checked_axes(each, a.ndim)
        cut = -int(distance) % max(a.shape[each], 1)
        a = _concatenate(_array_split(a, [cut], each)[::-1], each)
    return a


def _centred(sign: int, x: Tensor, axes: Any = None) -> Any:
    """Moves the frequency 0 to the middle, or back."""
    axes = range(x.ndim) if axes is None else [one_axis(i, x.ndim) for i in integers(axes, "axes")]
    return _roll(x, [sign * (x.shape[axis] // 2) for axis in axes], axes).copy()


def _broadcast_to(array: Tensor, shape: Any, subok: bool = False) -> Tensor:
    return array.viewed(lambda node: shaping.broadcast(node, integers(shape, "shape")))


def _broadcast_arrays(*arrays: Any, subok: bool = False) -> tuple[Tensor, ...]:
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
    a = with_rank(A, len(counts))
    return _repeated(a, (1,) * (a.ndim - len(counts)) + counts, [1] * a.ndim)


def _repeat(a: Tensor, repeats: Any, axis: Any = None) -> Any:
    a = a.reshape(-1) if axis is None or not a.ndim else a
    axis = one_axis(axis or 0, a.ndim)
    if type(repeats) is Tensor or np.ndim(repeats):
        return numpy_function("repeat by an array")(a, repeats, axis)
    (count,) = integers(repeats, "repeats")
    return _repeated(a, [1] * a.ndim, [count if i == axis else 1 for i in range(a.ndim)])


def _diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    if n < 0:
        raise wrong_value("diff", "0 or more", n=n)
    if n == 0:
        return a
    a = as_array(a, "diff")
    axis = one_axis(axis, a.ndim)
    if prepend is not None or append is not None:
        edge = [1 if i == axis else size for i, size in enumerate(a.shape)]
        parts = _tensors(part for part in (prepend, a, append) if part is not None)
        a = _concatenate([x if x.ndim else _broadcast_to(x, edge) for x in parts], axis)
    for _ in range(n):
        later, earlier = along(a, axis, 1), along(a, axis, None, -1)
        a = later != earlier if a.dtype.kind == "b" else later - earlier
    return a


def _reshape(a: Tensor, shape: Any, order: str = "C", *, copy: Any = None) -> Tensor:
    if copy is False and not (a.is_dense and a.is_ordered and order == "C"):
        raise refusal("np.reshape with copy=False cannot be traced where NumPy may need a copy")
    result = a.reshape(shape, order=order)
    return result.copy() if copy else result


def _size(a: Tensor, axis: Any = None) -> int:
    return a.size if axis is None else math.prod(a.shape[i] for i in checked_axes(axis, a.ndim))


numpy_names(
    {
        "shape": lambda a: a.shape,
        "ndim": lambda a: a.ndim,
        "size": _size,
        "copy": lambda a, order="K", subok=False: a.copy(order),
        "reshape": _reshape,
        "ravel": lambda a, order="C": a.ravel(order),
        "transpose": lambda a, axes=None: a.transpose(axes),
        "matrix_transpose": lambda x: _swapaxes(x, -1, -2),
        **{f"atleast_{rank}d": partial(_at_least, rank) for rank in (1, 2, 3)},
        "rollaxis": _rollaxis,
        "rot90": _rot90,
        "swapaxes": _swapaxes,
        "moveaxis": _moveaxis,
        "expand_dims": _expand_dims,
        "squeeze": _squeeze,
        "flip": _flip,
        "fliplr": lambda m: _flip(m, 1),
        "flipud": lambda m: _flip(m, 0),
        "roll": _roll,
        "fft.fftshift": partial(_centred, 1),
        "fft.ifftshift": partial(_centred, -1),
        "broadcast_to": _broadcast_to,
        "broadcast_arrays": _broadcast_arrays,
        "tile": _tile,
        "repeat": _repeat,
        "concatenate": _concatenate,
        "stack": _stack,
        "hstack": _hstack,
        "vstack": _vstack,
        "split": _split,
        "array_split": _array_split,
        "unstack": lambda x, *, axis=0: tuple(_moveaxis(x, axis, 0)),
        "diff": _diff,
    }
)
