"""Where a step's data lies: buffers, and strided views of them."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, ClassVar

import numpy as np

from lanewise.base.errors import OutOfMemoryError
from lanewise.base.frozen import dataclass
from lanewise.base.sizes import is_plain
from lanewise.runtime.system.locks import compile_lock

Array = np.ndarray[Any, np.dtype[Any]]
Shape = tuple[int, ...]
CACHE_LINE = 64


class SizedConstantError(TypeError):
    """A planner derives data from a constant whose view has a run-time size."""


def aligned_empty(shape: Shape, dtype: np.dtype[Any]) -> Array:
    """A C-contiguous array that starts on a cache line."""
    size = math.prod(shape) * dtype.itemsize
    try:
        raw = np.empty(size + CACHE_LINE, np.uint8)
    except (MemoryError, ValueError):  # the second for a size that a word cannot hold
        raise OutOfMemoryError(
            f"out of memory: an array of shape {shape} and type {dtype} needs {size:,} bytes"
        ) from None
    return np.ndarray(shape, dtype, raw, -raw.ctypes.data % CACHE_LINE)


def dense_strides(shape: Shape, itemsize: int, order: Sequence[int] | None = None) -> Shape:
    """Strides without gaps. `order` lists the axes from the outermost in."""
    strides, step = [0] * len(shape), itemsize
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = step
        step *= max(shape[axis], 1)
    return tuple(strides)


def axis_order(shape: Shape, strides: Shape) -> Sequence[int]:
    """The axes from the outermost in. Those whose stride says nothing stay where they are."""
    telling = [axis for axis, size in enumerate(shape) if size > 1 and strides[axis]]
    order = list(range(len(shape)))
    for place, axis in zip(telling, sorted(telling, key=lambda a: -abs(strides[a])), strict=True):
        order[place] = axis
    return order


@dataclass(frozen=True)
class Argument:
    """The address of the first element of the call's `index`-th array, outputs included."""

    index: int


@dataclass(frozen=True, eq=False)
class Temporary:
    """Aligned memory of one call, which lives from the first step that names it to the last."""

    is_opaque: ClassVar[bool] = True

    size: int


@dataclass(frozen=True, eq=False)
class SizeWords:
    """int64s that depend on run-time sizes. The binder writes them for each call."""

    is_opaque: ClassVar[bool] = True

    words: Sequence[int]


@dataclass(frozen=True, eq=False)
class Ramp:
    """0, 1, 2, ... up to a run-time size. A planner gets a stored table that is long enough."""

    is_opaque: ClassVar[bool] = True

    size: int
    dtype: np.dtype[Any]


@dataclass(frozen=True, eq=False)
class Moving:
    """An address in `home` that a loop sets for each round. moving.py makes equal ones one object.

    It lies `steps[depth]` bytes further on for each round of the loop at that depth. Each of the
    `lookups` adds the int64 that its view holds, times so many bytes.
    """

    is_opaque: ClassVar[bool] = True

    home: Argument | Temporary | Stored
    steps: tuple[int, ...]
    lookups: tuple[tuple[View, int], ...]


class Stored:
    """Memory that never changes once it is filled: a constant, its packed form, a plan's table."""

    def __init__(self, array: Array | None, make: Callable[[], Array] | None = None) -> None:
        """`array` is C-contiguous, and nothing else writes to it. If it is None, `make` gives it
        when it is first needed."""
        self._array, self._make = array, make
        self.derivatives: dict[Hashable, View] = {}

    @property
    def array(self) -> Array:
        array = self._array
        return self.fill() if array is None else array

    def fill(self) -> Array:
        with compile_lock:
            if self._array is None:
                assert self._make is not None
                self._array, self._make = self._make(), None
            return self._array

    def derived(self, key: Hashable, make: Callable[[], View]) -> View:
        """Data made from this once, such as packed weights, which lives as long as this does."""
        if key not in self.derivatives:
            self.derivatives.setdefault(key, make())
        return self.derivatives[key]

    def release(self, restore: Callable[[], Array]) -> None:
        """Let go of the array, which `restore` can rebuild from derived data."""
        with compile_lock:
            self._make, self._array = restore, None


@dataclass(frozen=True)
class View:
    """An array at plan time. Offset and strides are in bytes; a broadcast axis has stride 0."""

    buffer: Argument | Temporary | Stored | SizeWords | Ramp | Moving
    offset: int
    shape: Shape
    strides: Shape
    dtype: np.dtype[Any]

    @staticmethod
    def temporary(shape: Shape, dtype: np.dtype[Any], order: Sequence[int] | None = None) -> View:
        buffer = Temporary(math.prod(shape) * dtype.itemsize)
        return View(buffer, 0, shape, dense_strides(shape, dtype.itemsize, order), dtype)

    @staticmethod
    def stored(array: Array) -> View:
        """A view of a C-contiguous array that the caller hands over."""
        strides = dense_strides(array.shape, array.itemsize)
        return View(Stored(array), 0, array.shape, strides, array.dtype)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_constant(self) -> bool:
        return isinstance(self.buffer, Stored)

    def array(self) -> Array:
        """The data of a constant view."""
        assert isinstance(self.buffer, Stored)
        if self.size == 0:
            return np.empty(self.shape, self.dtype)
        memory = self.buffer.array.reshape(-1).view(np.uint8)
        return np.ndarray(self.shape, self.dtype, memory, self.offset, self.strides)

    def derived(self, key: Hashable, make: Callable[[], View]) -> View:
        """What `make` gives for this constant view, made once for each `key`."""
        assert isinstance(self.buffer, Stored)
        key = self.offset, self.shape, self.strides, self.dtype, key
        if not is_plain(key):
            raise SizedConstantError(
                "what is derived from a constant must not depend on a run-time size"
            )
        return self.buffer.derived(key, make)

    def transposed(self, axes: Sequence[int]) -> View:
        shape = tuple([self.shape[axis] for axis in axes])
        return self._laid_out(shape, tuple([self.strides[axis] for axis in axes]))

    def broadcast_to(self, shape: Shape) -> View:
        kept = [0 if n == 1 else s for n, s in zip(self.shape, self.strides, strict=True)]
        return self._laid_out(shape, (0,) * (len(shape) - self.ndim) + tuple(kept))

    def sliced(self, axis: int, start: int, count: int, step: int = 1) -> View:
        shape, strides = list(self.shape), list(self.strides)
        offset = self.offset + start * strides[axis]
        shape[axis], strides[axis] = count, strides[axis] * step
        return View(self.buffer, offset, tuple(shape), tuple(strides), self.dtype)

    def with_axis(self, axis: int) -> View:
        """With a new axis of size 1 at `axis`, which is not negative."""
        shape = (*self.shape[:axis], 1, *self.shape[axis:])
        return self._laid_out(shape, (*self.strides[:axis], 0, *self.strides[axis:]))

    def reshaped(self, shape: Shape) -> View | None:
        """The same elements in the same order, or None where that needs a copy."""
        if self.size == 0:
            return self._laid_out(shape, dense_strides(shape, self.dtype.itemsize))
        (merged,) = collapse([self])
        runs = list(zip(merged.shape, merged.strides, strict=True))
        left, step, strides = 1, self.dtype.itemsize, []
        for size in reversed(shape):
            if left == 1 and size > 1:
                left, step = runs.pop()
            if left % size:
                return None
            strides.append(step)
            left, step = left // size, step * size
        return self._laid_out(shape, tuple(reversed(strides)))

    def _laid_out(self, shape: Shape, strides: Shape) -> View:
        """Planning makes many views, and `dataclasses.replace` is several times slower."""
        return View(self.buffer, self.offset, shape, strides, self.dtype)


def memory_order(view: View) -> list[int] | None:
    """The axes from the outermost in, or None where broadcasting hides that."""
    if any(size > 1 and not stride for size, stride in zip(view.shape, view.strides, strict=True)):
        return None
    return sorted(range(view.ndim), key=lambda axis: -abs(view.strides[axis]))


def collapse(views: Sequence[View], start: int = 0, stop: int | None = None) -> list[View]:
    """Among axes `start:stop`, where the views agree in size, drop those of size 1 and merge
    the neighbours that every view can walk as one."""
    stop = views[0].ndim if stop is None else stop
    sizes: list[int] = []
    strides: list[list[int]] = []  # for each axis kept, every view's
    for axis in range(start, stop):
        size, steps = views[0].shape[axis], [view.strides[axis] for view in views]
        if size == 1:
            continue
        if strides and strides[-1] == [step * size for step in steps]:
            size *= sizes.pop()
            strides.pop()
        sizes.append(size)
        strides.append(steps)
    return [
        view._laid_out(
            (*view.shape[:start], *sizes, *view.shape[stop:]),
            (*view.strides[:start], *[s[i] for s in strides], *view.strides[stop:]),
        )
        for i, view in enumerate(views)
    ]
