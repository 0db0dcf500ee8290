"""Cuts a convolution into parts, so that copies of its images stay in cache and do not grow.

A part is a few whole images, or a band of one large image.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from lanewise.base.integers import ceil_div
from lanewise.base.sizes import least, most
from lanewise.graph.geometry import Axis
from lanewise.kernels.conv.problem import Forward
from lanewise.kernels.partition import even_block

_LEAST_ROOM = 2 << 20
_WINDOWS_IN_A_BAND = 3  # at least, since neighbouring bands both copy the window between them


def room(conv: Forward) -> int:
    """The bytes that the copies of one part may take."""
    return max(_LEAST_ROOM, conv.settings.threads * conv.settings.target.l2_bytes)


def parts(conv: Forward, image_bytes: int, tile: Sequence[int] = (1, 1, 1)) -> list[Forward]:
    """Bands start on multiples of the `tile`, so they do not change the bits of a result."""
    if image_bytes <= room(conv):
        together = even_block(conv.batch, room(conv) // image_bytes)
        count = int(ceil_div(conv.batch, together))
        if count == 1:
            return [conv]
        firsts = [part * together for part in range(count)]
        return [some_images(conv, first, least(together, conv.batch - first)) for first in firsts]
    position = next((i for i, axis in enumerate(conv.axes) if axis.outputs > 1), 0)
    axis, multiple = conv.axes[position], tile[position]
    least_tiles = ceil_div(_WINDOWS_IN_A_BAND * (axis.span - 1) + 1, axis.stride * multiple)
    tiles = axis.outputs // multiple
    count = int(most(1, least(ceil_div(image_bytes, room(conv)), tiles // least_tiles)))
    starts = [band * tiles // count * multiple for band in range(count)]
    return [
        band_of(some_images(conv, image, 1), position, start, end)
        for image in range(conv.batch)
        for start, end in zip(starts, [*starts[1:], axis.outputs], strict=True)
    ]


def some_images(conv: Forward, first: int, count: int) -> Forward:
    post = conv.post.mapped(lambda view: view.sliced(0, first, count))
    return replace(conv, x=conv.x.sliced(0, first, count), post=post)


def band_of(conv: Forward, position: int, start: int, end: int) -> Forward:
    """The outputs from `start` to `end` along an axis. It keeps a pixel even if it reads none."""
    axis = conv.axes[position]
    first_read = start * axis.stride - axis.before
    end_read = first_read + (end - start - 1) * axis.stride + axis.span
    low = min(max(first_read, 0), axis.size - 1)
    high = axis.size if end == axis.outputs else min(max(end_read, low + 1), axis.size)
    band = Axis(
        high - low, axis.kernel, axis.stride, axis.dilation, low - first_read, 0, end - start
    )
    return replace(
        conv,
        x=conv.x.sliced(position + 1, low, band.size),
        post=conv.post.mapped(lambda view: view.sliced(position + 1, start, band.outputs)),
        axes=(*conv.axes[:position], band, *conv.axes[position + 1 :]),
    )
