"""Quantised operands in a trace: products with packed weights, their rows, and their floats."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from lanewise.graph.blocks import PANEL, BlockMatmul, PackedLayout
from lanewise.graph.dtypes import FLOAT32, INT64
from lanewise.graph.known import known_array
from lanewise.graph.records import Gather, Matmul
from lanewise.ops.block_weights import as_arrays, floats_of
from lanewise.ops.constant import Constant
from lanewise.ops.quantized_operands import BlockQuantized, PackedWeights
from lanewise.ops.rules import apply, decomposition
from lanewise.ops.tensor import Tensor, as_tensor
from lanewise.runtime.memory.views import View


def _traced(part: Any) -> Tensor:
    return as_tensor(part, "a part of a quantized operand")


def _as_words(panels: Tensor) -> Tensor | None:
    """A constant's own memory, as uint32."""
    known = known_array(panels.node)
    return None if known is None else _traced(Constant(View.stored(known.view("<u4"))))


def _as_blocks(w: Any) -> BlockQuantized:
    if type(w) is PackedWeights:
        return as_arrays(w.layout, _traced(w.panels))
    if type(w) is BlockQuantized:
        return w
    return BlockQuantized(w.values, w.scale, w.zero_point, None, 1, -1)


def dequantized(w: Any) -> Tensor:
    """The f32 that any quantised operand stands for."""
    return floats_of(_as_blocks(w), _traced)  # type: ignore[no-any-return]


def packed_product(a: Tensor, w: PackedWeights, rounds_left: bool) -> Tensor:
    """`a @ w` in f32. The blocks of `w` lie along the summed axis."""
    layout, rows = w.layout, math.prod(a.shape[:-1])
    product = BlockMatmul((rows, layout.columns), FLOAT32, layout.depth, layout.format, rounds_left)
    result = apply(product, a.reshape(rows, layout.depth), _traced(w.panels))
    return result.reshape(*a.shape[:-1], layout.columns)


@decomposition(BlockMatmul)
def _by_floats(node: BlockMatmul, a: Tensor, panels: Tensor) -> Tensor:
    weights = as_arrays(PackedLayout(node.format, node.depth, node.shape[1]), panels)
    return apply(Matmul(node.shape, node.dtype, node.depth, "highest"), a, dequantized(weights))


def taken(w: Any, indices: Any, axis: int) -> Any:
    """`take` of a quantised operand, with indices that have been checked. Across its blocks, only
    what is taken is decoded."""
    if type(w) is PackedWeights and axis != w.layout.is_transposed and indices.size:
        flat = indices.reshape(-1, 1, 1, 1).astype(INT64) % w.layout.columns

        def pick(x: Tensor) -> Tensor:
            rows = Gather((indices.size, *x.shape[2:]), x.dtype)
            return apply(rows, x, flat // PANEL, flat % PANEL)

        layout = replace(w.layout, is_transposed=True)
        panels = _traced(w.panels)
        rows = dequantized(as_arrays(layout, panels, pick, _as_words(panels)))
        return (rows.T if axis else rows).reshape(_result_shape(w, indices, axis))
    picked = _picked(_as_blocks(w), indices.reshape(-1), axis - w.ndim)
    return dequantized(picked).reshape(_result_shape(w, indices, axis))


def _result_shape(w: Any, indices: Tensor, axis: int) -> tuple[int, ...]:
    return (*w.shape[:axis], *indices.shape, *w.shape[axis + 1 :])


def _picked(part: Any, indices: Any, axis: int) -> Any:
    """Entries of a part along an axis, which counts from the end, unless it is broadcast there."""
    if type(part) is BlockQuantized:
        block, positions = part.block, indices
        if part.axis == axis and block > 1:
            block, positions = 1, indices.astype(INT64) % part.shape[axis] // block
        values: Any = _traced(part.values)
        values = np.take(values, indices if values.shape[axis] != 1 else 0 * indices, axis)
        parts = (_picked(p, positions, axis) for p in (part.scale, part.zero_point, part.offset))
        scale, zero_point, offset = parts
        return BlockQuantized(values, scale, zero_point, offset, block, part.axis)
    if type(part) is PackedWeights:
        return _picked(_as_blocks(part), indices, axis)
    shape = getattr(part, "shape", ())
    return part if len(shape) < -axis or shape[axis] == 1 else np.take(_traced(part), indices, axis)
