"""Non-maximum suppression: a work-group takes one group's boxes in order, and votes on each.

The kept boxes are dealt out among the threads, and each reads back only those that it stored.
"""

from __future__ import annotations

from functools import reduce
from operator import or_
from typing import ClassVar

from lanewise.base.frozen import dataclass
from lanewise.graph.selection import Suppress
from lanewise.ir import ops
from lanewise.ir.expr import Expr, const, index
from lanewise.ir.gpu.builder import GpuBuilder, wide
from lanewise.ir.statements import Kernel
from lanewise.ir.types import F32, I64, U8, U64
from lanewise.kernels.gpu.items import named_arguments
from lanewise.kernels.problem import Implementation, Plan, Problem
from lanewise.kernels.suppress.kernel import PLANES, overlaps, with_area
from lanewise.runtime.memory.views import View
from lanewise.runtime.steps import Step
from lanewise.targets.target import Target


@dataclass(frozen=True)
class GpuSuppressSpec:
    threads: ClassVar[int] = 64

    def build(self, target: Target) -> Kernel:
        b = GpuBuilder("suppress")

        def at(name: str, *place: Expr | int) -> Expr:
            steps = [b.integer(f"{name}_stride{axis}") * each for axis, each in enumerate(place)]
            return b.pointer(name) + sum(steps, index(0))

        thread, group, votes = wide(b.thread()), wide(b.group()), b.local(self.threads)
        start, stop = (b.load(I64, at("starts", group + step)) for step in (0, 1))
        most, overlap = b.load(I64, at("most")), b.load(F32, at("overlap"))
        with b.loop(stop, start=start, carry=[index(0)]) as outer:
            (count,), number = outer.carried, outer.counter
            box = with_area(b, [b.load(F32, at("boxes", number, i)) for i in range(4)])
            end = b.let(ops.select(count < most, count, 0))
            with b.loop(end, start=thread, step=self.threads, carry=[const(U8, 0)]) as inner:
                kept = [b.load(F32, at("kept", i, start + inner.counter)) for i in range(PLANES)]
                inner.next = [
                    ops.select(overlaps(b, kept, box, overlap), const(U8, 1), *inner.carried)
                ]
            b.store(votes + thread, inner.results[0])
            b.barrier()
            against = reduce(or_, [b.load(U64, votes + i) for i in range(0, self.threads, 8)])
            is_kept = b.let(ops.eq(against, 0) & (count < most))
            with b.when(ops.eq(count & self.threads - 1, thread)):
                for plane, value in enumerate(box):
                    b.store(at("kept", plane, start + count), value)
                b.store(at("result", number), ops.cast(is_kept, U8))
            b.barrier()
            outer.next = [count + ops.cast(is_kept, I64)]
        return b.finish()


def _plan(problem: Problem[Suppress]) -> Plan:
    (y,), spec = problem.post.outputs, GpuSuppressSpec()
    views = dict(zip(("boxes", "starts", "most", "overlap"), problem.inputs, strict=True))
    views |= {"result": y, "kept": View.temporary((PLANES, y.size), views["boxes"].dtype)}
    arguments = named_arguments(views)
    step = Step(spec, arguments, views["starts"].size - 1, spec.threads)
    return Plan([step], [f"{y.size} boxes; {step.tasks} work-groups"])


IMPLEMENTATIONS = (Implementation("greedy", _plan),)
