"""Plans Winograd convolution, and decides where it pays."""

from __future__ import annotations

import itertools
import math
from dataclasses import replace
from functools import partial

from lanewise.base.frozen import dataclass
from lanewise.ir.types import I16, I32, stored_type
from lanewise.kernels.brgemm import Gemm
from lanewise.kernels.conv.winograd import RECORD_BYTES, WinogradSpec
from lanewise.kernels.conv.winograd_transforms import MOST_TAPS, Doubled, Filter, filters_for
from lanewise.kernels.conv.winograd_weights import BLOCK_DEPTH, WinogradWeightsSpec
from lanewise.kernels.operands import Operand, view_arguments
from lanewise.primitives.conv.direct import direct_time
from lanewise.primitives.conv.problem import Arguments, Forward, axis_arguments
from lanewise.primitives.conv.staging import Images, Needs, by_images, fuses_well, kernel_post
from lanewise.primitives.conv.tasks import (
    Blocks,
    Matrices,
    estimated_code_size,
    filled,
    finish_lanes,
    grid_arguments,
    odd_lines,
    over_budget,
    simple_blocks,
    with_best_width,
)
from lanewise.primitives.conv.validation import why_not_winograd
from lanewise.primitives.conv.weights import after, prepared
from lanewise.primitives.matmul.blocking import Costs, choose_grid
from lanewise.primitives.operation import Declined, Plan
from lanewise.primitives.partition import ceil_div, round_up, useful_threads
from lanewise.runtime.steps import Step
from lanewise.runtime.views import CACHE_LINE, View

# Costs are in multiply-adds of one vector.
_TRANSFORM_COST = 8  # for each vector of each point, in either direction
_MULTIPLY_COST = 1.15  # with its share of the loads, as `direct_time` counts it
_REPEAT_COST = 16  # of the same, where another task loads and transforms the pixels again
_TILE_COST = 30  # of the addressing, for each point
_WEIGHT_TRANSFORM_COST = 8
_BYTES_PER_INSTRUCTION = 3.2  # at which weights arrive from memory
_LEAST_GAIN = 1.1  # for which `auto` gives up some accuracy
_MOST_GROWTH = 4  # of the weights, unless they then take no more bytes than _SMALL_WEIGHTS
_SMALL_WEIGHTS = 32 << 20
_LEAST_CHANNELS = 8
_SCRATCH_SHARE = 2  # a task's tiles take one part in this many of L2
_FINISHED_COLUMNS = 64  # at a time


@dataclass(frozen=True)
class _Tiling:
    conv: Forward
    gemm: Gemm
    filters: tuple[Filter, Filter]

    @property
    def points(self) -> int:
        return self.filters[0].points * self.filters[1].points

    @property
    def length(self) -> int:
        """Of the summed axis, in steps of the GEMM."""
        return self.conv.axes[0].kernel * self.conv.group_inputs // self.gemm.factor

    @property
    def panels(self) -> int:
        return ceil_div(self.conv.group_outputs, self.gemm.panel_columns)

    @property
    def counts(self) -> dict[str, int]:
        """Tiles along each axis, and how many of them interleave there."""
        (_, height, width), (tall, wide) = self.conv.axes, (f.outputs for f in self.filters)
        return {
            "tile_rows": ceil_div(height.outputs, tall * height.dilation),
            "row_phases": min(height.dilation, height.outputs),
            "tile_columns": ceil_div(width.outputs, wide * width.dilation),
            "column_phases": min(width.dilation, width.outputs),
        }

    @property
    def image_tiles(self) -> int:
        return self.conv.axes[0].outputs * math.prod(self.counts.values())

    def matrices(self, images: int, threads: int) -> Matrices:
        conv, tiles = self.conv, images * self.image_tiles
        work = (
            tiles * self.points * self.length * conv.groups * conv.group_outputs / self.gemm.lanes
        )
        threads, row_cost = useful_threads(work, threads), _TRANSFORM_COST / self.gemm.lanes
        return Matrices(conv.groups, tiles, conv.group_outputs, threads, row_cost)

    def image_time(self) -> float:
        gemm, vectors = self.gemm, self.panels * self.gemm.vectors
        tiles = max(self.image_tiles, _strip_rows(gemm, self.image_tiles) - 1)
        weights = self.points * self.length * vectors
        transforms = _TRANSFORM_COST * (ceil_div(self.length, gemm.lanes) + vectors) + _TILE_COST
        time = _overlapped(tiles, weights, gemm, self.conv)
        time += self.image_tiles * self.points * transforms
        return time + weights * _WEIGHT_TRANSFORM_COST * (not self.conv.w.is_constant)


def _strip_rows(gemm: Gemm, tiles: int) -> int:
    """The kernel has strips of this height, and of one less."""
    most = gemm.most_rows(gemm.vectors)
    return max(ceil_div(tiles, ceil_div(tiles, most)), min(most, 4)) if tiles < 3 * most else most


def _overlapped(uses: float, weights: int, gemm: Gemm, conv: Forward) -> float:
    """The time for `uses` multiply-adds with each of `weights` vectors, while they arrive."""
    cached = weights * gemm.vector_bytes <= conv.settings.target.l2_bytes
    fetch = 0 if cached else gemm.vector_bytes / _BYTES_PER_INSTRUCTION
    return weights * (max(uses, fetch) + min(uses, fetch) / 4)


def _direct_time(conv: Forward) -> float:
    gemm = Gemm.of(conv.x_type, conv.w_type, conv.settings.target)
    weights = ceil_div(conv.w.size // conv.groups, gemm.lanes * gemm.factor)
    uses = conv.image_outputs * direct_time(conv) / _MULTIPLY_COST / weights
    return _overlapped(uses, weights, gemm, conv)


def plan_winograd(conv: Forward) -> Plan | Declined:
    if reason := why_not_winograd(conv.axes, conv.raw.kind == "f"):
        return Declined(reason)
    return _plan_floats(conv)


def plan_polyphase(conv: Forward) -> Plan | Declined:
    """Winograd on the even and the odd pixels, for a stride of 2."""
    axes = conv.axes[1:]
    if conv.raw.kind != "f" or max(axis.stride for axis in axes) != 2:
        return Declined("it needs floats, and a stride of 2")
    if not 3 <= max(axis.kernel for axis in axes) <= MOST_TAPS or any(a.dilation > 1 for a in axes):
        return Declined(f"it needs 3 to {MOST_TAPS} taps, and no dilation")
    return _plan_floats(conv)


def plan_integer_winograd(conv: Forward) -> Plan | Declined:
    """F(2, 3) is exact in 16 bits, which is as fast as bytes where those have no dot unit."""
    target, axes = conv.settings.target, conv.axes[1:]
    if conv.raw.kind == "f" or Gemm.of(conv.x_type, conv.w_type, target).left is not I16:
        return Declined("it is for bytes, on targets that multiply them as 16-bit integers")
    if any(axis.stride > 1 or axis.kernel != 3 for axis in axes):
        return Declined("it needs 3 x 3 taps, and a stride of 1")
    largest_term = math.prod(max(t.highest, -t.lowest) for t in (conv.x_type, conv.w_type))
    if 4 * largest_term * conv.taps * conv.group_inputs > I32.highest:
        return Declined("four times the result might overflow")
    gemm = with_best_width(Gemm.of(I16, I16, target), conv.group_outputs, target)
    if conv.is_empty_sum or conv.group_inputs % gemm.factor:
        return Declined("the input channels are not whole pairs")
    return _plan(_Tiling(conv, gemm, (Doubled(2, 3), Doubled(2, 3))))


def _plan_floats(conv: Forward) -> Plan | Declined:
    if conv.is_empty_sum:
        return Declined("there is nothing to multiply")
    summed, target = stored_type(conv.raw), conv.settings.target
    gemm = with_best_width(Gemm.of(summed, summed, target), conv.group_outputs, target)
    choices = itertools.product(*(filters_for(axis.kernel, axis.stride) for axis in conv.axes[1:]))
    tilings = [_Tiling(conv, gemm, (down, across)) for down, across in choices]
    taps = conv.axes[1].kernel * conv.axes[2].kernel
    most_points = max(_MOST_GROWTH * taps, _SMALL_WEIGHTS * taps // (conv.w.size * summed.bytes))
    affordable = (tiling for tiling in tilings if tiling.points <= most_points)
    return _plan(min(affordable, key=_Tiling.image_time, default=tilings[-1]))


def _plan(tiling: _Tiling) -> Plan | Declined:
    conv, gemm = tiling.conv, tiling.gemm
    if conv.algorithm == "auto":
        if conv.group_inputs < _LEAST_CHANNELS:
            return Declined("there are too few channels to pay for the transforms")
        if tiling.image_time() * _LEAST_GAIN > _direct_time(conv):
            return Declined("direct convolution is as fast for these channels and this image size")
    work_per_vector = tiling.length * tiling.points // math.prod(f.outputs for f in tiling.filters)
    needs = Needs(conv.groups, fuses=fuses_well(conv, work_per_vector))
    epilogue = kernel_post(conv, needs).epilogue()
    if declined := over_budget(
        estimated_code_size(300 + 10 * gemm.registers, epilogue, gemm.lanes)
    ):
        return declined
    tiling = replace(tiling, gemm=tiling.matrices(conv.batch, conv.settings.threads).narrowed(gemm))
    weights, packing = _transformed_weights(tiling)
    return after(packing, by_images(conv, needs, partial(_plan_images, tiling, weights)))


def _transformed_weights(tiling: _Tiling) -> tuple[View, Plan]:
    conv, gemm = tiling.conv, tiling.gemm
    # The extra line keeps the points' matrices out of each other's cache sets.
    matrix = (tiling.length * gemm.panel_step + CACHE_LINE) // gemm.right.bytes
    shape = (conv.groups, tiling.panels, tiling.points, matrix)

    layer_steps = conv.group_inputs // gemm.factor

    def fill(weights: View) -> Step:
        layers, depth_blocks = conv.axes[0].kernel, ceil_div(layer_steps, BLOCK_DEPTH)
        blocks = conv.groups * layers * depth_blocks * tiling.panels
        work = _WEIGHT_TRANSFORM_COST * weights.size / gemm.lanes
        threads = min(blocks, useful_threads(work, conv.settings.threads))
        grid, tasks = grid_arguments([simple_blocks("block", blocks, threads, work)])
        arguments: Arguments = {
            **view_arguments("w", conv.w),
            **grid,
            "weights": weights,
            "weights_point_stride": weights.strides[2],
            "layers": layers,
            "depth_blocks": depth_blocks,
            "group_panels": tiling.panels,
            "layer_steps": layer_steps,
            "columns": conv.group_outputs,
        }
        spec = WinogradWeightsSpec(gemm, Operand.of(conv.w), tiling.filters)
        return Step(spec, arguments, tasks, threads)

    key = ("winograd", tiling.filters, gemm.accumulator, gemm.panel_columns)
    return prepared(conv.w, key, shape, gemm.right.dtype, fill)


def _plan_images(tiling: _Tiling, weights: View, images: Images) -> Plan:
    conv, gemm, post = tiling.conv, tiling.gemm, images.post
    target, size = conv.settings.target, gemm.accumulator.bytes
    tiles = images.count * tiling.image_tiles
    rows = _strip_rows(gemm, tiles)
    if conv.settings.threads > tiles * tiling.panels // (4 * rows) >= 4:
        rows = tiling.matrices(images.count, conv.settings.threads).best_height(gemm)
    ragged = conv.group_inputs % (gemm.lanes * gemm.factor) > 0
    lanes = finish_lanes(post.formula, gemm.lanes, gemm.panel_columns, overlaps=False)
    spec = WinogradSpec(gemm, rows, conv.x_type, tiling.filters, ragged, lanes, post.epilogue())

    together = min(tiling.panels, ceil_div(_FINISHED_COLUMNS, gemm.panel_columns))
    pixel_row = odd_lines((tiling.length + gemm.lanes * ragged) * gemm.left_step)
    product_row = odd_lines(together * gemm.panel_columns * size)
    counts = ceil_div(tiles, rows), tiling.panels
    strip_points = rows * tiling.points
    costs = Costs(
        tile=strip_points
        * gemm.vectors
        * (tiling.length + _TRANSFORM_COST + post.formula.cost / 2),
        row_tile=strip_points * (_REPEAT_COST * tiling.length / gemm.lanes + _TILE_COST),
        column_tile=weights.strides[1] / _BYTES_PER_INSTRUCTION / 4,
    )
    in_cache = target.l2_bytes // _SCRATCH_SHARE // (strip_points * (pixel_row + product_row))
    # Weights that come from memory must serve enough tiles to hide their way.
    large = weights.strides[0] > target.l3_bytes // 2
    most_strips = max(in_cache, ceil_div(target.vector_bytes * (2 if large else 1), 2 * rows))
    work = conv.groups * math.prod(counts) * costs.tile
    threads = useful_threads(work, conv.settings.threads)
    grid = choose_grid(conv.groups, counts, (most_strips, counts[1]), costs, threads)
    blocks = [Blocks("row", tiles, grid.row_blocks)]
    blocks.insert(not large, Blocks("column", counts[1], grid.column_blocks))
    task_arguments, tasks = grid_arguments([Blocks("group", conv.groups, conv.groups), *blocks])

    task_tiles = ceil_div(counts[0], grid.row_blocks) * rows
    pixel_matrix = odd_lines(task_tiles * pixel_row)
    product_tile = odd_lines(tiling.points * product_row)
    pixels_at = round_up(task_tiles * RECORD_BYTES, CACHE_LINE)
    products_at = pixels_at + tiling.points * pixel_matrix
    arguments: Arguments = {
        **images.x_arguments(),
        **axis_arguments(conv.axes),
        **post.arguments(),
        **tiling.counts,
        **task_arguments,
        "zeros": filled(conv.group_inputs * conv.x.dtype.itemsize),
        "weights": weights,
        "weights_group_stride": weights.strides[0],
        "weights_point_stride": weights.strides[2],
        "steps": tiling.length,
        "channels": conv.group_inputs,
        "group_columns": conv.group_outputs,
        "panels_together": together,
        "pixels_at": pixels_at,
        "pixels_tile_stride": pixel_row,
        "pixels_point_stride": pixel_matrix,
        "products_at": products_at,
        "products_tile_stride": product_tile,
        "products_point_stride": product_row,
    }
    threads = min(threads, tasks)
    down, across = tiling.filters
    note = (
        f"F({down.outputs}x{across.outputs}, {down.taps}x{across.taps}), "
        f"{task_tiles} tiles at a time; {tasks} tasks on {threads} threads"
    )
    scratch_bytes = products_at + task_tiles * product_tile
    return Plan([Step(spec, arguments, tasks, threads, scratch_bytes)], [note])
