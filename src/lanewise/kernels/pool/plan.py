"""Plans max and average pooling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from lanewise.base.integers import round_up
from lanewise.base.sizes import is_size, least, most
from lanewise.graph.geometry import Axis
from lanewise.graph.records import AveragePool, MaxPool, Pool
from lanewise.ir.types import stored_type
from lanewise.kernels.boxes import Boxes
from lanewise.kernels.formulas import formula_cost
from lanewise.kernels.map.rows import RowSchedule
from lanewise.kernels.map.tasks import box_step, even_boxes, split_work
from lanewise.kernels.map.vectors import choose_vectors, fitted_lanes, footprint
from lanewise.kernels.operands import Operand, view_arguments
from lanewise.kernels.partition import even_block
from lanewise.kernels.pool.kernel import PoolSpec
from lanewise.kernels.post import Post
from lanewise.kernels.problem import Declined, Implementation, Plan, Problem, with_tasks
from lanewise.kernels.resample.separable import MOST_UNROLLED, SharedFolds
from lanewise.kernels.resample.separable_plan import MOST_STAGED_BYTES, SeparableFold, staged_tile
from lanewise.kernels.resample.taps import WindowTaps, window_arguments
from lanewise.runtime.memory.views import CACHE_LINE, View

_ROW_PIXELS = 2048  # that a task aims to hold in scratch
_MOST_ROW_PIXELS = 1 << 18
_MOST_SHUFFLED_STRIDE = 4
_LEAST_LANES, _SHORT_ROW = 4, 128  # outputs


def _arranged(problem: Problem[Pool], channels_first: bool) -> Problem[Pool]:
    """With the channels where a kernel wants them, and the image's axes as they lie in memory."""
    pool, x = problem.operation, problem.inputs[0]
    channels, first = (1, 2) if pool.channels_first else (x.ndim - 1, 1)
    image = list(range(first, first + len(pool.axes)))
    if all(x.shape[axis] > 1 and x.strides[axis] for axis in image):
        image.sort(key=lambda axis: -abs(x.strides[axis]))
    order = [0, channels, *image] if channels_first else [0, *image, channels]
    arranged = replace(
        pool,
        shape=tuple(pool.shape[axis] for axis in order),
        axes=tuple(pool.axes[axis - first] for axis in image),
        channels_first=channels_first,
    )
    post = problem.post.mapped(lambda view: view.transposed(order))
    return Problem(arranged, (x.transposed(order),), post, problem.settings)


def _element_bytes(pool: Pool) -> int:
    return 4 if stored_type(pool.dtype).is_half else pool.dtype.itemsize


def _vectors(problem: Problem[Pool], row: int) -> tuple[int, int]:
    """The lanes, and how many vectors share one walk over a window."""
    size = _element_bytes(problem.operation)
    lanes = fitted_lanes(problem.target.vector_bytes // size, row, size)
    return lanes, next(unroll for unroll in (4, 2, 1, 0) if unroll * lanes <= row)


def _spec(problem: Problem[Pool], row_step: int) -> PoolSpec:
    pool, x, post = problem.operation, problem.inputs[0], problem.post
    lanes, unroll = _vectors(problem, x.shape[-1])
    epilogue_lanes, _ = choose_vectors(post.formula, pool.shape[-1], problem.target)
    return PoolSpec(
        kind=_fold(pool),
        source=Operand.stepped(x),
        raw=stored_type(pool.dtype),
        epilogue=post.epilogue(),
        spatial=len(pool.axes),
        dilated=any(axis.dilation > 1 for axis in pool.axes),
        counts_padding=pool.counts_padding,
        lanes=lanes,
        unroll=unroll,
        schedule=RowSchedule(epilogue_lanes, 0),
        row_step=row_step,
    )


def _fold(pool: Pool) -> str:
    return (
        "max" if isinstance(pool, MaxPool) else "mean" if isinstance(pool, AveragePool) else "sum"
    )


def _split(problem: Problem[Pool], lanes: int) -> tuple[int, int]:
    pool = problem.operation
    taps = math.prod(least(axis.kernel, axis.size) for axis in pool.axes)
    work = (
        math.prod(pool.shape) * (3 * taps + 8 + round(formula_cost(problem.post.formula))) // lanes
    )
    return split_work(work, footprint(problem.inputs[0]), problem.settings)


def _plan_channels(problem: Problem[Pool]) -> Plan:
    problem = _arranged(problem, channels_first=False)
    return _plan_separable(problem, problem.inputs[0], problem.post, problem.operation.axes)


def _plan_separable(problem: Problem[Pool], x: View, post: Post, axes: Sequence[Axis]) -> Plan:
    pool, last = problem.operation, axes[-1]
    counts = [least(axis.kernel, most(axis.size, 1)) for axis in axes]
    taps = [
        WindowTaps(
            int(axis.kernel) if not is_size(axis.kernel) and axis.kernel <= MOST_UNROLLED else 0,
            axis.dilation > 1,
            pool.counts_padding,
        )
        for axis in axes
    ]
    order = range(len(axes))
    fold = SeparableFold(
        _fold(pool), x, post, taps, order[::-1], window_arguments(axes), math.prod(counts)
    )
    size, rows = _element_bytes(pool), math.prod(counts[:-1])
    if (
        last.kernel >= last.stride + 2
        and rows > 1
        and x.shape[-1] * size >= problem.target.vector_bytes
    ):
        tile = staged_tile(x, last.outputs, last.span)
        pixels = least(tile * last.stride + last.span, last.size)
        if pixels * x.shape[-1] * size <= MOST_STAGED_BYTES:
            fold = replace(
                fold,
                order=order,
                visits=rows + counts[-1],
                reuse=SharedFolds.COLUMNS,
                tile=tile,
                staged_pixels=pixels,
            )
    return fold.plan(problem.settings)


def _plan_short_rows(problem: Problem[Pool]) -> Plan | Declined:
    """A row's windows stand for channels, and a window's columns for an axis of the image."""
    problem = _arranged(problem, channels_first=True)
    (*outer, last), x = problem.operation.axes, problem.inputs[0]
    is_short = _LEAST_LANES <= last.outputs <= _SHORT_ROW
    if x.strides[-1] != x.dtype.itemsize or not outer or not is_short:
        return Declined("it needs planes with short rows")
    taps = math.prod(axis.kernel for axis in (*outer, last))
    if last.reads_padding or not 1 < last.stride <= _MOST_SHUFFLED_STRIDE or taps > MOST_UNROLLED:
        return Declined("it needs small windows with a stride, and rows without padding")
    size, (batch, channels, *image, _) = x.dtype.itemsize, x.shape
    strides = (*x.strides[:2], last.dilation * size, *x.strides[2:-1], last.stride * size)
    x = replace(x, shape=(batch, channels, last.kernel, *image, last.outputs), strides=strides)
    post = problem.post.mapped(lambda view: view.with_axis(2))
    return _plan_separable(problem, x, post, [Axis(last.kernel, last.kernel), *outer])


def _plan_rows(problem: Problem[Pool]) -> Plan | Declined:
    problem = _arranged(problem, channels_first=True)
    pool, x, last = problem.operation, problem.inputs[0], problem.operation.axes[-1]
    rows_are_denser = abs(x.strides[-1]) < abs(x.strides[1]) and last.size > 1
    # Along the rows, interleaved channels are read once each, which only the caches make cheap.
    is_cheap_to_reread = last.size >= 64 and footprint(x) <= problem.target.l3_bytes // 2
    if x.shape[1] >= (8 if is_cheap_to_reread else 4) and not rows_are_denser:
        return Declined("the channels lie closer together than a row's pixels")
    row_step = last.stride if last.stride <= _MOST_SHUFFLED_STRIDE else 0
    spec = _spec(problem, row_step)
    tile = even_block(last.outputs, _ROW_PIXELS // last.stride, spec.lanes)
    threads, tasks = _split(problem, spec.lanes)
    boxes = even_boxes(pool.shape, tasks, threads, (spec.lanes,))
    boxes = Boxes(pool.shape, (*boxes.box[:-1], least(boxes.box[-1], tile)))
    # The two kernels sum in different orders, so the threads' boxes must have no say in this.
    if tile * last.stride + last.span > _MOST_ROW_PIXELS:
        return Declined(f"a window spans {last.span} pixels")
    pixels = boxes.box[-1] * last.stride + last.span
    size = _element_bytes(pool)
    row_bytes = round_up((pixels + spec.lanes) * size, CACHE_LINE)
    arguments = problem.post.arguments() | view_arguments("x", x) | window_arguments(pool.axes)
    arguments |= {"scratch_pixels": pixels, "tap_counts_offset": row_bytes}
    arguments["results_offset"] = row_bytes + tile * size
    step = box_step(spec, arguments, boxes, threads, row_bytes + 2 * tile * size)
    return Plan([step], [with_tasks(f"{spec.lanes} lanes", step)])


IMPLEMENTATIONS = (
    Implementation("short_rows", _plan_short_rows),
    Implementation("rows", _plan_rows),
    Implementation("channels", _plan_channels),
)
