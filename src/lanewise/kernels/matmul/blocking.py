"""Cuts a matrix product into a grid of tasks, by a model of what each grid costs."""

from __future__ import annotations

from functools import lru_cache

from lanewise.base.frozen import dataclass
from lanewise.base.integers import ceil_div, round_up
from lanewise.base.sizes import estimate, has_sizes, least
from lanewise.kernels.partition import MOST_WORK_PER_TASK

_STRAGGLER = 0.15  # of a task: what a thread that is delayed or slower costs the others
_MANY_TASKS = 4  # for each thread; with more rows than that, the choice no longer changes
_MOST_ITEM_WORK = 20_000  # smaller batch items are grouped into one task


@dataclass(frozen=True)
class TileCosts:
    """In vector instructions."""

    tile: float  # all the arithmetic of one tile
    row_tile: float  # fetching or packing its rows, once for each task
    column_tile: float
    task: float  # starting one
    missing: float = 0  # the part of a whole tile's width that the last one lacks


@dataclass(frozen=True)
class Grid:
    row_blocks: int
    column_blocks: int
    items_per_task: int = 1


def choose_grid(
    items: int, tiles: tuple[int, int], most_tiles: tuple[int, int], costs: TileCosts, threads: int
) -> Grid:
    """`tiles` counts an item's row and column tiles, and `most_tiles` bounds a task's.

    For run-time sizes it decides for their bucket, and cuts further where that bound asks for it.
    """
    if not has_sizes((items, *tiles, *most_tiles)):
        return _best_grid(items, tiles, most_tiles, costs, threads)
    most_down, most_across = estimate(most_tiles[0]), estimate(least(most_tiles[1], tiles[1]))
    down = estimate(least(tiles[0], most_down * _MANY_TASKS * threads))
    across = estimate(tiles[1])
    grid = _best_grid(estimate(items), (down, across), (most_down, most_across), costs, threads)
    if grid.items_per_task > 1:
        return grid
    rows = round_up(ceil_div(tiles[0], most_down), grid.row_blocks)
    return Grid(least(rows, tiles[0]), grid.column_blocks)


@lru_cache(maxsize=1024)
def _best_grid(
    items: int,
    tiles: tuple[int, int],
    most_tiles: tuple[int, int],
    costs: TileCosts,
    threads: int,
) -> Grid:
    row_tiles, column_tiles = tiles
    fewest_rows, fewest_columns = map(ceil_div, tiles, most_tiles)
    item_work = row_tiles * column_tiles * costs.tile + costs.task
    if items >= 4 * threads and item_work < _MOST_ITEM_WORK and fewest_rows * fewest_columns == 1:
        return Grid(1, 1, max(1, min(int(_MOST_ITEM_WORK / item_work), items // (4 * threads))))

    def time(grid: Grid) -> float:
        across = column_tiles - costs.missing
        height, width = row_tiles / grid.row_blocks, across / grid.column_blocks
        tallest, widest = map(ceil_div, tiles, (grid.row_blocks, grid.column_blocks))
        traffic = height * costs.row_tile + width * costs.column_tile + costs.task
        mean, longest = height * width * costs.tile, tallest * min(widest, across) * costs.tile
        rounds = ceil_div(items * grid.row_blocks * grid.column_blocks, threads)
        delay = _STRAGGLER * (threads > 1)
        return (rounds - 1) * (mean + traffic) + (1 + delay) * (longest + traffic)

    fewest_tasks = int(item_work / MOST_WORK_PER_TASK) + 1
    task_counts = {max(fewest_tasks, ceil_div(threads * n, items)) for n in (1, 2, 4, 8)}
    row_counts = {fewest_rows * n for n in (1, 2, 3, 4, 6, 8, 16, 32)} | task_counts
    row_counts.add(round_up(fewest_rows, threads))
    grids = [
        Grid(rows, min(column_tiles, max(fewest_columns, ceil_div(tasks, rows))))
        for rows in sorted({min(row_tiles, max(count, fewest_rows)) for count in row_counts})
        for tasks in sorted(task_counts)
    ]
    enough = min(fewest_tasks, max(grid.row_blocks * grid.column_blocks for grid in grids))
    return min((grid for grid in grids if grid.row_blocks * grid.column_blocks >= enough), key=time)
