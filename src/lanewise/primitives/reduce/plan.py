"""Plans a reduction. What is added to what depends on shapes and strides, never on threads."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lanewise.base.frozen import dataclass
from lanewise.ir.types import stored_type
from lanewise.kernels.boxes import Boxes
from lanewise.kernels.formula import Formula
from lanewise.kernels.map_access import operand_of
from lanewise.kernels.operands import view_arguments
from lanewise.kernels.reduce.folds import LEAF, MOST_LEAVES, Fold
from lanewise.kernels.reduce.kernel import SCRATCH_BYTES, STRIP, ReduceSpec
from lanewise.primitives.map_schedule import (
    access_cost,
    choose_lanes,
    choose_vectors,
    element_bytes,
    footprint,
    has_long_chains,
    split_work,
)
from lanewise.primitives.operation import Plan, Problem, Settings
from lanewise.primitives.partition import ceil_div
from lanewise.primitives.post import Post
from lanewise.primitives.reduce.operation import Reduce
from lanewise.runtime.steps import Step
from lanewise.runtime.views import CACHE_LINE, Shape, View, collapse

_ENOUGH_PIECES = 256  # for any number of threads
_LEAST_PIECE = 16_384  # elements
_LEAST_ROWS = 8 * LEAF  # of a piece whose partial result is a whole row


@dataclass(frozen=True)
class _Arranged:
    """Inputs whose axes are the kept ones, then the reduced ones, each from the outermost in."""

    inputs: Sequence[View]
    post: Post
    leader: View  # the input that takes the most memory
    kept: int


def plan_reduce(problem: Problem[Reduce]) -> Plan:
    operation = problem.operation
    full, pre = operation.full_shape, operation.pre
    inputs = [view.broadcast_to(full) for view in problem.inputs]
    if 0 in full or not inputs:
        if 0 in full:  # the sum of nothing is the sum of one zero
            full, pre = tuple(max(size, 1) for size in full), Formula.identity(operation.dtype)
        else:
            pre = _with_unused_input(pre, operation.dtype)
        inputs = [View.stored(np.zeros((), operation.dtype)).broadcast_to(full)]
    post = problem.post
    if len(operation.shape) == len(full):
        kept = [axis for axis in range(len(full)) if axis not in operation.axes]
        post = post.mapped(lambda view: view.transposed(kept))
    arranged = _arrange(inputs, operation.axes, post)
    return _plan(operation.kind, pre, operation.dtype, arranged, problem.settings)


def _with_unused_input(formula: Formula, dtype: np.dtype[np.generic]) -> Formula:
    terms = (replace(t, operands=tuple(i + 1 for i in t.operands)) for t in formula.terms)
    return Formula((dtype,), tuple(terms), (formula.outputs[0] + 1,))


def _arrange(inputs: Sequence[View], axes: Sequence[int], post: Post) -> _Arranged:
    lead = max(range(len(inputs)), key=lambda position: footprint(inputs[position]))
    for axis in axes:
        size = inputs[lead].shape[axis]
        if inputs[lead].strides[axis] < 0:
            inputs = [view.sliced(axis, size - 1, size, -1) for view in inputs]

    def outermost_first(axis: int) -> float:
        return -(abs(inputs[lead].strides[axis]) or math.inf)

    kept = [axis for axis in range(inputs[0].ndim) if axis not in axes]
    order = sorted(kept, key=outermost_first)
    reduced = sorted(axes, key=outermost_first)
    post = post.mapped(lambda view: view.transposed([kept.index(axis) for axis in order]))
    inputs = collapse([view.transposed(order + reduced) for view in inputs], len(kept))
    if inputs[0].ndim == len(kept):
        inputs = [view.with_axis(len(kept)) for view in inputs]
    views = collapse([*inputs, *post.views], 0, len(kept))
    if views[-1].ndim == 0:
        views = [view.with_axis(0) for view in views]
    post = post.with_views(views[len(inputs) :])
    return _Arranged(views[: len(inputs)], post, views[lead], views[-1].ndim)


def _runs_along_kept(arranged: _Arranged, lanes: int) -> bool:
    """Whether vectors along the last kept axis move the data faster."""
    view = arranged.leader

    def cost(axis: int) -> float:
        size, step = view.shape[axis], abs(view.strides[axis]) / view.dtype.itemsize
        per_vector = min(max(step, 1), lanes) if step <= 4 else lanes
        is_ragged = size % lanes != 0
        ends = 2 * is_ragged + (3 if axis == -1 else 0)
        return (ceil_div(size, lanes) * per_vector + ends) / size

    return cost(arranged.kept - 1) < cost(-1)


def _cut_reduced(kept: Shape, reduced: Shape, along_kept: bool, round_size: int) -> Boxes:
    """Pieces that are short enough for accuracy, and enough of them for threads."""
    count, grain = math.prod(reduced), LEAF * (1 if along_kept else round_size)
    leaves = math.prod(reduced[:-1]) * ceil_div(reduced[-1], grain)
    if along_kept:
        units = math.prod(kept[:-1]) * ceil_div(kept[-1], STRIP)
        most = min(count * min(kept[-1], STRIP) // _LEAST_PIECE, count // _LEAST_ROWS)
    else:
        units, most = math.prod(kept), count // _LEAST_PIECE
    wanted = max(min(_ENOUGH_PIECES // units, most), ceil_div(leaves, MOST_LEAVES))
    return Boxes.cut(reduced, wanted, (grain,))


def _plan(
    kind: str, pre: Formula, dtype: np.dtype[np.generic], arranged: _Arranged, settings: Settings
) -> Plan:
    target, inputs, rank = settings.target, arranged.inputs, arranged.leader.ndim
    kept, reduced = arranged.leader.shape[: arranged.kept], arranged.leader.shape[arranged.kept :]
    along_kept = _runs_along_kept(arranged, choose_lanes(pre, target))
    lanes, unroll = choose_vectors(pre, kept[-1] if along_kept else reduced[-1], target)
    order = list(range(rank))
    if along_kept:
        order.append(order.pop(len(kept) - 1))
        inputs = [view.transposed(order) for view in inputs]
    round_size = lanes * max(unroll, 1)
    pieces = _cut_reduced(kept, reduced, along_kept, round_size)
    raw = stored_type(dtype)
    in_one_leaf = len(reduced) == 1 and reduced[0] <= LEAF * (1 if along_kept else round_size)
    fold = Fold(kind, compensated=kind == "sum" and raw.is_float and not in_one_leaf)

    post, partials = arranged.post, None
    if pieces.tasks > 1:
        partials = View.temporary((pieces.tasks, *kept), dtype)
        post = Post.store(partials.transposed(range(1, partials.ndim)))
    operands = tuple(map(operand_of, inputs))
    spec = ReduceSpec(
        fold=fold,
        pre=pre,
        inputs=operands,
        raw=raw,
        epilogue=post.epilogue(),
        kept=len(kept),
        reduced=len(reduced),
        along_kept=along_kept,
        lanes=lanes,
        unroll=unroll,
        joins=has_long_chains(pre),
        fills_vector=inputs[0].shape[-1] >= lanes,
    )
    width = target.vector_bytes // element_bytes(pre)[1]
    work = arranged.leader.size / width * (pre.cost + 1 + access_cost(operands, width))
    work += math.prod(kept) * ((1 + post.formula.cost) / width + 8 * (not along_kept))
    threads, tasks = split_work(work, sum(map(footprint, inputs)), settings)
    grain = max(round_size, CACHE_LINE) if along_kept else 1
    results = Boxes.cut(kept, ceil_div(tasks, pieces.tasks), (grain,))
    box = results.box + pieces.box
    boxes = Boxes(inputs[0].shape, tuple(box[axis] for axis in order))

    arguments = post.arguments() | boxes.arguments()
    arguments["partial_stride"] = partials.strides[0] if partials else 0
    for position, view in enumerate(inputs):
        arguments |= view_arguments(f"in{position}", view)
    step = Step(spec, arguments, boxes.tasks, min(threads, boxes.tasks), SCRATCH_BYTES)
    note = (
        f"{math.prod(kept)} results of {math.prod(reduced)} elements in {pieces.tasks} pieces, "
        f"{lanes} lanes along a {'kept' if along_kept else 'reduced'} axis; "
        f"{step.tasks} tasks on {step.threads} threads"
    )
    if partials is None:
        return Plan([step], [note])
    rest = _arrange([partials], (0,), arranged.post)
    last = _plan(kind, Formula.identity(dtype), dtype, rest, settings)
    return Plan([step, *last.steps], [note])
