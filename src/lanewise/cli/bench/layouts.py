"""Where the elements of a tensor lie in memory."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lanewise.cli.bench.outcome import invalid_arguments, not_supported, type_not_supported
from lanewise.cli.bench.syntax.problems import Shape, show_shape
from lanewise.cli.bench.syntax.tags import Tag

DType = np.dtype[Any]

_NUMPY_NAMES = {"f64": "f8", "f32": "f4", "f16": "f2", "s32": "i4", "s8": "i1", "u8": "u1"}


def numpy_type(name: str) -> DType:
    if name == "bf16":
        import ml_dtypes  # slow to import

        bfloat16: DType = np.dtype(ml_dtypes.bfloat16)
        return bfloat16
    if name not in _NUMPY_NAMES:
        raise type_not_supported(name)
    return np.dtype(_NUMPY_NAMES[name])


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "iu"


class TensorLayout(NamedTuple):
    shape: Shape
    strides: Shape  # in elements
    dtype: DType

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def span(self) -> int:
        """The elements from the first to the last, gaps included. An empty axis counts as 1."""
        axes = zip(self.shape, self.strides, strict=True)
        return 1 + sum(max(size - 1, 0) * stride for size, stride in axes)

    @property
    def order(self) -> Shape:
        """The axes from outermost to innermost."""
        axes = range(len(self.shape))
        return tuple(sorted(axes, key=lambda axis: (-self.strides[axis], self.shape[axis] == 1)))


def dense_layout(shape: Shape, dtype: DType, order: Sequence[int] | None = None) -> TensorLayout:
    strides = [0] * len(shape)
    step = 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = step
        step *= max(shape[axis], 1)
    return TensorLayout(shape, tuple(strides), dtype)


def tagged_layout(
    name: str,
    shape: Shape,
    dtype: str,
    tag: Tag,
    strides: Shape = (),
    preferred: Sequence[int] | None = None,
) -> TensorLayout:
    """The layout that a tag or strides ask for. With neither, the `preferred` order of axes."""
    element = numpy_type(dtype)
    if strides:
        if not tag.is_any:
            raise invalid_arguments(f"{name} has both the tag {tag} and strides; expected one")
        return _strided_layout(name, TensorLayout(shape, strides, element))
    if tag.is_any:
        return dense_layout(shape, element, preferred)
    if tag.blocked:
        raise not_supported(f"blocked tag {tag}")
    order = tag.order(len(shape))
    if order is None:
        raise invalid_arguments(f"{name} is {show_shape(shape)}, which the tag {tag} does not fit")
    return dense_layout(shape, element, order)


def _strided_layout(name: str, layout: TensorLayout) -> TensorLayout:
    described = f"{name} is {show_shape(layout.shape)} with strides {show_shape(layout.strides)}"
    if len(layout.strides) != len(layout.shape):
        raise invalid_arguments(f"{described}; expected a stride for each dimension")
    reach = 0
    for stride, size in sorted(zip(layout.strides, layout.shape, strict=True)):
        if size > 1 and stride <= reach:
            raise invalid_arguments(f"{described}, so its elements overlap")
        reach += max(size - 1, 0) * stride
    return layout


def masked_shape(shape: Shape, mask: int) -> Shape:
    """`shape` with a 1 for each dimension whose bit is clear."""
    return tuple(size if mask >> axis & 1 else 1 for axis, size in enumerate(shape))


def channels_last_order(rank: int) -> Shape:
    return (0, *range(2, rank), 1)
