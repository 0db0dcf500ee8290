"""Plans the gradient of a convolution's weights."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

from lanewise.base.integers import ceil_div, round_up
from lanewise.base.sizes import least
from lanewise.graph.convolution import ConvBackwardWeights, Layer
from lanewise.graph.geometry import Axis
from lanewise.ir.types import F32, Type, stored_type
from lanewise.kernels.conv.backward.depthwise_weights import DepthwiseGradientSpec
from lanewise.kernels.conv.backward.shares import Gradient, Round
from lanewise.kernels.conv.backward.weights import PIXELS_TOGETHER, RECORD_BYTES, WeightGradientSpec
from lanewise.kernels.conv.backward.winograd_plan import plan_polyphase, plan_winograd
from lanewise.kernels.conv.problem import (
    Arguments,
    axis_arguments,
    split_channels,
    taps_view,
    three_axes,
    weights_view,
)
from lanewise.kernels.conv.runs_plan import plan_runs
from lanewise.kernels.conv.staging import plan_empty_sum
from lanewise.kernels.conv.tasks import Blocks, grid_arguments, grid_step, lanes_within, over_budget
from lanewise.kernels.conv.tiles import with_best_width
from lanewise.kernels.gemm import Gemm
from lanewise.kernels.gemm.choice import gemm_for
from lanewise.kernels.gemm.formats import FORMATS
from lanewise.kernels.gemm.pack import odd_lines, transposed
from lanewise.kernels.operands import Access, Operand, view_arguments
from lanewise.kernels.problem import Declined, Implementation, Plan, Problem, tasks_note, with_tasks
from lanewise.runtime.memory.views import View, memory_order
from lanewise.targets.target import Target

_BLOCK_ROWS = 192
_BLOCK_COLUMNS = 256
_DEPTHWISE_SUMS = 8
_WIDE_ROW = 32  # channels


def _plan_depthwise(problem: Problem[ConvBackwardWeights]) -> Plan | Declined:
    gradient, layer = Gradient(problem), problem.operation.layer
    few, many = layer.in_channels // layer.groups, layer.out_channels // layer.groups
    summed, columns = stored_type(problem.operation.dtype), layer.out_channels
    lanes = lanes_within(columns, problem.target.lanes(summed.bits))
    if layer.groups == 1 or few > _DEPTHWISE_SUMS or lanes % many or many % few:
        return Declined("it is for several groups of a few channels, which fill a vector evenly")
    if gradient.x.size == 0 or gradient.dy.size == 0:
        return Declined("there is nothing to multiply")
    if declined := over_budget(400, problem.post.epilogue(), lanes):
        return declined
    vectors = min(_DEPTHWISE_SUMS // few, 4, columns // lanes)
    blocks = ceil_div(columns, vectors * lanes)
    rows = math.prod(gradient.dy.shape[1:3])
    shares = least(layer.batch * rows, gradient.shares(blocks))
    vector, column_blocks = summed.with_lanes(lanes), Blocks("column", blocks, blocks)
    operands = Operand.of(gradient.x), Operand.of(gradient.dy)
    taps = math.prod(axis.kernel for axis in layer.axes)
    grid = [Blocks("share", shares, shares), column_blocks]

    def plan(part: Round) -> Plan:
        post = part.post_as(partial(taps_view, layer))
        spec = DepthwiseGradientSpec(vector, vectors, few, many, *operands, post.epilogue())
        arguments: Arguments = {
            **view_arguments("x", part.x),
            **view_arguments("dy", part.dy),
            **axis_arguments(three_axes(layer)),
            **post.arguments(),
            **grid_arguments([Blocks("row", part.count, shares), column_blocks])[0],
            "first_row": part.first,
            "columns": columns,
        }
        scratch_bytes = taps * spec.tap_bytes + vector.bytes
        step = grid_step(spec, arguments, grid, gradient.threads(lanes), scratch_bytes)
        return Plan([step], [tasks_note(step.tasks, step.threads)])

    row_work = 4 * gradient.dy.shape[3] * taps * vectors * few
    return gradient.in_shares(shares, rows, row_work, plan)


def _widened_gemm(summed: Type, target: Target) -> Gemm:
    """For operands that were copied as the type of the sums, so no dot unit applies."""
    real = F32 if summed.is_integer else summed
    return replace(gemm_for(real, real, target), weights=FORMATS[summed, summed], sum_type=summed)


def _transposed_weights(layer: Layer, view: View) -> View:
    return transposed(weights_view(layer, view))


def _is_better_transposed(problem: Problem[ConvBackwardWeights]) -> bool:
    """With one tap, x and dy may change places, so that vectors run along the input channels."""
    layer = problem.operation.layer
    if any(axis.kernel > 1 or axis.reads_padding for axis in layer.axes):
        return False
    out = _transposed_weights(layer, problem.post.outputs[0])
    return out.shape[-1] >= _WIDE_ROW and Operand.of(out).access is Access.DENSE


def _plan_direct(problem: Problem[ConvBackwardWeights]) -> Plan:
    if any(view.size == 0 for view in problem.inputs):
        return plan_empty_sum(problem.post, problem.settings)
    gradient, layer = Gradient(problem, copies_planes=True), problem.operation.layer
    is_transposed = _is_better_transposed(problem)

    def operands(*views: View) -> tuple[View, View]:
        x, dy = (split_channels(view, layer.groups) for view in views)
        if not is_transposed:
            return x, dy
        for position, axis in enumerate(three_axes(layer), 1):
            x = x.sliced(position, 0, axis.outputs, axis.stride)
        return dy, x

    x, dy = operands(gradient.x, gradient.dy)
    axes, arranged, order = three_axes(layer), partial(weights_view, layer), None
    if is_transposed:
        axes = tuple(Axis(axis.outputs, outputs=axis.outputs) for axis in axes)
        arranged = partial(_transposed_weights, layer)
        order = memory_order(problem.post.outputs[0]) or range(len(layer.w_shape))
    summed, columns = stored_type(problem.operation.dtype), dy.shape[-1]
    gemm = with_best_width(_widened_gemm(summed, problem.target), columns, problem.target)
    rows = gemm.most_rows(gemm.vectors)
    runs = plan_runs(x, axes, 1, _BLOCK_ROWS, multiple=gemm.lanes)
    panels = ceil_div(columns, gemm.panel_columns)
    blocks = [
        Blocks("group", layer.groups, layer.groups),
        Blocks("row", runs.chunks, runs.chunks),
        Blocks("column", panels, ceil_div(panels, ceil_div(_BLOCK_COLUMNS, gemm.panel_columns))),
    ]
    # From the layer alone, so that the order of the sums does not follow the result's layout.
    all_rows, all_columns = (
        math.prod(layer.w_shape) // layer.out_channels,
        layer.out_channels // layer.groups,
    )
    count = layer.groups * ceil_div(all_rows, _BLOCK_ROWS) * ceil_div(all_columns, _BLOCK_COLUMNS)
    shares = gradient.shares(count)
    grid = [Blocks("share", shares, shares), *blocks]

    task_rows, task_panels = round_up(runs.longest_chunk, rows), ceil_div(panels, blocks[2].count)
    patch_stride = odd_lines((task_rows + gemm.lanes) * summed.bytes)
    totals_stride = odd_lines(task_panels * gemm.panel_step)
    patches_at = PIXELS_TOGETHER * RECORD_BYTES
    panels_at = patches_at + PIXELS_TOGETHER * patch_stride
    totals_at = panels_at + PIXELS_TOGETHER * task_panels * gemm.panel_step

    def plan(part: Round) -> Plan:
        post, (x, dy) = part.post_as(arranged), operands(part.x, part.dy)
        spec = WeightGradientSpec(gemm, rows, Operand.of(x), Operand.of(dy), post.epilogue())
        arguments: Arguments = {
            **view_arguments("x", x),
            **view_arguments("dy", dy),
            **axis_arguments(axes),
            **post.arguments(),
            **runs.arguments,
            **grid_arguments([Blocks("pixel", part.count, shares), *blocks])[0],
            "first_pixel": part.first,
            "channels": x.shape[-1],
            "group_columns": columns,
            "patches_at": patches_at,
            "patch_stride": patch_stride,
            "panels_at": panels_at,
            "totals_at": totals_at,
            "totals_stride": totals_stride,
            "totals_bytes": task_rows * totals_stride,
        }
        threads = gradient.threads(gemm.lanes)
        step = grid_step(spec, arguments, grid, threads, totals_at + task_rows * totals_stride)
        note = f"blocks of {task_rows} x {task_panels * gemm.panel_columns} weights"
        return Plan([step], [with_tasks(note, step)])

    too_long = over_budget(20 * gemm.registers, problem.post.epilogue(), gemm.lanes)
    pixel_work = (least(all_rows, _BLOCK_ROWS) + 8) * (
        least(all_columns, _BLOCK_COLUMNS) // gemm.lanes + 2
    )
    return gradient.in_shares(
        shares, math.prod(dy.shape[1:4]), pixel_work, plan, not too_long, order=order
    )


IMPLEMENTATIONS = (
    Implementation("depthwise", _plan_depthwise),
    Implementation("winograd", plan_winograd),
    Implementation("polyphase", plan_polyphase),
    Implementation("direct", _plan_direct),
)
