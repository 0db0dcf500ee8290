"""Convolution as a GEMM whose rows are output pixels: what `direct` and `by_taps` share."""

from __future__ import annotations

import math

import numpy as np

from lanewise.base.frozen import dataclass
from lanewise.base.integers import ceil_div
from lanewise.base.sizes import least
from lanewise.ir.types import I16
from lanewise.kernels.conv.narrow import NarrowGemm
from lanewise.kernels.conv.pixels import Pixels
from lanewise.kernels.conv.problem import Arguments, Forward
from lanewise.kernels.conv.staging import part_arguments
from lanewise.kernels.conv.tasks import Blocks, finish_lanes, grid_arguments
from lanewise.kernels.conv.tiles import Matrices, tile_time, with_best_width
from lanewise.kernels.formulas import formula_cost
from lanewise.kernels.gemm import Gemm
from lanewise.kernels.gemm.choice import gemm_for, small_int8_gemm
from lanewise.kernels.gemm.formats import SMALL_INT8
from lanewise.kernels.gemm.weights import fits
from lanewise.kernels.matmul.blocking import TileCosts, choose_grid
from lanewise.kernels.partition import times, useful_threads
from lanewise.kernels.problem import tasks_note
from lanewise.runtime.memory.views import View, collapse

_PIXEL_COST = 20  # of recording it


def plain_gemm(conv: Forward) -> Gemm:
    target = conv.settings.target
    gemm = gemm_for(conv.x_type, conv.w_type, target)
    if gemm.left is I16 and _sums_byte_pairs(conv):
        gemm = small_int8_gemm(gemm)
    gemm = with_best_width(gemm, conv.group_outputs, target)
    # Weights that are used often are widened once, and not each time that they are loaded.
    # Widening floats takes the multipliers' time, and widening integers hardly does.
    least_pixels = gemm.vector_bytes // 2 if gemm.sum_type.is_float else 2 * gemm.vector_bytes
    return gemm.with_decoded_panels() if conv.image_outputs > least_pixels else gemm


def _sums_byte_pairs(conv: Forward) -> bool:
    """Whether the weights are too small to saturate, and groups of four need little padding."""
    if not conv.settings.target.sums_byte_pairs or conv.x_type is not SMALL_INT8.activations:
        return False
    run = conv.group_inputs * (conv.axes[2].kernel if conv.group_inputs < 4 else 1)
    is_faster = ceil_div(run, 4) * _byte_pairs_step(conv) < ceil_div(run, 2)
    return is_faster and fits(conv.w, SMALL_INT8)


def _byte_pairs_step(conv: Forward) -> float:
    """In steps of 16-bit integers, in which the other ways to multiply bytes are counted."""
    costs = conv.settings.target.costs
    return costs.byte_step / costs.int16_step


def pixel_time(conv: Forward, gemm: Gemm) -> float:
    """The time for one output pixel of one group, in multiply-adds."""
    steps = conv.taps * ceil_div(conv.group_inputs, gemm.factor)
    rows, panels = gemm.most_rows(gemm.vectors), ceil_div(conv.group_outputs, gemm.panel_columns)
    if isinstance(gemm, NarrowGemm):
        copy = conv.group_inputs / 2 if conv.group_inputs % gemm.factor else 0
        # A step of 16-bit pairs is two instructions, so all else weighs half as much.
        by_pairs = gemm.left is I16 and gemm.factor > gemm.partial_sums
        others = (0.7 * steps + 4 * gemm.columns + 20) / (2 if by_pairs else 1)
        return panels * (steps * gemm.columns + others) + copy
    step = _byte_pairs_step(conv) if gemm.weights.largest else 1
    return panels * steps * step * tile_time(rows, gemm.vectors) / rows


@dataclass(frozen=True)
class TaskGrid:
    row_blocks: int
    column_blocks: int
    threads: int
    arguments: dict[str, int]

    @property
    def tasks(self) -> int:
        return self.row_blocks * self.column_blocks

    def __str__(self) -> str:
        return tasks_note(f"{self.row_blocks} x {self.column_blocks}", self.threads)


class PixelGemm:
    """One part of a convolution, with its weights in `panels` of `[groups, panels, ...]`."""

    def __init__(self, conv: Forward, x: View, gemm: Gemm, panels: View) -> None:
        self._conv, self._x, self._gemm, self._panels = conv, x, gemm, panels
        self.count = conv.batch * conv.image_outputs
        self.steps = math.prod(panels.shape[2:]) * panels.dtype.itemsize // gemm.panel_step
        self.columns = conv.groups * panels.shape[1]  # of tiles
        views = collapse(conv.post.views, 0, 4)
        is_flat = views[0].ndim <= 2
        flat = [view.with_axis(0) if view.ndim == 1 else view for view in views]
        self.post = conv.post.with_views(flat) if is_flat else conv.post
        self.pixels = Pixels(tuple(axis.reads_padding for axis in conv.axes), is_flat)
        formula = conv.post.formula
        self.finish_lanes = finish_lanes(formula, gemm.lanes, gemm.panel_columns, overlaps=False)

    @staticmethod
    def matrices(conv: Forward) -> Matrices:
        pixels = conv.batch * conv.image_outputs
        work = pixels * conv.w.size // conv.settings.target.lanes(32)
        threads = useful_threads(work, conv.settings)
        return Matrices(conv.groups, pixels, conv.group_outputs, threads)

    def grid(self, rows: int, most_tiles: int, by_pixels: bool = False) -> TaskGrid:
        """The kernel's blocks of rows count tiles, or pixels if it has tiles of several heights."""
        conv, gemm, x = self._conv, self._gemm, self._x
        tiles = ceil_div(self.count, rows), self.columns
        fresh_pixels = math.prod(min(axis.stride, axis.kernel) for axis in conv.axes)
        fresh_bytes = fresh_pixels * conv.groups * x.shape[-1] * x.dtype.itemsize
        finish = gemm.vectors * formula_cost(self.post.formula)
        rates = conv.settings.target.costs
        costs = TileCosts(
            tile=rows * (pixel_time(conv, gemm) / self._panels.shape[1] + finish),
            row_tile=rows * (_PIXEL_COST + fresh_bytes / rates.cache_bytes),
            column_tile=self.steps * gemm.panel_step / rates.cache_bytes,
            task=rates.task,
        )
        threads = useful_threads(times(math.prod(tiles), costs.tile), conv.settings)
        grid = choose_grid(1, tiles, (most_tiles, tiles[1]), costs, threads)
        blocks = [Blocks("row", self.count if by_pixels else tiles[0], grid.row_blocks)]
        # Threads start on neighbouring tasks, so each reads only its part of the larger operand.
        weights_are_larger = tiles[0] < tiles[1] * costs.column_tile / costs.row_tile
        blocks.insert(not weights_are_larger, Blocks("column", tiles[1], grid.column_blocks))
        arguments, tasks = grid_arguments(blocks)
        return TaskGrid(grid.row_blocks, grid.column_blocks, least(threads, tasks), arguments)

    def arguments(self) -> Arguments:
        return {
            **part_arguments(self._conv, self._x),
            **self.post.arguments(),
            "weights": self._panels,
            "panels": self._panel_table(),
            "panel_stride": self.steps * self._gemm.panel_step,
        }

    def _panel_table(self) -> View:
        conv, width = self._conv, self._gemm.panel_columns
        group, panel = np.indices(self._panels.shape[:2])
        columns = np.minimum(conv.group_outputs - panel * width, width)
        fields = [group * self._x.strides[4], group * conv.group_outputs + panel * width, columns]
        return View.stored(np.stack(fields, axis=-1).astype(np.int64))
