"""Adds a copy before a convolution's kernel, or a pass after it, where the layouts need one."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import TYPE_CHECKING, cast

import numpy as np

from lanewise.base.frozen import dataclass
from lanewise.base.integers import round_up
from lanewise.base.sizes import most
from lanewise.kernels.conv.parts import parts
from lanewise.kernels.conv.problem import Arguments, Forward, axis_arguments, split_channels
from lanewise.kernels.conv.stage_plan import Copy
from lanewise.kernels.gemm import Gemm
from lanewise.kernels.operands import Access, Operand, view_arguments
from lanewise.kernels.post import Post
from lanewise.kernels.problem import Plan, Settings
from lanewise.runtime.memory.views import Temporary, View, dense_strides
from lanewise.runtime.steps import Step

if TYPE_CHECKING:
    from lanewise.kernels.conv.rounded_stage import RoundedCopy
    from lanewise.kernels.gemm.scaled import ScaledGemm

# Plans a part. Its image is also given as [batch, depth, height, width, groups, dense channels].
PartPlanner = Callable[[Forward, View], Plan]


@dataclass(frozen=True)
class Needs:
    """What a kernel asks of its memory."""

    groups: int  # into which it splits the channels
    gemm: Gemm | None = None  # whose left operand it reads, if it does not convert elements itself
    channel_multiple: int = 1
    dense_pixels: bool = False  # whether gaps between pixels would slow it down much
    padded_rows: bool = False  # whether it wants the padding along the width to be in memory
    fuses: bool = True  # whether it runs the post-op itself
    tile: tuple[int, ...] = (1, 1, 1)  # the outputs along each axis that it computes together

    def copies(self, conv: Forward) -> bool:
        x = split_channels(conv.x, self.groups)
        channels, size = x.shape[-1], x.dtype.itemsize
        if (channels > 1 and x.strides[-1] != size) or channels % self.channel_multiple:
            return True
        if self.padded_rows or (self.gemm and self.gemm.left is not conv.x_type):
            return True
        return self.dense_pixels and x.shape[3] > 1 and x.strides[3] != channels * size


def part_arguments(conv: Forward, x: View) -> Arguments:
    return {**view_arguments("x", x), "x_group_stride": x.strides[4], **axis_arguments(conv.axes)}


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
    from lanewise.kernels.map.plan import plan_map

    operands = (raw.broadcast_to(post.outputs[0].shape), *post.operands)
    return plan_map(Post(post.formula, operands, post.outputs), settings)


def plan_empty_sum(post: Post, settings: Settings) -> Plan:
    return plan_after(View.stored(np.zeros((), post.formula.inputs[0])), post, settings)


def _copy(conv: Forward, needs: Needs) -> Copy | RoundedCopy:
    x = split_channels(conv.x, needs.groups)
    if needs.gemm and needs.gemm.SCALE_BLOCK:
        from lanewise.kernels.conv.rounded_stage import RoundedCopy  # few programs need it

        return RoundedCopy(x, cast("ScaledGemm", needs.gemm), conv.settings)
    channels = round_up(x.shape[-1], needs.channel_multiple)
    return Copy(x, needs.gemm, channels, conv.axes[2] if needs.padded_rows else None, conv.settings)


def by_parts(conv: Forward, needs: Needs, plan: PartPlanner) -> Plan:
    copies = needs.copies(conv)
    if not copies and needs.fuses:
        return plan(conv, split_channels(conv.x, needs.groups))

    def copy_bytes(part: Forward) -> int:
        return _copy(part, needs).size if copies else 0

    def raw_bytes(part: Forward) -> int:
        return 0 if needs.fuses else math.prod(part.post.outputs[0].shape) * conv.raw.itemsize

    pieces = parts(conv, (copy_bytes(conv) + raw_bytes(conv)) // conv.batch, needs.tile)
    copied, sums = (Temporary(reduce(most, map(size, pieces))) for size in (copy_bytes, raw_bytes))
    steps: list[Step] = []
    for part in pieces:
        x, post, shape = split_channels(part.x, needs.groups), part.post, part.post.outputs[0].shape
        raw = View(sums, 0, shape, dense_strides(shape, conv.raw.itemsize), conv.raw)
        if copies:
            copy = _copy(part, needs)
            steps.append(copy.step(copied))
            x = copy.result(copied)
        axes = (*part.axes[:2], part.axes[2].padded()) if needs.padded_rows else part.axes
        main = plan(replace(part, axes=axes, post=post if needs.fuses else Post.store(raw)), x)
        steps += main.steps
        if not needs.fuses:
            steps += plan_after(raw, post, conv.settings).steps
    in_parts = f", in {len(pieces)} parts" * (len(pieces) > 1)
    notes = [f"x is copied to dense channels{in_parts}"] * copies
    notes += [f"a pass of its own writes the result{in_parts}"] * (not needs.fuses)
    return Plan(steps, [*main.notes, *notes])
