"""Plans convolution with vectors along the width: one channel, or small groups channels first."""

from __future__ import annotations

import numpy as np

from lanewise.base.integers import ceil_div
from lanewise.base.sizes import least, most
from lanewise.ir.types import stored_type
from lanewise.kernels.conv.planar import PlanarSpec
from lanewise.kernels.conv.problem import Arguments, Forward, axis_arguments, split_channels
from lanewise.kernels.conv.tasks import finish_lanes, lanes_within, over_budget, simple_step
from lanewise.kernels.formulas import formula_cost
from lanewise.kernels.gemm.pack import odd_lines
from lanewise.kernels.operands import view_arguments
from lanewise.kernels.partition import times, useful_threads
from lanewise.kernels.problem import Declined, Plan, with_tasks
from lanewise.kernels.tables import offset_table
from lanewise.runtime.memory.views import View

_MOST_COLUMNS = 512  # of a rectangle
_LEAST_COLUMNS = 6
_BLOCK_ELEMENTS = 64  # that are summed side by side
_MOST_PLANE_BYTES = 1 << 20
_FEW_TERMS = 32  # for which transposing the result would cost as much as computing it


def _why_not(conv: Forward, lanes: int) -> str | None:
    out, (_, height, width) = conv.post.outputs[0], conv.axes
    if conv.is_empty_sum:
        return "there is nothing to multiply"
    if conv.x.strides[3] != conv.x.dtype.itemsize or out.strides[3] != out.dtype.itemsize:
        return "it needs rows that are dense in x and in the result"
    if least(width.size, width.outputs) < _LEAST_COLUMNS or max(height.stride, width.stride) > 2:
        return "it needs rows that fill a vector, and a stride of 1 or 2"
    few_outputs = conv.group_outputs <= lanes // 2 and conv.group_inputs <= 2 * lanes
    if not few_outputs and conv.taps * conv.group_inputs > _FEW_TERMS:
        return "there are enough channels to fill vectors"
    if conv.taps == 1 and conv.groups == 1:
        return "this is a matrix product"
    return None


def _tap_table(conv: Forward, row_bytes: int, plane_stride: int, size: int) -> View:
    depth, height, width = conv.axes
    counts = (conv.group_inputs, depth.kernel, height.kernel, width.kernel)
    channel, layer, row, column = np.indices(counts, np.int64).reshape(4, -1)
    down, row_phase = np.divmod(row * height.dilation, height.stride)
    across, column_phase = np.divmod(column * width.dilation, width.stride)
    plane = ((channel * depth.kernel + layer) * height.stride + row_phase) * width.stride
    in_scratch = [(plane + column_phase, plane_stride), (down, row_bytes), (across, size)]
    strides = conv.w.strides
    in_w = layer * strides[1] + row * strides[2] + column * strides[3] + channel * strides[4]
    return offset_table(in_scratch, [in_w])


def plan_planar(conv: Forward) -> Plan | Declined:
    target, summed, (depth, height, width) = conv.settings.target, conv.summed_type, conv.axes
    lanes, size = target.lanes(summed.bits), summed.bytes
    if reason := _why_not(conv, lanes):
        return Declined(reason)
    across = ceil_div(width.outputs, _MOST_COLUMNS)
    pitch = ceil_div(width.outputs, across) + (width.span - 1) // width.stride
    extra_rows = (height.span - 1) // height.stride
    planes = conv.group_inputs * depth.kernel * height.stride * width.stride
    rows_bytes = planes * pitch * size  # one row of every plane
    if (extra_rows + 1) * rows_bytes > _MOST_PLANE_BYTES or width.span > 2 * _MOST_COLUMNS:
        return Declined("its window is too large to copy")
    if height.outputs > 1 and width.span > width.outputs * width.stride + 1:
        return Declined("its window is wider than the result")
    post = conv.post.mapped(lambda view: view.transposed((0, 4, 1, 2, 3)))
    if declined := over_budget(100, post.epilogue(), lanes):
        return declined

    terms, stacks = conv.taps * conv.group_inputs, conv.batch * conv.groups * depth.outputs * across
    work = times(post.outputs[0].size, (1.5 * terms + formula_cost(post.formula) + 8) / lanes)
    threads = useful_threads(work, conv.settings)
    rows = most(target.l1_bytes // 2 // rows_bytes - extra_rows, max(4 * extra_rows, 1))
    down = most(ceil_div(height.outputs, rows), ceil_div(4 * threads, stacks) if threads > 1 else 1)
    down = least(down, height.outputs)
    rows = ceil_div(height.outputs, down)
    slack = 2 * _BLOCK_ELEMENTS * size
    plane_stride = odd_lines((rows + extra_rows) * pitch * size + slack)
    spec = PlanarSpec(
        conv.x_type,
        conv.w_type,
        summed.with_lanes(lanes),
        vectors=min(8, _BLOCK_ELEMENTS // lanes),
        stride=width.stride,
        copy_lanes=lanes_within(width.size // width.stride, lanes),
        finish_lanes=finish_lanes(post.formula, lanes, width.outputs // across),
        raw=stored_type(conv.raw),
        epilogue=post.epilogue(),
    )
    arguments: Arguments = {
        **view_arguments("x", split_channels(conv.x, conv.groups)),
        **view_arguments("w", conv.w),
        **axis_arguments(conv.axes),
        **post.arguments(),
        "taps": _tap_table(conv, pitch * size, plane_stride, size),
        "terms": terms,
        "groups": conv.groups,
        "group_outputs": conv.group_outputs,
        "rectangles_down": down,
        "rectangles_across": across,
        "pitch": pitch,
        "extra_rows": extra_rows,
        "planes": planes,
        "plane_stride": plane_stride,
        "sums_at": (planes + 1) * plane_stride,
    }
    note = f"rectangles of {rows} x {ceil_div(width.outputs, across)} pixels"
    scratch_bytes = (planes + 2) * plane_stride
    step = simple_step(
        spec, arguments, "rectangle", stacks * down, work, conv.settings, scratch_bytes
    )
    return Plan([step], [with_tasks(note, step)])
