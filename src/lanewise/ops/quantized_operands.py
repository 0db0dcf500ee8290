"""What `lanewise.quantized` returns: integer codes that stand for floats."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from lanewise.base.errors import DTypeError
from lanewise.graph.blocks import PackedLayout
from lanewise.graph.dtypes import checked_dtype
from lanewise.graph.nodes import DType
from lanewise.ops.constant import Constant, is_product, product_of
from lanewise.ops.numpy_names import numpy_function
from lanewise.runtime.memory.tensors import is_tensor
from lanewise.runtime.memory.views import Shape


class QuantizedOperand:
    __slots__ = ()

    values: Any

    @property
    def shape(self) -> Shape:
        return tuple(self.values.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> DType:
        """Of the values."""
        return checked_dtype(self.values.dtype, "values")

    def __matmul__(self, other: Any) -> Any:
        return numpy_function("matmul")(self, other)

    def __rmatmul__(self, other: Any) -> Any:
        return numpy_function("matmul")(other, self)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if is_product(ufunc, method, kwargs):
            return product_of(inputs, kwargs)
        raise DTypeError(
            f"np.{ufunc.__name__} got a quantized operand; expected an array, "
            "since only matmul, conv and take accept one"
        )


class BlockQuantized(QuantizedOperand):
    """Its parameters vary from block to block along `axis`, which counts from the end."""

    traced_parts = ("values", "scale", "zero_point", "offset", "block", "axis")
    __slots__ = ("axis", "block", "offset", "scale", "values", "zero_point")

    def __init__(
        self, values: Any, scale: Any, zero_point: Any, offset: Any, block: int, axis: int
    ) -> None:
        self.values, self.scale, self.zero_point, self.offset = values, scale, zero_point, offset
        self.block, self.axis = block, axis

    @property
    def T(self) -> BlockQuantized:
        rank, parts = self.ndim, (self.scale, self.zero_point, self.offset)
        scale, zero_point, offset = (transposed_part(part, rank) for part in parts)
        values = transposed_part(self.values, rank)
        return BlockQuantized(values, scale, zero_point, offset, self.block, -1 - rank - self.axis)

    def __reduce__(self) -> tuple[Any, ...]:
        return BlockQuantized, tuple([getattr(self, name) for name in self.traced_parts])

    def __repr__(self) -> str:
        return f"quantized(shape={self.shape}, dtype={self.dtype}, block={self.block})"


class PackedWeights(QuantizedOperand):
    """A constant matrix of blocks, which is kept only in the form that kernels read."""

    __slots__ = traced_parts = ("layout", "panels")

    def __init__(self, panels: Constant, layout: PackedLayout) -> None:
        self.panels, self.layout = panels, layout

    @property
    def shape(self) -> Shape:
        return (self.layout.depth, self.layout.columns)[:: -1 if self.layout.is_transposed else 1]

    @property
    def dtype(self) -> DType:
        return self.panels.dtype

    @property
    def nbytes(self) -> int:
        return self.panels.size

    @property
    def T(self) -> PackedWeights:
        layout = self.layout
        return PackedWeights(self.panels, replace(layout, is_transposed=not layout.is_transposed))

    def __repr__(self) -> str:
        format = self.layout.format
        return f"quantized(shape={self.shape}, block={format.block}, bits={format.bits})"


def transposed_part(part: Any, rank: int) -> Any:
    """A part that broadcasts against values of this rank, for their transpose."""
    missing = rank - len(getattr(part, "shape", ()))
    if missing == rank:
        return part
    if isinstance(part, QuantizedOperand):  # which has the full rank
        return part.T  # type: ignore[attr-defined]
    if isinstance(part, Constant):
        view = part.view.broadcast_to((1,) * missing + part.shape)
        return Constant(view, part.lifetime).T
    if is_tensor(part):  # its own `T` is deprecated beyond two axes
        return part[(None,) * missing].permute(*range(rank)[::-1])
    return part[(None,) * missing].T
