"""Plans a reduction. What is added to what depends on shapes and strides, never on threads."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lanewise.base.frozen import dataclass
from lanewise.base.integers import ceil_div
from lanewise.base.sizes import estimate, least
from lanewise.graph.formula import Formula, Term
from lanewise.graph.records import Reduce
from lanewise.ir.types import stored_type
from lanewise.kernels.boxes import Boxes
from lanewise.kernels.formulas import formula_cost
from lanewise.kernels.map.tasks import (
    box_step,
    even_boxes,
    power_of_two_below,
    split_work,
)
from lanewise.kernels.map.vectors import (
    access_cost,
    choose_lanes,
    choose_vectors,
    element_bytes,
    fitted_lanes,
    footprint,
    has_long_chains,
)
from lanewise.kernels.operands import Access, Operand, numbered_arguments
from lanewise.kernels.partition import times
from lanewise.kernels.post import Post
from lanewise.kernels.problem import Implementation, Plan, Problem, Settings, with_tasks
from lanewise.kernels.reduce.folds import LEAF, MOST_LEAVES, Fold
from lanewise.kernels.reduce.kernel import SCRATCH_BYTES, STRIP, ReduceSpec
from lanewise.runtime.memory.views import CACHE_LINE, Shape, View, collapse
from lanewise.runtime.steps import Step

_ENOUGH_PIECES = 256  # for any number of threads
_LEAST_PIECE = 16_384  # elements
_LEAST_ROWS = 8 * LEAF  # of a piece whose partial result is a whole row
_SHORT_ROW_VECTORS = 16  # up to here, folding the last vector is much of a row's work
_WIDENED_VECTORS = 4  # at the least, in a row that is made of several short ones


@dataclass(frozen=True)
class _Arranged:
    """Inputs whose axes are the kept ones, then the reduced ones, each from the outermost in."""

    inputs: Sequence[View]
    post: Post
    leader: View  # the input that takes the most memory
    kept: int


@dataclass(frozen=True)
class _Reduction:
    kind: str
    pre: Formula
    dtype: np.dtype[np.generic]
    settings: Settings
    costed: Formula  # what the vectors are chosen for

    @property
    def of_partials(self) -> _Reduction:
        identity = Formula.identity(self.dtype)
        return replace(self, pre=identity, costed=identity)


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
    costed = _with_literals_for_scalars(pre, inputs)
    reduction = _Reduction(operation.kind, pre, operation.dtype, problem.settings, costed)
    return _plan_widened(reduction, arranged) or _plan(reduction, arranged)


def plan_total(
    partials: View, post: Post, settings: Settings, axes: tuple[int, ...] = (0,), kind: str = "sum"
) -> Plan:
    """Combines the partial results that an earlier step has left along `axes`."""
    shape, dtype = post.outputs[0].shape, partials.dtype
    total = Reduce(shape, dtype, kind, partials.shape, axes, Formula.identity(dtype))
    return plan_reduce(Problem(total, (partials,), post, settings))


def _with_unused_input(formula: Formula, dtype: np.dtype[np.generic]) -> Formula:
    terms = (replace(t, operands=tuple(i + 1 for i in t.operands)) for t in formula.terms)
    return Formula((dtype,), tuple(terms), (formula.outputs[0] + 1,))


def _with_literals_for_scalars(pre: Formula, inputs: Sequence[View]) -> Formula:
    """Only to be costed. The vectors decide the order of a sum, which must be the same for a
    number that is written in the code and for one that is computed from run-time sizes."""
    is_scalar = [not any(view.strides) for view in inputs]
    if pre.lookups or all(is_scalar) or not any(is_scalar):
        return pre
    order = sorted(range(len(inputs)), key=is_scalar.__getitem__)
    numbers = [*map(order.index, range(len(order))), *range(len(order), len(pre.dtypes))]
    arrays, is_fixed = is_scalar.count(False), pre.follow_from(is_scalar)
    terms = [Term("literal", (), pre.inputs[i]) for i in order[arrays:]]
    for number, term in enumerate(pre.terms, len(inputs)):
        moved = replace(term, operands=tuple([numbers[i] for i in term.operands]))
        terms.append(Term("literal", (), term.dtype) if is_fixed[number] else moved)
    dtypes = tuple([pre.inputs[i] for i in order[:arrays]])
    return Formula(dtypes, tuple(terms), tuple([numbers[i] for i in pre.outputs]))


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


def _vector_axis(arranged: _Arranged, lanes: int) -> int:
    """The axis along which vectors move the data fastest: a reduced one, or the last kept.

    It decides the order of the sum, so the costs are exact integers.
    """
    view, itemsize = arranged.leader, arranged.leader.dtype.itemsize

    def row_cost(axis: int) -> int:
        size, stride = view.shape[axis], abs(view.strides[axis])
        fitted = fitted_lanes(lanes, size, itemsize)
        per_vector = fitted * itemsize
        if stride <= 4 * itemsize:
            per_vector = min(max(stride, itemsize), per_vector)
        ends = 2 * least(size % fitted, 1) + (3 if axis >= arranged.kept else 0)
        return ceil_div(size, fitted) * per_vector + ends * itemsize

    best = last = view.ndim - 1
    # Along an outer reduced axis, memory is read once for each element of a row.
    outer = [last - 1] if last > arranged.kept and view.shape[last] <= 4 else []
    for axis in (arranged.kept - 1, *outer):
        if row_cost(axis) * view.shape[best] < row_cost(best) * view.shape[axis]:
            best = axis
    return best


def _plan_widened(reduction: _Reduction, arranged: _Arranged) -> Plan | None:
    """Where many short rows lie end to end, as an image's pixels do, several count as one row.

    The results for each of them are partial ones, and so are the rows that are left over.
    """
    leader, kept = arranged.leader, arranged.kept
    lanes = choose_lanes(reduction.costed, reduction.settings.target)
    columns = leader.shape[kept - 1]
    is_packed = all(v.strides[-1] == v.strides[kept - 1] * columns for v in arranged.inputs)
    if leader.ndim != kept + 1 or not is_packed or not 1 < columns < lanes:
        return None
    columns = int(columns)
    together = _WIDENED_VECTORS * lanes // math.gcd(columns, _WIDENED_VECTORS * lanes)
    whole, left = divmod(leader.shape[-1], together)
    if whole < _LEAST_ROWS:  # the further steps would cost more than they save
        return None
    partials = View.temporary(
        (*leader.shape[: kept - 1], together + left, columns), reduction.dtype
    )
    swapped = [*range(kept - 1), kept, kept - 1]
    steps: list[Step] = []
    for first, count, groups, place in (
        (0, together, whole, 0),
        (whole * together, left, 1, together),
    ):
        if count:
            rows = [v.transposed(swapped).sliced(kept - 1, first, count) for v in arranged.inputs]
            inputs = [
                replace(v, shape=(*v.shape, groups), strides=(*v.strides, v.strides[-2] * count))
                for v in rows
            ]
            post = Post.store(partials.sliced(kept - 1, place, count))
            steps += _plan(reduction, _arrange(inputs, (kept + 1,), post)).steps
    last = _plan(reduction.of_partials, _arrange([partials], (kept - 1,), arranged.post))
    note = f"{leader.shape[-1]} rows of {columns} are reduced {together} at a time"
    return Plan([*steps, *last.steps], [with_tasks(note, steps[0])])


def _cut_reduced(kept: Shape, reduced: Shape, along_kept: bool, round_size: int) -> Boxes:
    """Pieces that are short enough for accuracy, and enough of them for threads."""
    count, grain = math.prod(reduced), LEAF * (1 if along_kept else round_size)
    leaves = math.prod(reduced[:-1]) * ceil_div(reduced[-1], grain)
    if along_kept:
        units = math.prod(kept[:-1]) * ceil_div(kept[-1], STRIP)
        most = least(count * least(kept[-1], STRIP) // _LEAST_PIECE, count // _LEAST_ROWS)
    else:
        units, most = math.prod(kept), count // _LEAST_PIECE
    wanted = power_of_two_below(least((2 * _ENOUGH_PIECES - 1) // units, 3 * most // 2))
    if leaves > wanted * MOST_LEAVES:
        wanted = 2 * power_of_two_below(leaves // MOST_LEAVES)
    return Boxes.cut(reduced, wanted, (grain,))


def _plan(reduction: _Reduction, arranged: _Arranged) -> Plan:
    kind, pre, dtype, settings = reduction.kind, reduction.pre, reduction.dtype, reduction.settings
    target, inputs, rank = settings.target, arranged.inputs, arranged.leader.ndim
    axis = _vector_axis(arranged, choose_lanes(reduction.costed, target))
    along_kept = axis < arranged.kept
    if not along_kept:
        inputs = [view.transposed([*range(axis), *range(axis + 1, rank), axis]) for view in inputs]
    kept, reduced = inputs[0].shape[: arranged.kept], inputs[0].shape[arranged.kept :]
    lanes, unroll = choose_vectors(reduction.costed, arranged.leader.shape[axis], target)
    order = list(range(rank))
    if along_kept:
        order.append(order.pop(len(kept) - 1))
        inputs = [view.transposed(order) for view in inputs]
    operands = tuple(map(Operand.stepped, inputs))
    if any(o.access is Access.STRIDED and not o.step for o in operands):
        unroll = min(unroll, 1)  # each lane has an address of its own, and registers run out
    round_size = lanes * max(unroll, 1)
    pieces = _cut_reduced(kept, reduced, along_kept, round_size)
    raw = stored_type(dtype)
    in_one_leaf = len(reduced) == 1 and reduced[0] <= LEAF * (1 if along_kept else round_size)
    fold = Fold(kind, compensated=kind == "sum" and raw.is_float and not in_one_leaf)

    post, partials = arranged.post, None
    if pieces.tasks > 1:
        partials = View.temporary((pieces.tasks, *kept), dtype)
        post = Post.store(partials.transposed(range(1, partials.ndim)))
    in_squares = (
        not along_kept
        and raw.is_float
        and kind != "sum"  # whose steps are cheaper than the trip through scratch
        and lanes <= target.lanes(max(raw.bits, 32))
        and math.prod(reduced) <= _SHORT_ROW_VECTORS * lanes
        and kept[-1] >= 8 * lanes
    )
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
        joins=has_long_chains(reduction.costed),
        fills_vector=inputs[0].shape[-1] >= lanes,
        in_one_leaf=along_kept and in_one_leaf,
        in_squares=in_squares,
    )
    width = target.vector_bytes // element_bytes(pre)[1]
    work = times(
        arranged.leader.size, (formula_cost(pre) + 1 + access_cost(operands, width)) / width
    )
    work += times(math.prod(kept), (1 + formula_cost(post.formula)) / width + 8 * (not along_kept))
    threads, tasks = split_work(work, sum(map(footprint, inputs)), settings)
    grain = max(round_size, CACHE_LINE) if along_kept else lanes if in_squares else 1
    count = estimate(pieces.tasks)
    sharers = threads // math.gcd(threads, count)  # the threads that one piece should fill
    results = even_boxes(kept, ceil_div(tasks, count), sharers, (grain,))
    box = results.box + pieces.box
    boxes = Boxes(inputs[0].shape, tuple(box[axis] for axis in order))

    arguments = post.arguments()
    arguments["partial_stride"] = partials.strides[0] if partials else 0
    arguments |= numbered_arguments("in", inputs)
    step = box_step(spec, arguments, boxes, threads, SCRATCH_BYTES)
    note = with_tasks(
        f"{math.prod(kept)} results of {math.prod(reduced)} elements in {pieces.tasks} pieces, "
        f"{lanes} lanes along a {'kept' if along_kept else 'reduced'} axis",
        step,
    )
    if partials is None:
        return Plan([step], [note])
    last = _plan(reduction.of_partials, _arrange([partials], (0,), arranged.post))
    return Plan([step, *last.steps], [note])


IMPLEMENTATIONS = (Implementation("reduce", plan_reduce),)
