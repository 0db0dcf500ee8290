"""Plans resampling along several axes, and lays out the kernel that pooling shares with it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from lanewise.base.sizes import is_size, least, most
from lanewise.graph.records import Resample, SeparableResample
from lanewise.ir.types import F32, Type, stored_type
from lanewise.kernels.formulas import formula_cost
from lanewise.kernels.map.tasks import box_step, even_boxes, split_work
from lanewise.kernels.map.vectors import fitted_lanes, footprint
from lanewise.kernels.operands import Access, Operand, view_arguments
from lanewise.kernels.partition import even_block
from lanewise.kernels.post import Post
from lanewise.kernels.problem import Declined, Implementation, Plan, Problem, Settings, with_tasks
from lanewise.kernels.resample.separable import MOST_UNROLLED, SeparableSpec
from lanewise.kernels.resample.taps import POSITIONS, AxisTaps, ListedTaps
from lanewise.runtime.memory.views import CACHE_LINE, View, memory_order
from lanewise.runtime.steps import Step
from lanewise.targets.target import Target

import os

MOST_STAGED_BYTES = 4 << 20
_FEW_CHANNELS = 8
_TILE_BYTES = int(os.environ.get("TILE", 8 << 10))


def channel_lanes(post: Post, raw: Type, target: Target) -> int:
    """Up to four registers at a time, if the last step then repeats few channels."""
    channels, size = post.outputs[0].shape[-1], (F32 if raw.is_half else raw).bytes
    natural = target.vector_bytes // size
    is_light = formula_cost(post.formula) <= 30 and not post.epilogue().is_strided
    for lanes in (4 * natural, 2 * natural) if is_light else ():
        if lanes <= channels and (is_size(channels) or -channels % lanes * 8 <= channels):
            return lanes
    return fitted_lanes(natural, channels, size)


def should_stream(inputs: Sequence[View], post: Post, lanes: int, target: Target) -> bool:
    """Whether results would leave the cache before anything reads them."""
    out = post.outputs[0]
    is_whole_lines = not is_size(out.shape[-1]) and not any(
        count * out.dtype.itemsize % CACHE_LINE for count in (lanes, out.shape[-1])
    )
    traffic = sum(map(footprint, (*inputs, *post.views)))
    if "STREAM" in os.environ:
        return is_whole_lines and os.environ["STREAM"] == "1"
    return is_whole_lines and traffic >= target.l3_bytes


def staged_tile(x: View, outputs: int, taps: int) -> int:
    """The outputs for which a row is staged at a time. It stays in L1, unless its ends, which are
    folded twice, would then be much of it."""
    pixels = most(_TILE_BYTES // (4 * x.shape[-1]), 12 * taps)
    return even_block(outputs, most(pixels * outputs // most(x.shape[-2], 1), 1))


def plan_separable(
    fold: str,
    x: View,
    post: Post,
    taps: Sequence[AxisTaps],
    order: Sequence[int],
    arguments: Mapping[str, int | View],
    visits: int,
    staging: tuple[int, int] | None,
    settings: Settings,
) -> Plan:
    """The views have `SeparableSpec`'s axes. `visits` counts the vectors that a result reads, and
    `staging` has the outputs of a tile and the most pixels that one reads."""
    shape, target, raw = post.outputs[0].shape, settings.target, stored_type(post.formula.inputs[0])
    lanes, size = channel_lanes(post, raw, target), (F32 if raw.is_half else raw).bytes
    natural = target.vector_bytes // size
    spec = SeparableSpec(
        fold=fold,
        source=Operand.stepped(x),
        raw=raw.with_lanes(lanes),
        epilogue=post.epilogue(),
        rank=len(shape),
        taps=tuple(taps),
        order=tuple(order),
        is_ragged=shape[-1] < lanes,
        staged_lanes=4 * natural if staging else 0,
        streams=should_stream([x], post, lanes, target),
    )
    vectors = math.prod(shape[:-1]) * -(-shape[-1] // min(lanes, natural))
    work = vectors * (3 * visits + 8 + round(formula_cost(post.formula)))
    threads, tasks = split_work(work, footprint(x) + footprint(post.outputs[0]), settings)
    # A box must not end with less than a vector of channels.
    grain = shape[-1] if is_size(shape[-1]) or shape[-1] % lanes else max(lanes, CACHE_LINE)
    boxes = even_boxes(shape, tasks, threads, (grain,))
    tile, pixels = staging or (0, 0)
    arguments = {**arguments, **post.arguments(), **view_arguments("x", x), "tile": tile}
    step = box_step(spec, arguments, boxes, threads, pixels * shape[-1] * size)
    notes = ["rows are folded in scratch first"] * bool(staging)
    notes += ["stores bypass the caches"] * spec.streams
    return Plan([step], [with_tasks(f"{lanes} lanes", step), *notes])


def _plan_channels(problem: Problem[SeparableResample]) -> Plan | Declined:
    operation, (x, *tables) = problem.operation, problem.inputs
    image, size = sorted(operation.axes), operation.dtype.itemsize
    others = [axis for axis in range(x.ndim) if axis not in image]
    dense = [i for i in others if x.strides[i] == x.dtype.itemsize and x.shape[i] >= _FEW_CHANNELS]
    if not dense or any(Operand.of(table).access is not Access.DENSE for table in tables):
        return Declined(f"it needs {_FEW_CHANNELS} channels or more that lie together")
    axes = [*(axis for axis in others if axis != dense[0]), *image, dense[0]]
    x, post = x.transposed(axes), problem.post.mapped(lambda view: view.transposed(axes))
    order = [image.index(axis) for axis in operation.axes]
    arguments: dict[str, int | View] = {}
    counts = [0] * len(image)
    for position, table, weights in zip(order, tables[::2], tables[1::2], strict=True):
        arguments |= view_arguments(f"table{position}", table)
        arguments |= view_arguments(f"weights{position}", weights)
        counts[position] = int(weights.shape[0])
    visits, staging = math.prod(counts), None
    fits = x.shape[-2] * x.shape[-1] * size <= MOST_STAGED_BYTES
    if len(image) > 1 and visits > 4 and operation.axes[-1] == image[-1] and fits:
        staging = staged_tile(x, post.outputs[0].shape[-2], counts[-1]), x.shape[-2]
    elif len(image) > 1 and visits > MOST_UNROLLED:
        return Declined("a pass for each axis takes fewer taps")
    weights_type = stored_type(operation.dtype) if operation.fold == "sum" else None
    taps = [ListedTaps(count if count <= MOST_UNROLLED else 0, weights_type) for count in counts]
    how = taps, order, arguments, visits, staging, problem.settings
    return plan_separable(operation.fold, x, post, *how)


def _plan_passes(problem: Problem[SeparableResample]) -> Plan:
    from lanewise.kernels.resample.plan import plan_resample  # which pools need not import

    operation, (x, *tables) = problem.operation, problem.inputs
    steps: list[Step] = []
    notes: list[str] = []
    for axis, table, weights in zip(operation.axes, tables[::2], tables[1::2], strict=True):
        shape = (*x.shape[:axis], operation.shape[axis], *x.shape[axis + 1 :])
        post = problem.post
        if axis != operation.axes[-1]:
            post = Post.store(View.temporary(shape, operation.dtype, memory_order(x)))
        taps = [table.sliced(0, POSITIONS, weights.shape[0]), weights]
        for other in range(x.ndim):
            taps = [view if other == axis else view.with_axis(other + 1) for view in taps]
        one = Resample(shape, operation.dtype, axis, operation.fold)
        plan = plan_resample(Problem(one, (x, *taps), post, problem.settings))
        steps, notes, x = [*steps, *plan.steps], [*notes, *plan.notes], post.outputs[0]
    return Plan(steps, notes)


IMPLEMENTATIONS = (
    Implementation("channels", _plan_channels),
    Implementation("passes", _plan_passes),
)
