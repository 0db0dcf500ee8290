"""Plans resampling along several axes, and lays out the kernel that pooling shares with it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from lanewise.base.frozen import dataclass
from lanewise.base.integers import round_up
from lanewise.base.sizes import is_size, most, surely_equal
from lanewise.graph.records import Resample, SeparableResample
from lanewise.ir.types import F32, Type, stored_type
from lanewise.kernels.formulas import formula_cost
from lanewise.kernels.map.tasks import box_step, even_boxes, split_work
from lanewise.kernels.map.vectors import fitted_lanes, footprint
from lanewise.kernels.operands import Access, Operand, view_arguments
from lanewise.kernels.partition import even_block
from lanewise.kernels.post import Post
from lanewise.kernels.problem import Declined, Implementation, Plan, Problem, Settings, with_tasks
from lanewise.kernels.resample.dense import on_dense_copies
from lanewise.kernels.resample.separable import MOST_UNROLLED, SeparableSpec, SharedFolds
from lanewise.kernels.resample.taps import POSITIONS, AxisTaps, ListedTaps
from lanewise.runtime.memory.views import CACHE_LINE, View, memory_order
from lanewise.runtime.steps import Step
from lanewise.targets.target import Target

MOST_STAGED_BYTES = 4 << 20
_FEW_CHANNELS = 8
_SHORT_ROW = 64  # pixels; planes with such rows are copied with their channels last
_TILE_BYTES, _KEPT_BYTES = 8 << 10, 24 << 10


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
    return is_whole_lines and traffic >= target.l3_bytes


def staged_tile(x: View, outputs: int, taps: int) -> int:
    """The outputs for which a row is staged at a time. It stays in L1, unless its ends, which are
    folded twice, would then be much of it."""
    pixels = most(_TILE_BYTES // (4 * x.shape[-1]), 12 * taps)
    return even_block(outputs, most(pixels * outputs // most(x.shape[-2], 1), 1))


@dataclass(frozen=True)
class SeparableFold:
    """What `SeparableSpec` describes, with its views in that order of axes."""

    fold: str
    x: View
    post: Post
    taps: Sequence[AxisTaps]
    order: Sequence[int]
    arguments: Mapping[str, int | View]  # of the taps
    visits: int  # the vectors that one of the result reads
    reuse: SharedFolds = SharedFolds.NOTHING
    tile: int = 0  # the outputs of a row that share scratch
    staged_pixels: int = 0  # the most that a row in scratch has

    def plan(self, settings: Settings) -> Plan:
        x, post, target = self.x, self.post, settings.target
        shape, raw = post.outputs[0].shape, stored_type(post.formula.inputs[0])
        lanes, size = channel_lanes(post, raw, target), (F32 if raw.is_half else raw).bytes
        natural, traffic = target.vector_bytes // size, footprint(x) + footprint(post.outputs[0])
        spec = SeparableSpec(
            fold=self.fold,
            source=Operand.stepped(x),
            raw=raw.with_lanes(lanes),
            epilogue=post.epilogue(),
            rank=len(shape),
            taps=tuple(self.taps),
            order=tuple(self.order),
            is_ragged=shape[-1] < lanes,
            reuse=self.reuse,
            staged_lanes=4 * natural if self.reuse is SharedFolds.COLUMNS else 0,
            prefetches=2 * traffic >= target.l3_bytes,
            streams=should_stream([x], post, lanes, target),
        )
        vectors = math.prod(shape[:-1]) * -(-shape[-1] // min(lanes, natural))
        work = vectors * (3 * self.visits + 8 + round(formula_cost(post.formula)))
        threads, tasks = split_work(work, traffic, settings)
        # A box must not end with less than a vector of channels.
        is_cut = not (is_size(shape[-1]) or shape[-1] % lanes or self.reuse is SharedFolds.ROWS)
        boxes = even_boxes(
            shape, tasks, threads, (max(lanes, CACHE_LINE) if is_cut else shape[-1],)
        )
        arguments = {**self.arguments, **post.arguments(), **view_arguments("x", x)}
        arguments["tile"] = self.tile
        scratch_bytes = round_up(self.staged_pixels * shape[-1] * size, CACHE_LINE)
        if self.reuse is SharedFolds.ROWS:
            slots = math.prod(taps.unrolled for taps in self.taps[:-1])
            is_one_run = all(
                surely_equal([view.strides[-2]], [view.strides[-1] * shape[-1]])
                for view in post.views
            )
            arguments |= {"slot_bytes": scratch_bytes, "tags_at": slots * scratch_bytes}
            arguments["results_are_one_run"] = int(is_one_run)
            scratch_bytes = slots * (scratch_bytes + 8)
        step = box_step(spec, arguments, boxes, threads, scratch_bytes)
        notes = [f"folded {self.reuse.value} are reused"] * (self.reuse is not SharedFolds.NOTHING)
        notes += ["stores bypass the caches"] * spec.streams
        return Plan([step], [with_tasks(f"{lanes} lanes", step), *notes])


def _plan_channels(problem: Problem[SeparableResample]) -> Plan | Declined:
    operation, (x, *tables) = problem.operation, problem.inputs
    image, size = sorted(operation.axes), operation.dtype.itemsize
    others = [axis for axis in range(x.ndim) if axis not in image]
    channels = [
        i for i in others if x.strides[i] == x.dtype.itemsize and x.shape[i] >= _FEW_CHANNELS
    ]
    row = most(x.shape[image[-1]], operation.shape[image[-1]])
    traffic = footprint(x) + footprint(problem.post.outputs[0])
    if not channels and row <= _SHORT_ROW and 2 * traffic <= problem.target.l3_bytes:
        channels = [i for i in others if x.shape[i] >= 2 * _FEW_CHANNELS]
    if not channels or any(Operand.of(table).access is not Access.DENSE for table in tables):
        return Declined("it needs several channels that lie together, or many small planes")
    axes = [*(axis for axis in others if axis != channels[-1]), *image, channels[-1]]
    x, post = x.transposed(axes), problem.post.mapped(lambda view: view.transposed(axes))
    order = [image.index(axis) for axis in operation.axes]
    arguments: dict[str, int | View] = {}
    counts = [0] * len(image)
    for position, table, weights in zip(order, tables[::2], tables[1::2], strict=True):
        arguments |= view_arguments(f"table{position}", table)
        arguments |= view_arguments(f"weights{position}", weights)
        counts[position] = int(weights.shape[0])
    weights_type = stored_type(operation.dtype) if operation.fold == "sum" else None
    taps = [ListedTaps(count if count <= MOST_UNROLLED else 0, weights_type) for count in counts]
    fold = SeparableFold(operation.fold, x, post, taps, order, arguments, math.prod(counts))
    pixel_bytes, outputs, last = x.shape[-1] * size, post.outputs[0].shape[-2], len(image) - 1
    if last and fold.visits > 4 and order[-1] == last:
        if x.shape[-2] * pixel_bytes <= MOST_STAGED_BYTES:
            tile = staged_tile(x, outputs, counts[-1])
            fold = replace(fold, reuse=SharedFolds.COLUMNS, tile=tile, staged_pixels=x.shape[-2])
    elif last and fold.visits >= 4 and order[0] == last and all(each.unrolled for each in taps):
        kept_bytes = math.prod(counts[:-1]) * pixel_bytes
        # Plain loads of whole lines cost less than writing the result in tiles does.
        is_plain = (
            x.dtype == operation.dtype and not is_size(pixel_bytes) and not pixel_bytes % CACHE_LINE
        )
        if kept_bytes <= MOST_STAGED_BYTES and (fold.visits > MOST_UNROLLED or not is_plain):
            tile = even_block(outputs, most(_KEPT_BYTES // kept_bytes, 1))
            fold = replace(fold, reuse=SharedFolds.ROWS, tile=tile, staged_pixels=tile)
    if last and fold.reuse is SharedFolds.NOTHING and fold.visits > MOST_UNROLLED:
        return Declined("a pass for each axis takes fewer taps")

    def plan(inputs: list[View], post: Post) -> Plan:
        return replace(fold, x=inputs[0], post=post).plan(problem.settings)

    return on_dense_copies([x], post, problem.settings, plan)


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
