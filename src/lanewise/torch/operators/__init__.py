"""ATen's operators, as spellings of our operations."""

from lanewise.torch.operators import (  # noqa: F401  # each enters its operators
    activations,
    attention,
    convolution,
    creation,
    elementwise,
    embeddings,
    encoders,
    foreach,
    indexing,
    losses,
    normalization,
    pooling,
    products,
    random,
    reductions,
    shapes,
)
from lanewise.torch.operators.calls import accepts, apply, draws, new_seed
from lanewise.torch.operators.decomposed import decompositions
from lanewise.torch.operators.recomputed import recompute_saved
from lanewise.torch.operators.resize import keep_resizes_whole
from lanewise.torch.operators.values import DTYPES

__all__ = [
    "DTYPES",
    "accepts",
    "apply",
    "decompositions",
    "draws",
    "keep_resizes_whole",
    "new_seed",
    "recompute_saved",
]
