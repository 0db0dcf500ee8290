"""A first layer with a stride of 2, as a layer of stride 1 on blocks of 2 x 2 pixels.

Its few channels do not pay for Winograd's transforms, but four times as many do. Nothing moves:
two neighbours in a row are one pixel of twice the channels, and the two rows are taps along a
depth axis. Zero taps at the kernel's ends make the windows start and end with a block.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from lanewise.base.integers import ceil_div
from lanewise.graph.geometry import Axis
from lanewise.kernels.conv.problem import Forward
from lanewise.runtime.memory.views import View


def has_blocks(conv: Forward) -> bool:
    depth, *plane = conv.axes
    is_even = all(a.stride == 2 and a.dilation == 1 and a.size % 2 == 0 for a in plane)
    return is_even and depth == Axis() and conv.groups == 1 and conv.w.is_constant


def by_blocks(conv: Forward, x: View) -> Forward:
    """`x` is the image of `conv` or a copy, whose rows are dense."""
    batch, _, height, width, channels = conv.x.shape
    image, _, row, pixel = x.strides[:4]
    shape = (batch, 2, height // 2, width // 2, 2 * channels)
    blocks = replace(x, shape=shape, strides=(image, row, 2 * row, 2 * pixel, x.dtype.itemsize))
    axes = (Axis(size=2, kernel=2), *map(_halved, conv.axes[1:]))
    return replace(conv, x=blocks, w=_block_weights(conv), axes=axes)


def _halved(axis: Axis) -> Axis:
    taps = ceil_div(axis.before % 2 + axis.kernel, 2)
    return Axis(axis.size // 2, taps, before=ceil_div(axis.before, 2), outputs=axis.outputs)


def _block_weights(conv: Forward) -> View:
    (_, height, width), (channels, columns) = conv.axes, conv.w.shape[4:]
    tall, wide, top, left = (
        _halved(height).kernel,
        _halved(width).kernel,
        height.before % 2,
        width.before % 2,
    )

    def make() -> View:
        taps = np.zeros((2 * tall, 2 * wide, channels, columns), conv.w.dtype)
        taps[top : top + height.kernel, left : left + width.kernel] = conv.w.array()[0, 0]
        by_row = taps.reshape(1, tall, 2, wide, 2 * channels, columns).swapaxes(1, 2)
        return View.stored(np.ascontiguousarray(by_row))

    return conv.w.derived(("blocks", top, left), make)
