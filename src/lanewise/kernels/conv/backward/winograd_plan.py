"""Plans the gradient of a convolution's weights by Winograd's filters, where they gain."""

from __future__ import annotations

import itertools
import math
from dataclasses import replace
from functools import partial

from lanewise.base.integers import ceil_div, round_up
from lanewise.base.sizes import least, most
from lanewise.graph.convolution import ConvBackwardWeights
from lanewise.graph.geometry import Axis
from lanewise.ir.types import stored_type
from lanewise.kernels.conv.backward.shares import Gradient, Round
from lanewise.kernels.conv.backward.winograd import (
    TILES_TOGETHER,
    GradientFilter,
    WinogradGradientSpec,
)
from lanewise.kernels.conv.problem import (
    Arguments,
    axis_arguments,
    split_channels,
    three_axes,
    weights_view,
)
from lanewise.kernels.conv.tasks import Blocks, filled, grid_arguments, grid_step, over_budget
from lanewise.kernels.conv.tiles import with_best_width
from lanewise.kernels.gemm.choice import gemm_for
from lanewise.kernels.operands import Access, Operand, view_arguments
from lanewise.kernels.partition import even_block
from lanewise.kernels.post import Post
from lanewise.kernels.problem import Declined, Plan, Problem, with_tasks
from lanewise.runtime.memory.views import View, memory_order

_BLOCK_BYTES = 256  # of channels, of either operand
_MOST_POINTS = 6  # along an axis; more would lose accuracy
_LEAST_SHARE = 3 * TILES_TOGETHER
_MOST_SHARES = 32
_LEAST_GAIN = 1.15
_LONG_AXIS = 24  # outputs, from which a last tile's waste is not counted
# In multiply-adds of vectors, for each point: to transform a vector of a tile, and one of totals.
_TRANSFORM_COST, _RETURN_COST = 17, 10


def _tiles(axis: Axis, each: GradientFilter) -> int:
    return ceil_div(axis.outputs, each.outputs)


def _work(axis: Axis, each: GradientFilter) -> float:
    """The products, as a share of those of a direct sum."""
    if axis.outputs >= _LONG_AXIS or each.taps == 1:
        return each.points / each.taps / each.outputs
    return each.points / each.taps * int(_tiles(axis, each)) / int(axis.outputs)


def _best_filter(axis: Axis) -> GradientFilter:
    taps = int(axis.kernel)
    sizes = [n for n in (4, 3, 2) if taps > 1 and taps + n - 1 <= _MOST_POINTS] or [1]
    return min([GradientFilter(taps, outputs) for outputs in sizes], key=partial(_work, axis))


def _why_not(problem: Problem[ConvBackwardWeights]) -> str | None:
    operation, (depth, *axes) = problem.operation, three_axes(problem.operation.layer)
    if operation.algorithm == "direct" or (
        problem.settings.strict_floats and operation.algorithm == "auto"
    ):
        return "direct sums are asked for"
    if operation.dtype.kind != "f" or any(view.size == 0 for view in problem.inputs):
        return "it needs floats to multiply"
    if depth.kernel > 1 or depth.reads_padding or any(axis.dilation > 1 for axis in axes):
        return "it needs one or two spatial axes with taps, and no dilation"
    if any(axis.kernel >= _MOST_POINTS or min(axis.kernel, axis.stride) > 1 for axis in axes):
        return f"it needs fewer than {_MOST_POINTS} taps along an axis, and a stride of 1"
    return None


def plan_winograd(problem: Problem[ConvBackwardWeights]) -> Plan | Declined:
    if reason := _why_not(problem):
        return Declined(reason)
    layer, target = problem.operation.layer, problem.target
    axes, summed = three_axes(layer), stored_type(problem.operation.dtype)
    channels, outputs = layer.in_channels // layer.groups, layer.out_channels // layer.groups
    block = _BLOCK_BYTES // summed.bytes
    gemm = with_best_width(gemm_for(summed, summed, target), min(outputs, block), target)
    rows = int(even_block(channels, block, gemm.lanes))
    columns = int(even_block(outputs, round_up(block, gemm.panel_columns), gemm.panel_columns))
    filters = down, across = _best_filter(axes[1]), _best_filter(axes[2])
    counts = {"tiles_down": _tiles(axes[1], down), "tiles_across": _tiles(axes[2], across)}
    gradient = Gradient(problem, copies_planes=True)
    if any(Operand.of(view).access is not Access.DENSE for view in (gradient.x, gradient.dy)):
        return Declined("the channels do not lie together, and an image is too large to copy")
    image_tiles = axes[0].outputs * math.prod(counts.values())
    tiles = gradient.images * image_tiles
    overhead = 1 + _TRANSFORM_COST * (rows + columns) / (min(rows, channels) * columns)
    spare = 1 / (_LEAST_GAIN * _work(axes[1], down) * _work(axes[2], across)) - overhead
    if problem.operation.algorithm == "auto" and (spare <= 0 or tiles < _RETURN_COST / spare):
        return Declined("a direct sum is as fast for these channels and this image size")

    row_blocks, column_blocks = ceil_div(channels, rows), ceil_div(outputs, columns)
    blocks = [
        Blocks("group", layer.groups, layer.groups),
        Blocks("column", column_blocks, column_blocks),
        Blocks("row", row_blocks, row_blocks),
    ]
    shares = most(1, least(gradient.shares(grid_arguments(blocks)[1]), tiles // _LEAST_SHARE))
    shares = least(shares, _MOST_SHARES)
    operands = Operand.of(gradient.x), Operand.of(gradient.dy)
    ragged = channels % gemm.lanes > 0, outputs % gemm.panel_columns > 0

    def plan(part: Round) -> Plan:
        post, order = _arranged(part.post_as(partial(weights_view, layer)), rows)
        spec = WinogradGradientSpec(
            gemm, filters, rows, columns, *operands, ragged, "runs" in order, post.epilogue()
        )
        arguments: Arguments = {
            **view_arguments("x", split_channels(part.x, layer.groups)),
            **view_arguments("dy", split_channels(part.dy, layer.groups)),
            **axis_arguments(axes),
            **post.arguments(),
            **grid_arguments([Blocks("tile", part.count, shares), *blocks])[0],
            **counts,
            **order,
            "first_tile": part.first,
            "channels": channels,
            "group_columns": outputs,
            "zeros": filled(max(rows, columns) * summed.bytes),
        }
        grid, threads = [Blocks("share", shares, shares), *blocks], gradient.threads(gemm.lanes)
        step = grid_step(spec, arguments, grid, threads, spec.scratch["end"])
        note = f"tiles of {down.outputs}x{across.outputs}, blocks of {rows} x {columns} channels"
        return Plan([step], [with_tasks(note, step)])

    too_long = over_budget(1500 + 20 * gemm.registers, problem.post.epilogue(), gemm.lanes)
    tile_work = math.prod(f.taps * f.outputs for f in filters) * rows * columns // gemm.lanes
    order = memory_order(problem.post.outputs[0]) or range(len(layer.w_shape))
    return gradient.in_shares(shares, image_tiles, tile_work, plan, not too_long, order=order)


def plan_polyphase(problem: Problem[ConvBackwardWeights]) -> Plan | Declined:
    """With a stride of 2, the even and the odd taps each read a dense image of their own."""
    operation, layer, (x, dy) = problem.operation, problem.operation.layer, problem.inputs
    axes = layer.axes
    if len(axes) != 2 or any(a.stride != 2 or a.kernel < 4 or a.dilation > 1 for a in axes):
        return Declined("it needs two axes with a stride of 2, 4 taps or more, and no dilation")
    if any(Operand.of(layer.image(view)).access is not Access.DENSE for view in (x, dy)):
        return Declined("the channels do not lie together")
    plans = []
    for phase in itertools.product(range(2), repeat=2):
        image, post, dense = layer.image(x), problem.post.mapped(layer.weights), []
        for position, (axis, first_tap) in enumerate(zip(axes, phase, strict=True)):
            shift, first_pixel = divmod(first_tap - axis.before, 2)
            taps, size = ceil_div(axis.kernel - first_tap, 2), ceil_div(axis.size - first_pixel, 2)
            image = image.sliced(position + 1, first_pixel, size, 2)
            post = post.with_views([v.sliced(position, first_tap, taps, 2) for v in post.views])
            dense.append(Axis(size, taps, before=-shift, outputs=axis.outputs))
        part = replace(layer, axes=tuple(dense), channels_first=False)
        own = replace(operation, shape=part.w_shape, layer=part)
        plan = plan_winograd(Problem(own, (image, layer.image(dy)), post, problem.settings))
        if isinstance(plan, Declined):
            return plan
        plans.append(plan)
    steps = [step for plan in plans for step in plan.steps]
    return Plan(steps, ["4 phases of the stride, each by Winograd", *plans[0].notes])


def _arranged(post: Post, rows: int) -> tuple[Post, Arguments]:
    """The views as the kernel takes them, and the order in which it lays out a block's rows."""
    shares, groups, _, height, width, channels, outputs = post.outputs[0].shape
    taps, by_tap = height * width, {"row_step": 1, "tap_step": rows}
    if Operand.of(post.outputs[0]).access is not Access.DENSE:
        for axes, runs, steps in (
            ((5, 2, 3, 4), 1, {"row_step": taps, "tap_step": 1}),
            ((2, 3, 4, 5), taps, by_tap),
        ):
            shape = shares, groups, outputs, runs, channels * taps // runs
            views = [view.transposed((0, 1, 6, *axes)).reshaped(shape) for view in post.views]
            merged: list[View] = [view for view in views if view is not None]
            if len(merged) == len(views) and Operand.of(merged[-1]).access is Access.DENSE:
                return post.with_views(merged), {**steps, "runs": runs}
    return post.mapped(lambda view: view.transposed((0, 1, 3, 4, 5, 6))), {**by_tap}
