"""ONNX's numbers for element types."""

from __future__ import annotations

from lanewise.base.errors import UnsupportedError
from lanewise.graph.dtypes import checked_dtype
from lanewise.graph.nodes import DType

_SUPPORTED = {
    1: "float32",
    2: "uint8",
    3: "int8",
    4: "uint16",
    5: "int16",
    6: "int32",
    7: "int64",
    9: "bool",
    10: "float16",
    11: "float64",
    12: "uint32",
    13: "uint64",
    16: "bfloat16",
}
_LACKING = {
    8: "string",
    14: "complex64",
    15: "complex128",
    17: "float8e4m3fn",
    18: "float8e4m3fnuz",
    19: "float8e5m2",
    20: "float8e5m2fnuz",
    21: "uint4",
    22: "int4",
    23: "float4e2m1",
    24: "float8e8m0",
    25: "uint2",
    26: "int2",
}


def lacking_type(code: int) -> str | None:
    """What to call the type if we lack it."""
    return None if code in _SUPPORTED else f"the element type {_LACKING.get(code, code)}"


def dtype_of(code: int) -> DType:
    if code not in _SUPPORTED:
        raise UnsupportedError(f"{lacking_type(code)} is not supported")
    return checked_dtype(_SUPPORTED[code], "the type")
