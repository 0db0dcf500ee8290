"""Reads an array at indices. The array and the indices are seen in the result's shape."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from lanewise.base.frozen import dataclass
from lanewise.graph.records import Gather, Take
from lanewise.ir.gpu.builder import GpuBuilder, wide
from lanewise.ir.statements import Kernel
from lanewise.kernels.epilogue import Epilogue
from lanewise.kernels.gpu.indices import IndexedAxes, Picker
from lanewise.kernels.gpu.items import Items, ItemSpec
from lanewise.kernels.map.layout import in_memory_order
from lanewise.kernels.operands import Operand, view_arguments
from lanewise.kernels.problem import Implementation, Plan, Problem
from lanewise.runtime.memory.views import View
from lanewise.targets.target import Target


@dataclass(frozen=True)
class GpuGatherSpec(ItemSpec):
    x: Operand
    picker: Picker
    epilogue: Epilogue

    def build(self, target: Target) -> Kernel:
        b, rank = GpuBuilder("gather"), self.grid.rank
        x, indices = self.x.declare(b, "x", rank), self.picker.declare(b, rank)
        out = self.epilogue.declare(b, rank, target)
        with self.grid.place(b) as own:
            place = list(map(wide, own))
            picked = self.picker.picked(b, [each.at(place) for each in indices])
            out.at(place).finish(x.shifted(picked.offset).at(place).load(self.grid.lanes))
        return b.finish()


def _in_result_shape(problem: Problem[Take | Gather]) -> tuple[Sequence[View], IndexedAxes]:
    (x, *indices), operation = problem.inputs, problem.operation
    if isinstance(operation, Gather):
        start, stop, between = 0, len(indices), 0
    else:
        start, stop, between = operation.axis, operation.axis + 1, indices[0].ndim
        for _ in x.shape[stop:]:
            indices[0] = indices[0].with_axis(indices[0].ndim)
    rest = replace(
        x,
        shape=(*x.shape[:start], *[1] * between, *x.shape[stop:]),
        strides=(*x.strides[:start], *[0] * between, *x.strides[stop:]),
    )
    views = [view.broadcast_to(operation.shape) for view in (rest, *indices)]
    return views, IndexedAxes(x.shape[start:stop], x.strides[start:stop])


def _plan(problem: Problem[Take | Gather]) -> Plan:
    (inputs, axes), post = _in_result_shape(problem), problem.post
    views = in_memory_order([*inputs, *post.views], len(inputs) + len(post.operands))
    (x, *indices), post = views[: len(inputs)], post.with_views(views[len(inputs) :])
    items = Items.of(
        x.shape, axes.lanes(x, indices, post.outputs + post.operands, problem.settings)
    )
    reports = not problem.operation.is_in_range and axes.may_be_missed(indices)
    picker = Picker(tuple(map(Operand.of, indices)), reports)
    spec = GpuGatherSpec(items.grid, Operand.of(x), picker, post.epilogue())
    arguments = post.arguments() | view_arguments("x", x) | axes.arguments(indices)
    return items.plan(spec, arguments, "checks its indices" if reports else "indices are in range")


IMPLEMENTATIONS = (Implementation("gather", _plan),)
