"""The scales and zero points of a case. Those that are made up are exact in every type."""

from typing import Any

import numpy as np

from lanewise.cli.bench.form import TensorSpec
from lanewise.cli.bench.layouts import dense_layout, masked_shape, numpy_type
from lanewise.cli.bench.outcome import invalid_arguments
from lanewise.cli.bench.reference.sampling import Array
from lanewise.cli.bench.syntax.attributes import Quantization
from lanewise.cli.bench.syntax.cases import Case
from lanewise.cli.bench.syntax.problems import show_shape
from lanewise.cli.bench.tensors import Tensors
from lanewise.cli.bench.values import drawn_from, integers


def scale_and_zero_point(case: Case, tensors: Tensors, spec: TensorSpec) -> list[Any]:
    """As a `ScaledArray` holds them."""
    parts: list[Any] = [1, 0]
    for index, option in enumerate(("attr-scales", "attr-zero-points")):
        entry = {entry.argument: entry for entry in case.option(option)}.get(spec.name)
        if entry and entry.mask.bits:
            parts[index] = _made_up(tensors, spec, entry, is_scale=index == 0)
        elif entry and entry.value != parts[index]:
            parts[index] = float(entry.value if index else np.float32(entry.value))
    return parts


def _made_up(tensors: Tensors, spec: TensorSpec, entry: Quantization, is_scale: bool) -> Array:
    shape, bits = spec.layout.shape, spec.mask_words.get(entry.mask.word, entry.mask.bits)
    described = f"{entry.argument} is {show_shape(shape)}"
    if bits >= 1 << len(shape):
        raise invalid_arguments(f"{described}, which the mask {bits} does not fit")
    full = masked_shape(shape, bits)
    blocks = (1,) * (len(shape) - len(entry.groups)) + entry.groups[-len(shape) :]
    if any(size != 1 and size % block for size, block in zip(full, blocks, strict=True)):
        raise invalid_arguments(f"{described}, which groups of {show_shape(blocks)} do not fit")
    coarse = tuple(-(-size // block) for size, block in zip(full, blocks, strict=True))
    dtype = numpy_type("f32" if is_scale else "s32")
    values = drawn_from(1 / 16, 1 / 8, 1 / 4) if is_scale else integers(-2, 2)
    array = tensors.input(dense_layout(coarse, dtype), values)
    # Lanewise takes scales that broadcast: a group's value is repeated, unless it is alone.
    for axis, block in enumerate(blocks):
        if block > 1 and coarse[axis] > 1:
            tensors.require_room(dense_layout(full, dtype))
            array = np.repeat(array, block, axis)
    if spec.reshaped is None:
        return array
    array = np.broadcast_to(array, shape).reshape(spec.reshaped)
    for axis in range(array.ndim):
        first = array[(slice(None),) * axis + (slice(1),)]
        array = first if not array.strides[axis] or (array == first).all() else array
    return array.copy()
