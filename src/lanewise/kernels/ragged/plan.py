"""Plans one task, with code that is right for any lengths. No axes are merged or turned around."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.graph.records import Ragged, Reduce
from lanewise.graph.rounds import Extent
from lanewise.ir.types import stored_type
from lanewise.kernels.boxes import Boxes
from lanewise.kernels.map.kernel import MapSpec
from lanewise.kernels.map.rows import RowSchedule
from lanewise.kernels.map.vectors import choose_lanes, has_long_chains
from lanewise.kernels.operands import Operand, view_arguments
from lanewise.kernels.post import Post
from lanewise.kernels.problem import Implementation, Plan, Problem
from lanewise.kernels.ragged.kernel import LoadingSizes
from lanewise.kernels.reduce.folds import Fold
from lanewise.kernels.reduce.kernel import SCRATCH_BYTES, ReduceSpec
from lanewise.runtime.memory.views import Shape, View
from lanewise.runtime.steps import KernelSpec, Step
from lanewise.targets.target import Target


def _plan(problem: Problem[Ragged]) -> Plan:
    operation, extents = problem.operation.operation, problem.operation.extents
    count = len(problem.inputs) - len(extents)
    if isinstance(operation, Reduce):
        made = _reduction(operation, problem.inputs[:count], problem.post, problem.target)
    else:
        made = _map(problem.post, problem.target)
    spec, arguments, shape = made
    lengths = dict(zip(extents, problem.inputs[count:], strict=True))
    sizes = {f"size{axis}": lengths[n] for axis, n in enumerate(shape) if type(n) is Extent}
    most = tuple(map(int, shape))
    arguments |= Boxes(most, most).arguments() | {f"{n}_at": at for n, at in sizes.items()}
    step = Step(LoadingSizes(spec, tuple(sizes)), arguments, 1, 1, SCRATCH_BYTES)
    return Plan([step], [f"loops of up to {' x '.join(map(str, most))}; 1 task"])


def _map(post: Post, target: Target) -> tuple[KernelSpec, dict[str, int | View], Shape]:
    order = _outermost_first(post.outputs[0], range(post.outputs[0].ndim))
    post = post.mapped(lambda view: view.transposed(order))
    lanes = choose_lanes(post.formula, target)
    schedule = RowSchedule(lanes, 1, has_long_chains(post.formula))
    operands, outputs = map(Operand.stepped, post.operands), map(Operand.stepped, post.outputs)
    spec = MapSpec(post.formula, tuple(operands), tuple(outputs), len(order), schedule)
    return spec, post.arguments(), post.outputs[0].shape


def _reduction(
    operation: Reduce, given: Sequence[View], post: Post, target: Target
) -> tuple[KernelSpec, dict[str, int | View], Shape]:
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
        unroll=1,
        joins=has_long_chains(pre),
        fills_vector=False,
        in_one_leaf=False,
    )
    arguments = post.arguments() | {"partial_stride": 0}
    for position, view in enumerate(inputs):
        arguments |= view_arguments(f"in{position}", view)
    return spec, arguments, inputs[0].shape


def _outermost_first(view: View, axes: Sequence[int]) -> list[int]:
    """Without those of size 1."""
    longer = [axis for axis in axes if view.shape[axis] != 1]
    return sorted(longer, key=lambda axis: (bool(view.strides[axis]), -abs(view.strides[axis])))


IMPLEMENTATIONS = (Implementation("ragged", _plan),)
