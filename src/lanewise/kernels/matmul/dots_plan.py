"""Plans a product as dot products, where tiles would waste their lanes or need a transposition."""

from __future__ import annotations

from lanewise.base.integers import ceil_div, round_up
from lanewise.base.sizes import bucket, least
from lanewise.ir.types import I16, stored_type
from lanewise.kernels.gemm import Gemm
from lanewise.kernels.gemm.choice import gemm_for
from lanewise.kernels.gemm.pack import MatrixLayout, Order, is_row_major, transposed
from lanewise.kernels.matmul.dots import Dots
from lanewise.kernels.matmul.micro_kernel import precision_notes
from lanewise.kernels.matmul.product import Product
from lanewise.kernels.operands import Operand, view_arguments
from lanewise.kernels.partition import MOST_WORK_PER_TASK, even_block, useful_threads
from lanewise.kernels.problem import Declined, Plan, Settings, with_tasks
from lanewise.runtime.memory.views import View, aligned_empty
from lanewise.runtime.steps import Step
from lanewise.targets.target import Target

_MOST_FEW_ROWS = 8
_MOST_BLOCK_ROWS = 512
_MOST_COPIED_BYTES = 1 << 20
_ROWS_TO_COPY = 64


def _gemm(many: View, few: View, target: Target) -> Gemm:
    gemm = gemm_for(stored_type(many.dtype), stored_type(few.dtype), target, pairs_rows=False)
    return gemm_for(I16, I16, target) if gemm.flips_left else gemm


def _dense_rows(weights: View) -> View:
    def make() -> View:
        copy = aligned_empty(weights.shape, weights.dtype)
        copy[...] = weights.array()
        return View.stored(copy)

    is_dense = MatrixLayout.of(weights).order is Order.ROWS
    return weights if is_dense else weights.derived("dense rows", make)


def plan_dots(product: Product, settings: Settings) -> Plan | Declined:
    """With constant weights, whether this accepts depends on the weights alone."""
    gemm = _gemm(product.left, product.right, settings.target)
    if product.depth < 2 * gemm.lanes * gemm.factor:
        return Declined("the summed axis is too short for vectors")
    rows, columns = product.left, transposed(product.right)
    if product.columns <= gemm.lanes // 2 and (columns.is_constant or is_row_major(rows)):
        return _plan_with_dense_few(product.transposed(), rows, columns, settings)
    if not columns.is_constant and is_row_major(columns) and product.rows <= _MOST_FEW_ROWS:
        return _plan_with_dense_few(product, columns, rows, settings)
    return Declined("the result is wide enough for tiles")


def _plan_with_dense_few(product: Product, many: View, few: View, settings: Settings) -> Plan:
    """The `few` are read again and again, so a small strided array is copied first."""
    if few.is_constant:
        return _plan(product, many, _dense_rows(few), settings)
    is_small = few.size * few.dtype.itemsize <= _MOST_COPIED_BYTES
    if MatrixLayout.of(few).order is Order.ROWS or not is_small or product.columns < _ROWS_TO_COPY:
        return _plan(product, many, few, settings)
    from lanewise.kernels.map.plan import plan_copy

    dense = View.temporary(few.shape, few.dtype)
    copy, plan = plan_copy(few, dense, settings), _plan(product, many, dense, settings)
    return Plan([*copy.steps, *plan.steps], [*plan.notes, "the narrow operand is copied first"])


def _plan(product: Product, many: View, few: View, settings: Settings) -> Plan:
    """`product` has a row for each of the `few`, and a column for each of the `many`."""
    gemm = _gemm(many, few, settings.target)
    vector = gemm.lanes * gemm.factor
    few_tile = int(even_block(product.rows, 4))
    fitting = (gemm.registers - few_tile) // few_tile
    many_tile = min(8 if fitting >= 8 else min(fitting, 4), bucket(least(product.columns, 8)))
    row_work = (ceil_div(product.depth, vector) + 8) * (product.rows + 1)
    threads = useful_threads(product.items * product.columns * row_work, settings)
    wanted = ceil_div(product.columns, ceil_div(4 * threads, product.items) if threads > 1 else 1)
    most = least(least(wanted, _MOST_BLOCK_ROWS), MOST_WORK_PER_TASK // row_work)
    block_rows = even_block(product.columns, most, many_tile)
    blocks = ceil_div(product.columns, block_rows)
    staging_row = round_up(block_rows, gemm.lanes) * gemm.sum_type.bytes
    along_many, along_few = (Operand.stepped(view).with_zero_fill() for view in (many, few))
    spec = Dots(
        *(gemm, along_many, along_few, many_tile, few_tile),
        ragged=product.depth % vector > 0,
        batch_rank=len(product.batch),
        epilogue=product.post.epilogue(),
    )
    arguments: dict[str, int | View] = {
        **view_arguments("many", many),
        **view_arguments("few", few),
        **product.post.arguments(),
        **{f"batch{axis}": size for axis, size in enumerate(product.batch)},
        "blocks": blocks,
        "block_rows": block_rows,
        "many_rows": product.columns,
        "few_rows": product.rows,
        "depth": product.depth,
        "staging_row": staging_row,
    }
    tasks = product.items * blocks
    threads = least(threads, tasks)
    note = f"{many_tile}x{few_tile} dot products at a time"
    scratch_bytes = round_up(product.rows, few_tile) * staging_row
    step = Step(spec, arguments, tasks, threads, scratch_bytes)
    return Plan([step], [with_tasks(note, step), *precision_notes(product, settings)])
