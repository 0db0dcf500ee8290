"""Plans the gradient of the weights.

Small weights give too few tasks, so the pixels are summed in shares, which a second step adds up.
The shares follow from the sizes alone: the result does not depend on the number of threads.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from lanewise.base.frozen import dataclass
from lanewise.ir.types import F32, Type, stored_type
from lanewise.kernels.brgemm import Gemm
from lanewise.kernels.conv.depthwise_gradient import DepthwiseGradientSpec
from lanewise.kernels.conv.weight_gradient import PIXELS_TOGETHER, RECORD_BYTES, WeightGradientSpec
from lanewise.kernels.formula import Formula
from lanewise.kernels.operands import Operand, view_arguments
from lanewise.primitives.conv.operations import ConvBackwardWeights, Layer
from lanewise.primitives.conv.problem import (
    Arguments,
    axis_arguments,
    image_view,
    split_channels,
    three_axes,
    weights_view,
)
from lanewise.primitives.conv.runs import plan_runs
from lanewise.primitives.conv.staging import plan_empty_sum
from lanewise.primitives.conv.tasks import (
    Blocks,
    estimated_code_size,
    grid_arguments,
    lanes_within,
    odd_lines,
    over_budget,
    with_best_width,
)
from lanewise.primitives.operation import Declined, Implementation, Plan, Problem
from lanewise.primitives.partition import ceil_div, round_up, useful_threads
from lanewise.primitives.post import Post
from lanewise.runtime.steps import Step
from lanewise.runtime.views import View
from lanewise.targets.target import Target

_BLOCK_ROWS = 192
_BLOCK_COLUMNS = 256
_ENOUGH_TASKS = 64
_LEAST_SHARE = 512  # pixels
_DEPTHWISE_SUMS = 8


@dataclass(frozen=True)
class _Gradient:
    problem: Problem[ConvBackwardWeights]
    x: View
    dy: View

    @property
    def layer(self) -> Layer:
        return self.problem.operation.layer

    @property
    def pixels(self) -> int:
        return self.dy.size // self.dy.shape[-1]

    def threads(self, tasks: int, lanes: int) -> int:
        work = self.layer.flops / 2 / lanes
        return min(tasks, useful_threads(work, self.problem.settings.threads))

    def shares(self, blocks: int) -> int:
        return max(1, min(ceil_div(_ENOUGH_TASKS, blocks), self.pixels // _LEAST_SHARE))

    def in_shares(self, shares: int, fuses: bool, plan: Callable[[Post], Plan]) -> Plan:
        """`plan` gets views of `[shares, *the weights' shape]`."""
        operation, post = self.problem.operation, self.problem.post
        if shares == 1 and fuses:
            return plan(post.mapped(lambda view: view.with_axis(0)))
        from lanewise.primitives.reduce.operation import Reduce
        from lanewise.primitives.reduce.plan import plan_reduce

        rank = len(operation.shape)
        order = (0, *range(3, rank + 1), 2, 1) if self.layer.channels_first else None
        sums = View.temporary((shares, *operation.shape), operation.dtype, order)
        first = plan(Post.store(sums))
        as_it_is = Formula.identity(sums.dtype)
        total = Reduce(operation.shape, sums.dtype, "sum", sums.shape, (0,), as_it_is)
        second = plan_reduce(Problem(total, (sums,), post, self.problem.settings))
        note = f"the pixels are summed in {shares} shares"
        return Plan([*first.steps, *second.steps], [*first.notes, note])


def _with_shares(change: Callable[[View], View], view: View) -> View:
    """`change` applied to all axes but the first."""
    inner = change(replace(view, shape=view.shape[1:], strides=view.strides[1:]))
    shape, strides = (view.shape[0], *inner.shape), (view.strides[0], *inner.strides)
    return replace(inner, shape=shape, strides=strides)


def _gradient(problem: Problem[ConvBackwardWeights]) -> _Gradient:
    x, dy = (image_view(problem.operation.layer, view) for view in problem.inputs)
    return _Gradient(problem, x, dy)


def _plan_depthwise(problem: Problem[ConvBackwardWeights]) -> Plan | Declined:
    gradient, layer = _gradient(problem), problem.operation.layer
    few, many = layer.in_channels // layer.groups, layer.out_channels // layer.groups
    summed, columns = stored_type(problem.operation.dtype), layer.out_channels
    lanes = lanes_within(columns, problem.target.lanes(summed.bits))
    if layer.groups == 1 or few > _DEPTHWISE_SUMS or lanes % many or many % few:
        return Declined("it is for several groups of a few channels, which fill a vector evenly")
    if gradient.x.size == 0 or gradient.dy.size == 0:
        return Declined("there is nothing to multiply")
    if declined := over_budget(estimated_code_size(400, problem.post.epilogue(), lanes)):
        return declined
    vectors = min(_DEPTHWISE_SUMS // few, 4, columns // lanes)
    blocks = ceil_div(columns, vectors * lanes)
    rows = gradient.pixels // gradient.dy.shape[3]
    shares = min(rows, gradient.shares(blocks))

    def five_axes(view: View) -> View:
        view = layer.weights(view)
        while view.ndim < 5:
            view = view.with_axis(0)
        return view

    def plan(post: Post) -> Plan:
        post = post.mapped(partial(_with_shares, five_axes))
        operands = Operand.of(gradient.x), Operand.of(gradient.dy)
        vector = summed.with_lanes(lanes)
        spec = DepthwiseGradientSpec(vector, vectors, few, many, *operands, post.epilogue())
        column_blocks = Blocks("column", blocks, blocks)
        grid, tasks = grid_arguments([Blocks("share", shares, shares), column_blocks])
        arguments: Arguments = {
            **view_arguments("x", gradient.x),
            **view_arguments("dy", gradient.dy),
            **axis_arguments(three_axes(layer)),
            **post.arguments(),
            **grid_arguments([Blocks("row", rows, shares), column_blocks])[0],
            **grid,
            "columns": columns,
        }
        threads, taps = (
            gradient.threads(tasks, lanes),
            post.outputs[0].size // shares // columns // few,
        )
        step = Step(spec, arguments, tasks, threads, taps * spec.tap_bytes + vector.bytes)
        return Plan([step], [f"{tasks} tasks on {threads} threads"])

    return gradient.in_shares(shares, True, plan)


def _widened_gemm(summed: Type, target: Target) -> Gemm:
    """For operands that were copied as the type of the sums, so no dot unit applies."""
    real = F32 if summed.is_integer else summed
    gemm = Gemm.of(real, real, target)
    return replace(gemm, left=summed, right=summed, right_widened=summed, accumulator=summed)


def _plan_direct(problem: Problem[ConvBackwardWeights]) -> Plan:
    gradient, layer = _gradient(problem), problem.operation.layer
    if gradient.x.size == 0 or gradient.dy.size == 0:
        return plan_empty_sum(problem.post, problem.settings)
    x, dy = (split_channels(view, layer.groups) for view in (gradient.x, gradient.dy))
    summed, axes, columns = stored_type(problem.operation.dtype), three_axes(layer), dy.shape[-1]
    gemm = with_best_width(_widened_gemm(summed, problem.target), columns, problem.target)
    rows = gemm.most_rows(gemm.vectors)
    runs = plan_runs(x, axes, 1, _BLOCK_ROWS, multiple=gemm.lanes)
    panels = ceil_div(columns, gemm.panel_columns)
    blocks = [
        Blocks("group", layer.groups, layer.groups),
        Blocks("row", runs.chunks, runs.chunks),
        Blocks("column", panels, ceil_div(panels, ceil_div(_BLOCK_COLUMNS, gemm.panel_columns))),
    ]
    shares = gradient.shares(grid_arguments(blocks)[1])
    grid, tasks = grid_arguments([Blocks("share", shares, shares), *blocks])
    grid |= grid_arguments([Blocks("pixel", gradient.pixels, shares), *blocks])[0]

    task_rows, task_panels = round_up(runs.longest_chunk, rows), ceil_div(panels, blocks[2].count)
    patch_stride = odd_lines((task_rows + gemm.lanes) * summed.bytes)
    totals_stride = odd_lines(task_panels * gemm.panel_step)
    patches_at = PIXELS_TOGETHER * RECORD_BYTES
    panels_at = patches_at + PIXELS_TOGETHER * patch_stride
    totals_at = panels_at + PIXELS_TOGETHER * task_panels * gemm.panel_step

    def plan(post: Post) -> Plan:
        post = post.mapped(partial(_with_shares, partial(weights_view, layer)))
        spec = WeightGradientSpec(gemm, rows, Operand.of(x), Operand.of(dy), post.epilogue())
        arguments: Arguments = {
            **view_arguments("x", x),
            **view_arguments("dy", dy),
            **axis_arguments(axes),
            **post.arguments(),
            **runs.arguments,
            **grid,
            "channels": x.shape[-1],
            "group_columns": columns,
            "patches_at": patches_at,
            "patch_stride": patch_stride,
            "panels_at": panels_at,
            "totals_at": totals_at,
            "totals_stride": totals_stride,
            "totals_bytes": task_rows * totals_stride,
        }
        threads = gradient.threads(tasks, gemm.lanes)
        step = Step(spec, arguments, tasks, threads, totals_at + task_rows * totals_stride)
        note = f"blocks of {task_rows} x {task_panels * gemm.panel_columns} weights"
        return Plan([step], [f"{note}; {tasks} tasks on {threads} threads"])

    size = estimated_code_size(20 * gemm.registers, problem.post.epilogue(), gemm.lanes)
    return gradient.in_shares(shares, not over_budget(size), plan)


IMPLEMENTATIONS = (
    Implementation("depthwise", _plan_depthwise),
    Implementation("direct", _plan_direct),
)
