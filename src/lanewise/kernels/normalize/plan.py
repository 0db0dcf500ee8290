"""Plans softmax, the norms and their gradients, along one axis."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from lanewise.base.integers import ceil_div, round_up
from lanewise.graph.nodes import DType
from lanewise.graph.records import Normalize
from lanewise.ir.types import Type, stored_type
from lanewise.kernels.formulas import formula_cost
from lanewise.kernels.map.layout import is_packed
from lanewise.kernels.map.plan import plan_copy, plan_map
from lanewise.kernels.map.tasks import box_step, even_boxes, piece_length, split_work
from lanewise.kernels.map.vectors import access_cost, footprint, row_schedule
from lanewise.kernels.normalize.kernel import NormalizeSpec
from lanewise.kernels.normalize.lines import PARTIALS, LineForm
from lanewise.kernels.normalize.passes import count_passes
from lanewise.kernels.normalize.weights import WEIGHT_COST
from lanewise.kernels.operands import Access, Operand, view_arguments
from lanewise.kernels.partition import times
from lanewise.kernels.post import Post
from lanewise.kernels.problem import Implementation, Plan, Problem, with_tasks
from lanewise.kernels.reduce.folds import LEAF
from lanewise.kernels.table import LONGEST_SIDE_BY_SIDE
from lanewise.runtime.memory.views import CACHE_LINE, View, collapse, memory_order
from lanewise.runtime.steps import Step

_TOGETHER, _LONGEST_TOGETHER = 4, 512
_LONGEST_PREFETCHED = 8192
_LEAST_IN_PIECES, _LEAST_PIECE = 1 << 14, 1 << 11
_SLOWDOWN_OF_SHARING = 1.5  # for the waits between the passes


def _is_crossed(x: View) -> bool:
    """Whether neighbouring lines, along the last axis, lie closer than the elements of one."""
    return 0 < abs(x.strides[-2]) < abs(x.strides[-1]) and x.shape[-2] >= 4


def _is_short(lines: int, size: int, lanes: int) -> bool:
    """Whether gathering the lines side by side costs less than folding the lanes of each."""
    return size <= 12 or (size < 4 * min(lanes, 8) and lines >= 4 * lanes)


class Lines:
    """A problem with its axes in the kernel's order, and all that does not depend on its tasks."""

    def __init__(self, problem: Problem[Normalize], only_along: bool = False) -> None:
        """With `only_along`, vectors run along whole lines, whatever their length and strides."""
        operation, target, self.settings = problem.operation, problem.target, problem.settings
        element, inputs = stored_type(operation.dtype), list(problem.inputs)
        size, lanes = operation.shape[operation.axis], target.lanes(element.bits)
        has_epsilon = "norm" in operation.name and len(inputs) < 5
        self.arguments: dict[str, int | View] = {"epsilon": inputs.pop()} if has_epsilon else {}
        views = [view.broadcast_to(operation.shape) for view in (*inputs, *problem.post.views)]
        leader = int(len(inputs) > 1)  # a gradient may be broadcast
        views = _with_lines_last(views, leader, operation.axis)
        x, self.count = views[leader], views[leader].size // size
        is_near = _is_crossed(x) and size <= LONGEST_SIDE_BY_SIDE
        is_short = x.shape[-2] != 1 and _is_short(x.shape[-2], size, lanes)
        side_by_side = not only_along and (is_near or is_short)
        if side_by_side:
            views = [v.transposed([*range(x.ndim - 2), x.ndim - 1, x.ndim - 2]) for v in views]
        self.sources, self.post = (
            views[: len(inputs)],
            problem.post.with_views(views[len(inputs) :]),
        )
        self.shape, self.traffic = views[0].shape, (len(inputs) + 1) * footprint(x)
        self.copies: list[Step] = []
        if len(inputs) > 1 and not (side_by_side and not is_near):
            self.sources = list(map(self._gathered, self.sources))
        self.passes = count_passes(operation.name, len(inputs))
        sources, epilogue = tuple(map(Operand.stepped, self.sources)), self.post.epilogue()
        cost = 8 * len(inputs) + WEIGHT_COST * ("softmax" in operation.name)
        cost += formula_cost(self.post.formula)
        cost += access_cost([*sources, *epilogue.operands, *epilogue.outputs], lanes)
        self.work = times(x.size, cost / lanes) + (0 if side_by_side else self.count * 40)
        if side_by_side:
            lanes *= 2 if self.shape[-1] > lanes else 1
            form = LineForm(element.with_lanes(lanes), compensated=size > 2 * LEAF)
            self.grains, self.scratch_bytes = (size, lanes), size * lanes * element.bytes
        else:
            form = self._form_along(
                element.with_lanes(lanes), size, 1 + operation.name.endswith("softmax")
            )
            pitch = self.arguments["kept_pitch"] = round_up(size, lanes) * element.bytes
            self.grains = (form.together, size)
            self.scratch_bytes = PARTIALS * element.bytes + form.together * pitch
        in_pieces = not (side_by_side or only_along) and size >= _LEAST_IN_PIECES
        self.spec = NormalizeSpec(
            operation.name, sources, form, epilogue, x.ndim, side_by_side, in_pieces
        )
        self.arguments |= self.post.arguments()
        for position, view in enumerate(self.sources):
            self.arguments |= view_arguments(f"in{position}", view)

    def _gathered(self, view: View) -> View:
        """Several sources are read again in each pass, so strided ones are copied first."""
        if Operand.of(view).access is not Access.STRIDED:
            return view
        copy = View.temporary(view.shape, view.dtype)
        self.copies += plan_copy(view, copy, self.settings).steps
        return copy

    def _form_along(self, type: Type, size: int, prefetch_pass: int) -> LineForm:
        """It does not depend on the number of lines, and so nor do a line's bits."""
        target = self.settings.target
        views = (*self.sources, *self.post.views)
        is_dense = all(Operand.of(view).access is not Access.STRIDED for view in views)
        together = _TOGETHER if type.lanes <= size <= _LONGEST_TOGETHER and is_dense else 1
        unroll = 4 if together == 1 and size >= 4 * type.lanes else 1
        asked = self.sources if together == 1 else views
        return LineForm(
            type,
            compensated=size > 2 * LEAF * type.lanes * unroll,
            unroll=unroll,
            together=together,
            schedule=row_schedule(self.post, size, target) if together == 1 else None,
            varies=tuple([view.strides[-2] != 0 for view in (*self.sources, *self.post.operands)]),
            prefetched=tuple(map(is_packed, asked)) if size <= _LONGEST_PREFETCHED else (),
            prefetch_pass=prefetch_pass,
        )


def _with_lines_last(views: Sequence[View], leader: int, axis: int) -> list[View]:
    order = memory_order(views[leader]) or range(views[leader].ndim)
    others = [other for other in order if other != axis]
    views = collapse([view.transposed([*others, axis]) for view in views], 0, len(others))
    return [view.with_axis(0) if view.ndim == 1 else view for view in views]


def _plan(problem: Problem[Normalize]) -> Plan:
    lines, size = Lines(problem), problem.operation.shape[problem.operation.axis]
    spec, x = lines.spec, lines.sources[0]
    is_single = len(lines.sources) == 1 and not spec.side_by_side
    if is_single and _is_crossed(x) and not spec.sources[0].step:
        return _plan_transposed(problem, x, lines.post)
    if spec.in_pieces:
        length = piece_length(size, _LEAST_PIECE)
        lines.arguments |= {"piece_length": length, "pieces": ceil_div(size, length)}
        sharers, _ = split_work(lines.work // lines.passes, 0, problem.settings)
        if lines.count < sharers / _SLOWDOWN_OF_SHARING:
            return _plan_shared(lines, problem.operation.dtype)
    threads, tasks = split_work(lines.work, lines.traffic, problem.settings)
    boxes = even_boxes(lines.shape, tasks, threads, lines.grains)
    step = box_step(spec, lines.arguments, boxes, threads, lines.scratch_bytes)
    together = spec.form.type.lanes if spec.side_by_side else spec.form.together
    note = f"{lines.count} lines of {size}, {together} at a time"
    return Plan([*lines.copies, step], [with_tasks(note, step)])


def _plan_transposed(problem: Problem[Normalize], x: View, post: Post) -> Plan:
    """For long lines whose elements lie far apart: works on a transposed copy."""
    lines, settings = View.temporary(x.shape, problem.operation.dtype), problem.settings
    operation = replace(problem.operation, shape=x.shape, axis=x.ndim - 1)
    in_place = _plan(Problem(operation, (lines, *problem.inputs[1:]), Post.store(lines), settings))
    before = plan_copy(x, lines, settings)
    after = plan_map(replace(post, operands=(lines, *post.operands)), settings)
    notes = ["the lines are transposed into a copy, and back", *in_place.notes]
    return Plan([*before.steps, *in_place.steps, *after.steps], notes)


def _plan_shared(lines: Lines, dtype: DType) -> Plan:
    """For fewer lines than threads: a step for each pass, whose tasks take pieces of a line."""
    passes, (*outer, size) = lines.passes, lines.shape
    threads, tasks = split_work(lines.work // passes, 0, lines.settings)
    boxes = even_boxes(lines.shape, tasks, threads, (piece_length(size, _LEAST_PIECE),))
    shared = View.temporary((*outer, PARTIALS + round_up(size, CACHE_LINE)), dtype)
    spec = replace(lines.spec, form=replace(lines.spec.form, is_shared=True))
    arguments = lines.arguments | view_arguments("shared", shared)
    steps = [box_step(spec, arguments | {"pass": i}, boxes, threads, 0) for i in range(passes)]
    note = f"{lines.count} lines of {size}, in pieces and {passes} passes"
    return Plan([*lines.copies, *steps], [with_tasks(note, steps[0])])


IMPLEMENTATIONS = (Implementation("lines", _plan),)
