"""Plans a product with block-quantised weights. No choice here changes a bit of the result."""

from __future__ import annotations

import numpy as np

from lanewise.base.integers import ceil_div, round_up
from lanewise.base.sizes import estimate, least, most
from lanewise.graph.blocks import CHUNK, PANEL, BlockMatmul
from lanewise.ir.types import F32
from lanewise.kernels.gemm.blocks import block_gemm_for
from lanewise.kernels.matmul.blocks import MOST_STAGED_COLUMNS, STAGING_ROW, BlockProduct, PackSlots
from lanewise.kernels.operands import Operand, view_arguments
from lanewise.kernels.partition import MOST_WORK_PER_TASK, share_arguments, useful_threads
from lanewise.kernels.problem import Implementation, Plan, Problem, Settings, with_tasks
from lanewise.runtime.memory.views import CACHE_LINE, View
from lanewise.runtime.steps import Step

_TASKS_PER_THREAD = 4
_STREAMED_BYTES = 1 << 19  # by a task of one row, which has to pack that and start its streams
_SLOT_WORK = 40


def _plan(problem: Problem[BlockMatmul]) -> Plan:
    operation, (left, weights), post = problem.operation, problem.inputs, problem.post
    rows, columns = operation.shape
    gemm = block_gemm_for(operation.format, operation.rounds_left, rows == 1, problem.target)
    chunks, panels, panel_bytes = ceil_div(operation.depth, CHUNK), *_panels(weights)
    tile_bytes = round_up(chunks * gemm.rows * gemm.slot_bytes, CACHE_LINE)
    epilogue = post.epilogue()
    lanes = gemm.lanes * epilogue.registers_at_once(ceil_div(columns, gemm.lanes))
    arguments: dict[str, int | View] = {
        **view_arguments("left", left),
        **post.arguments(),
        "weights": weights,
        "panel_bytes": panel_bytes,
        "rows": rows,
        "columns": columns,
        "depth": operation.depth,
        "chunks": chunks,
        "tile_bytes": tile_bytes,
    }
    packer = PackSlots(gemm, Operand.of(left).with_zero_fill(), left.shape[1] % CHUNK > 0)
    down = ceil_div(rows, gemm.rows)
    panel_work = chunks * (gemm.rows + 2) * PANEL // gemm.lanes * (CHUNK // gemm.inner.factor + 3)
    threads = useful_threads(down * panels * panel_work, problem.settings)
    ahead = problem.target.costs.bytes_ahead // gemm.panels
    if gemm.rows == 1:
        tasks = min(panels, threads * ceil_div(panels * panel_bytes, threads * _STREAMED_BYTES))
        staging = round_up(ceil_div(panels, tasks), gemm.panels) * PANEL * F32.bytes
        staging = round_up(staging, lanes * F32.bytes)
        arguments |= {
            "unit": 1,
            "staging_bytes": staging,
            **share_arguments("units", panels, tasks),
        }
        spec = BlockProduct(gemm, packer, epilogue, lanes, ahead)
        steps = [Step(spec, arguments, tasks, min(threads, tasks), staging + tile_bytes)]
    else:
        arguments["slots"] = View.temporary((down, tile_bytes), np.dtype(np.uint8))
        across, wanted = ceil_div(panels, gemm.panels), _TASKS_PER_THREAD * threads * (threads > 1)
        fitting = min(MOST_STAGED_COLUMNS // PANEL, problem.target.l2_bytes // 3 // panel_bytes)
        column_blocks = max(ceil_div(across, max(1, fitting // gemm.panels)), wanted)
        column_blocks = min(round_up(column_blocks, threads), across)
        tile_work = ceil_div(panels, column_blocks) * panel_work
        row_blocks = ceil_div(down, max(1, MOST_WORK_PER_TASK // tile_work))
        row_blocks = least(most(row_blocks, ceil_div(wanted, column_blocks)), down)
        grid = {"unit": gemm.panels, "row_blocks": row_blocks}
        grid |= share_arguments("units", across, column_blocks)
        grid |= share_arguments("row_tiles", down, row_blocks)
        spec, tasks = BlockProduct(gemm, None, epilogue, lanes, ahead), column_blocks * row_blocks
        steps = [
            _packing_step(packer, arguments, down, chunks, problem.settings),
            Step(spec, arguments | grid, tasks, least(threads, tasks), gemm.rows * STAGING_ROW),
        ]
    format = operation.format
    notes = [
        with_tasks(f"{gemm.rows}x{gemm.panels * PANEL} tiles", steps[-1]),
        f"weights: {format.bits} bits in blocks of {format.block}; "
        f"activations: {f'8 bits in blocks of {CHUNK}' if gemm.rounds_left else 'f32'}",
    ]
    return Plan(steps, notes)


def _panels(weights: View) -> tuple[int, int]:
    """Their number, and the bytes of each."""
    count, records, record_bytes = weights.shape
    return int(count), int(records * record_bytes)


def _packing_step(
    packer: PackSlots, arguments: dict[str, int | View], down: int, chunks: int, settings: Settings
) -> Step:
    tile_work = packer.gemm.rows * chunks * _SLOT_WORK
    threads = useful_threads(down * tile_work, settings)
    tasks = ceil_div(down, max(1, MOST_WORK_PER_TASK // estimate(tile_work)))
    tasks = least(most(tasks, 2 * threads), down)
    return Step(
        packer, arguments | share_arguments("row_tiles", down, tasks), tasks, least(threads, tasks)
    )


IMPLEMENTATIONS = (Implementation("blocks", _plan),)
