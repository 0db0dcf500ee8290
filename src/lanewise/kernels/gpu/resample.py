"""Weighted sums of elements at listed positions. All arrays are seen in the result's shape."""

from __future__ import annotations

from lanewise.base.frozen import dataclass
from lanewise.graph.records import Resample
from lanewise.ir import ops
from lanewise.ir.expr import broadcast
from lanewise.ir.gpu.builder import GpuBuilder, wide
from lanewise.ir.statements import Kernel
from lanewise.kernels.epilogue import Epilogue
from lanewise.kernels.gemm import widen
from lanewise.kernels.gpu.indices import IndexedAxes
from lanewise.kernels.gpu.items import Items, ItemSpec
from lanewise.kernels.map.fetching import axis_size, axis_stride
from lanewise.kernels.map.layout import in_memory_order
from lanewise.kernels.operands import Operand, view_arguments
from lanewise.kernels.problem import Implementation, Plan, Problem
from lanewise.kernels.reduce.folds import Fold
from lanewise.kernels.resample.plan import in_result_shape
from lanewise.targets.target import Target


@dataclass(frozen=True)
class GpuResampleSpec(ItemSpec):
    x: Operand
    positions: Operand
    weights: Operand
    fold: str
    epilogue: Epilogue

    def build(self, target: Target) -> Kernel:
        b, rank, lanes = GpuBuilder("resample"), self.grid.rank, self.grid.lanes
        inputs = {"x": self.x, "indices0": self.positions, "weights": self.weights}
        cursors = [each.declare(b, name, rank) for name, each in inputs.items()]
        out, fold = self.epilogue.declare(b, rank, target), Fold(self.fold)
        with self.grid.place(b) as own:
            place = list(map(wide, own))
            x, positions, weights = (each.at(place) for each in cursors)
            start = fold.identity(self.weights.type.with_lanes(lanes))
            with b.loop(b.integer("taps"), carry=[start]) as loop:
                (total,), tap = loop.carried, loop.counter
                at = wide(positions.shifted(tap * b.integer("positions_tap")).load(1))
                is_inside = b.let((at >= 0) & (at < axis_size(b, 0)))
                value = x.shifted(ops.select(is_inside, at, 0) * axis_stride(b, 0)).load(lanes)
                value = widen(value, self.weights.type)
                weight = weights.shifted(tap * b.integer("weights_tap")).load(1)
                if self.fold == "sum":
                    added = ops.muladd(value, broadcast(weight, lanes), total)
                else:
                    added = fold.combine(total, value * weight)
                loop.next = [ops.select(is_inside, added, total)]
            out.at(place).finish(loop.results[0])
        return b.finish()


def _plan(problem: Problem[Resample]) -> Plan:
    (source, *tables), axis, post = problem.inputs, problem.operation.axis, problem.post
    views = in_memory_order([*in_result_shape(problem), *post.views], 3 + len(post.operands))
    (x, positions, weights), post = views[:3], post.with_views(views[3:])
    axes = IndexedAxes([source.shape[axis]], [source.strides[axis]])
    lanes = axes.lanes(x, [positions, weights], post.outputs + post.operands, problem.settings)
    items, taps = Items.of(x.shape, lanes), tables[0].shape[0] if source.size else 0
    x_kind, positions_kind, weights_kind = map(Operand.of, views[:3])
    spec = GpuResampleSpec(
        items.grid, x_kind, positions_kind, weights_kind, problem.operation.fold, post.epilogue()
    )
    arguments = post.arguments() | view_arguments("x", x) | axes.arguments([positions])
    arguments |= view_arguments("weights", weights) | {"taps": taps}
    arguments |= {"positions_tap": tables[0].strides[0], "weights_tap": tables[1].strides[0]}
    return items.plan(spec, arguments, f"{taps} taps")


IMPLEMENTATIONS = (Implementation("taps", _plan),)
