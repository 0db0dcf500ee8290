"""Plans softmax and the norms on a GPU: one step, or three where a line is divided."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from lanewise.base.frozen import dataclass
from lanewise.base.integers import ceil_div, round_up
from lanewise.graph.formula import Formula
from lanewise.graph.records import Normalize
from lanewise.ir.types import stored_type
from lanewise.kernels.formulas import formula_cost
from lanewise.kernels.gpu.line_layout import leading_lanes, line_layout
from lanewise.kernels.gpu.line_statistics import STATISTICS
from lanewise.kernels.gpu.lines import GpuLinesSpec, LinePass
from lanewise.kernels.gpu.teams import TeamShape, power_of_two
from lanewise.kernels.operands import Operand, view_arguments
from lanewise.kernels.post import Post
from lanewise.kernels.problem import Implementation, Plan, Problem, Settings
from lanewise.runtime.memory.views import View
from lanewise.runtime.steps import Step
from lanewise.targets.gpu import GROUP_LIMIT, engine_of

ENOUGH_GROUPS = 1024
FEW_ROUNDS = 4  # of a loop over a line, which take less time than two more steps
_LEAST_THREADS, _MOST_CUDA_THREADS = 128, 512
_TURNS = (0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
_HELD_BYTES = 128  # of a line, in each thread's registers
_SEGMENT = 128  # bytes of memory that neighbouring threads should cover
_MOST_ROUNDS = 256  # of a thread's loop, above which its running sums lose too many bits
_MOST_UNROLLED_COST = 3000


@dataclass(frozen=True)
class _LineWork:
    """All views have one shape, whose `axes` make up a line."""

    kind: str
    dtype: np.dtype[np.generic]
    axes: Collection[int]
    inputs: Sequence[View]
    pre: Formula | None
    post: Post | None
    summaries: Sequence[View]
    settings: Settings

    @property
    def views(self) -> list[View]:
        post = self.post.views if self.post else ()
        return [*self.inputs, *post, *self.summaries]

    def with_views(self, views: Sequence[View], axes: Collection[int]) -> _LineWork:
        first, last = len(self.inputs), len(views) - len(self.summaries)
        post = self.post and self.post.with_views(views[first:last])
        return replace(self, axes=axes, inputs=views[:first], post=post, summaries=views[last:])


class _LineSchedule:
    """How the threads of one step share the work."""

    def __init__(self, work: _LineWork) -> None:
        layout, self.settings = line_layout(work.views, work.axes), work.settings
        self.along, views, rank = layout.runs_along, layout.views, layout.kept_rank
        self.kept, self.line = list(layout.kept), list(layout.line)
        if not self.along:
            views = [view.transposed([*range(rank, view.ndim), *range(rank)]) for view in views]
        self.work = work.with_views(views, ())
        moved = views[: len(views) - len(work.summaries)]
        # Across lines, each lane has a summary of its own, which takes several registers.
        self.lanes = leading_lanes(moved, work.settings, 8 if self.along else 4) if work.pre else 1
        (self.line if self.along else self.kept)[-1] //= self.lanes
        self.lines, self.length = math.prod(self.kept), math.prod(self.line)
        self._vector_bytes = self.lanes * views[0].dtype.itemsize

        formulas = [work.pre, work.post and work.post.formula]
        cost = 20 + sum(formula_cost(formula) for formula in formulas if formula)
        loaded = sum(max(view.dtype.itemsize, 4 // self.lanes) for view in work.inputs)
        elements = _HELD_BYTES // max(work.dtype.itemsize, loaded // 2)
        elements = min(elements, _MOST_UNROLLED_COST // cost)
        self._most_turns = max(n for n in _TURNS if n <= max(elements // self.lanes, 1))
        self._turns = min(4 if self.lanes >= 4 else 8, self._most_turns)

    def _team(self, most_threads: int) -> TeamShape:
        size, run = power_of_two(ceil_div(self.length, self._turns)), _SEGMENT // self._vector_bytes
        if self.along:
            size = min(max(size, min(power_of_two(self.length + 1), run) // 2), most_threads)
            return TeamShape(max(size, _LEAST_THREADS), size)
        teams = min(power_of_two(self.lines), run, 32)
        size = min(size, most_threads // teams)
        return TeamShape(max(size * teams, _LEAST_THREADS), size, is_adjacent=False)

    def held(self, numbers: dict[str, int | View]) -> Step | None:
        """None if a line does not fit a work-group's registers."""
        is_cuda = engine_of(self.settings.target) == "cuda"
        team = self._team(_MOST_CUDA_THREADS if is_cuda else GROUP_LIMIT)
        needed = ceil_div(self.length, team.size)
        if needed > self._most_turns:
            return None
        bucket = next(i for i, turns in enumerate(_TURNS) if turns >= needed)
        return self._step(LinePass.HELD, team, _TURNS[bucket], _TURNS[bucket - 1], 1, numbers)

    def parts(self) -> int:
        """Into how many a line that is not held is divided."""
        team = self._team(GROUP_LIMIT)
        rounds = ceil_div(self.length, team.size * self._turns)
        filling = ENOUGH_GROUPS // ceil_div(self.lines, team.teams)
        wanted = min(filling, rounds) if filling >= 4 and rounds > FEW_ROUNDS else 1
        wanted = max(wanted, ceil_div(rounds, _MOST_ROUNDS))
        return ceil_div(rounds, ceil_div(rounds, wanted))

    def looped(self, role: LinePass, parts: int, numbers: dict[str, int | View]) -> Step:
        team = self._team(GROUP_LIMIT)
        share = round_up(ceil_div(self.length, parts), team.size * self._turns)
        return self._step(role, team, self._turns, 0, parts, numbers | {"share": share})

    def _step(
        self,
        role: LinePass,
        team: TeamShape,
        turns: int,
        whole_turns: int,
        parts: int,
        numbers: dict[str, int | View],
    ) -> Step:
        work, blocks = self.work, ceil_div(self.lines, team.teams)
        spec = GpuLinesSpec(
            kind=work.kind,
            role=role,
            type=stored_type(work.dtype).with_lanes(self.lanes),
            team=team,
            turns=turns,
            whole_turns=whole_turns,
            kept_rank=len(self.kept),
            line_rank=len(self.line),
            inputs=tuple(map(Operand.of, work.inputs)),
            pre=work.pre,
            epilogue=work.post.epilogue() if work.post else None,
        )
        arguments = numbers | {"lines": self.lines, "length": self.length, "blocks": blocks}
        arguments |= work.post.arguments() if work.post else {}
        arguments |= {f"kept{axis}": size for axis, size in enumerate(self.kept)}
        arguments |= {f"line{axis}": size for axis, size in enumerate(self.line)}
        for stem, views in ("in", work.inputs), ("summary", work.summaries):
            for position, view in enumerate(views):
                arguments |= view_arguments(f"{stem}{position}", view)
        return Step(spec, arguments, blocks * parts, team.threads)


def _plan(problem: Problem[Normalize]) -> Plan:
    operation, x, axes = problem.operation, problem.inputs[0], problem.operation.axes
    pre = operation.pre or Formula.identity(x.dtype)
    inputs, epsilon = problem.inputs[: len(pre.inputs)], problem.inputs[len(pre.inputs) :]
    work = _LineWork(
        operation.name, operation.dtype, axes, inputs, pre, problem.post, [], problem.settings
    )
    elements = math.prod(operation.shape[axis] for axis in axes)
    numbers: dict[str, int | View] = {"elements": elements}
    numbers |= {"epsilon": epsilon[0]} if epsilon else {}
    schedule, note = _LineSchedule(work), f"{x.size // elements} lines of {elements}"
    if step := schedule.held(numbers):
        return Plan([step], [f"{note}, each in registers; {_threads(step)}"])
    work = _with_channel_axis(work)
    if work.inputs[0].shape[-1] == 1 and schedule.parts() == 1:
        step = schedule.looped(LinePass.STREAMED, 1, numbers)
        return Plan([step], [f"{note}, each read twice; {_threads(step)}"])
    steps = _divided(work, numbers)
    return Plan(steps, [f"{note}, in parts that are read twice; {_threads(steps[0])}"])


def _threads(step: Step) -> str:
    assert isinstance(step.spec, GpuLinesSpec)
    return f"{step.spec.type.lanes} lanes; {step.tasks} work-groups of {step.spec.team}"


def _with_channel_axis(work: _LineWork) -> _LineWork:
    """With a last axis that is not among `axes`, and yet belongs to a line. Its size is 1, unless
    lines interleave in short runs, as the groups of a channels-last image do."""
    layout = line_layout(work.views, work.axes)
    views, rank = layout.views, layout.kept_rank
    run = views[0].shape[-1] * views[0].strides[-1]
    if not (len(layout.line) > 1 and views[0].strides[rank - 1] == run and 0 < run < _SEGMENT):
        views = [view.with_axis(view.ndim) for view in views]
    return work.with_views(views, range(rank, views[0].ndim - 1))


def _divided(work: _LineWork, numbers: dict[str, int | View]) -> list[Step]:
    """Each channel of each part is summarized, those are merged, and the result is applied."""
    x, count = work.inputs[0], len(STATISTICS[work.kind].EMPTY)
    shape = tuple([1 if axis in work.axes else size for axis, size in enumerate(x.shape)])
    order = sorted(range(x.ndim), key=lambda axis: -(abs(x.strides[axis]) or math.inf))
    reading = replace(work, post=None)
    parts = _LineSchedule(reading).parts()
    rough = [
        View.temporary((parts, *shape), work.dtype, [0, *[axis + 1 for axis in order]])
        for _ in range(count)
    ]
    final = [View.temporary(shape, work.dtype, order) for _ in range(count)]

    firsts = [replace(v, shape=shape, strides=v.strides[1:]).broadcast_to(x.shape) for v in rough]
    numbers = numbers | {"part_bytes": rough[0].strides[0]}
    summarize = _LineSchedule(replace(reading, summaries=firsts))
    pairs = (parts, *shape, shape[-1])  # each channel gets a summary of all the line's channels
    merging = replace(
        reading,
        axes=[0, x.ndim],
        inputs=[view.with_axis(view.ndim).broadcast_to(pairs) for view in rough],
        pre=None,
        summaries=[view.with_axis(view.ndim - 1).broadcast_to(pairs) for view in final],
    )
    apply = _LineSchedule(replace(work, summaries=[view.broadcast_to(x.shape) for view in final]))
    return [
        summarize.looped(LinePass.SUMMARIZE, parts, numbers),
        _LineSchedule(merging).looped(LinePass.MERGE, 1, numbers),
        apply.looped(LinePass.APPLY, apply.parts(), numbers),
    ]


IMPLEMENTATIONS = (Implementation("lines", _plan),)
