"""The sums of a long complex dot product, in one pass over vectors as NumPy stores them."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.base.frozen import dataclass
from lanewise.graph.records import PartProducts
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, const
from lanewise.ir.opcodes import Op
from lanewise.ir.statements import Kernel
from lanewise.kernels.boxes import places, task_box
from lanewise.kernels.map.tasks import box_step, even_boxes, split_work
from lanewise.kernels.map.vectors import footprint
from lanewise.kernels.operands import Access, Operand, view_arguments
from lanewise.kernels.problem import Implementation, Plan, Problem, with_tasks
from lanewise.targets.target import Target

_VECTORS = 4  # in a round, so that eight sums hide the latency of a multiply-add


@dataclass(frozen=True)
class PartProductsSpec:
    x: Operand
    y: Operand

    def build(self, target: Target) -> Kernel:
        b, element = Builder("part_products"), self.x.type
        lanes = _VECTORS * target.vector_bytes // element.bytes
        starts, extents = task_box(b, 1)
        x, y = self.x.declare(b, "x", 1), self.y.declare(b, "y", 1)
        out = Operand(element, Access.STRIDED).declare(b, "out", 2)

        def added(sums: Sequence[Expr], at: Expr, count: Expr | None) -> list[Expr]:
            left, right = (b.let(each.moved(0, at).load(lanes, count)) for each in (x, y))
            swapped = ops.shuffle([right], [lane ^ 1 for lane in range(lanes)])
            return [ops.muladd(left, right, sums[0]), ops.muladd(left, swapped, sums[1])]

        with places(b, starts, extents) as (piece,):
            first = b.let(piece * PartProducts.piece)
            stop = b.let(ops.minimum(first + PartProducts.piece, b.integer("length")))
            whole, zeros = b.let(stop & -lanes), [const(element.with_lanes(lanes), 0)] * 2
            with b.loop(whole, start=first, step=lanes, carry=zeros) as loop:
                loop.next = added(loop.carried, loop.counter, None)
            sums = b.branch(
                whole < stop, lambda: added(loop.results, whole, stop - whole), lambda: loop.results
            )
            for column in range(4):
                part = ops.lanes_of(sums[column // 2], column % 2, lanes // 2, 2)
                out.at([piece, column]).store(ops.reduce(Op.REDUCE_ADD, part))
        return b.finish()


def _plan(problem: Problem[PartProducts]) -> Plan:
    (x, y), (out,) = problem.inputs, problem.post.outputs
    arguments = view_arguments("x", x) | view_arguments("y", y) | view_arguments("out", out)
    work = 4 * x.size * x.dtype.itemsize // problem.target.vector_bytes
    threads, tasks = split_work(work, footprint(x) + footprint(y), problem.settings)
    boxes = even_boxes(out.shape[:1], tasks, threads, (1,))
    spec = PartProductsSpec(Operand.of(x).with_zero_fill(), Operand.of(y).with_zero_fill())
    step = box_step(spec, arguments | {"length": x.size}, boxes, threads, 0)
    return Plan([step], [with_tasks(f"{out.shape[0]} pieces", step)])


IMPLEMENTATIONS = (Implementation("one_pass", _plan),)
