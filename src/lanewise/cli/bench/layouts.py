"""Where the elements of a tensor lie in memory."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lanewise.cli.bench.outcome import invalid_arguments, type_not_supported
from lanewise.cli.bench.syntax.problems import Shape, show_shape
from lanewise.cli.bench.syntax.tags import Tag

DType = np.dtype[Any]
Blocks = tuple[tuple[int, int], ...]  # as in a tag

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
    strides: Shape  # in elements; along an axis with blocks, from one outermost block to the next
    dtype: DType
    blocks: Blocks = ()

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def span(self) -> int:
        """The elements from the first to the last, gaps included. An empty axis counts as 1."""
        axes = zip(self.split.shape, self.split.strides, strict=True)
        return 1 + sum(max(size - 1, 0) * stride for size, stride in axes)

    @property
    def order(self) -> Shape:
        """The axes from outermost to innermost."""
        axes = range(len(self.shape))
        return tuple(sorted(axes, key=lambda axis: (-self.strides[axis], self.shape[axis] == 1)))

    @property
    def split(self) -> "TensorLayout":
        """Of the padded array, in which each axis is followed by one for each of its blocks."""
        sizes = [size for _, size in self.blocks]
        axes = []
        for axis, (size, stride) in enumerate(zip(self.shape, self.strides, strict=True)):
            axes.append((-(-size // _block_size(self.blocks, axis)), stride))
            own = [index for index, block in enumerate(self.blocks) if block[0] == axis]
            axes += [(sizes[index], math.prod(sizes[index + 1 :])) for index in own]
        return TensorLayout(tuple(a[0] for a in axes), tuple(a[1] for a in axes), self.dtype)

    def transposed(self, order: Sequence[int]) -> "TensorLayout":
        """The same memory, with its axes in this order."""
        shape, strides = (tuple(each[axis] for axis in order) for each in self[:2])
        blocks = tuple((order.index(axis), size) for axis, size in self.blocks)
        return TensorLayout(shape, strides, self.dtype, blocks)


def _block_size(blocks: Blocks, axis: int) -> int:
    return math.prod(size for blocked, size in blocks if blocked == axis)


def padded_shape(shape: Shape, blocks: Blocks) -> Shape:
    return tuple(size + -size % _block_size(blocks, axis) for axis, size in enumerate(shape))


def dense_layout(
    shape: Shape, dtype: DType, order: Sequence[int] | None = None, blocks: Blocks = ()
) -> TensorLayout:
    strides = [0] * len(shape)
    step = math.prod(size for _, size in blocks)
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = step
        step *= max(-(-shape[axis] // _block_size(blocks, axis)), 1)
    return TensorLayout(shape, tuple(strides), dtype, blocks)


def tagged_layout(
    name: str,
    shape: Shape,
    dtype: str,
    tag: Tag,
    strides: Shape = (),
    preferred: TensorLayout | Sequence[int] | None = None,
) -> TensorLayout:
    """The layout that a tag or strides ask for. With neither, the `preferred` one, or its order."""
    element = numpy_type(dtype)
    if strides:
        if not tag.is_any:
            raise invalid_arguments(f"{name} has both the tag {tag} and strides; expected one")
        return _strided_layout(name, TensorLayout(shape, strides, element))
    if tag.is_any and isinstance(preferred, TensorLayout):
        if shape == preferred.shape and (preferred.blocks or preferred.span == preferred.size):
            return preferred._replace(dtype=element)
        blocks = tuple(block for block in preferred.blocks if shape[block[0]] > 1)
        return dense_layout(shape, element, preferred.order, blocks)
    if tag.is_any:
        return dense_layout(shape, element, preferred)  # type: ignore[arg-type]
    order = tag.order(len(shape))
    if order is None:
        raise invalid_arguments(f"{name} is {show_shape(shape)}, which the tag {tag} does not fit")
    return dense_layout(shape, element, order, tuple(b for b in tag.blocks if b[0] < len(shape)))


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


def check_axis(axis: int, shape: Shape) -> None:
    if axis >= len(shape):
        raise invalid_arguments(f"the axis is {axis}; expected less than {len(shape)}")


def reduced_axes(source: Shape, name: str, shape: Shape) -> Shape:
    """Those along which a tensor has one element for all of the source's."""
    axes = tuple(axis for axis, size in enumerate(shape) if size != source[axis])
    if any(shape[axis] != 1 for axis in axes):
        described = f"src is {show_shape(source)} and {name} {show_shape(shape)}"
        raise invalid_arguments(f"{described}; expected the sizes of src, or 1")
    return axes
