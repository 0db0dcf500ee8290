"""Plans direct convolution, which takes any problem."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from lanewise.ir.types import I16
from lanewise.kernels.brgemm import Gemm
from lanewise.kernels.conv.direct import RECORD_BYTES, DirectSpec
from lanewise.kernels.conv.narrow import NarrowGemm
from lanewise.primitives.conv.pixel_order import pixel_order
from lanewise.primitives.conv.problem import Arguments, Forward, axis_arguments
from lanewise.primitives.conv.runs import plan_runs
from lanewise.primitives.conv.staging import Images, Needs, by_images, fuses_well, plan_empty_sum
from lanewise.primitives.conv.tasks import (
    Blocks,
    Matrices,
    estimated_code_size,
    filled,
    finish_lanes,
    grid_arguments,
    over_budget,
    tile_time,
    with_best_width,
)
from lanewise.primitives.conv.weights import after, direct_panels
from lanewise.primitives.matmul.blocking import Costs, choose_grid
from lanewise.primitives.operation import Declined, Plan
from lanewise.primitives.partition import ceil_div, even_block, round_up, useful_threads
from lanewise.primitives.post import Post
from lanewise.runtime.steps import Step
from lanewise.runtime.views import CACHE_LINE, View, collapse

_MOST_TILES = 64  # in a task
_CHUNK_GROUPS = 1024
_WEIGHT_SHARE = 4  # a block of weights takes one part in this many of L2
_SHORT_RUN = 9
_SHORT_TAP = 16  # steps of the GEMM, below which taking taps one by one costs much
_BYTES_PER_INSTRUCTION = 16  # that arrive from beyond the core's own caches, mostly hidden
_MOST_NARROW_COLUMNS = 4


def _plain_gemm(conv: Forward) -> Gemm:
    gemm = Gemm.of(conv.x_type, conv.w_type, conv.settings.target)
    gemm = with_best_width(gemm, conv.group_outputs, conv.settings.target)
    # Weights that are used often are widened once, and not each time that they are loaded.
    return gemm.with_wide_panels() if conv.image_outputs > 2 * gemm.vector_bytes else gemm


def _narrow_gemm(conv: Forward) -> NarrowGemm | Declined:
    plain = Gemm.of(conv.x_type, conv.w_type, conv.settings.target)
    if conv.group_outputs >= plain.lanes * 3 // 2:
        return Declined("there are enough output channels to fill vectors")
    if plain.flips_left:
        plain = Gemm.of(I16, I16, conv.settings.target)
    columns = even_block(conv.group_outputs, min(_MOST_NARROW_COLUMNS, plain.lanes))
    gemm = NarrowGemm.like(plain, columns)
    if conv.group_inputs % gemm.factor and not conv.w.is_constant:
        return Declined("the input channels do not fill whole vectors")
    if _pixel_time(conv, gemm) >= _pixel_time(conv, _plain_gemm(conv)):
        return Declined("vectors of output channels are as fast")
    return gemm


def _pixel_time(conv: Forward, gemm: Gemm) -> float:
    """In multiply-adds, for one output pixel of one group."""
    steps = conv.taps * ceil_div(conv.group_inputs, gemm.factor)
    rows, panels = gemm.most_rows(gemm.vectors), ceil_div(conv.group_outputs, gemm.panel_columns)
    if isinstance(gemm, NarrowGemm):
        copy = conv.group_inputs / 2 if conv.group_inputs % gemm.factor else 0
        return panels * (steps * (gemm.columns + 0.7) + 4 * gemm.columns + 20) + copy
    return panels * steps * tile_time(rows, gemm.vectors) / rows


def direct_time(conv: Forward) -> float:
    """The better of this file's two implementations, for one output pixel of one group."""
    candidates = _plain_gemm(conv), _narrow_gemm(conv)
    return min(_pixel_time(conv, gemm) for gemm in candidates if isinstance(gemm, Gemm))


def plan_narrow(conv: Forward) -> Plan | Declined:
    gemm = Declined("there is nothing to multiply") if conv.is_empty_sum else _narrow_gemm(conv)
    return gemm if isinstance(gemm, Declined) else _plan(conv, gemm)


def plan_direct(conv: Forward) -> Plan:
    if conv.is_empty_sum:
        return plan_empty_sum(conv.post, conv.settings)
    return _plan(conv, _matrices(conv, conv.batch * conv.image_outputs).narrowed(_plain_gemm(conv)))


def _matrices(conv: Forward, pixels: int) -> Matrices:
    work = pixels * conv.w.size / conv.settings.target.lanes(32)
    threads = useful_threads(work, conv.settings.threads)
    return Matrices(conv.groups, pixels, conv.group_outputs, threads)


def _plan(conv: Forward, gemm: Gemm) -> Plan:
    """A post-op that would break the budget for code gets a kernel of its own."""
    tap_steps = ceil_div(conv.group_inputs, gemm.factor)
    size = estimated_code_size(20 * gemm.registers, conv.post.epilogue(), gemm.lanes)
    needs = Needs(
        conv.groups,
        gemm,
        dense_pixels=tap_steps < _SHORT_TAP and conv.axes[2].kernel > conv.axes[2].dilation == 1,
        fuses=not over_budget(size) and fuses_well(conv, conv.taps * tap_steps),
    )
    panels, packing = direct_panels(conv, gemm)
    return after(packing, by_images(conv, needs, partial(_plan_images, conv, gemm, panels)))


def flattened(post: Post) -> Post | None:
    """With views of [pixels, channels], if their strides allow it."""
    views = collapse(post.views, 0, 4)
    if views[0].ndim > 2:
        return None
    return post.with_views([view.with_axis(0) if view.ndim == 1 else view for view in views])


def _panel_table(conv: Forward, gemm: Gemm, x: View) -> View:
    group, panel = np.indices((conv.groups, ceil_div(conv.group_outputs, gemm.panel_columns)))
    column = panel * gemm.panel_columns
    columns = np.minimum(conv.group_outputs - column, gemm.panel_columns)
    fields = [group * x.strides[4], group * conv.group_outputs + column, columns]
    return View.stored(np.stack(fields, axis=-1).astype(np.int64))


def _plan_images(conv: Forward, gemm: Gemm, panels: View, images: Images) -> Plan:
    target, x = conv.settings.target, images.x
    pixels = images.count * conv.image_outputs
    steps = conv.taps * x.shape[-1] // gemm.factor
    is_narrow = isinstance(gemm, NarrowGemm)  # whose partial sums cannot wait in scratch
    rows = gemm.most_rows(1) if is_narrow else _matrices(conv, pixels).best_height(gemm)
    block_bytes = target.l2_bytes // _WEIGHT_SHARE
    chunk = steps if is_narrow else min(_CHUNK_GROUPS, block_bytes // gemm.panel_step)
    runs = plan_runs(x, conv.axes, gemm.factor, chunk, multiple=8)
    flat = flattened(images.post)
    post = flat or images.post
    prefetches = panels.size * panels.dtype.itemsize > target.l2_bytes // 2
    has_long_taps = steps // conv.taps >= _SHORT_TAP
    order = pixel_order(images.count, conv.axes) if has_long_taps else None
    spec = DirectSpec(
        gemm,
        rows,
        padded=tuple(axis.reads_padding for axis in conv.axes),
        merges_taps=runs.merges_taps,
        chunked=runs.chunks > 1,
        short_run=runs.common_length if runs.common_length <= _SHORT_RUN and not prefetches else 0,
        prefetches=prefetches,
        reordered=order is not None,
        flat_output=flat is not None,
        finish_lanes=finish_lanes(post.formula, gemm.lanes, gemm.panel_columns, overlaps=False),
        epilogue=post.epilogue(),
    )

    tiles = ceil_div(pixels, rows), conv.groups * panels.shape[1]
    fresh_pixels = math.prod(min(axis.stride, axis.kernel) for axis in conv.axes)
    pixel_bytes = conv.groups * x.shape[-1] * x.dtype.itemsize
    costs = Costs(
        tile=rows * (_pixel_time(conv, gemm) / panels.shape[1] + gemm.vectors * post.formula.cost),
        row_tile=rows * (20 + fresh_pixels * pixel_bytes / _BYTES_PER_INSTRUCTION),
        column_tile=steps * gemm.panel_step / _BYTES_PER_INSTRUCTION,
    )
    threads = useful_threads(math.prod(tiles) * costs.tile, conv.settings.threads)
    grid = choose_grid(1, tiles, (_MOST_TILES, tiles[1]), costs, threads)
    blocks = [Blocks("row", tiles[0], grid.row_blocks)]
    # Threads start on neighbouring tasks, so each reads only its part of the larger operand.
    weights_are_larger = tiles[1] * costs.column_tile > tiles[0] * costs.row_tile
    blocks.insert(not weights_are_larger, Blocks("column", tiles[1], grid.column_blocks))
    task_arguments, tasks = grid_arguments(blocks)

    in_cache = block_bytes // (runs.longest_chunk * gemm.panel_step)
    together = even_block(ceil_div(tiles[1], grid.column_blocks), max(in_cache, 1))
    task_rows = ceil_div(tiles[0], grid.row_blocks) * rows
    sums_at = round_up(task_rows * RECORD_BYTES, CACHE_LINE)
    sums_stride = together * gemm.vectors * gemm.lanes * gemm.accumulator.bytes
    arguments: Arguments = {
        **images.x_arguments(),
        **axis_arguments(conv.axes),
        **post.arguments(),
        **runs.arguments,
        **task_arguments,
        "zeros": filled(runs.longest_chunk * gemm.left_step, 0x80 if gemm.flips_left else 0),
        "order": order or 0,
        "weights": panels,
        "panels": _panel_table(conv, gemm, x),
        "panel_stride": steps * gemm.panel_step,
        "panels_together": together,
        "pixels": pixels,
        "sums_at": sums_at,
        "sums_stride": sums_stride if spec.chunked else 0,
    }
    scratch_bytes = sums_at + sums_stride * (task_rows if spec.chunked else rows)
    threads = min(threads, tasks)
    note = (
        f"tiles of {rows} pixels x {gemm.panel_columns} channels, the sum in {runs.chunks} parts; "
        f"{grid.row_blocks} x {grid.column_blocks} tasks on {threads} threads"
    )
    return Plan([Step(spec, arguments, tasks, threads, scratch_bytes)], [note])
