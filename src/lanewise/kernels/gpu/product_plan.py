"""Plans a matrix product, or a convolution as one, on a GPU."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from lanewise.base.integers import ceil_div, round_up
from lanewise.ir.gpu.statements import CHUNK
from lanewise.ir.types import F32, stored_type
from lanewise.kernels.gpu.map_plan import copy_steps
from lanewise.kernels.gpu.matrix_units import TeamProductSpec, WarpProductSpec
from lanewise.kernels.gpu.panels import CHUNK_ELEMENTS, MatrixSchedule
from lanewise.kernels.gpu.product import GpuProduct, WindowedOperand
from lanewise.kernels.gpu.product_forms import Side, WindowedProblem
from lanewise.kernels.gpu.tiled import TiledSchedule, TiledSpec
from lanewise.kernels.gpu.vectors import MOST_POSITIONS, dividing, rows_are_aligned, vector_lanes
from lanewise.kernels.operands import view_arguments
from lanewise.kernels.problem import Declined, Plan, Problem, Settings
from lanewise.runtime.memory.views import View
from lanewise.runtime.steps import Step
from lanewise.targets.gpu import MATRIX_UNITS, TEAM_MATRIX_UNITS
from lanewise.targets.target import Target

Schedule = TiledSchedule | MatrixSchedule
ENOUGH_GROUPS = 100  # about the number of multiprocessors of a large GPU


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
    schedule = _schedule(method, form, target)
    steps = _steps(method, schedule, form, problem.settings)
    notes = [f"{schedule}; {steps[-1].tasks} work-groups"]
    if len(steps) > 1:
        notes.append("an operand is first copied, so that its rows are aligned")
    return Plan(steps, notes)


def _objection(method: Method, form: WindowedProblem, target: Target) -> str | None:
    left, right = form.left, form.right
    spans = [axis.before + axis.size + axis.after + axis.stride for axis in left.axes]
    depth = left.taps * round_up(left.channels, CHUNK_ELEMENTS)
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
    return None


def _schedule(method: Method, form: WindowedProblem, target: Target) -> Schedule:
    """The largest tile that fits the problem and fills the device."""
    rows, columns = form.left.extent, form.right.extent
    batch = math.prod(form.left.view.shape[: form.batch_rank])
    fitting = [
        schedule
        for schedule in method.schedules
        if schedule.local_bytes(form.accumulator.itemsize) <= target.l1_bytes
        and (form.accumulator.itemsize <= 4 or schedule.rows * schedule.columns <= 64 * 64)
    ]
    if form.left.axes and method.feature == MATRIX_UNITS:
        # The largest tile leaves no registers for the window's coordinates.
        fitting = [s for s in fitting if s.rows * s.columns <= 128 * 128] or fitting
    narrow = [s for s in fitting if s.columns < 2 * columns] or fitting[-1:]
    for schedule in narrow:
        groups = batch * ceil_div(rows, schedule.rows) * ceil_div(columns, schedule.columns)
        if groups >= ENOUGH_GROUPS and schedule.rows < 2 * rows and schedule.columns >= 32:
            return schedule
    return min(narrow, key=lambda schedule: schedule.rows)


def _deep_in_chunks(view: View, settings: Settings) -> bool:
    """Whether the last axis can be moved in chunks."""
    return view.strides[-1] == view.dtype.itemsize and rows_are_aligned(view, CHUNK, settings)


def _chunked(side: Side, settings: Settings, steps: list[Step]) -> Side:
    """`side`, or a copy of it whose rows start on a chunk."""
    rank = side.view.ndim
    swapped = side.view.transposed([*range(rank - 2), rank - 1, rank - 2])
    if _deep_in_chunks(side.view, settings) or (
        not side.axes and _deep_in_chunks(swapped, settings)
    ):
        return side
    source, order = side.view, list(range(side.view.ndim))
    for axis, stride in enumerate(source.strides[: -2 - len(side.axes)]):
        if stride == 0:
            source = source.sliced(axis, 0, 1)
    if not side.is_deep and not side.axes:
        order[-2:] = order[-1], order[-2]
    shape, fast = list(source.shape), order[-1]
    shape[fast] = round_up(shape[fast], CHUNK_ELEMENTS)
    copy = View.temporary(tuple(shape), source.dtype, order).sliced(fast, 0, source.shape[fast])
    steps += copy_steps(source, copy, settings)
    batch = side.view.shape[: -2 - len(side.axes)]
    spread = copy.broadcast_to(side.view.shape).strides[: len(batch)]
    copy = replace(copy, shape=side.view.shape, strides=spread + copy.strides[len(batch) :])
    return replace(side, view=copy)


def _steps(
    method: Method, schedule: Schedule, form: WindowedProblem, settings: Settings
) -> list[Step]:
    steps: list[Step] = []
    left, right, post = form.left, form.right, form.post
    pitch = left.channels
    if method.feature and left.axes:
        pitch = round_up(pitch, CHUNK_ELEMENTS)
    if pitch == left.channels:
        right = right.as_matrix()
    if method.feature:
        left, right = (_chunked(side, settings, steps) for side in (left, right))
    out = post.outputs[0]
    lanes = dividing(vector_lanes(post.views, settings, schedule.columns), right.extent)
    if out.shape[-2] > 1 and abs(out.strides[-2]) < abs(out.strides[-1]):
        lanes = 0
    factors = [
        WindowedOperand(
            stored_type(side.view.dtype), len(side.axes), _is_deep(side, method, settings)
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
    )
    batch = out.shape[: form.batch_rank]
    down, across = ceil_div(left.extent, schedule.rows), ceil_div(right.extent, schedule.columns)
    arguments = post.arguments() | _side_arguments("left", left) | _side_arguments("right", right)
    arguments |= {"tiles_down": down, "tiles_across": across}
    arguments |= {"pitch": max(pitch, 1), "depth": left.taps * pitch}
    arguments |= {f"batch{axis}": size for axis, size in enumerate(batch)}
    arguments |= {f"row{axis}": size for axis, size in enumerate(out.shape[form.batch_rank : -1])}
    groups = math.prod(batch) * down * across
    return [*steps, Step(method.spec(product, schedule), arguments, groups, schedule.threads)]


def _is_deep(side: Side, method: Method, settings: Settings) -> bool:
    return side.is_deep if method.feature is None else _deep_in_chunks(side.view, settings)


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
