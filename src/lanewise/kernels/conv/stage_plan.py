"""Plans the kernel of `stage.py`, which copies images so that their channels are dense."""

from __future__ import annotations

import math
from dataclasses import replace

from lanewise.base.integers import ceil_div, round_up
from lanewise.graph.geometry import Axis
from lanewise.kernels.conv.problem import Arguments
from lanewise.kernels.conv.stage import StageSpec
from lanewise.kernels.conv.tasks import simple_step
from lanewise.kernels.gemm import Gemm
from lanewise.kernels.gemm.pack import MatrixLayout, Order
from lanewise.kernels.operands import view_arguments
from lanewise.kernels.problem import Settings
from lanewise.runtime.memory.views import CACHE_LINE, Temporary, View, collapse, dense_strides
from lanewise.runtime.steps import Step

_MERGED_ROW_PIXELS = 4096  # rows are copied as one while that leaves tasks this small
_SHORT_ROW = 32  # pixels


class Copy:
    """Lays images out as [batch, depth, height, groups, width, channels], with gaps after rows."""

    def __init__(
        self, x: View, gemm: Gemm | None, channels: int, padding: Axis | None, settings: Settings
    ) -> None:
        """A pixel of the copy has `channels` for each group, and its rows include `padding`."""
        self._x, self._gemm, self._channels, self._settings = x, gemm, channels, settings
        self._dtype = gemm.left.dtype if gemm else x.dtype
        self._margins = padding.margins if padding else (0, 0)
        count, depth, height, width, groups, _ = x.shape
        dense_rows = not padding and collapse([x], 2, 4)[0].ndim < x.ndim
        lanes = settings.target.lanes(32)
        is_short = width < lanes or (width < _SHORT_ROW and channels <= lanes)
        self._merges = dense_rows and is_short and height * width <= _MERGED_ROW_PIXELS
        self._outer = (count, depth, 1 if self._merges else height, groups)
        self._pixels = height * width if self._merges else width
        self._pixel_bytes = channels * self._dtype.itemsize
        filled = (self._pixels + sum(self._margins)) * self._pixel_bytes
        self._row_bytes = round_up(filled + settings.target.vector_bytes, CACHE_LINE)
        self.size = math.prod(self._outer) * self._row_bytes

    def result(self, memory: Temporary) -> View:
        """With the axes of `x`."""
        image, layer, row, group = dense_strides(self._outer, self._row_bytes)
        *outer, width, groups, _ = self._x.shape
        row = width * self._pixel_bytes if self._merges else row
        shape = (*outer, width + sum(self._margins), groups, self._channels)
        strides = (image, layer, row, self._pixel_bytes, group, self._dtype.itemsize)
        return View(memory, 0, shape, strides, self._dtype)

    def step(self, memory: Temporary) -> Step:
        source, target = self._source(), self._settings.target
        (pixels, channels), size = source.shape[4:], source.dtype.itemsize
        before, after = (margin * self._pixel_bytes for margin in self._margins)
        strides = (*dense_strides(self._outer, self._row_bytes), self._pixel_bytes, 0)
        spec = StageSpec(MatrixLayout.of(source), self._gemm)
        if spec.source.order is Order.COLUMNS and not spec.lanes(target) <= min(pixels, 16):
            spec = replace(spec, source=replace(spec.source, order=Order.ANY))
        lanes, roomy = spec.lanes(target), 0
        if spec.source.order is Order.ROWS and source.strides[4] == channels * size:
            if channels == self._channels:
                pixels, channels = 1, pixels * channels
            roomy = pixels - ceil_div(lanes, channels)
        arguments: Arguments = {
            **view_arguments("x", source),
            **view_arguments("staged", View(memory, before, source.shape, strides, self._dtype)),
            **{f"size{axis}": source.shape[axis] for axis in (1, 2, 3)},
            "pixels": pixels,
            "channels": channels,
            "roomy_pixels": roomy,
            "bytes_before": before,
            "row_bytes": self._pixels * self._pixel_bytes,
            "bytes_after": after,
        }
        rows = math.prod(self._outer)
        work = rows * pixels * (ceil_div(channels, lanes) * 4 + 2)
        return simple_step(spec, arguments, "row", rows, work, self._settings)

    def _source(self) -> View:
        x = self._x
        source = x.transposed((0, 1, 2, 4, 3, 5))
        pixel_stride = x.strides[2 if self._merges and x.shape[3] == 1 else 3]
        shape = (*self._outer, self._pixels, x.shape[-1])
        return replace(
            source, shape=shape, strides=(*source.strides[:4], pixel_stride, x.strides[5])
        )
