"""Views, as the tensors of a verbose line."""

from __future__ import annotations

import string
from collections.abc import Sequence

from lanewise.runtime.memory.views import View, axis_order, dense_strides

_TYPE_NAMES = {"bfloat16": "bf16", "bool": "boolean"}
_TYPE_PREFIXES = {"f": "f", "i": "s", "u": "u"}


def type_name(view: View) -> str:
    dtype = view.dtype
    return _TYPE_NAMES.get(dtype.name) or f"{_TYPE_PREFIXES[dtype.kind]}{8 * dtype.itemsize}"


def dimensions(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape)) or "1"


def stored_shape(view: View) -> tuple[int, ...]:
    """The shape before the view was broadcast."""
    return tuple(
        size if stride else min(size, 1)
        for size, stride in zip(view.shape, view.strides, strict=True)
    )


def mask(view: View) -> int:
    """A bit for each axis along which the view varies."""
    return sum(1 << axis for axis, size in enumerate(stored_shape(view)) if size > 1)


def tensor(name: str, view: View) -> str:
    """`name:type:properties:blocked:tag:strides:flags`. A constant's layout is ours to choose."""
    shape, itemsize = stored_shape(view), view.dtype.itemsize
    order = axis_order(shape, view.strides)
    dense = dense_strides(shape, itemsize, order)
    is_dense = all(size <= 1 or view.strides[i] == dense[i] for i, size in enumerate(shape))
    strides = "" if is_dense else dimensions([stride // itemsize for stride in view.strides])
    tag = "".join(string.ascii_letters[axis : axis + 1] for axis in order) or "a"
    return f"{name}:{type_name(view)}:{'a' if view.is_constant else ''}:blocked:{tag}:{strides}:f0"


def numbered_tensors(stem: str, views: Sequence[View]) -> list[str]:
    if len(views) == 1:
        return [tensor(stem, views[0])]
    return [tensor(f"{stem}_{number}", view) for number, view in enumerate(views)]
