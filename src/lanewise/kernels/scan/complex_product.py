"""Multiplies complex numbers along each line in order, so it overflows only where NumPy does."""

from __future__ import annotations

from lanewise.base.frozen import dataclass
from lanewise.graph.records import ComplexProduct
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, Value
from lanewise.ir.statements import Kernel
from lanewise.ir.types import F64, Type, stored_type
from lanewise.kernels.boxes import task_box, walk
from lanewise.kernels.map.layout import in_memory_order
from lanewise.kernels.map.tasks import box_step, even_boxes, split_work
from lanewise.kernels.map.vectors import footprint
from lanewise.kernels.operands import Access, Operand, view_arguments
from lanewise.kernels.problem import Implementation, Plan, Problem, with_tasks
from lanewise.runtime.memory.views import View
from lanewise.targets.target import Target

_NAMES = "x_real", "x_imag", "y_real", "y_imag"


@dataclass(frozen=True)
class ComplexProductSpec:
    element: Type
    rank: int  # of the operands without the scanned axis
    keeps_last: bool

    def build(self, target: Target) -> Kernel:
        b, operand = Builder("complex_product"), Operand(self.element, Access.STRIDED)
        starts, extents = task_box(b, self.rank)
        cursors = {name: operand.declare(b, name, self.rank).at(starts) for name in _NAMES}
        with walk(b, extents) as place:
            lines = {name: cursor.at(place).pointer for name, cursor in cursors.items()}

            def load(position: Value) -> list[Expr]:
                at = [lines[name] + b.integer(f"{name}_step") * position for name in _NAMES[:2]]
                return [b.let(ops.cast(b.load(self.element, each), F64)) for each in at]

            def store(position: Value, parts: list[Expr]) -> None:
                for name, part in zip(_NAMES[2:], parts, strict=True):
                    at = lines[name] + b.integer(f"{name}_step") * position
                    b.store(at, ops.cast(part, self.element))

            first = load(0)
            if not self.keeps_last:
                store(0, first)
            with b.loop(b.integer("length"), start=1, carry=first) as loop:
                (p, q), (r, s) = loop.carried, load(loop.counter)
                loop.next = product = [b.let(p * r - q * s), b.let(p * s + q * r)]
                if not self.keeps_last:
                    store(loop.counter, product)
            if self.keeps_last:
                store(0, list(loop.results))
        return b.finish()


def _plan(problem: Problem[ComplexProduct]) -> Plan:
    views, axis = problem.inputs + problem.post.outputs, problem.operation.axis
    firsts = in_memory_order([view.sliced(axis, 0, 1) for view in views], 2)
    x, lines = views[0], firsts[0]
    spec = ComplexProductSpec(stored_type(x.dtype), lines.ndim, problem.operation.keeps_last)
    arguments: dict[str, int | View] = {"length": x.shape[axis]}
    for name, view, first in zip(_NAMES, views, firsts, strict=True):
        arguments |= view_arguments(name, first) | {f"{name}_step": view.strides[axis]}
    threads, tasks = split_work(16 * x.size, sum(map(footprint, views)), problem.settings)
    step = box_step(spec, arguments, even_boxes(lines.shape, tasks, threads, (1,)), threads, 0)
    return Plan([step], [with_tasks(f"{lines.size} lines", step)])


IMPLEMENTATIONS = (Implementation("in_order", _plan),)
