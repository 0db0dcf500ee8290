"""The gradient of the input, or transposed convolution, as forward convolutions.

With a stride of `s`, the pixels of `dx` fall into `s` phases along an axis. Each phase is a dense
convolution of `dy` with some of the taps, reversed, so no inserted zero is ever multiplied.
"""

from __future__ import annotations

import math

from lanewise.base.frozen import dataclass
from lanewise.base.integers import ceil_div
from lanewise.graph.geometry import Axis


@dataclass(frozen=True)
class StridePhase:
    first_pixel: int  # of dx
    last_tap: int
    tap_step: int
    axis: Axis  # of the forward convolution that computes it


def phases_of(axis: Axis) -> list[StridePhase]:
    """The phases along this axis that have both pixels and taps."""
    common = math.gcd(axis.stride, axis.dilation)
    tap_step, gap = axis.stride // common, axis.dilation // common
    phases = []
    for first_tap in range(min(tap_step, axis.kernel)):
        first_pixel = (first_tap * axis.dilation - axis.before) % axis.stride
        taps = ceil_div(axis.kernel - first_tap, tap_step)
        last_tap = first_tap + (taps - 1) * tap_step
        before = (last_tap * axis.dilation - axis.before - first_pixel) // axis.stride
        outputs = ceil_div(axis.size - first_pixel, axis.stride)
        if outputs > 0:
            dense = Axis(axis.outputs, taps, 1, gap if taps > 1 else 1, before, 0, outputs)
            phases.append(StridePhase(first_pixel, last_tap, tap_step, dense))
    return phases
