"""Plans convolution by strips: depthwise, groups of a few channels, and small first layers."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from lanewise.ir.types import stored_type
from lanewise.kernels.brgemm import Gemm
from lanewise.kernels.conv.depthwise import DepthwiseSpec, Lanes, SharedLanes
from lanewise.kernels.conv.depthwise_weights import DepthwiseWeightsSpec
from lanewise.kernels.operands import Access, Operand, view_arguments
from lanewise.primitives.conv.problem import Arguments, Forward, axis_arguments
from lanewise.primitives.conv.staging import Images, Needs, by_images, fuses_well, kernel_post
from lanewise.primitives.conv.tasks import (
    Blocks,
    estimated_code_size,
    filled,
    finish_lanes,
    grid_arguments,
    lanes_within,
    odd_lines,
    over_budget,
    simple_blocks,
)
from lanewise.primitives.conv.weights import after, prepared
from lanewise.primitives.operation import Declined, Plan
from lanewise.primitives.partition import ceil_div, useful_threads
from lanewise.runtime.steps import Step
from lanewise.runtime.views import View

_FEW_CHANNELS = 4
_SHORT_SUM = 200
_MOST_SHARING_TAPS = 7
_STRIP_PIXELS = (14, 12, 10, 8, 7, 6, 5, 4, 3, 2, 1)


def plan_depthwise(conv: Forward) -> Plan | Declined:
    if conv.groups == 1 or conv.group_inputs != 1:
        return Declined("it is for several groups of one input channel each")
    return _plan_groups(conv)


def plan_grouped(conv: Forward) -> Plan | Declined:
    if conv.groups == 1 or conv.group_inputs < 2:
        return Declined("it is for several groups of a few input channels each")
    return _plan_groups(conv)


def plan_few_channels(conv: Forward) -> Plan | Declined:
    """So short a sum does not pay for the bookkeeping that direct convolution does for a pixel."""
    summed, target = conv.summed_type, conv.settings.target
    factor = Gemm.of(conv.x_type, conv.w_type, target).factor
    if conv.groups > 1 or conv.is_empty_sum or conv.group_outputs < target.lanes(summed.bits):
        return Declined("it is for one group, with a vector of output channels or more")
    width, terms = conv.axes[2], conv.taps * conv.group_inputs
    is_single = conv.group_inputs == 1 and terms <= _SHORT_SUM
    is_few = conv.group_inputs <= _FEW_CHANNELS and terms <= _SHORT_SUM // 2
    if not (is_single or (is_few and width.stride == 1 and factor == 1)) or width.outputs < 8:
        return Declined("it is for short sums over very few input channels, along long rows")
    vector = summed.with_lanes(target.lanes(summed.bits))
    return _plan(conv, SharedLanes(vector, conv.group_inputs, 1))


def _plan_groups(conv: Forward) -> Plan | Declined:
    if conv.is_empty_sum:
        return Declined("there is nothing to multiply")
    summed, columns = conv.summed_type, conv.groups * conv.group_outputs
    count = lanes_within(columns, conv.settings.target.lanes(summed.bits))
    if count % conv.group_outputs or conv.group_outputs % conv.group_inputs:
        return Declined("its groups do not fill a vector evenly")
    return _plan(conv, Lanes(summed.with_lanes(count), conv.group_inputs, conv.group_outputs))


def _plan(conv: Forward, lanes: Lanes) -> Plan | Declined:
    count = lanes.type.lanes
    needs = Needs(groups=1, fuses=fuses_well(conv, conv.taps * conv.group_inputs))
    epilogue = kernel_post(conv, needs).epilogue()
    pixels, taps, stride = _strip(conv)
    spec = DepthwiseSpec(
        conv.x_type, lanes, stored_type(conv.raw), pixels, taps, stride, count, epilogue
    )
    arithmetic, copies = pixels * (taps + 2) + 16 * spec.columns, 2 if epilogue.is_cheap else 1
    if declined := over_budget(estimated_code_size(arithmetic, epilogue, count, copies)):
        return declined
    weights, packing = _packed_weights(conv, lanes)
    return after(packing, by_images(conv, needs, partial(_plan_images, conv, spec, weights)))


def _strip(conv: Forward) -> tuple[int, int, int]:
    """The outputs in a strip, the taps that share its pixels, and the stride among those."""
    width = conv.axes[2]
    is_regular = width.dilation == 1 or (width.stride == 1 and width.outputs >= 4 * width.dilation)
    shares = is_regular and width.stride < width.kernel <= _MOST_SHARING_TAPS
    taps, stride, gap = (width.kernel, width.stride, width.dilation) if shares else (1, 1, 1)
    most = min(width.outputs // gap, conv.settings.target.registers - taps - 2)

    def time(pixels: int) -> float:
        return ceil_div(width.outputs, pixels * gap) * (max(pixels, 6) + 2)

    return min((pixels for pixels in _STRIP_PIXELS if pixels <= most), key=time), taps, stride


def _weights_arguments(conv: Forward, weights: View) -> Arguments:
    return {
        **axis_arguments(conv.axes),
        "weights": weights,
        "weights_vector_stride": weights.strides[0],
        "weights_pass_stride": weights.strides[1],
        "columns": conv.groups * conv.group_outputs,
    }


def _packed_weights(conv: Forward, lanes: Lanes) -> tuple[View, Plan]:
    vectors = ceil_div(conv.groups * conv.group_outputs, lanes.type.lanes)
    shape = (vectors, conv.group_inputs, conv.taps, lanes.type.lanes)

    def fill(weights: View) -> Step:
        w = conv.w.transposed((1, 2, 3, 4, 0, 5) if conv.groups == 1 else (1, 2, 3, 4, 5, 0))
        work = weights.size * (0.5 if lanes.group_outputs == 1 else 8)
        threads = min(vectors, useful_threads(work, conv.settings.threads))
        grid, tasks = grid_arguments([simple_blocks("column", vectors, threads, work)])
        arguments = {**view_arguments("w", w), **_weights_arguments(conv, weights), **grid}
        access = Access.DENSE if Operand.of(w).access is Access.DENSE else Access.STRIDED
        spec = DepthwiseWeightsSpec(Operand(conv.w_type, access), lanes)
        return Step(spec, arguments, tasks, threads)

    return prepared(conv.w, ("depthwise", lanes), shape, lanes.type.dtype, fill)


def _plan_images(conv: Forward, spec: DepthwiseSpec, weights: View, images: Images) -> Plan:
    gap = conv.axes[2].dilation if spec.taps > 1 else 1
    row_strips = ceil_div(conv.axes[2].outputs, spec.pixels * gap)
    strips = images.count * conv.image_outputs // conv.axes[2].outputs * row_strips * gap
    vectors = weights.shape[0]
    cost = conv.taps * conv.group_inputs + images.post.formula.cost + 4
    work = strips * vectors * spec.pixels * cost
    threads = min(strips * vectors, useful_threads(work, conv.settings.threads))
    rows = simple_blocks("row", strips, threads, work)
    # Channels are divided only where there are too few strips for an even division.
    column_blocks = min(vectors, ceil_div(8 * threads, strips)) if threads > 1 else 1
    lanes, size = spec.lanes.type.lanes, spec.lanes.type.element_bytes
    if not spec.epilogue.is_cheap:
        columns = conv.groups * conv.group_outputs
        narrowest = columns if column_blocks == 1 else max(vectors // column_blocks - 1, 1) * lanes
        spec = replace(spec, finish_lanes=finish_lanes(images.post.formula, lanes, narrowest))
    sums_at = odd_lines(conv.taps // spec.taps * spec.entry_bytes)
    sums_stride = odd_lines(ceil_div(vectors, column_blocks) * lanes * size)
    grid, tasks = grid_arguments([rows, Blocks("column", vectors, column_blocks)])
    arguments: Arguments = {
        **images.x_arguments(),
        **images.post.arguments(),
        **_weights_arguments(conv, weights),
        **grid,
        "zeros": filled(conv.x.shape[-1] * conv.x.dtype.itemsize),
        "gap": gap,
        "strips": row_strips,
        "sums_at": sums_at,
        "sums_stride": sums_stride,
    }
    note = f"strips of {spec.pixels} pixels; {tasks} tasks on {threads} threads"
    scratch_bytes = sums_at + spec.pixels * sums_stride
    return Plan([Step(spec, arguments, tasks, threads, scratch_bytes)], [note])
