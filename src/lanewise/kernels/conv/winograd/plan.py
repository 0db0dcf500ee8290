"""Plans Winograd convolution once its transforms are chosen: weights, scratch and tasks."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

import numpy as np

from lanewise.base.integers import ceil_div, round_up
from lanewise.ir.types import F32
from lanewise.kernels.conv.parts import room
from lanewise.kernels.conv.problem import Arguments, Forward
from lanewise.kernels.conv.staging import Needs, by_parts, fuses_well, kernel_post, part_arguments
from lanewise.kernels.conv.tasks import filled, finish_lanes, grid_step, over_budget, simple_step
from lanewise.kernels.conv.weights import after, packing_step, prepared
from lanewise.kernels.conv.winograd.grid import divide, narrowed, panels_together
from lanewise.kernels.conv.winograd.kernel import RECORD_BYTES, WinogradSpec
from lanewise.kernels.conv.winograd.products import CHUNK_STEPS
from lanewise.kernels.conv.winograd.tiling import FEW_TILES, WEIGHT_TRANSFORM_COST, Tiling
from lanewise.kernels.conv.winograd.weights import BLOCK_DEPTH, WinogradWeightsSpec
from lanewise.kernels.gemm import Gemm
from lanewise.kernels.gemm.choice import gemm_for
from lanewise.kernels.gemm.pack import odd_lines
from lanewise.kernels.operands import Operand, view_arguments
from lanewise.kernels.partition import even_block
from lanewise.kernels.problem import Declined, Plan, with_tasks
from lanewise.runtime.memory.views import CACHE_LINE, Shape, Temporary, View, dense_strides
from lanewise.runtime.steps import Step


def _needs(tiling: Tiling) -> Needs:
    conv = tiling.conv
    work_per_vector = tiling.length * tiling.points // math.prod(f.outputs for f in tiling.filters)
    # A copy with whole vectors of channels costs less than partial loads without masks.
    pads = conv.axes[0].kernel == 1 and conv.x_type.bits < 32
    pads &= not conv.settings.target.has_masks(conv.x_type.bits)
    return Needs(
        conv.groups,
        channel_multiple=tiling.pixel_lanes if pads else 1,
        fuses=fuses_well(conv, work_per_vector),
        tile=tiling.extent,
    )


def too_much_code(tiling: Tiling) -> Declined | None:
    gemm, epilogue = tiling.gemm, kernel_post(tiling.conv, _needs(tiling)).epilogue()
    return over_budget(500 + 10 * gemm.registers, epilogue, gemm.lanes)


def plan_tiling(tiling: Tiling) -> Plan:
    tiling = narrowed(replace(tiling, tasks_transform=_should_tasks_transform(tiling)))
    weights, packing = (0, Plan(())) if tiling.tasks_transform else _transformed_weights(tiling)
    return after(
        packing, by_parts(tiling.conv, _needs(tiling), partial(_plan_part, tiling, weights))
    )


def _matrix_bytes(gemm: Gemm, steps: int) -> int:
    """The extra line keeps the points' matrices out of each other's cache sets."""
    return gemm.panel_bytes(steps) + CACHE_LINE


def _should_tasks_transform(tiling: Tiling) -> bool:
    """Large weights that serve few tiles are not worth a trip to memory. The bits are the same."""
    conv, panels = tiling.conv, tiling.conv.groups * tiling.panels
    if conv.w.is_constant or conv.axes[0].kernel > 1 or tiling.tiles > FEW_TILES:
        return False
    if tiling.gemm.SCALE_BLOCK:
        return False
    size = panels * tiling.matrices * _matrix_bytes(tiling.gemm, tiling.length)
    return panels >= conv.settings.threads and size > conv.settings.target.l2_bytes


def _weights_spec(tiling: Tiling) -> WinogradWeightsSpec:
    return WinogradWeightsSpec(tiling.gemm, Operand.of(tiling.conv.w), tiling.filters)


def _weights_shape(tiling: Tiling) -> Shape:
    matrix = _matrix_bytes(tiling.gemm, tiling.length) // tiling.gemm.weights.element.bytes
    return tiling.conv.groups, tiling.panels, tiling.matrices, matrix


def _transformed_weights(tiling: Tiling) -> tuple[View, Plan]:
    conv, gemm = tiling.conv, tiling.gemm
    # Whether integer filters are exact depends on the weights' values, and on the image's type.
    image_type = conv.x_type if gemm.sum_type.is_integer else None
    key = "winograd", tiling.filters, gemm.sum_type, gemm.panel_columns, image_type
    fill = partial(_rounding_steps if gemm.SCALE_BLOCK else _transform_steps, tiling)
    dtype, rounding = gemm.weights.element.dtype, (gemm,) * bool(gemm.SCALE_BLOCK)
    return prepared(conv.w, (*key, *rounding), _weights_shape(tiling), dtype, fill)


def _transform_steps(tiling: Tiling, weights: View) -> list[Step]:
    conv, gemm = tiling.conv, tiling.gemm
    layers, layer_steps = conv.axes[0].kernel, ceil_div(conv.group_inputs, gemm.factor)
    depth_blocks = ceil_div(layer_steps, BLOCK_DEPTH)
    blocks = conv.groups * layers * depth_blocks * tiling.panels
    work = WEIGHT_TRANSFORM_COST * weights.size // gemm.lanes
    arguments: Arguments = {
        **view_arguments("w", conv.w),
        "weights": weights,
        "matrix_stride": weights.strides[2],
        "layers": layers,
        "depth_blocks": depth_blocks,
        "group_panels": tiling.panels,
        "layer_steps": layer_steps,
        "channels": conv.group_inputs,
        "group_columns": conv.group_outputs,
    }
    return [simple_step(_weights_spec(tiling), arguments, "block", blocks, work, conv.settings)]


def _rounding_steps(tiling: Tiling, weights: View) -> list[Step]:
    """A few panels at a time are transformed in f32, and then rounded from the cache."""
    conv, width = tiling.conv, tiling.gemm.panel_columns
    in_f32 = gemm_for(F32, F32, conv.settings.target).with_vectors(tiling.gemm.vectors)
    floats = replace(tiling, gemm=in_f32)
    groups, panels, matrices, matrix = _weights_shape(floats)
    panel_bytes = groups * matrices * matrix * F32.bytes
    together = even_block(panels, max(1, room(conv) // panel_bytes))
    memory, steps = Temporary(together * panel_bytes), []
    for first in range(0, panels, together):
        count = min(together, panels - first)
        w = conv.w.sliced(5, first * width, min(count * width, conv.group_outputs - first * width))
        shape = groups, count, matrices, matrix
        exact = View(memory, 0, shape, dense_strides(shape, F32.bytes), F32.dtype)
        steps += _transform_steps(replace(floats, conv=replace(conv, w=w)), exact)
        # Each matrix of each panel is packed as if it were a tap, of weights one panel wide.
        as_taps = groups, 1, count, matrices, floats.length, width
        strides = exact.strides[0], 0, *exact.strides[1:3], in_f32.panel_step, F32.bytes
        source = View(memory, 0, as_taps, strides, F32.dtype)
        into = weights.sliced(1, first, count)
        steps.append(packing_step(source, tiling.gemm, into, conv.settings))
    return steps


def _plan_part(tiling: Tiling, weights: View | int, conv: Forward, x: View) -> Plan:
    tiling, gemm, post = replace(tiling, conv=conv), tiling.gemm, conv.post
    division, transforms = divide(tiling), tiling.tasks_transform
    spec = WinogradSpec(
        gemm,
        division.rows,
        conv.x_type,
        tiling.filters,
        ragged=x.shape[-1] % tiling.pixel_lanes > 0,
        weights=_weights_spec(tiling) if transforms else None,
        finish_lanes=finish_lanes(post.formula, gemm.lanes, gemm.panel_columns, overlaps=False),
        epilogue=post.epilogue(),
    )
    together, task_tiles = panels_together(tiling), division.task_tiles
    pixel_row, product_row = tiling.row_bytes(together)
    pixel_matrix = odd_lines(task_tiles * pixel_row)
    product_tile = odd_lines(tiling.points * product_row)
    matrix = _matrix_bytes(gemm, CHUNK_STEPS if transforms else tiling.length)
    down, across = tiling.filters
    numbers = np.add.outer(np.multiply(down.weight_numbers, across.weights), across.weight_numbers)
    pixels_at = round_up(task_tiles * RECORD_BYTES, CACHE_LINE)
    products_at = pixels_at + tiling.points * pixel_matrix
    weights_at = products_at + task_tiles * product_tile
    floats_stride = odd_lines((tiling.length * gemm.factor + gemm.lanes) * F32.bytes)
    arguments: Arguments = {
        **part_arguments(conv, x),
        **post.arguments(),
        **tiling.counts,
        **(view_arguments("w", conv.w) if transforms else {"weights": weights}),
        "zeros": filled(x.shape[-1] * x.dtype.itemsize),
        "weights_at": weights_at,
        "floats_at": weights_at,
        "floats_stride": floats_stride,
        "weights_group_stride": tiling.panels * tiling.matrices * matrix,
        "panel_stride": tiling.matrices * matrix,
        "matrices": View.stored(numbers.astype(np.int64) * matrix),
        "matrix_stride": matrix,
        "steps": tiling.length,
        "layer_steps": tiling.length,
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
    scratch_bytes = weights_at + tiling.matrices * matrix * transforms
    scratch_bytes += tiling.points * floats_stride * bool(gemm.SCALE_BLOCK)
    step = grid_step(spec, arguments, division.blocks(), division.threads, scratch_bytes)
    form = f"F({down.outputs}x{across.outputs}, {down.taps}x{across.taps})"
    notes = [
        with_tasks(f"{form}, {task_tiles} tiles at a time", step),
        *["each task transforms its weights; lw.constant would do that once"] * transforms,
    ]
    return Plan([step], notes)
