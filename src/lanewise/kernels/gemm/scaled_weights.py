"""Rounds constant weights, once, into the panels that a `ScaledGemm` reads."""

from __future__ import annotations

import numpy as np

from lanewise.base.integers import ceil_div
from lanewise.kernels.gemm.scaled import ScaledGemm
from lanewise.kernels.gemm.weights import pack_panels, without_broadcasts
from lanewise.runtime.memory.slabs import empty_weights
from lanewise.runtime.memory.views import Array, View

_PANELS_AT_ONCE = 4  # whose block stays in cache as f64


def round_panels(weights: Array, gemm: ScaledGemm) -> Array:
    """`[..., depth, columns]` as `[..., panel, group, panel_columns, factor]`, with the headers."""
    *batch, depth, columns = weights.shape
    width, step, zero = gemm.panel_columns, gemm.panel_step, gemm.integers.left.zero
    groups = gemm.panel_bytes(ceil_div(depth, gemm.factor)) // step
    shape = *batch, ceil_div(columns, width), groups, width, gemm.factor
    panels = empty_weights(shape, gemm.weights.element.dtype)
    for k in range(0, depth, gemm.SCALE_BLOCK):
        header = gemm.panel_bytes(k // gemm.factor) // step
        first = header + gemm.panel_header // step
        for panel in range(0, shape[-4], _PANELS_AT_ONCE):
            some = slice(panel * width, (panel + _PANELS_AT_ONCE) * width)
            block = weights[..., k : k + gemm.SCALE_BLOCK, some]
            integers, scales = gemm.integers.right.round_columns(block)
            into = panels[..., panel : panel + _PANELS_AT_ONCE, :, :, :]
            into[..., first : first + gemm.block_groups, :, :] = pack_panels(integers, gemm)
            _put_words(into[..., header, :, :], scales, gemm.lanes)
            if zero:
                terms = -zero * integers.sum(-2, dtype=np.int32)
                _put_words(into[..., header + 1, :, :], terms, gemm.lanes)
    return panels


def _put_words(group: Array, words: Array, lanes: int) -> None:
    """Each vector of a `group` of some panels starts with its columns' words."""
    *batch, panels, width, _ = group.shape
    padded = np.zeros((*batch, panels * width), words.dtype)
    padded[..., : words.shape[-1]] = words
    vectors = np.zeros((*batch, panels, width // lanes, lanes * group.shape[-1]), group.dtype)
    vectors.view(words.dtype)[..., :lanes] = padded.reshape(*vectors.shape[:-1], lanes)
    group[...] = vectors.reshape(group.shape)


def rounded_weights(weights: View, gemm: ScaledGemm) -> View:
    """The panels of a constant `[..., depth, columns]` view, which live as long as the constant."""
    distinct = without_broadcasts(weights)
    key = "rounded panels", gemm.lanes, gemm.vectors, gemm.factor, gemm.integers.right
    packed = distinct.derived(
        (*key, gemm.panel_header), lambda: View.stored(round_panels(distinct.array(), gemm))
    )
    return packed.broadcast_to((*weights.shape[:-2], *packed.shape[-4:]))
