"""Each ONNX operator, written on traced values. Importing a module enters its operators."""

from lanewise.onnx.operators import (  # noqa: F401
    attention,
    contrib_attention,
    contrib_fused,
    contrib_quantized,
    convolution,
    elementwise,
    indexing,
    linear,
    normalization,
    pooling,
    quantization,
    reductions,
    resize,
    scatters,
    shapes,
)
from lanewise.onnx.operators.table import OPERATORS, Operator

__all__ = ["OPERATORS", "Operator"]
