"""Subscripts that hold arrays or traced integers, by NumPy's rules, and `ufunc.at`."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.base.errors import ArgumentError, IndexRangeError, ShapeError
from lanewise.graph import shaping
from lanewise.graph.dtypes import BOOL, INT64
from lanewise.graph.known import known_array
from lanewise.graph.nodes import Node, refusal, users_line
from lanewise.kernels.functions import is_function
from lanewise.ops.arguments import as_array
from lanewise.ops.calls import store
from lanewise.ops.expressions import apply_function
from lanewise.ops.likeness import inheriting
from lanewise.ops.numpy_names import numpy_function, numpy_name
from lanewise.ops.take import check_range, gather, index_shape, scattered, take
from lanewise.ops.tensor import Tensor, as_tensor, assignable, is_array_index
from lanewise.runtime.memory.views import Shape


class ArraySubscript:
    """A key, taken apart for an array of some shape.

    Its integers and slices cut a region out of the array. The index arrays broadcast together, and
    pick from that. Their axes stand in the result where they stand in the key, or first if a slice,
    None or an ellipsis parts them. An integer counts as an index array for that.
    """

    def __init__(self, shape: Shape, key: Any) -> None:
        entries = _without_masks(shape, key if isinstance(key, tuple) else (key,))
        advanced = [i for i, entry in enumerate(entries) if not _is_plain(entry)]
        is_together = bool(advanced) and advanced[-1] - advanced[0] == len(advanced) - 1
        shapes = [entry.shape for entry in entries if type(entry) in (Tensor, _Flag)]
        flags = [None if type(entry) is _Flag else entry for entry in entries]
        before = entries[: advanced[0]] if is_together else []
        expanded = shaping.expanded_index(tuple(flags), len(shape))
        dots = len(expanded) - len(entries) + 1
        self.first = sum(dots if entry is ... else 1 for entry in before)
        self.picked_shape = index_shape(shapes)

        is_flag = [type(e) is _Flag for e in entries for _ in range(dots if e is ... else 1)]
        entries = [e for i, e in enumerate(expanded) if not (i < len(is_flag) and is_flag[i])]
        slices = [slice(None) if type(entry) is Tensor else entry for entry in entries]
        self.region, _ = shaping.index_spans(shape, slices)
        self.indices: dict[int, Tensor] = {}  # by the array's axis
        self.places: list[int | None] = []  # for each axis that a slice takes, the result's
        kept: list[int] = []
        for entry in entries:
            axis, place = len(self.places), len(kept)
            if type(entry) is Tensor:
                self.indices[axis] = entry
            elif _is_plain(entry):
                kept.append(1 if entry is None else self.region[axis].length)
            if entry is not None:
                place += len(self.picked_shape) * (place >= self.first)
                self.places.append(place if type(entry) is slice else None)
        self.shape = (*kept[: self.first], *self.picked_shape, *kept[self.first :])

    def read(self, x: Node) -> Node:
        part, count = Tensor(shaping.sliced(x, self.region)), len(self.indices)
        sizes = [1] * len(self.shape)
        for size, place in zip(part.shape, self.places, strict=True):
            if place is not None:
                sizes[place] = size
        before, after = sizes[: self.first], sizes[self.first + len(self.picked_shape) :]
        if self._is_empty(part.shape):
            return shaping.broadcast(as_tensor(np.zeros((), x.dtype)[()], "x").node, self.shape)
        if count == 1 and self._stays():
            ((axis, indices),) = self.indices.items()
            lines = part.reshape(*before, part.shape[axis], *after)
            return shaping.reshape(take(lines, indices, self.first).node, self.shape)
        others = [axis for axis in range(part.ndim) if axis not in self.indices]
        moved = part.transpose([*self.indices, *others])
        moved = moved.reshape(*moved.shape[:count], *sizes)
        return (
            gather(moved, list(self._aligned().values()), self.shape).node if count else moved.node
        )

    def write(self, x: Node, values: Node, function: str = "") -> Node:
        values = assignable(values, self.shape)
        if self._is_empty(x.shape):
            return x
        return scattered(x, self._aligned(), self.places, values, function, self.region)

    def _stays(self) -> bool:
        """Whether the one index array's axes take the place of the axis that it picks from."""
        (axis,) = self.indices
        return all(place is None or place < self.first for place in self.places[:axis])

    def _aligned(self) -> dict[int, Tensor]:
        after = (1,) * (len(self.shape) - self.first - len(self.picked_shape))
        return {axis: each.reshape(each.shape + after) for axis, each in self.indices.items()}

    def _is_empty(self, shape: Shape) -> bool:
        """No kernel then runs, so this checks the indices."""
        if 0 not in self.picked_shape and (0 in self.shape or 0 in shape):
            for axis, indices in self.indices.items():
                check_range(indices, shape[axis])
        return 0 in self.shape


class _Flag:
    """True or False as an index: an array of one index or none, for an axis that it adds."""

    def __init__(self, value: object) -> None:
        self.shape = (int(bool(value)),)


def _is_plain(entry: Any) -> bool:
    return entry is None or entry is ... or type(entry) is slice


def _without_masks(shape: Shape, key: tuple[Any, ...]) -> list[Any]:
    """The entries, with each array as a Tensor of integers. A mask gives one for each axis."""
    entries = list(map(_entry, key))
    widths = [
        e.ndim if _is_mask(e) else int(e is not None and e is not ... and type(e) is not _Flag)
        for e in entries
    ]
    result: list[Any] = []
    axis = 0
    for entry, width in zip(entries, widths, strict=True):
        if not _is_mask(entry):
            result.append(entry)
        elif entry.shape != shape[axis : axis + width]:
            raise IndexRangeError(
                f"a mask has the shape {entry.shape}; expected {shape[axis : axis + width]}, "
                f"that of the axes that it selects from{users_line()}"
            )
        elif entry.ndim:
            result += [as_tensor(each, "a mask") for each in _nonzero(entry)]
        else:
            result.append(_Flag(_nonzero(entry.reshape(1))[0].size))
        axis += max(len(shape) - sum(widths), 0) if entry is ... else width
    return result


def _entry(entry: Any) -> Any:
    if not is_array_index(entry):
        return entry
    if type(entry) in (bool, np.bool_):
        return _Flag(entry)
    if type(entry) is np.ndarray and entry.dtype == BOOL:
        return entry
    indices = as_array(entry, "take")
    if type(entry) in (list, tuple, range) and not indices.size:
        return indices.astype(INT64)
    if indices.dtype.kind not in "biu":
        raise IndexRangeError(
            f"an index array is {indices.dtype}; expected integers or bools{users_line()}"
        )
    return indices


def _is_mask(entry: Any) -> bool:
    return type(entry) in (Tensor, np.ndarray) and entry.dtype == BOOL


def _nonzero(mask: Any) -> Any:
    known = known_array(mask.node) if type(mask) is Tensor else mask
    return numpy_function("nonzero")(mask) if known is None else np.nonzero(known)


@numpy_name("ndarray.__getitem__")
def _gathered(x: Tensor, key: Any) -> Tensor:
    """NumPy gives a view for integers, and a copy for an array, even one of rank 0."""
    subscript = ArraySubscript(x.shape, key)
    indices = subscript.indices.values()
    if x.is_writable and not subscript.picked_shape and all(i.is_surely_scalar for i in indices):
        view = x.viewed(subscript.read, subscript.write)
        is_leading = subscript.places[: x.ndim - view.ndim] == [None] * (x.ndim - view.ndim)
        is_whole = view.shape == x.shape[x.ndim - view.ndim :]
        is_forwards = all(span.step == 1 for span in subscript.region)
        view.is_dense = x.is_dense and x.is_ordered and is_leading and is_whole and is_forwards
        return inheriting(view, [x])
    result: Tensor = inheriting(Tensor.wrap(subscript.read(as_tensor(x, "x").node)), [x])
    if subscript.picked_shape and (subscript.first or not all(i.is_ordered for i in indices)):
        result.is_ordered = result.ndim < 2  # NumPy puts the picked axes first in memory
    return result


@numpy_name("ndarray.__setitem__")
def _with_assignment(whole: Node, key: Any, new: Node) -> Node:
    """`whole` after `whole[key] = new`."""
    mask = None if isinstance(key, tuple) else _entry(key)
    if _is_mask(mask) and mask.shape == whole.shape and not new.shape:  # type: ignore[union-attr]
        return apply_function("where", [as_tensor(mask, "a mask").node, new, whole])
    return ArraySubscript(whole.shape, key).write(whole, new)


@numpy_name("ufunc.at")
def _at(ufunc: np.ufunc, a: Any, indices: Any, *operands: Any) -> None:
    name = ufunc.__name__
    if getattr(np, name, None) is not ufunc or not is_function(name):
        raise refusal(f"{name}.at cannot be traced")
    if len(operands) != ufunc.nin - 1:
        raise ArgumentError(
            f"np.{name}.at got {len(operands)} operands after the indices; "
            f"expected {ufunc.nin - 1}{users_line()}"
        )
    x, values = as_tensor(a, "a"), as_array(operands[0] if operands else False, f"{name}.at")
    subscript = ArraySubscript(x.shape, indices)
    spread = shaping.broadcast(values.node, subscript.shape)
    store(Tensor(subscript.write(x.node, spread, name)), a, f"np.{name}.at")


@numpy_name("ix_")
def _open_mesh(*vectors: Any) -> tuple[Any, ...]:
    mesh = []
    for axis, given in enumerate(vectors):
        vector = as_array(given, "ix_")
        if vector.ndim != 1:
            raise ShapeError(f"np.ix_ got the shape {vector.shape}; expected vectors{users_line()}")
        if vector.dtype == BOOL:
            vector = as_tensor(_nonzero(vector)[0], "np.ix_")
        vector = vector if vector.size else vector.astype(INT64)
        mesh.append(vector.reshape([len(vector) if i == axis else 1 for i in range(len(vectors))]))
    return tuple(mesh)
