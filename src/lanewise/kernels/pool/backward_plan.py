"""Plans the gradients of pooling, and the search for each window's winner."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

from lanewise.base.integers import ceil_div, round_up
from lanewise.base.sizes import is_size, least, most
from lanewise.graph.geometry import Axis, spatial_axes
from lanewise.graph.records import Pool
from lanewise.ir.types import stored_type
from lanewise.kernels.boxes import Boxes
from lanewise.kernels.formulas import formula_cost
from lanewise.kernels.map.tasks import box_step, even_boxes, split_work
from lanewise.kernels.map.vectors import fitted_lanes, footprint
from lanewise.kernels.operands import Operand, view_arguments
from lanewise.kernels.partition import even_block
from lanewise.kernels.pool.backward import UnpoolSpec, WindowWalkSpec, WinnersSpec
from lanewise.kernels.pool.max_gradient import PARTS, MaxGradientSpec
from lanewise.kernels.post import Post
from lanewise.kernels.problem import Implementation, Plan, Problem, with_tasks
from lanewise.kernels.resample.dense import is_scattered, on_dense_copies
from lanewise.kernels.resample.separable_plan import channel_lanes, should_stream
from lanewise.kernels.resample.taps import window_arguments
from lanewise.runtime.memory.views import CACHE_LINE, View

_FEW_CHANNELS, _RING_CHANNELS = 8, 64
_LONG_ROW = 24  # pixels; planes with shorter rows are copied with their channels last


def _arranged(
    problem: Problem[Pool], order: Sequence[int], plan: Callable[[list[View], Post], Plan]
) -> Plan:
    inputs = [view.transposed(order) for view in problem.inputs]
    post = problem.post.mapped(lambda view: view.transposed(order))
    return on_dense_copies(inputs, post, problem.settings, plan)


def _order(pool: Pool, channels_first: bool) -> list[int]:
    rank = len(pool.shape)
    image, channels = (
        spatial_axes(rank, pool.channels_first),
        1 if pool.channels_first else rank - 1,
    )
    return [0, channels, *image] if channels_first else [0, *image, channels]


def _plan_walk(kind: type[WindowWalkSpec], problem: Problem[Pool]) -> Plan:
    return _arranged(problem, _order(problem.operation, False), partial(_walk, kind, problem))


def _walk(
    kind: type[WindowWalkSpec], problem: Problem[Pool], inputs: list[View], post: Post
) -> Plan:
    pool, settings = problem.operation, problem.settings
    shape, cost = post.outputs[0].shape, formula_cost(post.formula)
    natural = problem.target.lanes(8 * max(pool.dtype.itemsize, inputs[0].dtype.itemsize))
    lanes = natural * (4 if cost <= 30 else 1)
    while lanes > shape[-1] and lanes > 4:
        lanes //= 2
    spec = kind(
        inputs=tuple(map(Operand.of, inputs)),
        raw=stored_type(pool.dtype).with_lanes(lanes),
        epilogue=post.epilogue(),
        spatial=len(pool.axes),
        dilated=any(axis.dilation > 1 for axis in pool.axes),
        is_ragged=shape[-1] < lanes,
    )
    arguments = post.arguments() | window_arguments(pool.axes)
    for position, view in enumerate(inputs):
        arguments |= view_arguments(f"in{position}", view)
    visits = math.prod(
        least(a.kernel, a.size) if kind is WinnersSpec else ceil_div(a.span, a.stride)
        for a in pool.axes
    )
    vectors = math.prod(shape[:-1]) * ceil_div(shape[-1], min(lanes, natural))
    work = vectors * (5 * visits + 12 + round(cost))
    threads, tasks = split_work(work, footprint(inputs[0]) + footprint(post.outputs[0]), settings)
    step = box_step(spec, arguments, even_boxes(shape, tasks, threads, shape[-1:]), threads, 0)
    return Plan([step], [with_tasks(f"{lanes} lanes", step)])


def _plan_max_gradient(problem: Problem[Pool]) -> Plan:
    x = problem.inputs[1].transposed(_order(problem.operation, False))
    is_planar = x.shape[-1] < _FEW_CHANNELS or (is_scattered(x) and x.shape[-2] >= _LONG_ROW)
    order = _order(problem.operation, is_planar)
    return _arranged(problem, order, partial(_max_gradient, problem, is_planar))


def _max_gradient(problem: Problem[Pool], is_planar: bool, inputs: list[View], post: Post) -> Plan:
    pool, target, size = problem.operation, problem.target, problem.operation.dtype.itemsize
    (down, across), height = (Axis(), *pool.axes)[-2:], 1 + is_planar
    if len(pool.axes) == 1:
        inputs = [view.with_axis(height) for view in inputs]
        post = post.mapped(lambda view: view.with_axis(height))
    (dy, x), shape, lanes = inputs, post.outputs[0].shape, target.vector_bytes // size
    # With a stride of 1 arithmetic takes the time, and not memory. Wide, short rings suit it.
    is_compute_bound = not is_planar and across.stride == 1 < across.kernel
    if is_compute_bound:
        lanes = channel_lanes(post, stored_type(pool.dtype), target)
    elif not is_planar:
        lanes = fitted_lanes(max(lanes, CACHE_LINE // size), shape[-1], size)
    spec = MaxGradientSpec(
        dy=Operand.of(dy),
        x=Operand.of(x),
        raw=stored_type(pool.dtype).with_lanes(lanes),
        epilogue=post.epilogue(),
        kernel=(down.kernel, across.kernel),
        stride=(down.stride, across.stride),
        is_planar=is_planar,
        streams=not is_planar and should_stream(inputs, post, lanes, target),
    )
    each = 4 * (down.kernel + across.kernel) + round(formula_cost(post.formula))
    work = math.prod(shape) * each // (target.vector_bytes // size)
    threads, tasks = split_work(work, footprint(x) + footprint(post.outputs[0]), problem.settings)
    box = list(even_boxes(shape, tasks, threads, () if is_planar else shape[-1:]).box)
    if is_compute_bound and not is_size(shape[-1]) and not shape[-1] % _RING_CHANNELS:
        box[-1] = _RING_CHANNELS
    # So that the ring stays in the cache.
    pixel_bytes = len(PARTS) * size * (1 if is_planar else round_up(box[-1], lanes))
    in_cache = target.l2_bytes // 4 // (spec.ring_rows * pixel_bytes)
    widest = most(in_cache, 4 * spec.earlier(1) + 1) * across.stride
    box[height + 1] = even_block(box[height + 1], widest)
    windows = box[height + 1] // across.stride + 2 + spec.earlier(1)

    arguments = post.arguments() | view_arguments("dy", dy) | view_arguments("x", x)
    arguments |= window_arguments((down, across))
    if is_planar:
        windows = round_up(windows, lanes) + lanes
    slot_bytes = windows * pixel_bytes
    scratch_bytes = spec.ring_rows * slot_bytes
    arguments |= {"slot_bytes": slot_bytes, "window_bytes": pixel_bytes}
    if is_planar:
        row_bytes = round_up(windows * across.stride + across.kernel + lanes, lanes) * size
        arguments |= {"part_bytes": windows * size, "padded_at": scratch_bytes}
        arguments["result_at"] = scratch_bytes + row_bytes
        scratch_bytes += 2 * row_bytes
    step = box_step(spec, arguments, Boxes(shape, tuple(box)), threads, scratch_bytes)
    note = with_tasks(f"{lanes} lanes along {'rows' if is_planar else 'channels'}", step)
    return Plan([step], [note, *["stores bypass the caches"] * spec.streams])


MAX_GRADIENT = (Implementation("ring", _plan_max_gradient),)
WINNERS = (Implementation("channels", partial(_plan_walk, WinnersSpec)),)
UNPOOL = (Implementation("channels", partial(_plan_walk, UnpoolSpec)),)
