"""Copies before and after a convolution's kernel, for memory that it cannot use as it lies.

The copies hold a few images at a time, so they stay in cache and do not grow with the batch.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from lanewise.base.frozen import dataclass
from lanewise.ir.types import stored_type
from lanewise.kernels.brgemm import Gemm
from lanewise.kernels.conv.stage import StageSpec
from lanewise.kernels.operands import Access, Operand, view_arguments
from lanewise.kernels.pack import Layout, Order
from lanewise.primitives.conv.problem import Arguments, Forward, split_channels
from lanewise.primitives.conv.tasks import grid_arguments, simple_blocks
from lanewise.primitives.operation import Plan, Settings
from lanewise.primitives.partition import ceil_div, even_block, round_up, useful_threads
from lanewise.primitives.post import Post
from lanewise.runtime.steps import Step
from lanewise.runtime.views import CACHE_LINE, Temporary, View, collapse, dense_strides

_LEAST_BYTES_AT_A_TIME = 2 << 20
_MERGED_ROW_PIXELS = 4096  # rows are copied as one while that leaves tasks this small


@dataclass(frozen=True)
class Images:
    """Some of the batch, as a kernel reads and writes it."""

    x: View  # [batch, depth, height, width, groups, channels], the last dense
    post: Post

    @property
    def count(self) -> int:
        return self.x.shape[0]

    def x_arguments(self) -> Arguments:
        return {**view_arguments("x", self.x), "x_group_stride": self.x.strides[4]}


@dataclass(frozen=True)
class Needs:
    """What a kernel asks of its memory."""

    groups: int  # into which it splits the channels
    gemm: Gemm | None = None  # whose left operand it reads, if it does not convert elements itself
    dense_pixels: bool = False  # whether gaps between pixels would slow it down much
    fuses: bool = True  # whether it runs the post-op itself


def fuses_well(conv: Forward, work_per_vector: int) -> bool:
    """A strided operand costs about an instruction a lane, and on its own is transposed faster."""
    strided = sum(Operand.of(view).access is Access.STRIDED for view in conv.post.views)
    return work_per_vector >= strided * 40 * conv.settings.target.lanes(32)


def kernel_post(conv: Forward, needs: Needs) -> Post:
    """A Post like the one that the kernel will get."""
    if needs.fuses:
        return conv.post
    return Post.store(View.temporary(conv.post.outputs[0].shape, conv.raw))


def plan_after(raw: View, post: Post, settings: Settings) -> Plan:
    """The post-op as a pass of its own."""
    from lanewise.primitives.map import plan_map

    operands = (raw.broadcast_to(post.outputs[0].shape), *post.operands)
    return plan_map(Post(post.formula, operands, post.outputs), settings)


def plan_empty_sum(post: Post, settings: Settings) -> Plan:
    return plan_after(View.stored(np.zeros((), post.formula.inputs[0])), post, settings)


def images_at_a_time(conv: Forward, image_bytes: int) -> int:
    room = max(_LEAST_BYTES_AT_A_TIME, conv.settings.threads * conv.settings.target.l2_bytes)
    return even_block(conv.batch, max(1, room // image_bytes))


def batch_parts(x: View, post: Post, together: int) -> Iterator[tuple[View, Post]]:
    for first in range(0, x.shape[0], together):
        count = min(together, x.shape[0] - first)
        part, *views = (view.sliced(0, first, count) for view in (x, *post.views))
        yield part, post.with_views(views)


def by_images(conv: Forward, needs: Needs, plan: Callable[[Images], Plan]) -> Plan:
    x = split_channels(conv.x, needs.groups)
    stages = _must_stage(x, needs)
    if not stages and needs.fuses:
        return plan(Images(x, conv.post))

    settings, out_shape = conv.settings, conv.post.outputs[0].shape
    staging = _Staging(x, needs.gemm, settings) if stages else None
    raw_bytes = 0 if needs.fuses else math.prod(out_shape[1:]) * conv.raw.itemsize
    staged_bytes = staging.image_bytes if staging else 0
    together = images_at_a_time(conv, staged_bytes + raw_bytes)
    staged_memory = Temporary(together * staged_bytes)
    raw = View.temporary((together, *out_shape[1:]), conv.raw)
    steps: list[Step] = []
    for part, post in batch_parts(x, conv.post, together):
        count = part.shape[0]
        if staging:
            step, part = staging.copy(part, staged_memory)
            steps.append(step)
        main = plan(Images(part, post if needs.fuses else Post.store(raw.sliced(0, 0, count))))
        steps += main.steps
        if not needs.fuses:
            steps += plan_after(raw.sliced(0, 0, count), post, settings).steps
    notes = [*main.notes]
    if staging:
        notes.append(f"x is copied to dense channels, {together} images at a time")
    if not needs.fuses:
        notes.append(f"a pass of its own writes the result, {together} images at a time")
    return Plan(steps, notes)


def _must_stage(x: View, needs: Needs) -> bool:
    channels, size, gemm = x.shape[-1], x.dtype.itemsize, needs.gemm
    if channels > 1 and x.strides[-1] != size:
        return True
    if gemm and (gemm.left is not stored_type(x.dtype) or channels % gemm.factor):
        return True
    return needs.dense_pixels and x.shape[3] > 1 and x.strides[3] != channels * size


class _Staging:
    """Lays images out as [batch, depth, height, groups, width, channels], with gaps after rows."""

    def __init__(self, x: View, gemm: Gemm | None, settings: Settings) -> None:
        self._gemm, self._settings = gemm, settings
        self._dtype = gemm.left.dtype if gemm else x.dtype
        self._channels = round_up(x.shape[-1], gemm.factor if gemm else 1)
        _, depth, height, width, groups, _ = x.shape
        dense_rows = collapse([x], 2, 4)[0].ndim < x.ndim
        self._merges = dense_rows and width < 64 and height * width <= _MERGED_ROW_PIXELS
        self._rows = 1 if self._merges else height
        pixels = height * width // self._rows
        gap = settings.target.vector_bytes
        self._pixel_bytes = self._channels * self._dtype.itemsize
        self._row_bytes = round_up(pixels * self._pixel_bytes + gap, CACHE_LINE)
        self.image_bytes = depth * self._rows * groups * self._row_bytes

    def copy(self, x: View, memory: Temporary) -> tuple[Step, View]:
        count, depth, height, width, groups, channels = x.shape
        outer = (count, depth, self._rows, groups)
        row_strides = dense_strides(outer, self._row_bytes)
        inner_strides = (self._pixel_bytes, self._dtype.itemsize)
        shape = (*outer, height * width // self._rows, channels)
        staged = View(memory, 0, shape, (*row_strides, *inner_strides), self._dtype)
        source = replace(x.transposed((0, 1, 2, 4, 3, 5)), shape=shape)
        if self._merges and width == 1:
            source = replace(source, strides=(*source.strides[:4], x.strides[2], x.strides[5]))
        row_stride = width * self._pixel_bytes if self._merges else row_strides[2]
        strides = (*row_strides[:2], row_stride, inner_strides[0], row_strides[3], inner_strides[1])
        result = View(memory, 0, (*x.shape[:-1], self._channels), strides, self._dtype)
        return self._step(source, staged), result

    def _step(self, source: View, staged: View) -> Step:
        target, size = self._settings.target, source.dtype.itemsize
        pixels, channels = source.shape[4:]
        spec = StageSpec(Layout.of(source), self._gemm)
        if spec.source.order is Order.COLUMNS and not spec.lanes(target) <= min(pixels, 16):
            spec = replace(spec, source=replace(spec.source, order=Order.ANY))
        lanes, roomy = spec.lanes(target), 0
        if spec.source.order is Order.ROWS and source.strides[4] == channels * size:
            if channels == self._channels:
                pixels, channels = 1, pixels * channels
            roomy = pixels - ceil_div(lanes, channels)
        rows = math.prod(source.shape[:4])
        work = rows * pixels * (ceil_div(channels, lanes) * 4 + 2)
        threads = min(rows, useful_threads(work, self._settings.threads))
        grid, tasks = grid_arguments([simple_blocks("row", rows, threads, work)])
        arguments: Arguments = {
            **view_arguments("x", source),
            **view_arguments("staged", staged),
            **{f"size{axis}": source.shape[axis] for axis in (1, 2, 3)},
            **grid,
            "pixels": pixels,
            "channels": channels,
            "roomy_pixels": roomy,
        }
        return Step(spec, arguments, tasks, threads)
