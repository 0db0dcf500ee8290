"""Plans pooling and its gradients on a GPU."""

from __future__ import annotations

from functools import partial

from lanewise.graph.records import Pool
from lanewise.ir.types import stored_type
from lanewise.kernels.gpu.items import Items, order_and_lanes
from lanewise.kernels.gpu.pool import (
    GpuAveragePoolSpec,
    GpuMaxPoolSpec,
    GpuPoolSpec,
    GpuUnpoolSpec,
    GpuWinnersSpec,
)
from lanewise.kernels.gpu.windows import unrolled_taps, window_arguments, window_reach
from lanewise.kernels.operands import Operand, view_arguments
from lanewise.kernels.problem import Implementation, Plan, Problem


def _plan(kind: type[GpuPoolSpec], problem: Problem[Pool]) -> Plan:
    pool, rank = problem.operation, len(problem.operation.shape)
    channels_last = (0, *range(2, rank), 1) if pool.channels_first else range(rank)
    inputs = [view.transposed(channels_last) for view in problem.inputs]
    post = problem.post.mapped(lambda view: view.transposed(channels_last))
    out = post.outputs[0]
    order, lanes = order_and_lanes(out, [*inputs, *post.views], problem.settings)
    items = Items.of(out.shape, lanes, order, window_reach(pool.axes))
    spec = kind(
        items.grid,
        tuple(map(Operand.of, inputs)),
        stored_type(pool.dtype),
        post.epilogue(),
        () if kind is GpuUnpoolSpec else unrolled_taps(pool.axes),
        any(axis.dilation > 1 for axis in pool.axes),
        pool.counts_padding,
    )
    arguments = post.arguments() | window_arguments(pool.axes)
    for position, view in enumerate(inputs):
        arguments |= view_arguments(f"in{position}", view)
    inmost = "channels" if order[-1] == rank - 1 else "pixels"
    return items.plan(spec, arguments, f"threads across {inmost}")


MAX, AVERAGE, WINNERS, UNPOOL = (
    [Implementation("windows", partial(_plan, kind))]
    for kind in (GpuMaxPoolSpec, GpuAveragePoolSpec, GpuWinnersSpec, GpuUnpoolSpec)
)
