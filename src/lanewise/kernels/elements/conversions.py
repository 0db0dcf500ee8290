"""Conversions between element types.

Between terms a value has its working type: bools are masks, and 16-bit floats are f32.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.ir import ops
from lanewise.ir.expr import Expr, const
from lanewise.ir.opcodes import Op
from lanewise.ir.types import BOOL, F32, F64, I32, U8, U32, Kind, Type, stored_type


def working_type(dtype: np.dtype[Any]) -> Type:
    stored = stored_type(dtype)
    return BOOL if dtype.kind == "b" else F32 if stored.is_half else stored


def to_stored(x: Expr, dtype: np.dtype[Any]) -> Expr:
    """A working value of any type, as NumPy's `astype` would leave it in memory."""
    element = stored_type(dtype)
    if element.is_half and x.type.element is F64:
        x = _round_to_odd(x)
    return ops.cast(convert(x, working_type(dtype)), element)


def convert(x: Expr, element: Type) -> Expr:
    """To a working type. Floats truncate towards zero, and integers wrap."""
    source = x.type
    if source.element is element:
        return x
    if x.op is Op.CONST and element.kind is not Kind.BOOL and _folds(x, element):
        return const(element.with_lanes(source.lanes), x.value)
    if source.kind is Kind.BOOL and element.is_float:
        return ops.select(x, const(element, 1), 0)
    if source.is_float != element.is_float and min(source.bits, element.bits) in (8, 16):
        x = ops.cast(x, I32)
    return ops.cast(x, element)


def saturate(x: Expr, dtype: np.dtype[Any]) -> Expr:
    """To the nearest value of an integer type; for other types, as `astype`."""
    if x.type.kind is Kind.BOOL:
        x = ops.cast(x, U8)
    if dtype.kind not in "iu":
        return to_stored(x, dtype)
    return ops.saturating_cast(x, stored_type(dtype))


def nearest_byte(whole: Expr, dtype: np.dtype[Any]) -> Expr:
    """`saturate` of a whole float, as a float again, without the way through integers."""
    byte = stored_type(dtype)
    if byte.is_signed:  # NaN and -0.0 give 0
        whole = ops.select(abs(whole) > 0, whole, 0)
    above = ops.select(whole > byte.lowest, whole, byte.lowest)
    return ops.select(above < byte.highest, above, byte.highest)


def _folds(literal: Expr, element: Type) -> bool:
    """Whether Python's own conversion of the number rounds only once."""
    if literal.type.is_float:
        return element.is_float
    return not element.is_float or abs(literal.value) <= 1 << 53


def _round_to_odd(x: Expr) -> Expr:
    """An f32 whose last bit records what was lost, so that a second rounding is still right."""
    nearest = ops.cast(x, F32)
    size, rounded = abs(x), abs(ops.cast(nearest, F64))
    bits = ops.bitcast(nearest, U32)
    odd = ops.select(size < rounded, (bits - 1) | 1, ops.select(rounded < size, bits | 1, bits))
    return ops.bitcast(odd, F32)
