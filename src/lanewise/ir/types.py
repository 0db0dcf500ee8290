"""Element and vector types."""

from __future__ import annotations

from enum import Enum
from typing import Any, ClassVar

import numpy as np


class Kind(Enum):
    __hash__ = object.__hash__  # as for Op

    BOOL = "bool"
    INT = "i"
    UINT = "u"
    FLOAT = "f"
    BFLOAT = "bf"
    POINTER = "ptr"
    SHARED_POINTER = "shared_ptr"  # into a GPU work-group's local memory


class Type:
    """`lanes` elements of one kind and width. Types are interned: compare them with `is`."""

    _interned: ClassVar[dict[tuple[Kind, int, int], Type]] = {}

    kind: Kind
    bits: int
    lanes: int
    is_float: bool
    is_integer: bool
    is_signed: bool
    is_pointer: bool
    is_half: bool  # 16-bit floats are stored, moved and converted, and never computed with

    def __new__(cls, kind: Kind, bits: int, lanes: int = 1) -> Type:
        known = cls._interned.get((kind, bits, lanes))
        if known is not None:
            return known
        self = super().__new__(cls)
        self.kind, self.bits, self.lanes = kind, bits, lanes
        self.is_float = kind in (Kind.FLOAT, Kind.BFLOAT)
        self.is_integer = kind in (Kind.INT, Kind.UINT)
        self.is_signed = kind is Kind.INT
        self.is_pointer = kind in (Kind.POINTER, Kind.SHARED_POINTER)
        self.is_half = self.is_float and bits == 16
        return cls._interned.setdefault((kind, bits, lanes), self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Type, (self.kind, self.bits, self.lanes)

    def __repr__(self) -> str:
        sized = self.is_float or self.is_integer
        element = f"{self.kind.value}{self.bits if sized else ''}"
        return element if self.lanes == 1 else f"{element}x{self.lanes}"

    def with_lanes(self, lanes: int) -> Type:
        return self if lanes == self.lanes else Type(self.kind, self.bits, lanes)

    def with_bits(self, bits: int) -> Type:
        return Type(self.kind, bits, self.lanes)

    def with_kind(self, kind: Kind) -> Type:
        return Type(kind, self.bits, self.lanes)

    @property
    def element(self) -> Type:
        return self.with_lanes(1)

    @property
    def element_bytes(self) -> int:
        return (self.bits + 7) // 8

    @property
    def bytes(self) -> int:
        return self.element_bytes * self.lanes

    @property
    def lowest(self) -> int:
        return -(1 << self.bits - 1) if self.is_signed else 0

    @property
    def highest(self) -> int:
        return (1 << self.bits - self.is_signed) - 1

    @property
    def dtype(self) -> np.dtype[Any]:
        if self.kind is Kind.BFLOAT:
            import ml_dtypes

            bfloat16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
            return bfloat16
        if self.kind is Kind.BOOL:
            return np.dtype(bool)
        return np.dtype(f"{'i' if self.is_pointer else self.kind.value}{self.element_bytes}")


BOOL = Type(Kind.BOOL, 1)
I8, I16, I32, I64 = (Type(Kind.INT, bits) for bits in (8, 16, 32, 64))
U8, U16, U32, U64 = (Type(Kind.UINT, bits) for bits in (8, 16, 32, 64))
F16, F32, F64 = (Type(Kind.FLOAT, bits) for bits in (16, 32, 64))
BF16 = Type(Kind.BFLOAT, 16)
PTR = Type(Kind.POINTER, 64)
SHARED_PTR = Type(Kind.SHARED_POINTER, 64)

_KINDS = {"i": Kind.INT, "u": Kind.UINT, "f": Kind.FLOAT}


def stored_type(dtype: np.dtype[Any]) -> Type:
    """The type of an array's element in memory, where a bool is a byte."""
    if dtype.type.__name__ == "bfloat16":
        return BF16
    return U8 if dtype.kind == "b" else Type(_KINDS[dtype.kind], dtype.itemsize * 8)
