"""Element-wise work and copies on a GPU."""

from __future__ import annotations

from lanewise.base.integers import ceil_div
from lanewise.graph.formula import Formula
from lanewise.kernels.formulas import formula_cost
from lanewise.kernels.gpu.map import GpuMapSpec
from lanewise.kernels.gpu.vectors import counter_type, dividing, vector_lanes
from lanewise.kernels.map.layout import in_memory_order
from lanewise.kernels.post import Post
from lanewise.kernels.problem import Plan, Settings
from lanewise.runtime.memory.views import View
from lanewise.runtime.steps import Step

THREADS = 128
BYTES_IN_FLIGHT = 32  # of the widest operand, for each thread: enough to hide the memory's latency
_MOST_UNROLL = 4
_COSTLY_PER_BYTE = 10
_MOST_UNROLLED_COST = 1000
_LONG_ROW = 1 << 14  # from here on, a second launch for a row's ragged end beats narrow vectors


def plan_map(post: Post, settings: Settings) -> Plan:
    post = post.with_views(in_memory_order(post.views, len(post.operands)))
    shape = post.outputs[0].shape
    lanes, row = vector_lanes(post.views, settings), shape[-1]
    if row < _LONG_ROW:
        lanes = dividing(lanes, row)
    body = row - row % lanes
    steps = [_step(post.mapped(lambda view: view.sliced(-1, 0, body)), lanes)]
    if body < row:
        steps.append(_step(post.mapped(lambda view: view.sliced(-1, body, row - body)), 1))
    loops = " x ".join(map(str, shape))
    return Plan(steps, [f"loops {loops}, {lanes} lanes; {steps[0].tasks} work-groups"])


def copy_steps(source: View, destination: View, settings: Settings) -> list[Step]:
    post = Post(Formula.identity(source.dtype), (source,), (destination,))
    return list(plan_map(post, settings).steps)


def _step(post: Post, lanes: int) -> Step:
    *outer, row = post.outputs[0].shape
    count = post.outputs[0].size // lanes
    moved = [*(view for view in post.operands if any(view.strides)), *post.outputs]
    vector_bytes = lanes * max(view.dtype.itemsize for view in moved)
    # Where arithmetic takes the time, more vectors for each thread spread its set-up.
    is_costly = lanes * formula_cost(post.formula) > _COSTLY_PER_BYTE * vector_bytes
    unroll = min(max(BYTES_IN_FLIGHT * (1 + is_costly) // vector_bytes, 1), _MOST_UNROLL)
    while unroll > 1 and unroll * lanes * formula_cost(post.formula) > _MOST_UNROLLED_COST:
        unroll //= 2
    spec = GpuMapSpec(post.epilogue(), len(outer) + 1, lanes, unroll, THREADS, counter_type(count))
    sizes = {f"size{axis}": size for axis, size in enumerate([*outer, row // lanes])}
    arguments = {**post.arguments(), **sizes, "count": count}
    return Step(spec, arguments, ceil_div(count, THREADS * unroll), THREADS)
