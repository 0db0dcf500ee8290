"""Plans code that is right for any lengths, so no axes are merged or turned around."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lanewise.base.frozen import NamedTuple
from lanewise.base.integers import ceil_div, round_up
from lanewise.graph.formula import Formula
from lanewise.graph.records import Ragged, Reduce
from lanewise.graph.rounds import Extent
from lanewise.ir.types import stored_type
from lanewise.kernels.boxes import Boxes
from lanewise.kernels.formulas import formula_cost
from lanewise.kernels.map.kernel import MapSpec
from lanewise.kernels.map.rows import RowSchedule
from lanewise.kernels.map.tasks import box_step, split_work
from lanewise.kernels.map.vectors import access_cost, choose_lanes, choose_vectors, has_long_chains
from lanewise.kernels.operands import Access, Operand, numbered_arguments
from lanewise.kernels.partition import times
from lanewise.kernels.post import Post
from lanewise.kernels.problem import Implementation, Plan, Problem, with_tasks
from lanewise.kernels.ragged.kernel import LoadingSizes
from lanewise.kernels.reduce.folds import Fold
from lanewise.kernels.reduce.kernel import SCRATCH_BYTES, ReduceSpec
from lanewise.runtime.memory.views import CACHE_LINE, Shape, View
from lanewise.runtime.steps import KernelSpec
from lanewise.targets.target import Target

_LONG_ROW = 256


class _RaggedLoops(NamedTuple):
    spec: KernelSpec
    arguments: dict[str, int | View]
    shape: Shape  # in the order of the loops
    divided_axis: int  # among tasks
    cost: float  # of an element, in vector instructions


def _plan(problem: Problem[Ragged]) -> Plan:
    operation, extents = problem.operation.operation, problem.operation.extents
    count = len(problem.inputs) - len(extents)
    if isinstance(operation, Reduce):
        made = _reduction(operation, problem.inputs[:count], problem.post, problem.target)
    else:
        made = _map(problem.post, problem.target)
    spec, arguments, shape, axis, cost = made
    lengths = dict(zip(extents, problem.inputs[count:], strict=True))
    sizes = {f"size{i}": lengths[n] for i, n in enumerate(shape) if type(n) is Extent}
    most = tuple(map(int, shape))
    arguments |= {f"{name}_at": at for name, at in sizes.items()}
    usual = math.prod(
        [int(n.lengths.values.mean()) if type(n) is Extent else int(n) for n in shape]
    )
    threads, tasks = split_work(times(usual, cost), math.prod(most), problem.settings)
    grain = CACHE_LINE if axis == len(most) - 1 else 1
    box = round_up(ceil_div(most[axis], 2 * tasks if threads > 1 else tasks), grain)
    boxes = Boxes(most, (*most[:axis], box, *most[axis + 1 :]))
    step = box_step(
        LoadingSizes(spec, tuple(sizes), axis), arguments, boxes, threads, SCRATCH_BYTES
    )
    return Plan([step], [with_tasks(f"loops of up to {' x '.join(map(str, most))}", step)])


def _map(post: Post, target: Target) -> _RaggedLoops:
    order = _outermost_first(post.outputs[0], range(post.outputs[0].ndim))
    post = post.mapped(lambda view: view.transposed(order))
    lanes = choose_lanes(post.formula, target)
    schedule = RowSchedule(
        lanes, _unroll(post.formula, post.views, target), has_long_chains(post.formula)
    )
    operands, outputs = map(Operand.stepped, post.operands), map(Operand.stepped, post.outputs)
    spec = MapSpec(post.formula, tuple(operands), tuple(outputs), len(order), schedule)
    cost = formula_cost(post.formula) + access_cost(spec.operands + spec.outputs, lanes)
    return _RaggedLoops(spec, post.arguments(), post.outputs[0].shape, 0, cost / lanes)


def _reduction(
    operation: Reduce, given: Sequence[View], post: Post, target: Target
) -> _RaggedLoops:
    full, pre = operation.full_shape, operation.pre
    inputs = [view.broadcast_to(full) for view in given]
    leader = max(inputs, key=lambda view: sum(map(bool, view.strides)))
    others = [axis for axis in range(len(full)) if axis not in operation.axes]
    kept, reduced = _outermost_first(leader, others), _outermost_first(leader, operation.axes)
    keeps_axes = len(operation.shape) == len(full)
    post = post.mapped(lambda v: v.transposed([a if keeps_axes else others.index(a) for a in kept]))
    along_kept = bool(kept) and _outermost_first(leader, kept + reduced)[-1] == kept[-1]
    order = [*kept[:-1], *reduced, kept[-1]] if along_kept else kept + reduced
    inputs = [view.transposed(order) for view in inputs]
    if not kept:
        inputs, post = [v.with_axis(0) for v in inputs], post.mapped(lambda v: v.with_axis(0))
    if not reduced:
        inputs = [view.with_axis(view.ndim - 1) for view in inputs]
    raw = stored_type(operation.dtype)
    spec = ReduceSpec(
        fold=Fold(operation.kind, compensated=operation.kind == "sum" and raw.is_float),
        pre=pre,
        inputs=tuple(map(Operand.stepped, inputs)),
        raw=raw,
        epilogue=post.epilogue(),
        kept=max(len(kept), 1),
        reduced=max(len(reduced), 1),
        along_kept=along_kept,
        lanes=choose_lanes(pre, target),
        unroll=_unroll(pre, inputs, target),
        joins=has_long_chains(pre),
        fills_vector=False,
        in_one_leaf=False,
    )
    arguments = post.arguments() | {"partial_stride": 0}
    arguments |= numbered_arguments("in", inputs)
    axis = inputs[0].ndim - 1 if along_kept and len(kept) == 1 else 0
    cost = formula_cost(pre) + 1 + access_cost(spec.inputs, spec.lanes)
    return _RaggedLoops(spec, arguments, inputs[0].shape, axis, cost / spec.lanes)


def _unroll(formula: Formula, views: Sequence[View], target: Target) -> int:
    """Two choices only, so that loops of different lengths share kernels."""
    is_strided = any(Operand.of(view).access is Access.STRIDED for view in views)
    if is_strided or views[0].shape[-1] < _LONG_ROW:
        return 1
    return max(choose_vectors(formula, _LONG_ROW, target)[1], 1)


def _outermost_first(view: View, axes: Sequence[int]) -> list[int]:
    """Without those of size 1."""
    longer = [axis for axis in axes if view.shape[axis] != 1]
    return sorted(longer, key=lambda axis: (bool(view.strides[axis]), -abs(view.strides[axis])))


IMPLEMENTATIONS = (Implementation("ragged", _plan),)
