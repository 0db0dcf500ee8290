"""Ways of cutting a convolution into Winograd's tiles, and a model of what each costs.

Costs are in multiply-adds of one vector.
"""

from __future__ import annotations

import math

from lanewise.base.frozen import dataclass
from lanewise.base.integers import ceil_div
from lanewise.base.sizes import least
from lanewise.kernels.conv.by_taps_plan import gain_by_taps
from lanewise.kernels.conv.direct_plan import direct_time
from lanewise.kernels.conv.problem import Forward
from lanewise.kernels.conv.tiles import step_time
from lanewise.kernels.conv.winograd.transforms import Filter
from lanewise.kernels.gemm import Gemm
from lanewise.kernels.gemm.choice import gemm_for
from lanewise.kernels.gemm.pack import odd_lines

TRANSFORM_COST = 7  # for each vector of each point's products
_PIXEL_TRANSFORM_COST = 11  # and of its pixels
TILE_COST = 14  # of the addressing, for each point
WEIGHT_TRANSFORM_COST = 6
# For each weight, where so many input channels lie together that lanes and taps share sets of L1.
_GATHERED_WEIGHT_COST, _MANY_INPUTS = 2.5, 256
FEW_TILES = 36  # for which a task transforms the weights that it uses
_DIRECT_PIXEL_COST, _DIRECT_VECTOR_COST = 12, 4  # apart from the products
MULTIPLY_COST = 1.15  # with its share of the loads, as `direct_time` counts it


@dataclass(frozen=True)
class Tiling:
    conv: Forward
    gemm: Gemm
    filters: tuple[Filter, Filter]
    tasks_transform: bool = False  # each task transforms the weights that it uses

    @property
    def points(self) -> int:
        return self.filters[0].points * self.filters[1].points

    @property
    def matrices(self) -> int:
        """How many matrices of weights a panel has. The points of a one-tap phase share theirs."""
        return self.filters[0].weights * self.filters[1].weights

    @property
    def length(self) -> int:
        """The length of the summed axis, in steps of the GEMM."""
        layers, channels = self.conv.axes[0].kernel, self.conv.group_inputs
        if self.gemm.SCALE_BLOCK:  # a group may span two layers
            return ceil_div(layers * channels, self.gemm.factor)
        return layers * ceil_div(channels, self.gemm.factor)

    @property
    def pixel_lanes(self) -> int:
        """The channels that are transformed at a time."""
        return self.gemm.lanes * (1 if self.gemm.SCALE_BLOCK else self.gemm.factor)

    @property
    def panels(self) -> int:
        return ceil_div(self.conv.group_outputs, self.gemm.panel_columns)

    @property
    def extent(self) -> tuple[int, ...]:
        """The outputs along each axis after which the pattern of tiles repeats."""
        along = zip(self.filters, self.conv.axes[1:], strict=True)
        return 1, *(form.outputs * axis.dilation for form, axis in along)

    @property
    def counts(self) -> dict[str, int]:
        """Tiles along each axis, and how many of them interleave there."""
        (_, height, width), (_, tall, wide) = self.conv.axes, self.extent
        return {
            "tile_rows": ceil_div(height.outputs, tall),
            "row_phases": least(height.dilation, height.outputs),
            "tile_columns": ceil_div(width.outputs, wide),
            "column_phases": least(width.dilation, width.outputs),
        }

    @property
    def image_tiles(self) -> int:
        return self.conv.axes[0].outputs * math.prod(self.counts.values())

    @property
    def tiles(self) -> int:
        return self.conv.batch * self.image_tiles

    def row_bytes(self, panels: int) -> tuple[int, int]:
        """In scratch, for one point of a tile: its pixels, and its products for so many panels."""
        gemm = self.gemm
        # The pixels' last vector may run on, and those of several layers start anywhere.
        is_ragged = self.conv.group_inputs % (gemm.lanes * gemm.factor) > 0
        pixels = gemm.row_bytes(self.length + gemm.lanes * is_ragged)
        return odd_lines(pixels), odd_lines(panels * gemm.panel_columns * gemm.sum_type.bytes)

    def image_time(self) -> float:
        """In steps of its own GEMM."""
        conv, gemm, vectors = self.conv, self.gemm, self.panels * self.gemm.vectors
        target = conv.settings.target
        tiles = max(self.image_tiles, strip_rows(gemm, self.image_tiles) - 1)
        weights, uses = self.matrices * self.length * vectors, tiles * self.points / self.matrices
        transforms = _PIXEL_TRANSFORM_COST * ceil_div(self.length * gemm.factor, self.pixel_lanes)
        transforms += TRANSFORM_COST * vectors + TILE_COST
        time = self.image_tiles * self.points * transforms / step_time(gemm, target)
        if conv.w.is_constant:
            return time + overlapped(uses, weights, gemm, conv)
        transforming: float = weights * WEIGHT_TRANSFORM_COST
        if conv.group_inputs >= _MANY_INPUTS and conv.w.strides[-2] == conv.w.dtype.itemsize:
            transforming += conv.w.size // conv.groups * _GATHERED_WEIGHT_COST
        time += transforming / step_time(gemm, target) + _reading_time(conv, gemm)
        return time + (
            weights * uses if tiles <= FEW_TILES else overlapped(uses, weights, gemm, conv)
        )


def strip_rows(gemm: Gemm, tiles: int) -> int:
    """The kernel has strips of this height, and of one less."""
    most = gemm.most_rows(gemm.vectors)
    return (
        int(max(ceil_div(tiles, ceil_div(tiles, most)), min(most, 4))) if tiles < 3 * most else most
    )


def untransformed_time(conv: Forward) -> float:
    """The time of direct convolution, with which `image_time` competes."""
    gemm = gemm_for(conv.x_type, conv.w_type, conv.settings.target)
    weights = _weight_vectors(conv, gemm)
    time = conv.image_outputs * direct_time(conv) / max(gain_by_taps(conv), 1) / MULTIPLY_COST
    finishing = _DIRECT_PIXEL_COST + _DIRECT_VECTOR_COST * ceil_div(conv.group_outputs, gemm.lanes)
    time += conv.image_outputs * finishing
    packing = 0 if conv.w.is_constant else 2 * _reading_time(conv, gemm)
    return overlapped(time / weights, weights, gemm, conv) + packing


def _weight_vectors(conv: Forward, gemm: Gemm) -> int:
    return ceil_div(conv.w.size // conv.groups, gemm.lanes * gemm.factor)


def _reading_time(conv: Forward, gemm: Gemm) -> float:
    return overlapped(1, _weight_vectors(conv, gemm), gemm, conv)


def overlapped(uses: float, weights: int, gemm: Gemm, conv: Forward) -> float:
    """The time for `uses` multiply-adds with each of `weights` vectors, while they arrive."""
    target = conv.settings.target
    cached = weights * gemm.vector_bytes <= target.l2_bytes
    fetch = 0 if cached else gemm.vector_bytes / target.costs.memory_bytes / step_time(gemm, target)
    return weights * (max(uses, fetch) + min(uses, fetch) / 4)
