"""Allocates and fills the tensors of a case."""

from typing import Any, NamedTuple

import numpy as np

from lanewise.cli.bench.form import TensorSpec
from lanewise.cli.bench.layouts import Blocks, DType, TensorLayout, is_integer, padded_shape
from lanewise.cli.bench.outcome import not_enough_memory
from lanewise.cli.bench.reference.sampling import Array
from lanewise.cli.bench.syntax.problems import Shape
from lanewise.cli.bench.values import Values
from lanewise.cli.memory import show_bytes
from lanewise.runtime.system.current import system

_ALIGNMENT = 64
# Large tensors repeat their values. The period is prime, so that it fits no stride.
_PERIOD = 262_139
# Below this many bytes, the system is not asked how much memory is left.
_ALWAYS_AFFORDABLE = 32 << 20
_ADDRESS_SPACE = 1 << 46
_REFERENCE_BYTES = 256 << 20


class Rearranged(NamedTuple):
    """A tensor that no strides describe, as a view of the padded array that holds it.

    Under `jit` the array is traced, so that the work on the layout is the library's too.
    """

    stored: Any  # with the axes of `TensorLayout.split`
    declared: Shape
    blocks: Blocks
    shape: Shape  # a reshape of the declared one
    order: Shape

    @property
    def dtype(self) -> Any:
        return self.stored.dtype

    def read(self) -> Any:
        padded = self.stored.reshape(padded_shape(self.declared, self.blocks))
        return padded[tuple(map(slice, self.declared))].reshape(self.shape).transpose(self.order)

    def to_stored(self, values: Any, split: Shape) -> Any:
        """The inverse of `read`, with zeros for the padding."""
        values = values.transpose(np.argsort(self.order).tolist()).reshape(self.declared)
        return zero_padded(values, self.blocks).reshape(split)


def zero_padded(values: Any, blocks: Blocks) -> Any:
    sizes = zip(values.shape, padded_shape(values.shape, blocks), strict=True)
    return np.pad(values, [(0, padded - size) for size, padded in sizes])


Held = Array | Rearranged


def contents(value: Any) -> Any:
    """`value`, or what it stands for if it is `Rearranged`, or such a one as a plain tuple."""
    return Rearranged(*value).read() if isinstance(value, tuple) else value


def memory_of(held: Held) -> Array:
    return held.stored if isinstance(held, Rearranged) else held


class Tensors:
    """The tensors of one case. Their values depend on nothing but the case.

    With `filled` false they are mapped and never touched, so they take no memory.
    """

    def __init__(self, filled: bool) -> None:
        self.traffic_bytes = 0
        self._filled = filled
        self._random = np.random.default_rng(0)
        self._with_gaps: list[tuple[Array, TensorLayout]] = []
        self._held: dict[TensorSpec, Held] = {}

    def require_room(self, *layouts: TensorLayout, copied: tuple[TensorLayout, ...] = ()) -> None:
        """Refuses the case unless the tensors fit, with the library's copies of some."""
        mapped = sum(layout.span * layout.dtype.itemsize for layout in layouts)
        # A constant is a snapshot, and then a packed copy of that.
        copies = 2 * sum(layout.size * layout.dtype.itemsize for layout in copied)
        needed = copies + (mapped if self._filled or mapped > _ADDRESS_SPACE else 0)
        if needed <= _ALWAYS_AFFORDABLE:
            return
        available = system.available_memory()
        if needed + min(needed, _REFERENCE_BYTES) > available:
            raise not_enough_memory(
                f"the tensors need {show_bytes(needed)}, and {show_bytes(available)} is available"
            )

    def held(self, spec: TensorSpec, is_read: bool = True) -> Held:
        """The tensor, which is allocated on its first use. One that is not read is poisoned."""
        if spec not in self._held:
            layout, order = spec.layout, tuple(range(len(spec.shape)))
            stored = self.input(layout, spec.values) if is_read else self._allocate(layout, True)[1]
            self._held[spec] = Rearranged(stored, layout.shape, layout.blocks, spec.shape, order)
            view = None if layout.blocks else stored.reshape(spec.shape)
            if view is not None and (np.may_share_memory(view, stored) or not view.size):
                self._held[spec] = view
        return self._held[spec]

    def input(self, layout: TensorLayout, values: Values) -> Array:
        buffer, tensor = self._allocate(layout, poisons=layout.span > layout.size)
        if not self._filled or not layout.size:
            return tensor
        block = _stored_as(values(self._random, min(layout.size, _PERIOD)), layout.dtype)
        if layout.span == layout.size:
            _repeat_into(buffer, block)
        else:
            tensor[...] = _whole(tensor, layout).to_stored(
                np.resize(block, layout.shape), tensor.shape
            )
        return tensor

    def damage(self) -> str:
        """What is wrong with the memory between the elements of the tensors, if anything is."""
        for buffer, layout in self._with_gaps:
            stored, right = _view(buffer, layout), np.empty_like(buffer)
            _poison(right)
            whole = _whole(stored, layout)
            _view(right, layout)[...] = whole.to_stored(whole.read(), stored.shape)
            if not np.array_equal(right.view(np.uint8), buffer.view(np.uint8)):
                if layout.blocks:
                    return "the padding of a blocked tensor is not zero"
                return "memory between the elements was written"
        return ""

    def _allocate(self, layout: TensorLayout, poisons: bool) -> tuple[Array, Array]:
        self.require_room(layout)
        self.traffic_bytes += layout.size * layout.dtype.itemsize
        length = layout.span * layout.dtype.itemsize
        raw = np.zeros(length + _ALIGNMENT, np.uint8)
        start = -raw.ctypes.data % _ALIGNMENT
        buffer = raw[start : start + length].view(layout.dtype)
        if self._filled and 0 < layout.size < layout.span:
            self._with_gaps.append((buffer, layout))
        if self._filled and layout.size and poisons:
            _poison(buffer)
        return buffer, _view(buffer, layout)


def _whole(stored: Array, layout: TensorLayout) -> Rearranged:
    shape = layout.shape
    return Rearranged(stored, shape, layout.blocks, shape, tuple(range(len(shape))))


def _view(buffer: Array, layout: TensorLayout) -> Array:
    layout = layout.split
    # A stride that is never stepped along may be any number, even one that NumPy cannot hold.
    strides = [min(stride, layout.span) * layout.dtype.itemsize for stride in layout.strides]
    return np.ndarray(layout.shape, layout.dtype, buffer.view(np.uint8), strides=strides)


def _stored_as(values: Array, dtype: DType) -> Array:
    if is_integer(dtype):
        limits = np.iinfo(dtype)
        values = np.clip(np.abs(values) if dtype.kind == "u" else values, limits.min, limits.max)
    return values.astype(dtype)


def _repeat_into(buffer: Array, block: Array) -> None:
    whole = buffer.size // block.size * block.size
    buffer[:whole].reshape(-1, block.size)[...] = block
    buffer[whole:] = block[: buffer.size - whole]


def _poison(buffer: Array) -> None:
    """Fills with NaN, or with an integer that is neither small nor saturated."""
    buffer.view(np.uint8).fill(0x5B if is_integer(buffer.dtype) else 0xFF)
