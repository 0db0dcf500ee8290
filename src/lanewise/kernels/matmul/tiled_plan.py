"""Plans the tiled matmul: its tile, its cache blocks, what is packed, and its tasks."""

from __future__ import annotations

import math
from dataclasses import replace

from lanewise.base.frozen import dataclass
from lanewise.base.integers import ceil_div, round_up
from lanewise.base.sizes import estimate, least, most
from lanewise.kernels.formulas import formula_cost
from lanewise.kernels.gemm import Gemm
from lanewise.kernels.gemm.formats import WeightFormat
from lanewise.kernels.gemm.pack import MatrixLayout, Order, is_row_major, left_row_bytes, odd_lines
from lanewise.kernels.gemm.weights import packed_weights
from lanewise.kernels.matmul.blocking import Grid, TileCosts, choose_grid
from lanewise.kernels.matmul.micro_kernel import choose_gemm, precision_notes
from lanewise.kernels.matmul.product import Product
from lanewise.kernels.matmul.right_operand import Right, choose_right
from lanewise.kernels.matmul.strip import UNROLL, TileShape
from lanewise.kernels.matmul.tiled import TiledMatmul
from lanewise.kernels.operands import view_arguments
from lanewise.kernels.partition import even_block, share_arguments, times, useful_threads
from lanewise.kernels.problem import Plan, Settings, with_tasks
from lanewise.runtime.memory.views import CACHE_LINE, View
from lanewise.runtime.steps import Step
from lanewise.targets.target import Target

_CHUNK_GROUPS = 1024  # a constant: the order of a sum must not depend on the batch or the threads
_STREAMED_CHUNK = 16  # rows of a large operand that are read in place side by side
_STREAMED_COLUMNS = 2048
_STREAMED_PACKED_COLUMNS = 512
_STREAM_START = 100  # what it costs to begin reading a row from memory, in vector instructions
_READ_COST = 0.2  # of an operand's element, from beyond the core's own caches
_ROW_END = 6  # what a partial load or store costs
# What it costs to cut a row of the result, as a depth of the left operand that costs as much to
# read. Each core prefetches past the cut, and so takes away lines that the other one is writing.
_ROW_EDGE = 128
_FEW_ROW_TILES = 3
_MANY_ROW_TILES = 16  # which hide the fetching of a block, even from memory
_BLOCK_SHARE = 8  # a block takes one part in this many of L2, beside the next one and the rows
_THIN = 32  # groups, up to which writing the result in long runs matters most
_MOST_TASK_ROWS = 1024
_MOST_SCRATCH_PART = 1 << 20


@dataclass(frozen=True)
class _Blocking:
    """The decisions that do not depend on the number of threads."""

    gemm: Gemm
    stored: WeightFormat  # of the right operand, before any copy
    right: Right
    packs_left: bool
    tile: TileShape
    tiles: tuple[int, int]  # down and across
    chunk: int  # elements of the summed axis
    block_columns: int
    epilogue_lanes: int

    @property
    def tile_columns(self) -> int:
        return self.tile.vectors * self.gemm.lanes

    @property
    def groups(self) -> int:
        return self.chunk // self.gemm.factor


def _tiles(product: Product, gemm: Gemm) -> tuple[TileShape, tuple[int, int]]:
    needed = ceil_div(product.columns, gemm.lanes)
    vectors, usual_rows = gemm.vectors, gemm.most_rows(gemm.vectors)
    # A last tile of one vector loads more than it multiplies, so a single tile takes it in.
    if needed == vectors + 1 and product.rows > usual_rows:
        keeps_enough_sums = (
            4 * gemm.most_rows(vectors + 1) * (vectors + 1) >= 3 * usual_rows * vectors
        )
        vectors = vectors + 1 if keeps_enough_sums else vectors
    down = ceil_div(product.rows, gemm.most_rows(int(least(needed, vectors))))
    rows = int(ceil_div(product.rows, down))
    if down == 1:
        vectors *= gemm.most_panels(rows)
    whole, rest = divmod(product.columns, vectors * gemm.lanes)
    tail = int(ceil_div(rest, gemm.lanes))
    # Uneven even where the rows happen to divide, so that all heights share a few kernels.
    shape = TileShape(rows, down > 1, vectors, whole > 0, tail, rest % gemm.lanes > 0)
    return shape, (down, whole + (rest > 0))


def _blocking(product: Product, gemm: Gemm, target: Target) -> _Blocking:
    left = MatrixLayout.of(product.left)
    right, stored = choose_right(product, gemm, target), gemm.weights
    if right.is_copied:
        gemm = gemm.with_decoded_panels()
    elif right is Right.STREAMED:
        gemm = replace(gemm, column_step=MatrixLayout.stepped(product.right).step or 1)
    is_readable = left.type is gemm.left and left.order is Order.ROWS and not gemm.interleaves_rows
    packs_left = not is_readable or product.depth % gemm.factor > 0
    tile, tiles = _tiles(product, gemm)
    tile_columns, groups = tile.vectors * gemm.lanes, ceil_div(product.depth, gemm.factor)
    registers = product.post.epilogue().registers_at_once(ceil_div(product.columns, gemm.lanes))
    if right.is_streamed:
        width = _STREAMED_COLUMNS if right is Right.STREAMED else _STREAMED_PACKED_COLUMNS
        groups, block_columns = _STREAMED_CHUNK, round_up(width, tile_columns)
    else:
        groups = even_block(groups, _CHUNK_GROUPS, UNROLL)
        if gemm.SCALE_BLOCK and product.depth > groups * gemm.factor:
            groups = round_up(groups, gemm.SCALE_BLOCK // gemm.factor)
        room = target.l2_bytes // (2 if groups <= _THIN else _BLOCK_SHARE)
        fitting = room // (groups * tile.vectors * gemm.vector_bytes)
        is_wide = tiles[0] > _FEW_ROW_TILES or product.depth < _CHUNK_GROUPS // 4
        is_wide |= right.is_packed and is_row_major(product.right)  # so that it reads long runs
        finished_together = registers // math.gcd(registers, tile.vectors)
        block_tiles = even_block(tiles[1], least(fitting, 64) if is_wide else 1, finished_together)
        block_columns = block_tiles * tile_columns
    return _Blocking(
        gemm,
        stored,
        right,
        packs_left,
        tile,
        tiles,
        groups * gemm.factor,
        block_columns,
        registers * gemm.lanes,
    )


def _costs(product: Product, blocking: _Blocking, target: Target) -> TileCosts:
    gemm, tile = blocking.gemm, blocking.tile
    groups = estimate(ceil_div(product.depth, gemm.factor))
    vectors = tile.vectors if tile.has_whole else tile.tail_vectors
    per_sum = groups + 2 + formula_cost(product.post.formula)
    left = _READ_COST + 0.3 * blocking.packs_left
    right = _READ_COST + 0.6 * blocking.right.is_copied
    if gemm.SCALE_BLOCK:
        from lanewise.kernels.gemm.precision import product_time  # few programs need it

        per_sum += round(groups * (gemm.factor * product_time(gemm, target) - 1)) + 2
        left += (16 + 4 * gemm.factor) / gemm.lanes  # rounding a group
        right += 0.5 * gemm.factor * blocking.right.is_copied
    left += MatrixLayout.of(product.left).order is not Order.ROWS  # transposing or gathering
    left += 2.5 * gemm.interleaves_rows  # a store for each group
    return TileCosts(
        tile.rows * vectors * per_sum,
        groups * (tile.rows * left + _STREAM_START * blocking.right.is_streamed)
        + tile.rows * _ROW_EDGE * _READ_COST,
        vectors * gemm.lanes * groups * right,
        target.costs.task,
        -tile.tail_vectors % vectors / vectors,
    )


def _grid(product: Product, blocking: _Blocking, settings: Settings) -> tuple[Grid, int]:
    gemm, (down, across) = blocking.gemm, blocking.tiles
    costs = _costs(product, blocking, settings.target)
    row_ends = product.rows * _ROW_END * (blocking.packs_left + blocking.tile.ragged)
    per_column = times(down, costs.tile) + round(costs.column_tile)
    threads = useful_threads(product.items * (across * per_column + row_ends), settings)
    rows = _MOST_TASK_ROWS
    if blocking.packs_left:
        rows = min(rows, _MOST_SCRATCH_PART // left_row_bytes(gemm, estimate(blocking.chunk)))
    if blocking.right is Right.CONSTANT:  # the rows stay in L2, and the weights pass by
        fitting = settings.target.l2_bytes // 2 // left_row_bytes(gemm, estimate(blocking.chunk))
        rows = min(rows, max(fitting, _MANY_ROW_TILES * blocking.tile.rows))
    most_down, most_across = max(1, rows // blocking.tile.rows), across
    if product.depth > blocking.chunk:
        tile_bytes = blocking.tile.rows * blocking.tile_columns * gemm.sum_type.bytes
        most_across = most(1, 2 * _MOST_SCRATCH_PART // (least(down, most_down) * tile_bytes))
    return choose_grid(
        product.items, blocking.tiles, (most_down, most_across), costs, threads
    ), threads


def _prefetchers(product: Product, blocking: _Blocking, target: Target) -> int:
    """The fewest strips that share the fetching of the next block, or 0 if that does not pay.

    Several panels at once are streams that the hardware follows by itself.
    """
    gemm, down = blocking.gemm, blocking.tiles[0]
    if blocking.tile.vectors != gemm.vectors or not blocking.tile.has_whole:
        return 0
    size = blocking.stored.bytes_of(product.depth * product.columns)
    if down <= _FEW_ROW_TILES:
        return 1 if blocking.right is Right.CONSTANT and size > target.l2_bytes else 0
    if size <= target.l2_bytes // _BLOCK_SHARE or blocking.groups <= _THIN:
        return 0
    if product.right.is_constant:
        return _FEW_ROW_TILES + 1
    if blocking.right is not Right.PACKED or MatrixLayout.of(product.right).order is Order.ANY:
        return 0
    return _MANY_ROW_TILES if down >= _MANY_ROW_TILES else _MANY_ROW_TILES // 2


def _task_arguments(product: Product, blocking: _Blocking, grid: Grid) -> dict[str, int]:
    # Neighbouring tasks, which run on one thread, should share the larger operand's block.
    rows_are_major = product.rows * (product.depth + _ROW_EDGE) > product.columns * product.depth
    major, minor = (grid.row_blocks, grid.column_blocks)[:: 1 if rows_are_major else -1]
    arguments = {
        "rows_are_major": int(rows_are_major),
        "major_blocks": major,
        "minor_blocks": minor,
    }
    arguments |= share_arguments("row_tiles", blocking.tiles[0], grid.row_blocks)
    arguments |= share_arguments("column_tiles", blocking.tiles[1], grid.column_blocks)
    if product.batch:
        *outer, items = product.batch
        sizes = [*outer, ceil_div(items, grid.items_per_task)]
        arguments |= {f"batch{axis}": size for axis, size in enumerate(sizes)}
        arguments |= {"items": items, "items_per_task": grid.items_per_task}
    return arguments


def _scratch(spec: TiledMatmul, blocking: _Blocking, grid: Grid) -> tuple[dict[str, int], int]:
    """Where the staged sums and the packed blocks lie, and their total size."""
    gemm, (down, across) = blocking.gemm, blocking.tiles
    task_rows = ceil_div(down, grid.row_blocks) * blocking.tile.rows
    task_columns = ceil_div(across, grid.column_blocks) * blocking.tile_columns
    block_columns = round_up(least(blocking.block_columns, task_columns), gemm.panel_columns)
    rows, columns = (task_rows, task_columns) if spec.chunked else (spec.tile.rows, block_columns)
    staging_row = odd_lines(round_up(columns, blocking.epilogue_lanes) * gemm.sum_type.bytes)
    packed_row = left_row_bytes(gemm, blocking.chunk)
    panel_stride = odd_lines(gemm.panel_bytes(blocking.groups))
    packed_left = 0 if spec.finishes_in_registers else rows * staging_row
    packed_right = packed_left + (task_rows * packed_row if spec.packs_left else 0)
    panels = block_columns // gemm.panel_columns if blocking.right.is_copied else 0
    column_terms = packed_right + panels * panel_stride
    row_terms = column_terms + block_columns * gemm.sum_type.bytes * gemm.caller_compensates
    return {
        "staging_row": staging_row,
        "packed_left": packed_left,
        "packed_row": packed_row,
        "packed_right": packed_right,
        "panel_stride": panel_stride,
        "column_terms": column_terms,
        "row_terms": row_terms,
    }, row_terms + task_rows * gemm.sum_type.bytes * gemm.has_row_compensation


def _packed_weights(weights: View, gemm: Gemm) -> View:
    if not gemm.SCALE_BLOCK:
        return packed_weights(weights, gemm)
    from lanewise.kernels.gemm.scaled_weights import rounded_weights  # few programs need it

    return rounded_weights(weights, gemm)  # type: ignore[arg-type]


def plan_tiled(product: Product, settings: Settings) -> Plan:
    blocking = _blocking(product, choose_gemm(product, settings), settings.target)
    gemm, tile, (down, _) = blocking.gemm, blocking.tile, blocking.tiles
    grid, threads = _grid(product, blocking, settings)
    task_tiles = most(1, down // grid.row_blocks)
    spec = TiledMatmul(
        gemm,
        tile,
        packs_left=MatrixLayout.stepped(product.left) if blocking.packs_left else None,
        packs_right=MatrixLayout.stepped(product.right) if blocking.right.is_packed else None,
        decodes_right=blocking.stored if blocking.right is Right.WIDENED else None,
        right_in_place=blocking.right in (Right.IN_PLACE, Right.STREAMED),
        chunked=product.depth > blocking.chunk,
        whole_rounds=product.depth > 0 and ceil_div(product.depth, gemm.factor) % UNROLL == 0,
        prefetchers=_prefetchers(product, blocking, settings.target),
        batch_rank=len(product.batch),
        epilogue=product.post.epilogue(),
        epilogue_lanes=blocking.epilogue_lanes,
    )
    layout, scratch_bytes = _scratch(spec, blocking, grid)
    right = product.right
    as_stored = replace(gemm, weights=blocking.stored) if spec.decodes_right else gemm
    if right.is_constant:
        right = _packed_weights(right, as_stored)
        name = "stored_stride" if spec.decodes_right else "panel_stride"
        layout[name] = math.prod(right.shape[-3:]) * right.dtype.itemsize
    arguments: dict[str, int | View] = {
        **view_arguments("left", product.left),
        **view_arguments("right", right),
        **product.post.arguments(),
        **layout,
        **_task_arguments(product, blocking, grid),
        "depth": product.depth,
        "columns": product.columns,
        "chunk": blocking.chunk,
        "block_columns": blocking.block_columns,
        "tall_tiles": product.rows - down * (tile.rows - 1),
        "ahead_per_tile": blocking.groups * as_stored.panel_step // task_tiles,
        "ahead_step": ceil_div(CACHE_LINE, task_tiles),
    }
    tasks = grid.row_blocks * grid.column_blocks
    if product.batch:
        tasks *= math.prod(product.batch[:-1]) * ceil_div(product.batch[-1], grid.items_per_task)
    step = Step(spec, arguments, tasks, least(threads, tasks), scratch_bytes)
    blocks = f"blocks of {blocking.block_columns} columns by {blocking.chunk} deep"
    notes = [
        with_tasks(f"{tile.rows}x{blocking.tile_columns} tiles in {blocks}", step),
        f"right operand: {blocking.right.value}; "
        f"left operand: {'packed block by block' if blocking.packs_left else 'read in place'}",
    ]
    return Plan([step], notes + precision_notes(product, settings, gemm))
