"""The order in which direct convolution takes the pixels of small images.

A tile skips a tap only if that is padding for all of its pixels. So where much of an image is
border, the pixels that lack the same taps are put side by side.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lanewise.primitives.conv.geometry import Axis
from lanewise.runtime.views import Array, View

_MOST_PIXELS = 1 << 14
_NEIGHBOURHOOD = 420  # pixels that are sorted among themselves: a multiple of most tile heights
_LEAST_SHARE = 0.04  # of the taps, in the padding


def _missing_taps(axis: Axis) -> tuple[Array, Array]:
    """For each output, how many taps lie before the image, and how many after it."""
    first = np.arange(axis.outputs) * axis.stride - axis.before
    before = -(first // axis.dilation)
    after = -((axis.size - first - axis.span) // axis.dilation)
    return np.clip(before, 0, axis.kernel), np.clip(after, 0, axis.kernel)


def pixel_order(images: int, axes: Sequence[Axis]) -> View | None:
    """Each pixel's four indices, or None where their natural order is as good."""
    shape = (images, *(axis.outputs for axis in axes))
    if np.prod(shape, dtype=float) > _MOST_PIXELS or not any(a.reads_padding for a in axes):
        return None
    indices = np.indices(shape).reshape(4, -1)
    kinds, present = [], 1.0
    for axis, positions in zip(axes, indices[1:], strict=True):
        before, after = _missing_taps(axis)
        kinds.append((after - before)[positions])
        present *= 1 - float((before + after).mean()) / axis.kernel
    if present > 1 - _LEAST_SHARE:
        return None
    kinds[2] *= 1 - kinds[1] % 2 * 2  # back and forth, so that neighbouring kinds are alike
    neighbourhood = np.arange(indices.shape[1]) // _NEIGHBOURHOOD
    order = np.lexsort((*kinds[::-1], neighbourhood))
    return View.stored(np.ascontiguousarray(indices.T[order], np.int16))
