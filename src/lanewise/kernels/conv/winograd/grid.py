"""Divides a Winograd convolution among tasks, by tiles of outputs and by panels of channels."""

from __future__ import annotations

import math
from dataclasses import replace

from lanewise.base.frozen import dataclass
from lanewise.base.integers import ceil_div
from lanewise.base.sizes import estimate, is_size
from lanewise.kernels.conv.tasks import Blocks
from lanewise.kernels.conv.tiles import FEW_THREADS, tile_time
from lanewise.kernels.conv.winograd.tiling import (
    TILE_COST,
    TRANSFORM_COST,
    Tiling,
    strip_rows,
)
from lanewise.kernels.formulas import formula_cost
from lanewise.kernels.matmul.blocking import TileCosts, choose_grid
from lanewise.kernels.partition import times, useful_threads

_REPEAT_COST = 16  # for each vector of each point, where another task transforms it again
_SCRATCH_SHARE = 2  # a task's tiles take one part in this many of L2
_FINISHED_COLUMNS = 64  # at a time


@dataclass(frozen=True)
class Division:
    tiling: Tiling
    rows: int  # of a strip
    row_blocks: int
    column_blocks: int
    threads: int

    @property
    def task_tiles(self) -> int:
        return ceil_div(self.tiling.tiles, self.row_blocks)

    def blocks(self) -> list[Blocks]:
        """Neighbouring tasks, which run on one thread, share large weights."""
        tiling, groups = self.tiling, self.tiling.conv.groups
        blocks = [Blocks("row", tiling.tiles, self.row_blocks)]
        columns = Blocks("column", tiling.panels, self.column_blocks)
        blocks.insert(not _has_large_weights(tiling), columns)
        return [Blocks("group", groups, groups), *blocks]

    def time(self) -> float:
        tiling, tiles, vectors = self.tiling, estimate(self.task_tiles), self.tiling.gemm.vectors
        strips, costs = ceil_div(tiles, self.rows), _costs(tiling, 1)
        strip = tile_time(max(tiles / strips, self.rows - 1), vectors) * tiling.length
        panel = tiling.points * (strips * strip + tiles * vectors * TRANSFORM_COST)
        task = ceil_div(tiling.panels, self.column_blocks) * (panel + costs.column_tile)
        tasks = tiling.conv.groups * estimate(self.row_blocks) * self.column_blocks
        return ceil_div(tasks, self.threads) * (task + tiles * costs.row_tile)


def panels_together(tiling: Tiling) -> int:
    """How many panels are multiplied before their products are transformed back."""
    most = 1 if tiling.tasks_transform else ceil_div(_FINISHED_COLUMNS, tiling.gemm.panel_columns)
    return min(tiling.panels, most)


def narrowed(tiling: Tiling) -> Tiling:
    """With narrower panels, where the usual ones would leave many threads without work."""
    if tiling.conv.settings.threads <= FEW_THREADS:
        return tiling
    widths = range(tiling.gemm.vectors, 0, -1)
    options = (replace(tiling, gemm=tiling.gemm.with_vectors(vectors)) for vectors in widths)
    return min(options, key=lambda option: divide(option).time())


def divide(tiling: Tiling) -> Division:
    conv, rows = tiling.conv, strip_rows(tiling.gemm, tiling.tiles)
    counts, costs = (ceil_div(tiling.tiles, rows), tiling.panels), _costs(tiling, rows)
    threads = useful_threads(times(conv.groups * math.prod(counts), costs.tile), conv.settings)
    most_strips = counts[0] if tiling.tasks_transform else _most_strips(tiling, rows)
    grid = choose_grid(conv.groups, counts, (most_strips, counts[1]), costs, threads)
    options = [Division(tiling, rows, grid.row_blocks, grid.column_blocks, threads)]
    if (
        threads > FEW_THREADS
        and not is_size(tiling.tiles)
        and conv.groups * math.prod(counts) < 16 * threads
    ):
        # There are few strips for each thread, so lower ones may divide more evenly.
        for columns in {ceil_div(tiling.panels, each) for each in range(1, tiling.panels + 1)}:
            for rounds in (1, 2, 3):
                blocks = min(rounds * threads // (columns * conv.groups), tiling.tiles)
                if blocks >= ceil_div(counts[0], most_strips):
                    low = strip_rows(tiling.gemm, ceil_div(tiling.tiles, blocks))
                    options.append(Division(tiling, low, blocks, columns, threads))
    return min(options, key=Division.time) if options[1:] else options[0]


def _panel_bytes(tiling: Tiling) -> int:
    return tiling.matrices * tiling.length * tiling.gemm.panel_step


def _has_large_weights(tiling: Tiling) -> bool:
    """With few tiles to serve, they are large as soon as they outgrow a core's own cache."""
    target = tiling.conv.settings.target
    room = target.l2_bytes if tiling.tiles <= target.vector_bytes else target.l3_bytes // 2
    return tiling.panels * _panel_bytes(tiling) > room


def _costs(tiling: Tiling, rows: int) -> TileCosts:
    gemm, points = tiling.gemm, rows * tiling.points
    per_sum = tiling.length + TRANSFORM_COST + formula_cost(tiling.conv.post.formula) / 2
    hidden = 1 if tiling.tasks_transform else 4
    rates = tiling.conv.settings.target.costs
    return TileCosts(
        tile=points * gemm.vectors * per_sum,
        row_tile=points * (_REPEAT_COST * tiling.length / gemm.lanes + TILE_COST),
        column_tile=_panel_bytes(tiling) / rates.memory_bytes / hidden,
        task=rates.task,
    )


def _most_strips(tiling: Tiling, rows: int) -> int:
    """As many as stay in cache, but enough to hide the fetching of weights from memory."""
    target, strides = tiling.conv.settings.target, tiling.row_bytes(panels_together(tiling))
    in_cache = target.l2_bytes // _SCRATCH_SHARE // (rows * tiling.points * sum(strides))
    least_tiles = target.vector_bytes // (1 if _has_large_weights(tiling) else 2)
    return max(in_cache, ceil_div(least_tiles, rows))
