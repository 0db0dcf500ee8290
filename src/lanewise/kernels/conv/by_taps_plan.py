"""Plans direct convolution a tap at a time, which multiplies no padding."""

from __future__ import annotations

import math
from functools import partial

from lanewise.base.integers import ceil_div, round_up
from lanewise.kernels.conv.by_taps import ENTRY_BYTES, ByTapsSpec
from lanewise.kernels.conv.pixels import RECORD_BYTES
from lanewise.kernels.conv.pixels_plan import PixelGemm, plain_gemm
from lanewise.kernels.conv.problem import Arguments, Forward
from lanewise.kernels.conv.runs_plan import block_runs, tap_runs
from lanewise.kernels.conv.staging import Needs, by_parts, fuses_well
from lanewise.kernels.conv.tasks import over_budget
from lanewise.kernels.conv.tiles import FEW_THREADS
from lanewise.kernels.conv.weights import after, direct_panels
from lanewise.kernels.gemm import Gemm
from lanewise.kernels.problem import Declined, Plan
from lanewise.runtime.memory.views import CACHE_LINE, View
from lanewise.runtime.steps import Step

_TAP_STEPS = 2.5  # what a tap costs beyond its steps of the GEMM
_DIRECT_SKIPS = 0.25  # of the padding
_FEW_PIXELS = 64
_MOST_RUNS = 256
_MOST_ENTRIES = 4096  # in all of a task's lists
_MOST_PIXELS = 256  # in a task


def gain_by_taps(conv: Forward) -> float:
    """The speed-up over `direct`, which skips little padding and fills its last tile."""
    conv = conv.typical
    gemm = plain_gemm(conv)
    inside = math.prod(axis.share_inside for axis in conv.axes)
    steps, rows = ceil_div(conv.group_inputs, gemm.factor), gemm.most_rows(gemm.vectors)
    direct = 1 - (1 - inside) * _DIRECT_SKIPS
    if conv.image_outputs <= _FEW_PIXELS:
        direct *= 1 + rows / 2 / max(conv.image_outputs, rows)
    return direct / max(inside * (1 + _TAP_STEPS / steps), 1e-3)


def plan_by_taps(conv: Forward) -> Plan | Declined:
    if conv.is_empty_sum:
        return Declined("there is nothing to multiply")
    if gain_by_taps(conv) <= 1:
        return Declined("too little of its windows is padding, for so few channels")
    return plan_taps_with(conv, plain_gemm(conv))


def plan_taps_with(conv: Forward, gemm: Gemm) -> Plan | Declined:
    tap_steps = ceil_div(conv.group_inputs, gemm.factor)
    if conv.taps * ceil_div(tap_steps, _run_steps(conv, gemm)) > _MOST_RUNS:
        return Declined("it has too many taps to list their pixels")
    if declined := over_budget(30 * gemm.registers, conv.post.epilogue(), gemm.lanes):
        return declined
    gemm = PixelGemm.matrices(conv).narrowed(gemm)
    needs = Needs(conv.groups, gemm, gemm.factor, fuses=fuses_well(conv, conv.taps * tap_steps))
    panels, packing = direct_panels(conv, gemm)
    return after(packing, by_parts(conv, needs, partial(_plan_part, gemm, panels)))


def _run_steps(conv: Forward, gemm: Gemm) -> int:
    """A run's weights stay in L1. The tile's width must not matter, as threads may change it."""
    target = conv.settings.target
    if gemm.SCALE_BLOCK:
        return gemm.SCALE_BLOCK // gemm.factor
    return target.l1_bytes // 2 // (target.registers // 8 * target.vector_bytes)


def _plan_part(gemm: Gemm, panels: View, conv: Forward, x: View) -> Plan:
    product = PixelGemm(conv, x, gemm, panels)
    matrices, rows = PixelGemm.matrices(conv), gemm.most_rows(gemm.vectors)
    if matrices.threads > FEW_THREADS:
        rows = matrices.best_height(gemm)
    spec = ByTapsSpec(gemm, rows, product.pixels, product.finish_lanes, product.post.epilogue())
    if gemm.SCALE_BLOCK:
        runs = block_runs(x, conv.axes, gemm, conv.group_inputs)
    else:
        runs = tap_runs(x, conv.axes, gemm.factor, _run_steps(conv, gemm))
    most_pixels = min(_MOST_PIXELS, _MOST_ENTRIES // runs.shape[0])
    grid = product.grid(spec.rows, max(most_pixels // spec.rows, 4), by_pixels=True)
    task_pixels = ceil_div(product.count, grid.row_blocks)
    lists_at, list_stride = task_pixels * RECORD_BYTES, (task_pixels + spec.rows + 1) * ENTRY_BYTES
    sums_at = round_up(lists_at + runs.shape[0] * list_stride, CACHE_LINE)
    arguments: Arguments = {
        **product.arguments(),
        **grid.arguments,
        "runs": runs,
        "run_count": runs.shape[0],
        "lists_at": lists_at,
        "list_stride": list_stride,
        "sums_at": sums_at,
    }
    scratch_bytes = sums_at + (task_pixels + 1) * spec.sums_bytes
    step = Step(spec, arguments, grid.tasks, grid.threads, scratch_bytes)
    return Plan(
        [step], [f"tiles of up to {spec.rows} pixels x {gemm.panel_columns} channels; {grid}"]
    )
