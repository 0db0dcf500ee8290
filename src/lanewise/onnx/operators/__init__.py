"""Each ONNX operator, written on traced values. Importing a module enters its operators."""

from lanewise.onnx.operators import (  # noqa: F401
    attention,
    convolution,
    elementwise,
    indexing,
    linear,
    normalization,
    pooling,
    quantization,
    recurrent,
    reductions,
    resize,
    scatters,
    shapes,
)
from lanewise.onnx.operators.table import OPERATORS, Operator

__all__ = ["OPERATORS", "Operator"]
