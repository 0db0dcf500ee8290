"""Allocates and fills the tensors of a case."""

from collections.abc import Callable

import numpy as np

from lanewise.cli.bench.layouts import DType, TensorLayout, is_integer
from lanewise.cli.bench.outcome import not_enough_memory
from lanewise.cli.bench.reference.sampling import Array
from lanewise.cli.memory import show_bytes
from lanewise.runtime.system.current import system

# Makes a given number of values.
Values = Callable[[np.random.Generator, int], Array]

_ALIGNMENT = 64
# Large tensors repeat their values. The period is prime, so that it fits no stride.
_PERIOD = 262_139
# Below this many bytes, the system is not asked how much memory is left.
_ALWAYS_AFFORDABLE = 32 << 20
_ADDRESS_SPACE = 1 << 46
_REFERENCE_BYTES = 256 << 20


class Tensors:
    """The tensors of one case. Their values depend on nothing but the case.

    With `filled` false they are mapped and never touched, so they take no memory.
    """

    def __init__(self, filled: bool) -> None:
        self.traffic_bytes = 0
        self._filled = filled
        self._random = np.random.default_rng(0)
        self._with_gaps: list[tuple[Array, TensorLayout]] = []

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

    def input(self, layout: TensorLayout, values: Values) -> Array:
        buffer, tensor = self._allocate(layout)
        if not self._filled or not layout.size:
            return tensor
        block = _stored_as(values(self._random, min(layout.size, _PERIOD)), layout.dtype)
        if layout.span == layout.size:
            _repeat_into(buffer, block)
        else:
            _poison(buffer)
            tensor[...] = np.resize(block, layout.shape)
        return tensor

    def output(self, layout: TensorLayout) -> Array:
        """A tensor whose values show if it is not written."""
        buffer, tensor = self._allocate(layout)
        if self._filled and layout.size:
            _poison(buffer)
        return tensor

    def gaps_are_intact(self) -> bool:
        """Whether all that lies between the elements of strided tensors is as it was."""
        for buffer, layout in self._with_gaps:
            untouched = np.empty_like(buffer)
            _poison(untouched)
            _view(untouched, layout)[...] = _view(buffer, layout)
            if not np.array_equal(untouched.view(np.uint8), buffer.view(np.uint8)):
                return False
        return True

    def _allocate(self, layout: TensorLayout) -> tuple[Array, Array]:
        self.require_room(layout)
        self.traffic_bytes += layout.size * layout.dtype.itemsize
        length = layout.span * layout.dtype.itemsize
        raw = np.zeros(length + _ALIGNMENT, np.uint8)
        start = -raw.ctypes.data % _ALIGNMENT
        buffer = raw[start : start + length].view(layout.dtype)
        if self._filled and 0 < layout.size < layout.span:
            self._with_gaps.append((buffer, layout))
        return buffer, _view(buffer, layout)


def integers(low: int, high: int, share: float = 1.0) -> Values:
    """Integers from `low` to `high`, of which only `share` are kept and the others zeroed."""

    def make(random: np.random.Generator, count: int) -> Array:
        drawn = random.integers(low, high, count, np.int32, endpoint=True)
        return drawn if share >= 1 else drawn * (random.random(count, np.float32) < share)

    return make


def drawn_from(*choices: float) -> Values:
    """Any of `choices`. A lone value is the last of them."""

    def make(random: np.random.Generator, count: int) -> Array:
        return random.choice(choices if count > 1 else choices[-1:], count)

    return make


def _view(buffer: Array, layout: TensorLayout) -> Array:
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
