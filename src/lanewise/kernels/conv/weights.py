"""Weights in the form that a kernel reads: made once for a constant, and otherwise on each call."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any

import numpy as np

from lanewise.base.integers import ceil_div
from lanewise.graph.geometry import Axis
from lanewise.kernels.conv.lanes import Lanes
from lanewise.kernels.conv.narrow import NarrowGemm
from lanewise.kernels.conv.problem import Arguments, Forward, axis_arguments
from lanewise.kernels.conv.tasks import simple_step
from lanewise.kernels.gemm import Gemm
from lanewise.kernels.gemm.pack import MatrixLayout, Order
from lanewise.kernels.gemm.weights import pack_panels, packed_weights
from lanewise.kernels.operands import Access, Operand, view_arguments
from lanewise.kernels.problem import Plan, Settings
from lanewise.runtime.memory.slabs import empty_weights
from lanewise.runtime.memory.views import (
    Argument,
    Array,
    Shape,
    Stored,
    View,
    dense_strides,
)
from lanewise.runtime.native.executable import run_steps
from lanewise.runtime.steps import Step
from lanewise.targets.host import host_target

# Channels and panels that are packed together, so that the source is read in long stretches.
_BLOCKS = {Order.ROWS: (32, 16), Order.COLUMNS: (1024, 1), Order.ANY: (32, 1)}
_AT_EACH_CALL = "the weights are packed on each call; lw.constant would pack them once"


def after(first: Plan, second: Plan) -> Plan:
    return Plan([*first.steps, *second.steps], [*second.notes, *first.notes])


def prepared(
    w: View, key: Hashable, shape: Shape, dtype: np.dtype[Any], fill: Callable[[View], list[Step]]
) -> tuple[View, Plan]:
    """An array that the steps `fill(array)` make from `w`, and what a call must run for it."""
    if not w.is_constant:
        packed = View.temporary(shape, dtype)
        return packed, Plan(fill(packed), [_AT_EACH_CALL])

    layout = View(Argument(0), 0, shape, dense_strides(shape, dtype.itemsize), dtype)

    def run() -> Array:
        array = empty_weights(shape, dtype)
        run_steps(fill(layout), host_target(), [array])
        return array

    # The steps run when the plan is compiled, since planning compiles nothing.
    return w.derived(key, lambda: replace(layout, buffer=Stored(None, run))), Plan(())


def direct_panels(conv: Forward, gemm: Gemm) -> tuple[View, Plan]:
    """`[groups, panels, ...]`, in which each tap's channels are padded to the GEMM's factor."""
    if conv.w.is_constant and not gemm.SCALE_BLOCK:
        return _constant_panels(conv, gemm), Plan(())
    element = gemm.weights.element
    tap = gemm.panel_bytes(ceil_div(conv.group_inputs, gemm.factor)) // element.bytes
    shape = (conv.groups, ceil_div(conv.group_outputs, gemm.panel_columns), conv.taps, tap)
    if isinstance(gemm, NarrowGemm):
        packed = View.temporary(shape, element.dtype)
        return packed, _copy_narrow(conv, gemm, packed)

    def fill(packed: View) -> list[Step]:
        return [packing_step(conv.w, gemm, packed, conv.settings)]

    return prepared(conv.w, ("rounded taps", gemm), shape, element.dtype, fill)


def packing_step(w: View, gemm: Gemm, packed: View, settings: Settings) -> Step:
    """From `[groups, *kernel, channels, columns]` to `[groups, panels, taps, a tap's panel]`."""
    from lanewise.kernels.conv.pack_weights import PackWeightsSpec

    source, (groups, *kernel, channels, columns) = MatrixLayout.of(w), w.shape
    block_depth, block_panels = _BLOCKS[source.order]
    if gemm.SCALE_BLOCK:
        block_depth, block_panels = gemm.SCALE_BLOCK, 1
    column_blocks = ceil_div(ceil_div(columns, gemm.panel_columns), block_panels)
    depth_blocks = ceil_div(channels, block_depth)
    blocks, work = groups * column_blocks * depth_blocks, 6 * packed.size // gemm.lanes
    arguments: Arguments = {
        **view_arguments("w", w),
        **axis_arguments([Axis(kernel=taps) for taps in kernel]),
        "weights": packed,
        "group_stride": packed.strides[0],
        "panel_stride": packed.strides[1],
        "tap_stride": packed.strides[2],
        "block_depth": block_depth,
        "block_panels": block_panels,
        "column_blocks": column_blocks,
        "depth_blocks": depth_blocks,
        "channels": channels,
        "columns": columns,
    }
    return simple_step(PackWeightsSpec(gemm, source), arguments, "block", blocks, work, settings)


def _copy_narrow(conv: Forward, gemm: NarrowGemm, packed: View) -> Plan:
    """The input channels are whole groups, so this is a copy for each panel."""
    from lanewise.kernels.map.plan import plan_copy

    shape = (*conv.w.shape[:4], conv.group_inputs // gemm.factor, gemm.factor)
    steps: list[Step] = []
    for panel, first in enumerate(range(0, conv.group_outputs, gemm.columns)):
        count = min(gemm.columns, conv.group_outputs - first)
        source = conv.w.sliced(5, first, count).reshaped((*shape, count))
        into = packed.sliced(1, panel, 1).reshaped((*shape[:-1], gemm.columns, gemm.factor))
        assert source is not None and into is not None
        into = into.sliced(5, 0, count).transposed((0, 1, 2, 3, 4, 6, 5))
        steps += plan_copy(source, into, conv.settings).steps
    return Plan(steps, [_AT_EACH_CALL])


def _constant_panels(conv: Forward, gemm: Gemm) -> View:
    w, missing = conv.w, -conv.group_inputs % gemm.factor
    matrix = w.reshaped((conv.groups, conv.taps * conv.group_inputs, conv.group_outputs))
    is_unconverted = gemm.weights.element is conv.w_type
    if matrix is not None and not missing and conv.groups == 1 and is_unconverted:
        return packed_weights(matrix, gemm)

    def make() -> View:
        padded = np.zeros((*w.shape[:4], w.shape[4] + missing, w.shape[5]), w.dtype)
        padded[..., : w.shape[4], :] = w.array()
        return View.stored(
            pack_panels(padded.reshape(conv.groups, -1, w.shape[5]), gemm, is_kept=True)
        )

    # A plan is reused for constants from which the same was derived, so a bound is in the key.
    format = gemm.weights
    key = "convolution panels", gemm.panel_columns, gemm.factor, format.codec, format.largest
    return w.derived(key, make)


def lane_arguments(conv: Forward, weights: View) -> Arguments:
    return {
        **axis_arguments(conv.axes),
        "weights": weights,
        "weights_vector_stride": weights.strides[0],
        "weights_pass_stride": weights.strides[1],
        "columns": conv.groups * conv.group_outputs,
    }


def lane_weights(conv: Forward, lanes: Lanes) -> tuple[View, Plan]:
    """`[vectors, passes, taps, lanes]`, for kernels whose vectors run across groups."""
    from lanewise.kernels.conv.depthwise_weights import DepthwiseWeightsSpec

    vectors = ceil_div(conv.groups * conv.group_outputs, lanes.type.lanes)
    shape = (vectors, lanes.passes, conv.taps, lanes.weights.lanes)

    def fill(weights: View) -> list[Step]:
        w = conv.w.transposed((1, 2, 3, 4, 0, 5) if conv.groups == 1 else (1, 2, 3, 4, 5, 0))
        work = weights.size // 2 if lanes.group_outputs == 1 else 8 * weights.size
        arguments = {**view_arguments("w", w), **lane_arguments(conv, weights)}
        access = Access.DENSE if Operand.of(w).access is Access.DENSE else Access.STRIDED
        spec = DepthwiseWeightsSpec(Operand(conv.w_type, access), lanes)
        return [simple_step(spec, arguments, "column", vectors, work, conv.settings)]

    return prepared(conv.w, ("depthwise", lanes), shape, lanes.right.dtype, fill)
