"""Gives the sizes and strides of a call's arrays their symbols."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, TypeAlias

from lanewise.base.algebra import Algebra
from lanewise.base.frozen import NamedTuple
from lanewise.runtime.memory.layouts import Layout
from lanewise.runtime.native.sized_executable import Source

# For each axis of an array: None if its size is fixed, or else a name. Axes of one name and size
# share a symbol.
Names: TypeAlias = Sequence[Hashable]
LEAST_SIZE = 2  # 0 and 1 change what broadcasts and what is a view, so they are never symbols


class Form(NamedTuple):
    """An array's layout without its run-time sizes."""

    sizes: tuple[int | None, ...]  # None for a symbol
    # A number of bytes; or (axis,) if it steps over all of that axis; or "+" or "-" for a symbol.
    strides: tuple[Any, ...]


def form_of(shape: Sequence[int], strides: Sequence[int], names: Names) -> Form:
    sizes = [None if name and n >= LEAST_SIZE else n for n, name in zip(shape, names, strict=True)]
    steps: list[Any] = [0] * len(shape)
    stepped = (
        [] if 0 in shape else [axis for axis, n in enumerate(shape) if n > 1 and strides[axis]]
    )
    inner = None
    for axis in sorted(stepped, key=lambda axis: abs(strides[axis])):
        if inner is not None and strides[axis] == strides[inner] * shape[inner]:
            steps[axis] = (inner,)
        elif inner is not None and any(names):  # as in a slice of a larger array
            steps[axis] = "+" if strides[axis] > 0 else "-"
        else:
            steps[axis] = strides[axis]
        inner = axis
    return Form(tuple(sizes), tuple(steps))


class Symbols:
    def __init__(self, *, is_public: bool) -> None:
        self.algebra = Algebra(is_public=is_public)
        self.sources: list[Source] = []
        self._named: dict[Hashable, Any] = {}

    def layout(self, position: int, array: Any, names: Names) -> Layout:
        form = form_of(array.shape, array.strides, names)
        shape = [
            self._size(Source(position, axis), n, names[axis]) if size is None else n
            for axis, (n, size) in enumerate(zip(array.shape, form.sizes, strict=True))
        ]
        strides: list[Any] = list(array.strides)
        for axis in sorted(range(len(shape)), key=lambda axis: abs(array.strides[axis])):
            step = form.strides[axis]
            if type(step) is tuple:
                strides[axis] = strides[step[0]] * shape[step[0]]
            elif type(step) is str:
                unit = (
                    array.dtype.itemsize if array.strides[axis] % array.dtype.itemsize == 0 else 1
                )
                unit *= int(f"{step}1")
                self.sources.append(Source(position, axis, True, unit))
                strides[axis] = self.algebra.symbol(array.strides[axis] // unit, 1) * unit
        for axis in reversed(range(len(shape))):  # those that say nothing are as in C's order
            if shape[axis] == 1 or 0 in shape:
                is_last = axis == len(shape) - 1
                inner = (
                    array.dtype.itemsize if is_last else strides[axis + 1] * (shape[axis + 1] or 1)
                )
                strides[axis] = inner
        return Layout(tuple(shape), tuple(strides), array.dtype)

    def _size(self, source: Source, value: int, name: Hashable) -> Any:
        self.sources.append(source)
        symbol = self.algebra.symbol(value, LEAST_SIZE)
        first = self._named.setdefault(name, symbol)
        return first if symbol == first else symbol
