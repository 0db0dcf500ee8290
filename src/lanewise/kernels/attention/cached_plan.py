"""Plans attention with `key_lengths`. No choice here changes a bit of the result."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from lanewise.base.integers import ceil_div, round_up
from lanewise.base.sizes import estimate, least, most
from lanewise.graph.records import Attention
from lanewise.ir.types import stored_type
from lanewise.kernels.attention.cached import PIECE, CachedSpec, JoinSpec
from lanewise.kernels.boxes import Boxes
from lanewise.kernels.gemm.choice import gemm_for
from lanewise.kernels.gemm.pack import MatrixLayout
from lanewise.kernels.map.tasks import box_step, split_work
from lanewise.kernels.normalize.weights import WEIGHT_COST
from lanewise.kernels.operands import numbered_arguments, view_arguments
from lanewise.kernels.partition import MOST_WORK_PER_TASK
from lanewise.kernels.post import Post
from lanewise.kernels.problem import Declined, Plan, Problem, with_tasks
from lanewise.runtime.memory.views import View, collapse

_FEW_ROWS = 16  # up to which threads divide the keys, and not the rows
_MOST_ROWS = 192  # that share one transposed copy of a piece
_TRANSPOSING = 2  # the cost of that copy, in rows


def plan_cached(problem: Problem[Attention]) -> Plan | Declined:
    attention, target = problem.operation, problem.target
    if not attention.has_lengths:
        return Declined("there are no key_lengths")
    views, post = _views(problem)
    *batch, heads, queries, _ = views[0].shape
    element = stored_type(attention.dtype)
    gemm, rows = gemm_for(element, element, target), heads * queries
    vectors, tallest = gemm.vectors, gemm.most_rows(gemm.vectors)
    is_few = rows <= _FEW_ROWS
    if queries == 1 and is_few:
        tallest = ceil_div(int(rows), ceil_div(int(rows), tallest))
        if tallest * vectors < 8 and 2 * vectors * gemm.lanes <= PIECE:
            vectors *= 2  # for enough independent sums
    spec = CachedSpec(
        type=element.with_lanes(gemm.lanes),
        layouts=tuple(map(MatrixLayout.of, views)),
        mask_is_bool=any(mask.dtype.kind == "b" for mask in views[4:]),
        causal=attention.causal,
        depth=int(attention.depth),
        value_depth=int(attention.shape[-1]),
        tile_rows=tallest,
        tile_vectors=vectors,
        copies_values=not (queries == 1 and is_few),
        epilogue=post.epilogue(),
        batch_rank=len(batch),
    )
    arguments = post.arguments() | numbered_arguments("in", views)
    arguments |= {"scale": problem.inputs[3], "keys": attention.keys}
    arguments |= {"heads": heads, "queries": queries}

    # How full the cache is, is not known here.
    row_work = (attention.keys + 4) * (spec.depth + spec.value_depth + WEIGHT_COST) // gemm.lanes
    groups = math.prod(batch)
    threads, tasks = split_work(groups * (rows + _TRANSPOSING) * row_work, 0, problem.settings)
    if is_few and groups < tasks and attention.keys > PIECE:
        return _plan_pieces(problem, spec, views[0].shape[:-1], arguments, threads, tasks)
    fitting = most(least(_MOST_ROWS, MOST_WORK_PER_TASK // most(row_work, 1)), 1)
    some_heads = least(heads, fitting)
    parts = most(ceil_div(queries, fitting // some_heads), ceil_div(tasks, groups))
    some_queries = round_up(ceil_div(queries, parts), 2)
    box = (*Boxes.cut(batch, tasks).box, some_heads, some_queries)
    boxes = Boxes(views[0].shape[:-1], box)
    step = box_step(spec, arguments, boxes, threads, spec.scratch_bytes(some_heads * some_queries))
    note = f"pieces of {PIECE} keys for {some_queries} queries of {some_heads} heads"
    return Plan([step], [with_tasks(note, step)])


def _views(problem: Problem[Attention]) -> tuple[list[View], Post]:
    """q, k, v, the lengths and the mask. Their last batch axis has heads that share their keys."""
    q, k, v, _, *masks, lengths = problem.inputs
    *batch, queries, _ = problem.operation.shape
    views = [view.broadcast_to((*batch, *view.shape[-2:])) for view in (q, k, v, lengths)]
    views += [mask.broadcast_to((*batch, queries, problem.operation.keys)) for mask in masks]
    merged = collapse([*views, *problem.post.views], 0, len(batch))
    if merged[0].ndim == 2 or any(view.strides[-3] != 0 for view in merged[1:4]):
        merged = [view.with_axis(view.ndim - 2) for view in merged]
    return merged[: len(views)], problem.post.with_views(merged[len(views) :])


def _plan_pieces(
    problem: Problem[Attention],
    spec: CachedSpec,
    shape: tuple[int, ...],
    arguments: dict[str, int | View],
    threads: int,
    tasks: int,
) -> Plan:
    """One step shares out the pieces that the lengths fill, and a second joins them."""
    *batch, heads, queries = shape
    pieces, rows = ceil_div(problem.operation.keys, PIECE), heads * queries
    piece_stride = round_up(rows, spec.tile_rows) * spec.partial_bytes
    partials = View.temporary((*batch, pieces * piece_stride), np.dtype(np.uint8))
    wanted = threads * ceil_div(tasks, threads * estimate(math.prod(batch)))
    shares = least(wanted, pieces)
    arguments = arguments | view_arguments("partials", partials)
    arguments |= {"piece_stride": piece_stride, "shares": shares}

    assert spec.epilogue is not None
    join = JoinSpec(replace(spec, epilogue=None), spec.epilogue)
    boxes = Boxes((*batch, shares), (1,) * (len(batch) + 1))
    first = box_step(join.pieces, arguments, boxes, threads, spec.scratch_bytes(rows))
    threads, tasks = split_work(partials.size // spec.type.bytes, 0, problem.settings)
    second = box_step(join, arguments, Boxes.cut(shape, tasks), threads, spec.partial_bytes)
    note = f"pieces of {PIECE} keys for {rows} rows, in {shares} shares"
    return Plan([first, second], [with_tasks(note, first)])
