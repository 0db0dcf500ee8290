"""Plans convolution at a lower `precision`, and decides where that is faster.

Times are in f32 multiply-adds of one vector, for one group of one typical image.
"""

from __future__ import annotations

import math
from dataclasses import replace

from lanewise.base.integers import ceil_div
from lanewise.graph.geometry import Axis
from lanewise.ir.types import F32, I16
from lanewise.kernels.conv.by_taps_plan import plan_taps_with
from lanewise.kernels.conv.direct_plan import plan_direct_with
from lanewise.kernels.conv.pointwise_plan import subsampled
from lanewise.kernels.conv.problem import Forward
from lanewise.kernels.conv.rounded_stage import rounding_time
from lanewise.kernels.conv.short_blocks import ShortBlocks
from lanewise.kernels.conv.tiles import step_time, tile_time, with_best_width
from lanewise.kernels.conv.winograd.choice import float_tilings
from lanewise.kernels.conv.winograd.plan import plan_tiling, too_much_code
from lanewise.kernels.conv.winograd.tiling import (
    MULTIPLY_COST,
    Tiling,
    overlapped,
    untransformed_time,
)
from lanewise.kernels.gemm import Gemm
from lanewise.kernels.gemm.choice import gemm_for
from lanewise.kernels.gemm.pack import MatrixLayout, Order
from lanewise.kernels.gemm.precision import described, rounding_gemms
from lanewise.kernels.gemm.scaled import ScaledGemm
from lanewise.kernels.problem import Declined, Plan

_LEAST_GAIN = 1.15  # by the model, so that no real problem loses
_LEAST_CHANNELS = 16
_RUN_STEPS = 128  # whose weights stay in L1
_BLOCK_END_COST = 7  # of scaling one vector of a block's sums
_TAP_COST, _PIXEL_COST, _VECTOR_COST = 12, 20, 5  # apart from the products
_WEIGHT_COSTS = {Order.ROWS: 30, Order.COLUMNS: 30, Order.ANY: 90}  # of rounding a vector of f32
_HALVES_GAIN = 2  # of a dot unit for bf16; an estimate, untimed
# The error of a block grows with the root of its length. Times what Winograd's transforms add, it
# stays near that of TF32 below this.
_MOST_ERROR = 43
_BLOCKS = 512, 256, 128, 64
_NO_GAIN = Declined("it is no faster for these channels and this image size")


def _plan_winograd(conv: Forward) -> Plan | Declined:
    typical = conv.typical
    tiling = min(_tilings(typical), key=_winograd_time, default=None)
    if tiling is None:
        return _NO_GAIN
    time, direct = _winograd_time(tiling), _direct_gemm(typical)
    rival = math.inf if not direct or conv.algorithm != "auto" else _direct_time(typical, direct)
    if time * _LEAST_GAIN > _exact_time(typical) or time > rival:
        return _NO_GAIN
    return too_much_code(tiling) or _told(plan_tiling(replace(tiling, conv=conv)), tiling.gemm)


def _plan_direct(conv: Forward) -> Plan | Declined:
    if conv.taps == 1 and not any(axis.reads_padding for axis in conv.axes):
        axes = tuple(Axis(axis.outputs, outputs=axis.outputs) for axis in conv.axes)
        conv = replace(conv, x=subsampled(conv), axes=axes)  # only what is read is rounded
    typical = conv.typical
    gemm = _direct_gemm(typical)
    if gemm is None or _direct_time(typical, gemm) * _LEAST_GAIN > _exact_time(typical):
        return _NO_GAIN
    plan = plan_taps_with(conv, gemm) if gemm.SCALE_BLOCK else plan_direct_with(conv, gemm)
    return plan if isinstance(plan, Declined) else _told(plan, gemm)


PLANNERS = {"winograd_rounded": _plan_winograd, "rounded": _plan_direct}


def _told(plan: Plan, gemm: Gemm) -> Plan:
    return replace(plan, notes=[*plan.notes, described(gemm)])


def _permitted(conv: Forward) -> list[Gemm]:
    """Those that are narrower than what multiplies the operands exactly."""
    if conv.is_empty_sum or conv.group_inputs < _LEAST_CHANNELS:
        return []
    exact = gemm_for(conv.x_type, conv.w_type, conv.settings.target)
    gemms = rounding_gemms(conv.settings.precision, conv.settings.target)
    return [gemm for gemm in gemms if gemm.left.bits < exact.left.bits]


def _direct_gemm(conv: Forward) -> Gemm | None:
    gemms = (
        ShortBlocks.like(gemm, _RUN_STEPS * gemm.factor) if isinstance(gemm, ScaledGemm) else gemm
        for gemm in _permitted(conv)
    )
    fitted = (with_best_width(gemm, conv.group_outputs, conv.settings.target) for gemm in gemms)
    return min(fitted, key=lambda gemm: _direct_time(conv, gemm), default=None)


def _tilings(conv: Forward) -> list[Tiling]:
    """Only int16 has the bits that the transforms cost."""
    found = []
    for gemm in _permitted(conv):
        for tiling in float_tilings(conv, gemm) if gemm.left is I16 else ():
            growth = math.prod(each.error_growth for each in tiling.filters)
            room = (_MOST_ERROR / growth) ** 2 if conv.settings.precision == "high" else math.inf
            assert isinstance(tiling.gemm, ScaledGemm)
            block = next(block for block in _BLOCKS if block <= room)
            found.append(replace(tiling, gemm=ShortBlocks.like(tiling.gemm, block)))
    return found


def _exact_time(conv: Forward) -> float:
    tilings = float_tilings(conv, gemm_for(F32, F32, conv.settings.target))
    direct = math.inf if conv.algorithm == "winograd" and tilings else untransformed_time(conv)
    return min([direct, *(tiling.image_time() for tiling in tilings)])


def _direct_time(conv: Forward, gemm: Gemm) -> float:
    if not isinstance(gemm, ScaledGemm):
        return untransformed_time(conv) / _HALVES_GAIN + _weights_time(conv, gemm, 1)
    step, rows = step_time(gemm, conv.settings.target), gemm.most_rows(gemm.vectors)
    vectors = ceil_div(conv.group_outputs, gemm.panel_columns) * gemm.vectors
    steps = ceil_div(conv.group_inputs, gemm.factor)
    blocks = ceil_div(conv.group_inputs, gemm.SCALE_BLOCK)
    loads = tile_time(rows, gemm.vectors) / (rows * gemm.vectors) / MULTIPLY_COST
    tap = vectors * (steps * step * loads + blocks * _BLOCK_END_COST) + blocks * _TAP_COST
    taps = conv.taps * math.prod(axis.share_inside for axis in conv.axes)
    time = conv.image_outputs * (taps * tap + _PIXEL_COST + _VECTOR_COST * vectors)
    weights = conv.taps * steps * vectors
    time = overlapped(time / step / weights, weights, gemm, conv) * step
    rounding = math.prod(axis.size for axis in conv.axes) * rounding_time(gemm, conv.group_inputs)
    return time + rounding + _weights_time(conv, gemm, 1)


def _winograd_time(tiling: Tiling) -> float:
    conv, gemm = tiling.conv, tiling.gemm
    assert isinstance(gemm, ScaledGemm)
    depth = tiling.length * gemm.factor
    ends = ceil_div(depth, gemm.SCALE_BLOCK) * tiling.panels * gemm.vectors * _BLOCK_END_COST
    time = tiling.image_time() * step_time(gemm, conv.settings.target)
    time += tiling.image_tiles * tiling.points * (rounding_time(gemm, depth) + ends)
    growth = tiling.matrices / (conv.axes[1].kernel * conv.axes[2].kernel)
    return time + _weights_time(conv, gemm, growth)


def _weights_time(conv: Forward, gemm: Gemm, growth: float) -> float:
    """Of rounding `growth` times as many weights as a group has, on each call."""
    if conv.w.is_constant:
        return 0
    cost = _WEIGHT_COSTS[MatrixLayout.of(conv.w).order if growth == 1 else Order.ROWS]
    return conv.w.size // conv.groups / gemm.lanes * growth * cost
