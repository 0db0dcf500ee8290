"""The weight formats: how the right operand of a product is stored, and how a kernel decodes it."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from functools import cached_property
from typing import Protocol

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr
from lanewise.ir.types import BF16, F16, F32, F64, I8, I16, I32, I64, U8, Type
from lanewise.runtime.memory.views import Array, aligned_empty


def widen(x: Expr, element: Type) -> Expr:
    """Converts each lane. A 16-bit float goes by way of f32."""
    if x.type.is_half and x.type.element is not element:
        x = ops.cast(x, F32)
    return ops.cast(x, element)


class Codec(Hashable, Protocol):
    """It must be a frozen dataclass: the kernel cache cannot fingerprint a bare function."""

    def encode(self, panels: Array) -> Array:
        """`[..., columns, factor]` weights as they are stored. Only these two axes may change."""

    def decode(self, b: Builder, at: Expr, vector: Type, count: Expr | None, step: int) -> Expr:
        """Loads a `vector` of weights. `count` and `step` serve arrays that are read in place."""


@dataclass(frozen=True)
class Elements:
    """The codec that stores each weight as one element of `type`."""

    type: Type

    def encode(self, panels: Array) -> Array:
        if panels.dtype == self.type.dtype:
            return panels
        converted = aligned_empty(panels.shape, self.type.dtype)
        converted[...] = panels
        return converted

    def decode(self, b: Builder, at: Expr, vector: Type, count: Expr | None, step: int) -> Expr:
        stored = b.load(self.type.with_lanes(vector.lanes), at, count, step * self.type.bytes)
        return widen(stored, vector.element)


@dataclass(frozen=True)
class WeightFormat:
    """A row of the table. Only constants can have a codec other than `Elements`."""

    element: Type  # of the array that the weights come from
    block: int  # neighbours in a panel that are encoded together; it divides a vector's weights
    block_bytes: int
    codec: Codec
    activations: Type  # to which the left operand is converted
    largest: int | None = None  # a bound on the weights' magnitude that a kernel may rely on

    def bytes_of(self, weights: int) -> int:
        return weights * self.block_bytes // self.block

    @cached_property
    def decoded(self) -> WeightFormat:
        """The same weights, stored as they are multiplied. Bytes meet bytes of either sign."""
        type = self.element if self.activations.bits == 8 else self.activations
        return replace(self, element=type, block=1, block_bytes=type.bytes, codec=Elements(type))


# For each type of weights, the activations that it can multiply.
_ACTIVATIONS = {
    F64: (F64,),
    F32: (F32, F64),
    F16: (F32, F64),
    BF16: (BF16, F32, F64),
    I8: (I8, U8, I16, I32, F32, F64),
    U8: (I8, U8, I16, I32, F32, F64),
    I16: (I16, I32),
    I32: (I32,),
    I64: (I64,),
}
FORMATS = {
    (element, activations): WeightFormat(element, 1, element.bytes, Elements(element), activations)
    for element, choices in _ACTIVATIONS.items()
    for activations in choices
}
# Two of its products fit 16 bits. Quantisers keep to this range for CPUs without a byte dot unit.
SMALL_INT8 = WeightFormat(I8, 1, 1, Elements(I8), U8, largest=64)
