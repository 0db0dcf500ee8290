"""Max and average pooling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, ClassVar

from lanewise.base.frozen import dataclass
from lanewise.ir.types import stored_type
from lanewise.kernels.boxes import Boxes
from lanewise.kernels.map_rows import RowSchedule
from lanewise.kernels.nn.pool import CHANNEL_STRIP, PoolSpec
from lanewise.kernels.operands import Operand, view_arguments
from lanewise.primitives.conv.geometry import Axis
from lanewise.primitives.map_layout import memory_order
from lanewise.primitives.map_schedule import choose_vectors, footprint, split_work
from lanewise.primitives.operation import Declined, Implementation, Operation, Plan, Problem
from lanewise.primitives.partition import even_block, round_up
from lanewise.primitives.post import Post
from lanewise.runtime.steps import Step
from lanewise.runtime.views import CACHE_LINE, View

_ROW_PIXELS = 2048  # that a task aims to hold in scratch
_MOST_ROW_PIXELS = 1 << 18
_MOST_SHUFFLED_STRIDE = 4


@dataclass(frozen=True)
class Pool(Operation):
    axes: tuple[Axis, ...]
    channels_first: bool
    counts_padding: bool = False

    def implementations(self) -> Sequence[Implementation[Any]]:
        return [Implementation("rows", _plan_rows), Implementation("channels", _plan_channels)]

    def axis_order(self, first_input: View) -> Sequence[int] | None:
        return memory_order(first_input)


class MaxPool(Pool):
    """`dtype` is the input's."""

    name: ClassVar[str] = "max_pool"


class AveragePool(Pool):
    """`dtype` is f32 or f64."""

    name: ClassVar[str] = "avg_pool"


def _views(problem: Problem[Pool], channels_first: bool) -> tuple[View, Post]:
    x, post = problem.inputs[0], problem.post
    if problem.operation.channels_first == channels_first:
        return x, post
    last = x.ndim - 1
    order = [0, last, *range(1, last)] if channels_first else [0, *range(2, x.ndim), 1]
    return x.transposed(order), post.mapped(lambda view: view.transposed(order))


def _element_bytes(pool: Pool) -> int:
    return 4 if stored_type(pool.dtype).is_half else pool.dtype.itemsize


def _vectors(problem: Problem[Pool], row: int) -> tuple[int, int]:
    """The lanes, and how many vectors share one walk over a window."""
    size = _element_bytes(problem.operation)
    lanes = problem.target.vector_bytes // size
    while lanes > row and lanes * size > 16:
        lanes //= 2
    return lanes, next(unroll for unroll in (4, 2, 1, 0) if unroll * lanes <= row)


def _spec(problem: Problem[Pool], x: View, post: Post, row: int, row_step: int | None) -> PoolSpec:
    pool = problem.operation
    return PoolSpec(
        "max" if isinstance(pool, MaxPool) else "sum",
        *(Operand.of(x), stored_type(pool.dtype), post.epilogue(), len(pool.axes)),
        any(axis.dilation > 1 for axis in pool.axes),
        pool.counts_padding,
        *_vectors(problem, row),
        RowSchedule(choose_vectors(post.formula, post.outputs[0].shape[-1], problem.target)[0], 0),
        row_step,
    )


def _arguments(pool: Pool, x: View, post: Post, boxes: Boxes) -> dict[str, int | View]:
    arguments = post.arguments() | view_arguments("x", x) | boxes.arguments()
    for position, axis in enumerate(pool.axes):
        arguments |= {f"axis{position}_{name}": value for name, value in asdict(axis).items()}
    return arguments


def _split(problem: Problem[Pool], lanes: int) -> tuple[int, int]:
    pool = problem.operation
    taps = math.prod(min(axis.kernel, axis.size) for axis in pool.axes)
    work = math.prod(pool.shape) / lanes * (3 * taps + 8 + problem.post.formula.cost)
    return split_work(work, footprint(problem.inputs[0]), problem.settings)


def _plan_channels(problem: Problem[Pool]) -> Plan:
    x, post = _views(problem, channels_first=False)
    spec = _spec(problem, x, post, x.shape[-1], None)
    threads, tasks = _split(problem, min(spec.lanes, x.shape[-1]))
    boxes = Boxes.cut(post.outputs[0].shape, tasks, (CACHE_LINE,))
    arguments = _arguments(problem.operation, x, post, boxes)
    step = Step(spec, arguments, boxes.tasks, min(threads, boxes.tasks), CHANNEL_STRIP * 8)
    return Plan([step], [f"{spec.lanes} lanes; {step.tasks} tasks on {step.threads} threads"])


def _plan_rows(problem: Problem[Pool]) -> Plan | Declined:
    x, post = _views(problem, channels_first=True)
    pool, last = problem.operation, problem.operation.axes[-1]
    rows_are_denser = abs(x.strides[-1]) < abs(x.strides[1]) and last.size > 1
    if x.shape[1] >= 4 and not rows_are_denser:
        return Declined("the channels lie closer together than a row's pixels")
    row_step = last.stride if last.stride <= _MOST_SHUFFLED_STRIDE else 0
    spec = _spec(problem, x, post, last.size, row_step)
    tile = even_block(last.outputs, _ROW_PIXELS // last.stride, spec.lanes)
    threads, tasks = _split(problem, spec.lanes)
    shape = post.outputs[0].shape
    boxes = Boxes.cut(shape, tasks, (spec.lanes,))
    if boxes.box[-1] > tile:
        boxes = Boxes(shape, (*boxes.box[:-1], tile))
    pixels = boxes.box[-1] * last.stride + last.span
    if pixels > _MOST_ROW_PIXELS:
        return Declined(f"a vector's windows span {pixels} pixels")
    size = _element_bytes(pool)
    row_bytes = round_up((pixels + spec.lanes) * size, CACHE_LINE)
    arguments = _arguments(pool, x, post, boxes)
    arguments |= {"scratch_pixels": pixels, "tap_counts_offset": row_bytes}
    arguments["results_offset"] = row_bytes + tile * size
    step = Step(
        spec, arguments, boxes.tasks, min(threads, boxes.tasks), row_bytes + 2 * tile * size
    )
    return Plan([step], [f"{spec.lanes} lanes; {step.tasks} tasks on {step.threads} threads"])
