"""The types that a function computes in: NumPy 2's rules, with bf16 beside f16."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from lanewise.base.errors import DTypeError
from lanewise.kernels.functions import Typing, function_named

DType: TypeAlias = "np.dtype[Any]"
OperandType: TypeAlias = "np.dtype[Any] | type"  # `int`, `float` or `bool` for a Python number

_BOOL, _F16, _F32 = np.dtype(bool), np.dtype(np.float16), np.dtype(np.float32)


def resolve_types(
    name: str, operands: Sequence[OperandType], dtype: DType | None = None
) -> tuple[tuple[DType, ...], DType]:
    """The types to which the operands are promoted, and the result's.

    `dtype` is the integer type that `quantize` gives, and no other function takes one.
    """
    # A dtype equals the Python type that it is made from, so the key must tell them apart.
    return _resolve(name, dtype, *operands, weak=tuple(isinstance(o, type) for o in operands))


@cache
def _resolve(
    name: str, dtype: DType | None, *operands: OperandType, weak: tuple[bool, ...]
) -> tuple[tuple[DType, ...], DType]:
    # bf16 promotes as f16 does, except that the two together give f32.
    typed = [operand for operand in operands if isinstance(operand, np.dtype)]
    bfloat = next((each for each in typed if each.type.__name__ == "bfloat16"), None)
    stand_in = _F32 if _F16 in typed else _F16
    plain = [
        _BOOL if o is bool else stand_in if bfloat is not None and o is bfloat else o
        for o in operands
    ]
    try:
        types = _resolve_plain(name, plain, dtype)
    except TypeError:
        given = ", ".join(getattr(o, "__name__", str(o)) for o in operands)
        expected = "integers" if _takes_only_integers(name) else "other types: convert with astype"
        raise DTypeError(f"{name} got operands of type {given}; expected {expected}") from None
    if bfloat is not None:
        types = [bfloat if each == _F16 else each for each in types]
    return tuple(types[:-1]), types[-1]


def _resolve_plain(name: str, operands: list[OperandType], dtype: DType | None) -> list[DType]:
    typing = function_named(name).typing
    if typing is Typing.NUMPY:
        if not any(isinstance(operand, np.dtype) for operand in operands):
            operands = [np.dtype(operand) for operand in operands]
        return list(getattr(np, name).resolve_dtypes((*operands, None)))
    if name == "where":
        return [_BOOL, *[_common(operands[1:])] * 3]
    if name == "quantize":
        real = np.promote_types(_common(operands[:2]), _F32)
        return [real, real, real, np.dtype(np.int8) if dtype is None else dtype]
    common = _common(operands)
    if typing is Typing.FLOAT:
        # A parameter such as alpha=1/6 must not turn int8 into f64 when alpha=1 would not.
        typed = [operand for operand in operands if isinstance(operand, np.dtype)]
        common = np.promote_types(_common(typed or operands), _F16)
    if typing is Typing.INTEGER and common.kind not in "iu":
        raise TypeError
    if name == "absd" and common.kind == "b":
        raise TypeError
    unsigned = name == "absd" and common.kind == "i"
    return [*[common] * len(operands), np.dtype(f"u{common.itemsize}") if unsigned else common]


def _common(operands: Sequence[OperandType]) -> DType:
    return np.result_type(*(each() if isinstance(each, type) else each for each in operands))


def _takes_only_integers(name: str) -> bool:
    bitwise = name.startswith("bitwise") or name.endswith("_shift") or name == "invert"
    return bitwise or function_named(name).typing is Typing.INTEGER


def common_type(*types: OperandType) -> DType:
    """The type that these promote to. `int`, `float` and `bool` stand for Python's numbers."""
    return resolve_types("clip", types)[1]
