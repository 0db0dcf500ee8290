"""Plans direct convolution, which takes any problem."""

from __future__ import annotations

import math
from functools import partial

from lanewise.kernels.brgemm import Gemm
from lanewise.kernels.conv.direct import RECORD_BYTES, DirectSpec
from lanewise.primitives.conv.problem import Arguments, Forward, axis_arguments
from lanewise.primitives.conv.runs import plan_runs
from lanewise.primitives.conv.staging import Images, Needs, by_images, fuses_well, plan_empty_sum
from lanewise.primitives.conv.tasks import (
    Blocks,
    best_rows,
    estimated_code_size,
    filled,
    grid_arguments,
    over_budget,
    with_best_width,
)
from lanewise.primitives.conv.weights import after, direct_panels
from lanewise.primitives.matmul.blocking import Costs, choose_grid
from lanewise.primitives.operation import Plan
from lanewise.primitives.partition import ceil_div, round_up, useful_threads
from lanewise.primitives.post import Post
from lanewise.runtime.steps import Step
from lanewise.runtime.views import CACHE_LINE, View, collapse

_MOST_TILES = 64  # in a task
_SHORT_TAP = 16  # steps of the GEMM, below which taking taps one by one costs much
_BYTES_PER_INSTRUCTION = 16  # that arrive from beyond the core's own caches, mostly hidden


def plan_direct(conv: Forward) -> Plan:
    if conv.is_empty_sum:
        return plan_empty_sum(conv.post, conv.settings)
    gemm = Gemm.of(conv.x_type, conv.w_type, conv.settings.target)
    gemm = with_best_width(gemm, conv.group_outputs)
    if conv.taps * conv.group_inputs * conv.group_outputs < conv.image_outputs * 2048:
        gemm = gemm.with_wide_panels()  # each weight is used too often to widen it each time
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


def _plan_images(conv: Forward, gemm: Gemm, panels: View, images: Images) -> Plan:
    target, x = conv.settings.target, images.x
    pixels = images.count * conv.image_outputs
    rows = best_rows(gemm, pixels)
    chunk_groups = target.l2_bytes // 8 // gemm.panel_step
    runs = plan_runs(x, conv.axes, gemm.factor, chunk_groups, multiple=8)
    flat = flattened(images.post)
    post = flat or images.post
    padded = tuple(axis.reads_padding for axis in conv.axes)
    prefetches = panels.size * panels.dtype.itemsize > target.l2_bytes // 2
    spec = DirectSpec(
        gemm, rows, padded, runs.merges_taps, prefetches, flat is not None, post.epilogue()
    )

    tiles = ceil_div(pixels, rows), conv.groups * panels.shape[1]
    steps = conv.taps * x.shape[-1] // gemm.factor
    panel_bytes = steps * gemm.panel_step
    fresh_pixels = math.prod(min(axis.stride, axis.kernel) for axis in conv.axes)
    tile_bytes = rows * fresh_pixels * x.shape[-1] * x.dtype.itemsize
    costs = Costs(
        tile=rows * gemm.vectors * (steps + post.formula.cost + 4) + 40 * conv.taps,
        row_tile=rows * 20 + tile_bytes / _BYTES_PER_INSTRUCTION,
        column_tile=panel_bytes / _BYTES_PER_INSTRUCTION,
    )
    out_bytes = rows * conv.groups * conv.group_outputs * gemm.accumulator.bytes
    in_cache = target.l2_bytes // 3 // (tile_bytes + min(out_bytes, 1024 * rows))
    most_tiles = min(_MOST_TILES, max(in_cache, 12)), tiles[1]
    threads = useful_threads(math.prod(tiles) * costs.tile, conv.settings.threads)
    grid = choose_grid(1, tiles, most_tiles, costs, threads)
    blocks = [Blocks("row", tiles[0], grid.row_blocks)]
    # Threads start on neighbouring tasks, so each reads only its part of the larger operand.
    weights_are_larger = tiles[1] * costs.column_tile > tiles[0] * costs.row_tile
    blocks.insert(not weights_are_larger, Blocks("column", tiles[1], grid.column_blocks))
    task_arguments, tasks = grid_arguments(blocks)

    task_rows = ceil_div(tiles[0], grid.row_blocks) * rows
    sums_at = round_up(task_rows * RECORD_BYTES, CACHE_LINE)
    padding = 0x80 if gemm.flips_left else 0
    arguments: Arguments = {
        **images.x_arguments(),
        **axis_arguments(conv.axes),
        **post.arguments(),
        **runs.arguments,
        **task_arguments,
        "zeros": filled(runs.longest_chunk * gemm.left_step, padding),
        "weights": panels,
        "panel_stride": panel_bytes,
        "group_panels": panels.shape[1],
        "group_columns": conv.group_outputs,
        "pixels": pixels,
        "sums_at": sums_at,
    }
    scratch_bytes = sums_at + task_rows * gemm.panel_columns * gemm.accumulator.bytes
    threads = min(threads, tasks)
    note = (
        f"tiles of {rows} pixels x {gemm.panel_columns} channels, the sum in {runs.chunks} parts; "
        f"{grid.row_blocks} x {grid.column_blocks} tasks on {threads} threads"
    )
    return Plan([Step(spec, arguments, tasks, threads, scratch_bytes)], [note])
