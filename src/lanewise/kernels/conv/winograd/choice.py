"""Chooses the Winograd transforms for a convolution, or declines where they gain nothing."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from lanewise.graph.convolution import MOST_TAPS, why_not_winograd
from lanewise.ir.types import I16, stored_type
from lanewise.kernels.conv.problem import Forward
from lanewise.kernels.conv.staging import Needs, by_parts
from lanewise.kernels.conv.tiles import with_best_width
from lanewise.kernels.conv.winograd.integers import integer_filters_for, lost_bits
from lanewise.kernels.conv.winograd.phases import by_blocks, has_blocks
from lanewise.kernels.conv.winograd.plan import plan_tiling, too_much_code
from lanewise.kernels.conv.winograd.tiling import Tiling, untransformed_time
from lanewise.kernels.conv.winograd.transforms import Filter, filters_for
from lanewise.kernels.gemm import Gemm
from lanewise.kernels.gemm.choice import gemm_for
from lanewise.kernels.problem import Declined, Plan
from lanewise.runtime.memory.views import View

_LEAST_GAIN = 1.1  # for which `auto` gives up some accuracy and memory
_MOST_GROWTH = 4  # of the weights, unless they then take no more bytes than _SMALL_WEIGHTS
_SMALL_WEIGHTS = 32 << 20
_LEAST_CHANNELS = 8
_SMALL_IMAGE = 3 << 19  # bytes, whose copy is never cut into bands
_NO_GAIN = Declined("direct convolution is as fast for these channels and this image size")


def plan_winograd(conv: Forward) -> Plan | Declined:
    if reason := why_not_winograd(conv.axes, conv.raw.kind == "f"):
        return Declined(reason)
    return _plan_floats(conv)


def plan_polyphase(conv: Forward) -> Plan | Declined:
    """Winograd on the even and the odd pixels, for a stride of 2."""
    if conv.raw.kind != "f" or max(axis.stride for axis in conv.axes[1:]) != 2:
        return Declined("it needs floats, and a stride of 2")
    if declined := _why_not_polyphase(conv):
        return declined
    is_small = conv.x.size // max(conv.batch, 1) * conv.x.dtype.itemsize <= _SMALL_IMAGE
    is_first = conv.group_inputs < _LEAST_CHANNELS and not conv.is_empty_sum
    return _plan_blocks(conv) if is_first and is_small and has_blocks(conv) else _plan_floats(conv)


def _plan_blocks(conv: Forward) -> Plan | Declined:
    """The image must be small, since a band of it would not start with a block."""
    best = _best_for_floats(by_blocks(conv, conv.x).typical)
    if best.image_time() * _LEAST_GAIN > untransformed_time(conv.typical):
        return _NO_GAIN

    def plan_part(part: Forward, x: View) -> Plan:
        return plan_tiling(replace(best, conv=by_blocks(part, x)))

    return too_much_code(best) or by_parts(conv, Needs(1, dense_pixels=True), plan_part)


def plan_integer_winograd(conv: Forward) -> Plan | Declined:
    tiling = integer_tiling(conv)
    return tiling if isinstance(tiling, Declined) else plan_tiling(tiling)


def integer_tiling(conv: Forward) -> Tiling | Declined:
    """It is exact in 16 bits, which are as fast as bytes where those have no dot unit."""
    target, stride = conv.settings.target, max(axis.stride for axis in conv.axes[1:])
    if conv.raw.kind == "f" or gemm_for(conv.x_type, conv.w_type, target).left is not I16:
        return Declined("it is for bytes, on targets that multiply them as 16-bit integers")
    if stride > 1 and (declined := _why_not_polyphase(conv)):
        return declined
    gemm = gemm_for(I16, I16, target)
    if conv.is_empty_sum or (conv.axes[0].kernel > 1 and conv.group_inputs % gemm.factor):
        return Declined("the input channels are not whole pairs")
    tilings = _tilings(conv.typical, gemm, integer_filters_for)
    if not tilings or conv.axes[1].kernel == conv.axes[2].kernel == 1:
        return Declined("it needs 2 to 6 taps")
    for tiling in sorted(tilings, key=Tiling.image_time):
        if declined := _why_no_gain(tiling):
            return declined
        if _is_exact(tiling):
            return too_much_code(tiling) or replace(tiling, conv=conv)
    return Declined("a multiple of the result might overflow")


def _why_not_polyphase(conv: Forward) -> Declined | None:
    axes = conv.axes[1:]
    if not 3 <= max(axis.kernel for axis in axes) <= MOST_TAPS or any(a.dilation > 1 for a in axes):
        return Declined(f"with a stride it needs 3 to {MOST_TAPS} taps, and no dilation")
    return Declined("its stride is above 2") if any(axis.stride > 2 for axis in axes) else None


def _tilings(
    conv: Forward, gemm: Gemm, filters: Callable[[int, int], Sequence[Filter]]
) -> list[Tiling]:
    """The tilings whose transformed weights are affordable, or else the one with the smallest."""
    gemm = with_best_width(gemm, conv.group_outputs, conv.settings.target)
    choices = itertools.product(*(filters(axis.kernel, axis.stride) for axis in conv.axes[1:]))
    tilings = [Tiling(conv, gemm, (down, across)) for down, across in choices]
    taps, size = conv.axes[1].kernel * conv.axes[2].kernel, gemm.weights.bytes_of(conv.w.size)
    most_matrices = max(_MOST_GROWTH * taps, _SMALL_WEIGHTS * taps // size)
    return [tiling for tiling in tilings if tiling.matrices <= most_matrices] or tilings[-1:]


def float_tilings(conv: Forward, gemm: Gemm) -> list[Tiling]:
    """Those that `winograd` or `polyphase` could run, with this micro-kernel."""
    is_strided = max(axis.stride for axis in conv.axes[1:]) > 1
    obstacle = _why_not_polyphase(conv) if is_strided else why_not_winograd(conv.axes, True)
    return [] if obstacle or conv.algorithm == "direct" else _tilings(conv, gemm, filters_for)


def _best_for_floats(conv: Forward) -> Tiling:
    summed = stored_type(conv.raw)
    tilings = _tilings(conv, gemm_for(summed, summed, conv.settings.target), filters_for)
    return min(tilings, key=Tiling.image_time)


def _plan_floats(conv: Forward) -> Plan | Declined:
    if conv.is_empty_sum:
        return Declined("there is nothing to multiply")
    best = _best_for_floats(conv.typical)
    no_gain = _why_no_gain(best) if conv.algorithm == "auto" else None
    return no_gain or too_much_code(best) or plan_tiling(replace(best, conv=conv))


def _why_no_gain(tiling: Tiling) -> Declined | None:
    if tiling.conv.group_inputs < _LEAST_CHANNELS:
        return Declined("there are too few channels to pay for the transforms")
    if tiling.image_time() * _LEAST_GAIN > untransformed_time(tiling.conv):
        return _NO_GAIN
    return None


def _is_exact(tiling: Tiling) -> bool:
    """Whether the transformed weights fit 16 bits, and every result the bits that are left."""
    conv, (down, across) = tiling.conv, tiling.filters
    x_size, w_size = (max(type.highest, -type.lowest) for type in (conv.x_type, conv.w_type))
    if w_size * down.tap_growth * across.tap_growth > I16.highest:
        return False
    limit = 2 ** (31 - lost_bits(down.multiple * across.multiple))
    if x_size * w_size * conv.taps * conv.group_inputs < limit:
        return True
    return conv.w.is_constant and _largest_result(conv) < limit


def _largest_result(conv: Forward) -> int:
    """The largest magnitude of an output, for these very weights and any image."""

    def measure() -> View:
        w, (low, high) = conv.w.array(), (conv.x_type.lowest, conv.x_type.highest)
        up, down = (part(w, 0).sum((1, 2, 3, 4), np.int64) for part in (np.maximum, np.minimum))
        return View.stored(
            np.array(max((up * high + down * low).max(), -(up * low + down * high).min()))
        )

    return int(conv.w.derived(("largest result", conv.x_type), measure).array())
