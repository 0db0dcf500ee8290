"""Sums rows by their labels. Each piece of the rows has totals of its own, which are added up."""

from __future__ import annotations

from lanewise.base.frozen import dataclass
from lanewise.base.integers import ceil_div, round_up
from lanewise.base.sizes import least, most
from lanewise.graph.records import GroupSums
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, const
from lanewise.ir.statements import SCRATCH, TASK, Kernel
from lanewise.ir.types import F64, I64, U64, Type, stored_type
from lanewise.kernels.map.tasks import piece_length
from lanewise.kernels.operands import Operand, view_arguments
from lanewise.kernels.partition import useful_threads
from lanewise.kernels.problem import Implementation, Plan, Problem, with_tasks
from lanewise.kernels.reduce.folds import Fold
from lanewise.kernels.reduce.plan import plan_total
from lanewise.runtime.memory.views import View
from lanewise.runtime.steps import Step
from lanewise.targets.target import Target

_SHORTEST_PIECE = 16_384  # elements


@dataclass(frozen=True)
class GroupSumsSpec:
    labels: Operand
    rows: Operand
    result: Type
    lanes: int  # no more than a row has

    def build(self, target: Target) -> Kernel:
        b, lanes = Builder("group_sums"), self.lanes
        size, fold = b.integer, Fold("sum", compensated=self.result is F64)
        type = (F64 if self.result.is_float else I64).with_lanes(lanes)
        width, step = size("width"), type.bytes * len(fold.start(type))
        labels, rows = self.labels.declare(b, "labels", 1), self.rows.declare(b, "rows", 2)
        group_bytes = b.let((width + (lanes - 1)) // lanes * step)

        def places(group: Expr, column: Expr) -> list[Expr]:
            first = SCRATCH + group * group_bytes + (column >> lanes.bit_length() - 1) * step
            return [first + part for part in range(0, step, type.bytes)]

        def moved_back(column: Expr) -> Expr:
            """The last vector ends with the row. The lanes that it repeats get equal totals."""
            return ops.minimum(column, width - lanes)

        with b.range(size("groups") * group_bytes, step=type.bytes, never_empty=True) as offset:
            b.store(SCRATCH + offset, const(type, 0))
        start = b.let(TASK * size("piece"))
        with b.range(ops.minimum(start + size("piece"), size("length")), start=start) as row:
            group = b.let(ops.cast(labels.moved(0, row).load(1), I64) - size("first"))
            is_wanted = ops.bitcast(group, U64) < ops.bitcast(size("groups"), U64)
            with b.when(is_wanted), b.range(width, step=lanes, never_empty=True) as column:
                term = ops.cast(rows.at([row, moved_back(column)]).load(lanes), self.result)
                totals = [b.load(type, place) for place in places(group, column)]
                totals = fold.add_leaf(totals, ops.cast(term, type))
                for place, total in zip(places(group, column), totals, strict=True):
                    b.store(place, total)
        with b.range(size("groups")) as group, b.range(width, step=lanes) as column:
            total = fold.result([b.load(type, place) for place in places(group, column)])
            element = (TASK * size("groups") + group) * width + moved_back(column)
            b.store(
                b.pointer("partials") + element * self.result.bytes, ops.cast(total, self.result)
            )
        return b.finish()


def _plan(problem: Problem[GroupSums]) -> Plan:
    (labels, rows), sums, settings = problem.inputs, problem.operation, problem.settings
    (length, width), groups, lanes = rows.shape, sums.shape[0], settings.target.lanes(64)
    while lanes > width:
        lanes //= 2
    piece = piece_length(length, most(_SHORTEST_PIECE // (width + lanes), 8 * groups))
    partials = View.temporary((ceil_div(length, piece), *sums.shape), sums.dtype)
    spec = GroupSumsSpec(Operand.of(labels), Operand.of(rows), stored_type(sums.dtype), lanes)
    arguments = view_arguments("labels", labels) | view_arguments("rows", rows)
    arguments |= {"partials": partials, "first": sums.first, "groups": groups}
    arguments |= {"length": length, "width": width, "piece": piece}
    tasks, threads = partials.shape[0], useful_threads(8 * length * (width // lanes), settings)
    step = Step(spec, arguments, tasks, least(threads, tasks), 16 * groups * round_up(width, lanes))
    last = plan_total(partials, problem.post, settings)
    return Plan([step, *last.steps], [with_tasks(f"{length} rows into {groups} groups", step)])


IMPLEMENTATIONS = (Implementation("group_sums", _plan),)
