"""Between the two forms of block-quantised weights, as arrays and packed, and from floats."""

from __future__ import annotations

import copyreg
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from lanewise.base.errors import ArgumentError
from lanewise.base.integers import ceil_div, round_up
from lanewise.graph.blocks import CHUNK, PANEL, BlockFormat, PackedLayout
from lanewise.graph.dtypes import FLOAT16, FLOAT32
from lanewise.ops.block_packing import packed, unpacked
from lanewise.ops.constant import Constant
from lanewise.ops.quantized_operands import BlockQuantized, PackedWeights, QuantizedOperand
from lanewise.ops.tensor import Tensor
from lanewise.runtime.memory.arrays import as_ndarray
from lanewise.runtime.memory.views import Array, View

_SLAB_WEIGHTS = 1 << 16  # that are rounded at a time, so that they stay in cache


def pack(w: BlockQuantized, bits: int) -> BlockQuantized | PackedWeights:
    """Packed if a format holds it, and otherwise as it is."""
    if w.ndim != 2 or 0 in w.shape or not isinstance(w.values, Constant) or _is_traced(w):
        return w
    if w.axis == -2:
        return pack(w.T, bits).T
    columns, depth = w.shape
    block = round_up(depth, CHUNK) if w.block >= depth else w.block
    if block != CHUNK // 2 and block % CHUNK:
        return w
    codes, blocks = w.values.view.array(), ceil_div(depth, block)
    half = 1 << bits - 1 if codes.dtype.kind == "i" else 0
    zero_point = _array(w.zero_point).astype(np.int16) + half
    if zero_point.min() < 0 or zero_point.max() >> bits:
        raise ArgumentError(
            f"zero_point goes from {zero_point.min() - half} to {zero_point.max() - half}; "
            f"expected from {-half} to {(1 << bits) - 1 - half}, which fit in {bits} bits"
        )
    given = {"scale": w.scale} | ({} if w.offset is None else {"offset": w.offset})
    spans = [block * part.block for part in given.values() if _is_two_level(part, blocks)]
    span = next((span for span in spans if span % CHUNK == 0), math.lcm(block, CHUNK))
    fields = {}
    for name, part in given.items():
        if _is_two_level(part, blocks) and block * part.block == span:
            fields[name] = np.broadcast_to(_array(part.values), (columns, blocks))
            factors = _floats(part.scale)
            fields[f"{name}_factor"] = np.broadcast_to(factors, (columns, ceil_div(depth, span)))
        else:
            fields[name] = np.broadcast_to(_floats(part), (columns, blocks))
    types = {name: field.dtype.name for name, field in fields.items()}
    shared = int(zero_point.min()) if zero_point.min() == zero_point.max() else None
    format = BlockFormat(bits, block, span, shared, **types)
    fields["zero_point"] = np.broadcast_to(zero_point, (columns, blocks))
    panels = Constant(View.stored(packed(format, codes, fields)))
    return PackedWeights(panels, PackedLayout(format, depth, columns, is_transposed=True))


def _is_traced(part: Any) -> bool:
    if isinstance(part, QuantizedOperand):
        return any(_is_traced(getattr(part, name)) for name in part.traced_parts)  # type: ignore[attr-defined]
    return isinstance(part, Tensor)


def _is_two_level(part: Any, blocks: int) -> bool:
    """Whether it is bytes that only a float for each few of them multiplies."""
    if type(part) is not BlockQuantized or part.axis != -1 or part.block > blocks:
        return False
    return part.offset is None and not _array(part.zero_point).any()


def _array(part: Any) -> Array:
    if isinstance(part, Constant):
        return part.view.array()
    return np.asarray(part) if isinstance(part, int | float) else as_ndarray(part, "a parameter")


def _floats(part: Any) -> Array:
    """As f16 if it is that, and otherwise as f32."""
    if type(part) is PackedWeights:
        part = as_arrays(part.layout, _array(part.panels))
    if isinstance(part, BlockQuantized):
        return floats_of(part, _array)  # type: ignore[no-any-return]
    array = _array(part)
    return array if array.dtype == FLOAT16 else array.astype(FLOAT32, copy=False)


def floats_of(w: BlockQuantized, take: Callable[[Any], Any]) -> Any:
    """What it stands for, in f32. `take` makes an array, or a Tensor, of a part."""

    def parameter(part: Any) -> Any:
        if type(part) is PackedWeights:
            part = as_arrays(part.layout, take(part.panels))
        numbers = floats_of(part, take) if type(part) is BlockQuantized else take(part)
        numbers = numbers.astype(FLOAT32)
        if numbers.ndim < -w.axis or numbers.shape[w.axis] == 1:
            return numbers
        whole = np.repeat(numbers, w.block, w.axis)
        return whole[(..., slice(w.shape[w.axis])) + (slice(None),) * (-1 - w.axis)]

    steps = take(w.values).astype(FLOAT32)
    if type(w.zero_point) is not int or w.zero_point:
        steps = steps - parameter(w.zero_point)
    floats = steps * parameter(w.scale)
    return floats if w.offset is None else floats + parameter(w.offset)


def as_arrays(
    layout: PackedLayout, panels: Any, pick: Callable[[Any], Any] | None = None, words: Any = None
) -> BlockQuantized:
    """Packed weights, or the columns that `pick` gives `unpacked`, as arrays or as Tensors."""
    format = layout.format

    def every_column(x: Any) -> Any:
        return x.reshape(x.shape[0] * PANEL, *x.shape[2:])[: layout.columns]

    codes, fields = unpacked(format, panels, pick or every_column, words)

    def parameter(name: str) -> Any:
        numbers = fields[name][:, : ceil_div(layout.depth, format.block)]
        if (factors := fields.get(f"{name}_factor")) is None:
            return numbers
        return BlockQuantized(numbers, factors, 0, None, format.span // format.block, -1)

    zero_point = parameter("zero_point") if format.zero_point is None else format.zero_point
    offset = parameter("offset") if format.offset else None
    codes = codes[:, : layout.depth]
    w = BlockQuantized(codes, parameter("scale"), zero_point, offset, format.block, -1)
    return w if layout.is_transposed else w.T


def _restored(w: BlockQuantized, bits: int) -> QuantizedOperand:
    values = Constant(View.stored(np.ascontiguousarray(w.values)))
    return pack(BlockQuantized(values, w.scale, w.zero_point, w.offset, w.block, w.axis), bits)


def _reduced(w: PackedWeights) -> tuple[Any, ...]:
    """A pickle holds the arrays, so that it outlives the layout."""
    return _restored, (as_arrays(w.layout, _array(w.panels)), w.layout.format.bits)


copyreg.pickle(PackedWeights, _reduced)


def rounded(rows: Array, bits: int, block: int) -> BlockQuantized:
    """Float `rows` as signed codes. A block's weight of the largest size gets the lowest code,
    which has no positive twin, so its scale may be negative."""
    count, depth = rows.shape
    blocks, half = ceil_div(depth, block), 1 << bits - 1
    block = min(block, max(depth, 1))
    codes, scales = np.empty(rows.shape, np.int8), np.empty((count, blocks), FLOAT32)
    step = max(1, _SLAB_WEIGHTS // max(depth, 1))
    for first in range(0, count if depth else 0, step):
        part = rows[first : first + step]
        slab = np.zeros((len(part), blocks * block), FLOAT32)
        with np.errstate(over="ignore"):
            slab[:, :depth] = part
        by_block = slab.reshape(-1, block)
        extremes = by_block[np.arange(len(by_block)), np.abs(by_block).argmax(1)]
        if not np.isfinite(extremes).all():
            raise ArgumentError("w holds a NaN or an infinity, in f32; expected finite weights")
        scale = _shortened(extremes / np.float32(-half))
        by_block /= np.where(scale == 0, 1, scale)[:, None]
        codes[first : first + step] = np.rint(slab, out=slab).clip(-half, half - 1)[:, :depth]
        scales[first : first + step] = scale.reshape(len(part), blocks)
    with np.errstate(over="ignore"):
        short = scales.astype(FLOAT16)
    kept = short if np.array_equal(short, scales) else scales
    return BlockQuantized(Constant(View.stored(codes)), kept, 0, None, block, -1)


def _shortened(scales: Array) -> Array:
    """As f16 holds them, where that moves them by under a 256th."""
    with np.errstate(over="ignore"):
        short = scales.astype(FLOAT16).astype(FLOAT32)
    return np.where(np.abs(short - scales) <= np.abs(scales) / 256, short, scales)
