"""Each ONNX operator, written on traced values. Importing a module enters its operators."""

from lanewise.onnx.operators import (  # noqa: F401
    attention,
    block_weights,
    contrib_attention,
    contrib_fused,
    contrib_quantized,
    control,
    convolution,
    decoders,
    elementwise,
    indexing,
    linear,
    linear_attention,
    losses,
    ngrams,
    normalization,
    packing,
    patches,
    pooling,
    quantization,
    random,
    recurrent,
    reductions,
    resize,
    sampling,
    scatters,
    selection,
    sequences,
    shapes,
    signals,
)
from lanewise.onnx.operators.table import OPERATORS, Operator

__all__ = ["OPERATORS", "Operator"]
