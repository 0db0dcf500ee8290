"""Packs constant weights, once, into the panels that a GEMM micro-kernel reads."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from lanewise.base.integers import ceil_div
from lanewise.kernels.gemm import Gemm
from lanewise.kernels.gemm.formats import Elements, WeightFormat
from lanewise.runtime.memory.slabs import empty_weights
from lanewise.runtime.memory.views import Array, Stored, View, aligned_empty


def _pieces(size: int, block: int) -> list[tuple[slice, slice, int, int]]:
    """The whole blocks of an axis and then its remainder: source, blocks, their count and size."""
    whole, rest = divmod(size, block)
    pieces = [(slice(0, whole * block), slice(0, whole), whole, block)] if whole else []
    if rest:
        pieces.append((slice(whole * block, size), slice(whole, whole + 1), 1, rest))
    return pieces


def _transfer(weights: Array, panels: Array, unpack: bool) -> None:
    *batch, depth, columns = weights.shape
    by_depth = np.moveaxis(panels, (-3, -1), (-4, -3))  # [..., group, factor, panel, column]
    for ks, groups, group_count, factor in _pieces(depth, panels.shape[-1]):
        for ns, blocks, block_count, width in _pieces(columns, panels.shape[-2]):
            plain = weights[..., ks, ns].reshape(*batch, group_count, factor, block_count, width)
            packed = by_depth[..., groups, :factor, blocks, :width]
            source, destination = (packed, plain) if unpack else (plain, packed)
            destination[...] = source


def pack_panels(weights: Array, gemm: Gemm, is_kept: bool = False) -> Array:
    """`[..., depth, columns]` as `[..., panel, group, panel_columns, factor]`, then encoded."""
    *batch, depth, columns = weights.shape
    counts = ceil_div(columns, gemm.panel_columns), ceil_div(depth, gemm.factor)
    empty = (
        empty_weights if is_kept and weights.dtype == gemm.weights.element.dtype else aligned_empty
    )
    panels = empty((*batch, *counts, gemm.panel_columns, gemm.factor), weights.dtype)
    panels[..., -1:, :, :, :] = 0
    panels[..., -1:, :, :] = 0
    bits = f"u{weights.itemsize}"
    _transfer(weights.view(bits), panels.view(bits), unpack=False)
    return gemm.weights.codec.encode(panels)


def without_broadcasts(weights: View) -> View:
    """The same view whatever the batch that the weights are broadcast to."""
    for axis, stride in enumerate(weights.strides[:-2]):
        if stride == 0:
            weights = weights.sliced(axis, 0, 1)
    return weights


def fits(weights: View, format: WeightFormat) -> bool:
    """Whether these are constant weights of the format's type, and within its `largest`."""
    if not weights.is_constant or weights.dtype != format.element.dtype or weights.size == 0:
        return False
    distinct, bound = without_broadcasts(weights), format.largest

    def measure() -> View:
        values = distinct.array()
        return View.stored(np.array(max(-int(values.min()), int(values.max()))))

    return bound is None or int(distinct.derived("largest size", measure).array()) <= bound


def packed_weights(weights: View, gemm: Gemm) -> View:
    """The panels of a constant `[..., depth, columns]` view, which live as long as the constant.

    Where they hold all of the constant, its plain form is dropped until someone needs it again.
    """
    batch, format = weights.shape[:-2], gemm.weights
    distinct = without_broadcasts(weights)

    def make() -> View:
        panels = pack_panels(distinct.array(), gemm, is_kept=True)
        if format.codec == Elements(format.element) and panels.dtype == weights.dtype:
            _release_plain(distinct, panels)
        return View.stored(panels)

    packed = distinct.derived(("panels", gemm.panel_columns, gemm.factor, format.codec), make)
    packed = packed.broadcast_to((*batch, *packed.shape[-4:]))
    if format.largest is not None:
        # A plan is reused for other constants if the same has been derived from them, and larger
        # weights may have these very panels for another target. So small ones get a second key.
        distinct.derived(("panels within", format.largest, gemm.panel_columns), lambda: packed)
    return packed


def _release_plain(weights: View, panels: Array) -> None:
    stored = weights.buffer
    assert isinstance(stored, Stored)
    order = sorted(range(weights.ndim), key=lambda axis: -weights.strides[axis])
    in_order = weights.transposed(order).array()
    if not in_order.flags.c_contiguous or in_order.nbytes != stored.array.nbytes:
        return
    shape, dtype = stored.array.shape, stored.array.dtype
    geometry = replace(weights, buffer=Stored(panels))  # so that `restore` does not hold `stored`

    def restore() -> Array:
        plain = aligned_empty(shape, dtype)
        _transfer(replace(geometry, buffer=Stored(plain)).array(), panels, unpack=True)
        return plain

    stored.release(restore)
