"""Plans direct convolution, which takes any problem."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from lanewise.base.integers import ceil_div, round_up
from lanewise.ir.types import I16
from lanewise.kernels.conv.direct import DirectSpec
from lanewise.kernels.conv.narrow import NarrowGemm
from lanewise.kernels.conv.pixels import RECORD_BYTES
from lanewise.kernels.conv.pixels_plan import PixelGemm, pixel_time, plain_gemm
from lanewise.kernels.conv.problem import Arguments, Forward
from lanewise.kernels.conv.runs_plan import plan_runs
from lanewise.kernels.conv.staging import Needs, by_parts, fuses_well, plan_empty_sum
from lanewise.kernels.conv.tasks import filled, over_budget
from lanewise.kernels.conv.weights import after, direct_panels
from lanewise.kernels.gemm import SIGN_BIT, Gemm
from lanewise.kernels.gemm.choice import gemm_for
from lanewise.kernels.partition import even_block
from lanewise.kernels.problem import Declined, Plan
from lanewise.runtime.memory.views import CACHE_LINE, View
from lanewise.runtime.steps import Step

_MOST_TILES = 64  # in a task
_CHUNK_GROUPS = 1024
_WEIGHT_SHARE = 4  # a block of weights takes one part in this many of L2
_SHORT_RUN = 9
_SHORT_TAP = 16  # steps of the GEMM, below which taking taps one by one costs much
# A copy of the image costs less than its borders do, for taps of so few steps, and with one pixel
# of padding for this many steps of a row.
_TINY_TAP, _BORDER_SHARE = 4, 100
_MOST_NARROW_COLUMNS = 4


def _narrow_gemm(conv: Forward) -> NarrowGemm | Declined:
    plain = gemm_for(conv.x_type, conv.w_type, conv.settings.target)
    if conv.group_outputs >= plain.lanes * 3 // 2:
        return Declined("there are enough output channels to fill vectors")
    if plain.flips_left:
        plain = gemm_for(I16, I16, conv.settings.target)
    widest = even_block(conv.group_outputs, min(_MOST_NARROW_COLUMNS, plain.lanes))
    options = (NarrowGemm.like(plain, columns) for columns in range(widest, 0, -1))
    gemm = min(options, key=partial(pixel_time, conv))
    if conv.group_inputs % gemm.factor and not conv.w.is_constant:
        return Declined("the input channels do not fill whole vectors")
    if pixel_time(conv, gemm) >= pixel_time(conv, plain_gemm(conv)):
        return Declined("vectors of output channels are as fast")
    return gemm


def direct_time(conv: Forward) -> float:
    """The `pixel_time` of `direct` or of `narrow`, whichever is faster."""
    candidates = plain_gemm(conv), _narrow_gemm(conv)
    return min(pixel_time(conv, gemm) for gemm in candidates if isinstance(gemm, Gemm))


def plan_narrow(conv: Forward) -> Plan | Declined:
    gemm = Declined("there is nothing to multiply") if conv.is_empty_sum else _narrow_gemm(conv)
    return gemm if isinstance(gemm, Declined) else _plan(conv, gemm)


def plan_direct(conv: Forward) -> Plan:
    if conv.is_empty_sum:
        return plan_empty_sum(conv.post, conv.settings)
    return plan_direct_with(conv, plain_gemm(conv))


def plan_direct_with(conv: Forward, gemm: Gemm) -> Plan:
    return _plan(conv, PixelGemm.matrices(conv).narrowed(gemm))


def _needs(conv: Forward, gemm: Gemm) -> Needs:
    """A post-op that would break the budget for code gets a kernel of its own."""
    tap_steps, width = ceil_div(conv.group_inputs, gemm.factor), conv.axes[2]
    too_long = over_budget(20 * gemm.registers, conv.post.epilogue(), gemm.lanes)
    needs = Needs(
        conv.groups,
        gemm,
        gemm.factor,
        dense_pixels=tap_steps < _SHORT_TAP and width.kernel > width.dilation == 1,
        fuses=not too_long and fuses_well(conv, conv.taps * tap_steps),
    )
    has_wide_borders = width.size * tap_steps <= _BORDER_SHARE * sum(width.margins)
    # The steps of `narrow` are whole vectors, so few of them may still be many bytes to copy.
    is_tiny = tap_steps <= _TINY_TAP and tap_steps * gemm.left_step <= CACHE_LINE
    is_cheap = needs.copies(conv) or (is_tiny and has_wide_borders)
    return replace(
        needs, padded_rows=needs.dense_pixels and is_cheap and sum(width.margins) <= width.size
    )


def _plan(conv: Forward, gemm: Gemm) -> Plan:
    needs, (*_, width, channels, columns) = _needs(conv, gemm), conv.w.shape
    rows_of_taps = conv.w.reshaped((*conv.w.shape[:3], 1, width * channels, columns))
    # A group may then reach into the next pixel, whose weight is 0. A float there might be NaN.
    if needs.padded_rows and channels % gemm.factor and gemm.left.is_integer and rows_of_taps:
        panels, packing = direct_panels(_as_one_tap(conv, rows_of_taps), gemm)
        plan = partial(_plan_rows_of_taps, rows_of_taps, gemm, panels)
        return after(packing, by_parts(conv, replace(needs, channel_multiple=1), plan))
    panels, packing = direct_panels(conv, gemm)
    return after(packing, by_parts(conv, needs, partial(_plan_part, gemm, panels)))


def _as_one_tap(conv: Forward, rows_of_taps: View) -> Forward:
    return replace(conv, w=rows_of_taps, axes=(*conv.axes[:2], replace(conv.axes[2], kernel=1)))


def _plan_rows_of_taps(w: View, gemm: Gemm, panels: View, conv: Forward, x: View) -> Plan:
    """Each row of taps counts as one, so only its end is padded to a whole group."""
    overlapping = replace(x, shape=(*x.shape[:-1], round_up(w.shape[4], gemm.factor)))
    return _plan_part(gemm, panels, _as_one_tap(conv, w), overlapping)


def _plan_part(gemm: Gemm, panels: View, conv: Forward, x: View) -> Plan:
    target, product = conv.settings.target, PixelGemm(conv, x, gemm, panels)
    is_narrow = isinstance(gemm, NarrowGemm)  # storing its partial sums would add them up
    rows = gemm.most_rows(1) if is_narrow else PixelGemm.matrices(conv).best_height(gemm)
    block_bytes = target.l2_bytes // _WEIGHT_SHARE
    chunk = product.steps if is_narrow else min(_CHUNK_GROUPS, block_bytes // gemm.panel_step)
    runs = plan_runs(x, conv.axes, gemm.factor, chunk, multiple=8)
    prefetches = panels.size * panels.dtype.itemsize > target.l2_bytes // 2
    spec = DirectSpec(
        gemm,
        rows,
        product.pixels,
        merges_taps=runs.merges_taps,
        chunked=runs.chunks > 1,
        short_run=runs.common_length if runs.common_length <= _SHORT_RUN and not prefetches else 0,
        prefetches=prefetches,
        finish_lanes=product.finish_lanes,
        epilogue=product.post.epilogue(),
    )
    grid = product.grid(rows, _MOST_TILES)
    in_cache = block_bytes // (runs.longest_chunk * gemm.panel_step)
    together = even_block(ceil_div(product.columns, grid.column_blocks), max(in_cache, 1))
    task_rows = ceil_div(product.count, rows * grid.row_blocks) * rows
    sums_at = round_up(task_rows * RECORD_BYTES, CACHE_LINE)
    sums_stride = together * gemm.vectors * gemm.lanes * gemm.sum_type.bytes
    arguments: Arguments = {
        **product.arguments(),
        **runs.arguments,
        **grid.arguments,
        "zeros": filled(runs.longest_chunk * gemm.left_step, SIGN_BIT * gemm.flips_left),
        "panels_together": together,
        "pixels": product.count,
        "sums_at": sums_at,
        "sums_stride": sums_stride if spec.chunked else 0,
    }
    scratch_bytes = sums_at + sums_stride * (task_rows if spec.chunked else rows)
    note = f"tiles of {rows} pixels x {gemm.panel_columns} channels, the sum in {runs.chunks} parts"
    return Plan(
        [Step(spec, arguments, grid.tasks, grid.threads, scratch_bytes)], [f"{note}; {grid}"]
    )
