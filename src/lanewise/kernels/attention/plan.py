"""Plans scaled dot-product attention."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from lanewise.base.integers import ceil_div, round_up
from lanewise.base.sizes import estimate, is_size, least, most
from lanewise.graph.records import Attention
from lanewise.ir.types import F32, stored_type
from lanewise.kernels.attention.cached_plan import plan_cached
from lanewise.kernels.attention.kernel import SLOWDOWN_BY_VECTORS, SPARE_ROWS, AttentionSpec
from lanewise.kernels.attention.merge import VALUES, MergeSpec
from lanewise.kernels.attention.single import KEY_BLOCK, SingleQuerySpec
from lanewise.kernels.boxes import Boxes
from lanewise.kernels.gemm import Gemm
from lanewise.kernels.gemm.choice import gemm_for
from lanewise.kernels.gemm.pack import MatrixLayout, transposed
from lanewise.kernels.map.tasks import box_step, even_boxes, piece_length, split_work
from lanewise.kernels.normalize.weights import WEIGHT_COST
from lanewise.kernels.operands import numbered_arguments, view_arguments
from lanewise.kernels.partition import MOST_WORK_PER_TASK, even_block
from lanewise.kernels.post import Post
from lanewise.kernels.problem import (
    NOT_ROUNDED,
    Declined,
    Implementation,
    Plan,
    Problem,
    with_tasks,
)
from lanewise.runtime.memory.views import CACHE_LINE, Shape, View, collapse
from lanewise.targets.target import Target

_MOST_KEYS = 128  # in a block
_TASK_WORK = 50_000  # a head that takes this long is a task, so that threads end together
_ENOUGH_QUERIES = 256  # of all heads, for any number of threads; fewer share out their keys too
_LEAST_TAIL_GAIN = 1.03  # that repays compiling a tail
_NO_LENGTHS = Declined("it takes no key_lengths")
_Planner = Callable[[Problem[Attention]], Plan | Declined]


def _views(problem: Problem[Attention]) -> tuple[list[View], Post]:
    """q, k, v and the masks, and the Post, with their batch axes merged."""
    q, k, v, _, *masks = problem.inputs
    *batch, queries, _ = problem.operation.shape
    views = [view.broadcast_to((*batch, *view.shape[-2:])) for view in (q, k, v)]
    views += [mask.broadcast_to((*batch, queries, problem.operation.keys)) for mask in masks]
    merged = collapse([*views, *problem.post.views], 0, len(batch))
    return merged[: len(views)], problem.post.with_views(merged[len(views) :])


def _arguments(
    problem: Problem[Attention], views: Sequence[View], post: Post
) -> dict[str, int | View]:
    arguments = post.arguments() | numbered_arguments("in", views)
    return arguments | {"scale": problem.inputs[3], "keys": problem.operation.keys}


def _work_per_vector(attention: Attention) -> int:
    """The instructions for one vector of queries."""
    return (attention.keys + 4) * (attention.depth + attention.shape[-1] + WEIGHT_COST)


def _split(problem: Problem[Attention], lanes: int) -> tuple[int, int]:
    work = math.prod(problem.operation.shape[:-1]) * _work_per_vector(problem.operation) // lanes
    return split_work(work, 0, problem.settings)


def _has_bool_mask(views: Sequence[View]) -> bool:
    return any(mask.dtype.kind == "b" for mask in views[3:])


def _plan_single(problem: Problem[Attention]) -> Plan | Declined:
    attention, element = problem.operation, stored_type(problem.operation.dtype)
    lanes, queries = problem.target.lanes(element.bits), attention.shape[-2]
    if attention.has_lengths:
        return _NO_LENGTHS
    if queries > max(lanes // 2 - 1, 1):
        return Declined(f"{queries} queries fill enough of a vector")
    views, post = _views(problem)
    spec = SingleQuerySpec(
        type=element.with_lanes(lanes),
        layouts=tuple(map(MatrixLayout.of, views)),
        mask_is_bool=_has_bool_mask(views),
        causal=attention.causal,
        clears_nans=attention.clears_nans,
        depth=attention.depth,
        value_depth=attention.shape[-1],
        epilogue=post.epilogue(),
        batch_rank=views[0].ndim - 2,
    )
    rows, arguments = views[0].shape[:-1], _arguments(problem, views, post)
    is_long = attention.keys >= 2 * KEY_BLOCK and not attention.causal  # which hides fitting keys
    if is_long and math.prod(rows) < _ENOUGH_QUERIES:
        return _plan_pieces(problem, spec, rows, arguments)
    threads, tasks = _split(problem, lanes // 2)
    boxes = even_boxes(rows, tasks, threads)
    step = box_step(spec, arguments, boxes, threads, spec.scratch_bytes)
    return Plan([step], [with_tasks("a query at a time", step)])


def _plan_pieces(
    problem: Problem[Attention],
    spec: SingleQuerySpec,
    rows: Shape,
    arguments: dict[str, int | View],
) -> Plan:
    """One step attends to each piece of the keys by itself, and a second joins the pieces."""
    attention, type = problem.operation, spec.type
    length = piece_length(attention.keys, KEY_BLOCK)
    pieces = ceil_div(attention.keys, length)
    columns = VALUES + round_up(spec.value_depth, max(type.lanes, VALUES))
    partials = View.temporary((*rows, pieces, columns), attention.dtype)
    arguments = arguments | view_arguments("partials", partials)
    arguments |= {"piece_length": length, "pieces": pieces, "value_depth": spec.value_depth}

    threads, tasks = _split(problem, type.lanes // 2)
    boxes = even_boxes((*rows, pieces), tasks, threads)
    first = box_step(replace(spec, epilogue=None), arguments, boxes, threads, spec.scratch_bytes)

    assert spec.epilogue is not None
    merge = MergeSpec(type, spec.epilogue, spec.batch_rank, spec.clears_nans)
    threads, tasks = split_work(4 * partials.size // type.lanes, 0, problem.settings)
    second = box_step(merge, arguments, Boxes.cut(rows, tasks), threads, pieces * type.bytes)
    note = f"a query at a time, on {pieces} pieces of {length} keys"
    return Plan([first, second], [with_tasks(note, first)])


def _narrowed(gemm: Gemm, heads: int, queries: int, threads: int) -> tuple[Gemm, bool]:
    """With the panel width that wastes least on empty lanes, idle threads and extra loads, and
    whether a last panel of one vector, as a class token leaves, gets code of its own."""

    filled = estimate(ceil_div(queries, gemm.lanes), 2 * gemm.vectors + 1)

    def time(choice: tuple[int, bool]) -> float:
        vectors, has_tail = choice
        panels, each = ceil_div(filled, vectors), vectors * SLOWDOWN_BY_VECTORS.get(vectors, 1)
        if has_tail:
            each = _LEAST_TAIL_GAIN * ((panels - 1) * each + SLOWDOWN_BY_VECTORS[1]) / panels
        return ceil_div(estimate(heads) * panels, threads) * each

    choices = [(gemm.vectors >> shift, False) for shift in range(gemm.vectors.bit_length())]
    if not is_size(queries) and filled > gemm.vectors and filled % gemm.vectors == 1:
        choices.append((gemm.vectors, True))
    vectors, has_tail = min(choices, key=time)
    return replace(gemm, vectors=vectors), has_tail


def _panel_boxes(
    shape: tuple[int, ...], spec: AttentionSpec, fitting: int, threads: int, tasks: int
) -> Boxes:
    """Whole panels of one head, as many as leave the threads evenly loaded."""
    width = spec.gemm.panel_columns
    heads, panels = math.prod(shape[:-1]), ceil_div(shape[-1], width)
    if heads >= tasks and panels <= fitting:
        return Boxes.cut(shape, tasks, (panels * width,))
    heads, panels, fitting = estimate(heads), estimate(panels), estimate(fitting)

    def time(together: int) -> float:
        rounds = ceil_div(heads * ceil_div(panels, together), threads)
        # Each task copies the keys and values, and the last one may keep the others waiting.
        return (rounds + 0.3 * (threads > 1)) * (together + spec.COPY_COST / width)

    together = min(range(min(fitting, panels), 0, -1), key=time)
    return Boxes(shape, (1,) * (len(shape) - 1) + (together * width,))


def _prefetches(operands: Sequence[View], target: Target) -> bool:
    """Whether q, k and v have dense rows, and lie beyond a core's own caches."""
    if any(view.strides[-1] != view.dtype.itemsize for view in operands):
        return False
    return bool(sum(view.size * view.dtype.itemsize for view in operands) > target.l2_bytes)


def _may_round(problem: Problem[Attention]) -> bool:
    return problem.settings.precision != "highest" and stored_type(problem.operation.dtype) is F32


def _plan_panels(problem: Problem[Attention]) -> Plan | Declined:
    attention, target = problem.operation, problem.target
    if attention.has_lengths:
        return _NO_LENGTHS
    (q, k, v, *masks), post = _views(problem)
    views = [transposed(q), k, v, *map(transposed, masks)]
    element = stored_type(attention.dtype)
    widest = gemm_for(element, element, target)
    threads, tasks = _split(problem, widest.lanes)
    gemm, has_tail = _narrowed(widest, math.prod(q.shape[:-2]), q.shape[-2], threads)
    spec = AttentionSpec(
        gemm=gemm,
        layouts=tuple(map(MatrixLayout.of, views)),
        mask_is_bool=_has_bool_mask(views),
        masks_per_query=tuple(mask.strides[-2] != 0 for mask in masks),
        causal=attention.causal,
        clears_nans=attention.clears_nans,
        depth=attention.depth,
        value_depth=attention.shape[-1],
        epilogue=post.epilogue(),
        batch_rank=q.ndim - 2,
        has_tail=has_tail,
        prefetches=_prefetches((q, k, v), target),
    )
    if _may_round(problem):
        from lanewise.kernels.attention.rounding_plan import with_rounding  # few programs need it

        spec = with_rounding(spec, problem)
    # The block of keys decides the rounding, so nothing that depends on threads may enter it.
    most_keys = min(_MOST_KEYS, target.l1_bytes * 2 // 3 // widest.panel_step)
    most_keys = min(most_keys, target.l2_bytes // 3 // (spec.key_pitch + spec.value_pitch))
    block = even_block(attention.keys, most_keys, spec.KEYS_TOGETHER)
    width = gemm.panel_columns
    fitting = least(spec.MOST_QUERIES // width, target.l2_bytes // 3 // spec.panel_bytes)
    fitting = least(fitting, MOST_WORK_PER_TASK // (gemm.vectors * _work_per_vector(attention)))
    head_work = q.shape[-2] * _work_per_vector(attention) // gemm.lanes
    boxes = _panel_boxes(q.shape[:-1], spec, most(fitting, 1), threads, tasks)
    if head_work >= _TASK_WORK:
        boxes = replace(boxes, box=(1,) * (q.ndim - 2) + boxes.box[-1:])

    rows = most(block, gemm.lanes) + SPARE_ROWS
    parts = {
        "scores": rows * gemm.panel_step,
        "keys": rows * spec.key_pitch,
        "values": rows * spec.value_pitch,
        **spec.further_scratch(rows),
        **{
            f"mask{i}": rows * gemm.panel_step
            for i, each in enumerate(spec.masks_per_query)
            if each
        },
        "panels": boxes.box[-1] // width * spec.panel_bytes,
    }
    arguments, scratch_bytes = _arguments(problem, views, post) | {"key_block": block}, 0
    for name, size in parts.items():
        arguments[f"{name}_offset"] = scratch_bytes
        scratch_bytes += round_up(size, CACHE_LINE)
    step = box_step(spec, arguments, boxes, threads, scratch_bytes)
    note = f"blocks of {block} keys and {boxes.box[-1]} queries, in panels of {width}"
    note += f", and a last panel of {gemm.lanes}" * has_tail
    return Plan([step], [with_tasks(note, step), *[spec.rounding] * _may_round(problem)])


def _in_f32(plan: _Planner) -> _Planner:
    """A planner that makes no use of a lower `precision`, and says so."""

    def planned(problem: Problem[Attention]) -> Plan | Declined:
        found = plan(problem)
        if isinstance(found, Declined) or not _may_round(problem):
            return found
        return replace(found, notes=[*found.notes, NOT_ROUNDED])

    return planned


IMPLEMENTATIONS = (
    Implementation("cached", _in_f32(plan_cached)),
    Implementation("single", _in_f32(_plan_single)),
    Implementation("brgemm", _plan_panels),
)
