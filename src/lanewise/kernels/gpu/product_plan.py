"""Plans a matrix product, or a convolution as one, on a GPU."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from lanewise.base.integers import ceil_div, round_up
from lanewise.graph.formula import Formula
from lanewise.graph.records import Reduce
from lanewise.ir.gpu.statements import PANEL
from lanewise.ir.types import F32, stored_type
from lanewise.kernels.gpu.matrix_units import TeamProductSpec, WarpProductSpec
from lanewise.kernels.gpu.panels import CHUNK_ELEMENTS, MatrixSchedule
from lanewise.kernels.gpu.product import GpuProduct, WindowedOperand
from lanewise.kernels.gpu.product_forms import Side, WindowedProblem
from lanewise.kernels.gpu.product_operands import readable, runs_in_chunks
from lanewise.kernels.gpu.reduce_plan import plan_reduce
from lanewise.kernels.gpu.tiled import TiledSchedule, TiledSpec
from lanewise.kernels.gpu.vectors import MOST_POSITIONS, dividing, vector_lanes
from lanewise.kernels.operands import view_arguments
from lanewise.kernels.post import Post
from lanewise.kernels.problem import Declined, Plan, Problem, Settings
from lanewise.runtime.memory.views import View
from lanewise.runtime.steps import Step
from lanewise.targets.gpu import MATRIX_UNITS, TEAM_MATRIX_UNITS
from lanewise.targets.target import Target

Schedule = TiledSchedule | MatrixSchedule
ENOUGH_GROUPS = 100  # about the number of multiprocessors of a large GPU
_SHORT_SUM = 512  # up to which filling the ring and the epilogue take about as long as the sum
_LEAST_SHARE = 512  # of a sum that is split


@dataclass
class Method:
    name: str
    feature: str | None
    spec: Callable[[GpuProduct, Any], Any]
    schedules: Sequence[Schedule]  # from the largest tile down


METHODS = (
    Method(
        "wgmma",
        TEAM_MATRIX_UNITS,
        TeamProductSpec,
        [
            MatrixSchedule(128, 256, 16, 256, 4),
            MatrixSchedule(128, 128, 16, 128, 3),
            MatrixSchedule(128, 64, 16, 64, 4),
            MatrixSchedule(64, 64, 16, 64, 4),
        ],
    ),
    Method(
        "mma_sync",
        MATRIX_UNITS,
        WarpProductSpec,
        [
            MatrixSchedule(128, 256, 64, 64, 3),
            MatrixSchedule(128, 128, 64, 32, 3),
            MatrixSchedule(128, 64, 64, 32, 3),
            MatrixSchedule(64, 64, 32, 32, 3),
        ],
    ),
    Method(
        "tiled",
        None,
        TiledSpec,
        [
            TiledSchedule(128, 128, 8, 8, 8),
            TiledSchedule(64, 64, 16, 4, 4),
            TiledSchedule(32, 32, 16, 2, 2),
            TiledSchedule(128, 4, 8, 1, 4),
        ],
    ),
)


def plan_product(
    method: Method,
    to_form: Callable[[Problem[Any]], WindowedProblem | Declined],
    problem: Problem[Any],
) -> Plan | Declined:
    form, target = to_form(problem), problem.target
    if isinstance(form, Declined):
        return form
    if reason := _objection(method, form, target):
        return Declined(reason)
    settings, pitch, schedule = (
        problem.settings,
        _pitch(method, form),
        _schedule(method, form, target),
    )
    form, copies = readable(form, pitch, bool(method.feature), settings)
    depth = _depth(form, pitch)
    parts = min(_most_parts(form), ceil_div(2 * ENOUGH_GROUPS, _groups(form, schedule)))
    if parts == 1:
        steps = [_step(method, schedule, form, pitch, None, settings)]
    else:
        share = round_up(ceil_div(depth, parts), PANEL)
        split, total = _split(form, ceil_div(depth, share), settings)
        steps = [_step(method, schedule, split, pitch, share, settings), *total]
    notes = [f"{schedule}; {steps[0].tasks} work-groups"]
    notes += ["they share each sum, and a last step adds their parts"] * (parts > 1)
    notes += ["an operand is first copied, so that its rows are aligned"] * bool(copies)
    return Plan([*copies, *steps], notes)


def _pitch(method: Method, form: WindowedProblem) -> int:
    """The positions that each tap takes."""
    left = form.left
    return round_up(left.channels, CHUNK_ELEMENTS if method.feature and left.axes else 1)


def _depth(form: WindowedProblem, pitch: int) -> int:
    return form.left.windows if form.left.sums_windows else form.left.taps * pitch


def _most_parts(form: WindowedProblem) -> int:
    return max(_depth(form, form.left.channels) // _LEAST_SHARE, 1) if form.may_split else 1


def _groups(form: WindowedProblem, schedule: Schedule) -> int:
    batch = math.prod(form.left.view.shape[: form.batch_rank])
    down = ceil_div(form.left.extent, schedule.rows)
    return batch * down * ceil_div(form.right.extent, schedule.columns)


def _split(
    form: WindowedProblem, parts: int, settings: Settings
) -> tuple[WindowedProblem, Sequence[Step]]:
    """With a first batch axis for the parts of each sum; and the steps that add those."""
    shape, dtype = form.post.outputs[0].shape, form.accumulator
    sums = View.temporary((parts, *shape), dtype)
    left, right = (
        replace(side, view=side.view.broadcast_to((parts, *side.view.shape)))
        for side in (form.left, form.right)
    )
    total = Reduce(shape, dtype, "sum", sums.shape, (0,), Formula.identity(dtype))
    steps = plan_reduce(Problem(total, (sums,), form.post, settings)).steps
    return WindowedProblem(left, right, Post.store(sums), form.batch_rank + 1, dtype), steps


def _objection(method: Method, form: WindowedProblem, target: Target) -> str | None:
    left, right = form.left, form.right
    spans = [axis.before + axis.size + axis.after + axis.stride for axis in left.axes]
    depth = _depth(form, round_up(left.channels, CHUNK_ELEMENTS)) * (2 if form.may_split else 1)
    if max(left.extent, right.extent, depth, *spans) > MOST_POSITIONS:
        return "an axis has 2**31 elements or so, which is too many"
    if method.feature is None:
        return None
    if method.feature not in target.features:
        return "the target lacks these matrix units"
    if left.view.dtype != right.view.dtype or not stored_type(left.view.dtype).is_half:
        return "the matrix units take two operands of one 16-bit float type"
    if stored_type(form.accumulator) is not F32 or not left.view.size or not right.view.size:
        return "the matrix units add at least one product, in f32"
    if left.axes and form.batch_rank and right.extent < CHUNK_ELEMENTS:
        return "the groups have too few channels"
    if left.sums_windows and left.channels % CHUNK_ELEMENTS:
        return f"the image's channels are no multiple of {CHUNK_ELEMENTS}"
    return None


def _schedule(method: Method, form: WindowedProblem, target: Target) -> Schedule:
    """The largest tile that fits the problem and fills the device."""
    rows, columns = form.left.extent, form.right.extent
    fitting = [
        schedule
        for schedule in method.schedules
        if schedule.local_bytes(form.accumulator.itemsize) <= target.l1_bytes
        and (form.accumulator.itemsize <= 4 or schedule.rows * schedule.columns <= 64 * 64)
    ]
    if form.left.axes and method.feature == MATRIX_UNITS:
        # The largest tile leaves no registers for the window's coordinates.
        fitting = [s for s in fitting if s.rows * s.columns <= 128 * 128] or fitting
    if method.feature and _depth(form, form.left.channels) <= _SHORT_SUM:
        # Where two groups fit on a multiprocessor, one multiplies while the other stores.
        fitting = [s for s in fitting if 2 * s.local_bytes(4) <= target.l1_bytes] or fitting
    narrow = [s for s in fitting if s.columns < 2 * columns] or fitting[-1:]
    for schedule in narrow:
        groups = _groups(form, schedule) * _most_parts(form)
        if groups >= ENOUGH_GROUPS and schedule.rows < 2 * rows and schedule.columns >= 32:
            return schedule
    return min(narrow, key=lambda schedule: schedule.rows)


def _step(
    method: Method,
    schedule: Schedule,
    form: WindowedProblem,
    pitch: int,
    share: int | None,
    settings: Settings,
) -> Step:
    """`share` is the depth of each part, if the form is split."""
    left, right, post = form.left, form.right, form.post
    out = post.outputs[0]
    lanes = dividing(vector_lanes(post.views, settings, schedule.columns), right.extent)
    if out.shape[-2] > 1 and abs(out.strides[-2]) < abs(out.strides[-1]):
        lanes = 0
    factors = [
        WindowedOperand(
            stored_type(side.view.dtype),
            len(side.axes),
            _is_deep(side, method, settings),
            side.sums_windows,
        )
        for side in (left, right)
    ]
    row_rank = out.ndim - form.batch_rank - 1
    product = GpuProduct(
        factors[0],
        factors[1],
        stored_type(form.accumulator),
        form.batch_rank,
        row_rank,
        post.epilogue(),
        lanes,
        share is not None,
    )
    batch = out.shape[: form.batch_rank]
    down, across = ceil_div(left.extent, schedule.rows), ceil_div(right.extent, schedule.columns)
    arguments = post.arguments() | _side_arguments("left", left) | _side_arguments("right", right)
    arguments |= {"tiles_down": down, "tiles_across": across}
    arguments |= {"pitch": max(pitch, 1), "depth": _depth(form, pitch), "share": share or 0}
    arguments |= {f"batch{axis}": size for axis, size in enumerate(batch)}
    arguments |= {f"row{axis}": size for axis, size in enumerate(out.shape[form.batch_rank : -1])}
    groups = math.prod(batch) * down * across
    return Step(method.spec(product, schedule), arguments, groups, schedule.threads)


def _is_deep(side: Side, method: Method, settings: Settings) -> bool:
    if side.sums_windows:
        return False
    return side.is_deep if method.feature is None else runs_in_chunks(side.view, settings)


def _side_arguments(name: str, side: Side) -> dict[str, int | View]:
    numbers = {"extent": side.extent, "channels": side.channels}
    for i, axis in enumerate(side.axes):
        numbers |= {f"size{i}": axis.size, f"kernel{i}": axis.kernel, f"outputs{i}": axis.outputs}
        numbers |= {
            f"step{i}": axis.stride,
            f"dilation{i}": axis.dilation,
            f"before{i}": axis.before,
        }
    # An axis of size 1 gets the stride 0, which keeps even the places past its end aligned.
    view = side.view.broadcast_to(side.view.shape)
    return view_arguments(name, view) | {f"{name}_{key}": n for key, n in numbers.items()}
