"""Plans `banded.py`: convolution of bytes with few input channels, a band of rows at a time."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from lanewise.base.integers import ceil_div, round_up
from lanewise.base.sizes import has_sizes, is_size, least, most
from lanewise.graph.geometry import Axis
from lanewise.ir.types import I16, I32
from lanewise.kernels.conv.banded import BandedSpec
from lanewise.kernels.conv.by_taps_plan import gain_by_taps
from lanewise.kernels.conv.lanes import Lanes
from lanewise.kernels.conv.problem import Arguments, Forward
from lanewise.kernels.conv.staging import Needs, by_parts, fuses_well, kernel_post, part_arguments
from lanewise.kernels.conv.tasks import Blocks, grid_step, over_budget, simple_blocks
from lanewise.kernels.conv.winograd.choice import integer_tiling
from lanewise.kernels.formulas import formula_cost
from lanewise.kernels.gemm import Gemm
from lanewise.kernels.gemm.choice import gemm_for
from lanewise.kernels.partition import times, useful_threads
from lanewise.kernels.problem import Declined, Plan, with_tasks
from lanewise.kernels.tables import offset_table
from lanewise.runtime.memory.views import View, aligned_empty

_MOST_PASSES = 4  # sums rotate cheaply only within 128 bits
_MOST_CHANNELS, _MOST_TAPS = 64, 7
_MOST_SUMS, _MOST_TILE_ROWS = 14, 4
_UNROLLED_SUMS = 10  # more would spill, since LLVM regroups the additions of a longer round
_STEP_COST, _ROUND_COST = 0.7, 0.7  # beyond their products
_COPY_STEP_COST = 1.3  # by which a copy of the whole image slows down a small layer
_TILE_VECTORS = 2  # of outputs, from which `direct` has full tiles
_LEAST_BAND = 8  # times the rows that it shares with the next band


def plan_banded(conv: Forward) -> Plan | Declined:
    target, (depth, height, width) = conv.settings.target, conv.axes
    gemm = gemm_for(conv.x_type, conv.w_type, target)
    if gemm.left is not I16 or gemm.factor != 2 or not conv.w.is_constant:
        return Declined("it is for constant bytes, on targets that multiply pairs of 16 bits")
    most_inputs = _MOST_CHANNELS * (2 if conv.group_outputs <= _MOST_CHANNELS else 1)
    if conv.is_empty_sum or conv.group_inputs > most_inputs:
        return Declined(f"with these outputs it is for up to {most_inputs} inputs in a group")
    if depth != Axis() or not all(a.stride < a.kernel <= _MOST_TAPS for a in (height, width)):
        return Declined(f"it is for two axes, with overlapping windows of up to {_MOST_TAPS} taps")
    lanes = _slice_lanes(conv, gemm)
    if isinstance(lanes, Declined):
        return lanes
    slices = conv.group_inputs // lanes.group_inputs
    if declined := _faster_rival(conv, lanes):
        return declined
    needs = Needs(groups=1, fuses=fuses_well(conv, conv.taps * conv.group_inputs // gemm.factor))
    epilogue = kernel_post(conv, needs).epilogue()
    unroll = next(count for count in (3, 2, 1) if width.kernel * slices % count == 0)
    spec = BandedSpec(conv.x_type, lanes, slices, 1, 1, width.stride, unroll, epilogue)
    least_rows = min(_least_band(height) + height.span, _copied_pixels(height))
    if least_rows * _copied_pixels(width) * spec.pixel_bytes > target.l2_bytes:
        return Declined("a band of its rows does not stay in the cache")
    copies = _MOST_SUMS if epilogue.is_cheap else 1
    declined = over_budget(_MOST_SUMS * (3 * unroll + 2), epilogue, gemm.lanes, copies)
    return declined or by_parts(conv, needs, partial(_plan_part, spec))


def _slice_lanes(conv: Forward, gemm: Gemm) -> Lanes | Declined:
    count, inputs, outputs = gemm.lanes, conv.group_inputs, conv.group_outputs
    if outputs % count == 0:
        inputs, outputs = math.gcd(inputs, _MOST_PASSES * gemm.factor), count
    lanes = Lanes(I32.with_lanes(count), inputs, outputs, I16, I16, gemm.factor)
    fills = count % outputs == 0 and conv.groups * conv.group_outputs >= count
    if not fills or inputs % gemm.factor or outputs % lanes.passes:
        return Declined("its groups do not fill vectors evenly")
    return lanes


def _faster_rival(conv: Forward, lanes: Lanes) -> Declined | None:
    is_sliced = conv.group_inputs > lanes.group_inputs
    if is_sliced and lanes.passes < _MOST_PASSES:
        return Declined("its channels make so many slices that the copy costs too much")
    # It loads an operand for each product, which only slow multipliers leave time for.
    is_wide = conv.group_outputs >= _TILE_VECTORS * lanes.type.lanes
    if is_wide and not conv.settings.target.multiplies_slowly:
        return Declined("it has enough outputs for tiles that share their loads")
    if conv.groups > 1 and not is_sliced:
        return None
    if conv.algorithm == "auto" and not isinstance(integer_tiling(conv), Declined):
        return Declined("it has enough channels for Winograd")
    if conv.groups == 1 and gain_by_taps(conv) * _likely(conv)[0].share_inside > _COPY_STEP_COST:
        return Declined("it would multiply too much of the padding at the sides")
    return None


def _likely(conv: Forward) -> tuple[Axis, ...]:
    """The height and the width, for estimates. Run-time sizes give way to typical ones."""
    varies = has_sizes([axis.outputs for axis in conv.axes] + [axis.size for axis in conv.axes])
    return tuple((conv.typical if varies else conv).axes[1:])


def _copied_pixels(axis: Axis) -> int:
    return (axis.outputs - 1) * axis.stride + axis.span


def _least_band(height: Axis) -> int:
    return _LEAST_BAND * (height.span - height.stride)


def _with_best_tile(spec: BandedSpec, conv: Forward) -> BandedSpec:
    _, height, width = conv.axes
    (down, across), sums = _likely(conv), min(_MOST_SUMS, conv.settings.target.registers - 2)
    tiles = [
        (rows, pixels)
        for rows in range(1, least(_MOST_TILE_ROWS, height.outputs) + 1)
        for pixels in range(1, least(sums // rows, width.outputs) + 1)
    ]

    def unroll(rows: int, pixels: int) -> int:
        return spec.unroll if rows * pixels <= _UNROLLED_SUMS else 1

    def along(axis: Axis, likely: Axis, tile: int) -> float:
        if is_size(axis.outputs) and axis.outputs > _MOST_SUMS:  # the mean of nearby sizes
            return (likely.outputs + (tile - 1) / 2) / tile
        return ceil_div(int(axis.outputs), tile)

    def time(rows: int, pixels: int) -> float:
        count = along(height, down, rows) * along(width, across, pixels)
        step = rows * pixels + rows / 8 + _STEP_COST + _ROUND_COST / unroll(rows, pixels)
        return count * step * (down.share_inside if rows == 1 else 1)

    rows, pixels = min(tiles, key=lambda tile: time(*tile))
    return replace(spec, rows=rows, pixels=pixels, unroll=unroll(rows, pixels))


def _weights(conv: Forward, lanes: Lanes) -> View:
    """`[vectors, passes, taps, slices, lanes, factor]`."""
    count, few, columns = lanes.type.lanes, lanes.passes, conv.groups * conv.group_outputs

    def make() -> View:
        by_column = np.moveaxis(conv.w.array(), 5, 1).reshape(columns, -1, few, lanes.factor)
        vector, turn, lane = np.indices((ceil_div(columns, count), few, count), sparse=True)
        # The lane in which this one's sum ends up, after the remaining rotations.
        output = lane - lane % few + (lane + turn + 1) % few
        picked = by_column[np.minimum(vector * count, columns - count) + output, :, lane % few]
        packed = aligned_empty(picked.swapaxes(2, 3).shape, lanes.right.dtype)
        packed[...] = picked.swapaxes(2, 3)
        return View.stored(packed)

    return conv.w.derived(("banded", lanes), make)


def _offsets(spec: BandedSpec, conv: Forward, row_bytes: int) -> View:
    """For each step of a pass, its offset in the task's copy of the band."""
    _, height, width = conv.axes
    row, column, part = np.indices((height.kernel, width.kernel, spec.slices)).reshape(3, -1)
    across = column * width.dilation * spec.pixel_bytes + part * spec.lanes.type.bytes
    return offset_table([(row * height.dilation, row_bytes), (across, 1)], [])


def _steps_above(spec: BandedSpec, conv: Forward) -> View:
    """For each row of a window, and for its end, the steps of the taps above."""
    _, height, width = conv.axes
    taps = -(-np.arange(height.span + 1, dtype=np.int64) // height.dilation)
    return View.stored(taps * (width.kernel * spec.slices))


class _Division(NamedTuple):
    bands: int  # of an image
    bundle_columns: int
    threads: int
    blocks: list[Blocks]


def _divide(conv: Forward, count: int, bands: int, most_bands: int) -> _Division:
    """Makes `bands` or more. A group is cut last, since each part copies all of its inputs."""
    columns, all_rows = conv.groups * conv.group_outputs, conv.batch * most_bands
    items = all_rows * ceil_div(columns, count)
    cost = conv.taps * conv.group_inputs + formula_cost(conv.post.formula) + 4
    work = times(conv.post.outputs[0].size, cost / count)
    threads = int(least(items, useful_threads(work, conv.settings)))
    tasks = simple_blocks("row", items, threads, work).count
    widest = max(conv.group_outputs, count)
    widths = (width for width in range(widest, 0, -count) if widest % width == 0)
    width = next(width for width in widths if all_rows * ceil_div(columns, width) >= tasks)
    bundles = ceil_div(columns, width)
    bands = most(bands, ceil_div(tasks, conv.batch * bundles))
    if conv.batch * bands > tasks:
        bands = round_up(bands, threads // math.gcd(threads, conv.batch % threads))
    bands = least(bands, most_bands)
    rows = Blocks("row", conv.batch * bands, least(conv.batch * bands, tasks))
    across = Blocks("column", bundles, least(bundles, ceil_div(tasks, rows.count)))
    return _Division(bands, width, threads, [rows, across])


def _plan_part(spec: BandedSpec, conv: Forward, x: View) -> Plan:
    spec, weights = _with_best_tile(spec, conv), _weights(conv, spec.lanes)
    (_, height, width), lanes, rows, pixels = conv.axes, spec.lanes, spec.rows, spec.pixels
    row_bytes, tile_rows = _copied_pixels(width) * spec.pixel_bytes, ceil_div(height.outputs, rows)
    room = most(conv.settings.target.l1_bytes // 2 // row_bytes, _least_band(height))
    least_bands = ceil_div(tile_rows, most(room // (rows * height.stride), 1))
    bands, bundle_columns, threads, blocks = _divide(conv, lanes.type.lanes, least_bands, tile_rows)
    left = least(most(width.before, 0), _copied_pixels(width))
    arguments: Arguments = {
        **part_arguments(conv, x),
        **conv.post.arguments(),
        "weights": weights,
        "column_bytes": weights.strides[0] // lanes.type.lanes,
        "offsets": _offsets(spec, conv, row_bytes),
        "steps": conv.taps * spec.slices,
        "row_steps": width.kernel * spec.slices,
        "steps_above": _steps_above(spec, conv),
        "columns": conv.groups * conv.group_outputs,
        "bundle_columns": bundle_columns,
        "group_columns": conv.group_outputs,
        "group_channels": conv.group_inputs,
        "bands": bands,
        "tile_rows": tile_rows,
        "row_bytes": row_bytes,
        "left_pixels": left,
        "inner_pixels": most(least(width.before + width.size, _copied_pixels(width)) - left, 0),
    }
    band_rows = ceil_div(tile_rows, bands) * rows
    scratch_bytes = ((band_rows - 1) * height.stride + height.span) * row_bytes
    note = f"tiles of {rows} x {pixels} pixels, {bands} bands"
    step = grid_step(spec, arguments, blocks, threads, scratch_bytes)
    return Plan([step], [with_tasks(note, step)])
