"""Computing on 16-bit floats in f32."""

from __future__ import annotations

from typing import Any

from lanewise.graph.dtypes import FLOAT32, is_half
from lanewise.graph.nodes import DType
from lanewise.ops.tensor import Tensor, elementwise


def widened(x: Any) -> Any:
    """A 16-bit float as f32, and any other array as it is."""
    if not is_half(x.dtype):
        return x
    return elementwise("promote", x, dtype=FLOAT32) if type(x) is Tensor else x.astype(FLOAT32)


def narrowed(x: Tensor, dtype: DType) -> Tensor:
    """An f32 as a 16-bit float that is rounded only when stored, so not for what fuses with it."""
    return elementwise("promote", x, dtype=dtype) if is_half(dtype) else x.astype(dtype)
