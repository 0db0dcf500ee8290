"""The operators that PyTorch writes with others, before we see them."""

from __future__ import annotations

from functools import cache
from typing import Any

import torch
from torch._decomp import get_decompositions

from lanewise.torch.operators.table import SPELLINGS

_NAMES = """
    _chunk_cat _euclidean_dist _unsafe_masked_index _unsafe_masked_index_put_accumulate
    _weight_norm_interface addr affine_grid_generator binary_cross_entropy
    binary_cross_entropy_backward binary_cross_entropy_with_logits block_diag channel_shuffle
    count_nonzero diag_embed heaviside huber_loss huber_loss_backward linalg_cross
    logit_backward mse_loss mse_loss_backward mvlgamma nansum norm pixel_shuffle
    pixel_unshuffle renorm rot90 smooth_l1_loss smooth_l1_loss_backward soft_margin_loss
    soft_margin_loss_backward trace unfold_backward im2col col2im
"""


@cache
def decompositions() -> dict[Any, Any]:
    found = get_decompositions([getattr(torch.ops.aten, name) for name in _NAMES.split()])
    return {each: rule for each, rule in found.items() if each.name() not in SPELLINGS}
