"""Copies images as the rows of a `ScaledGemm`: each pixel's channels, rounded with their scales."""

from __future__ import annotations

import math

from lanewise.base.frozen import dataclass
from lanewise.base.integers import ceil_div
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.statements import Kernel
from lanewise.kernels.conv.problem import Arguments
from lanewise.kernels.conv.tasks import declare_block, simple_step
from lanewise.kernels.gemm.pack import MatrixLayout, left_row_bytes
from lanewise.kernels.gemm.scaled import ScaledGemm
from lanewise.kernels.gemm.scaled_pack import round_left
from lanewise.kernels.operands import unravel, view_arguments
from lanewise.kernels.problem import Settings
from lanewise.runtime.memory.views import Temporary, View, dense_strides
from lanewise.runtime.steps import Step
from lanewise.targets.target import Target

_PIECE = 64  # pixels of a row; tasks share long rows
_BY_GROUPS = (0, 1, 2, 4, 3, 5)
_VECTOR_COST, _BLOCK_COST = 8, 50


def rounding_time(gemm: ScaledGemm, channels: int) -> int:
    """Of one row, in vector instructions."""
    blocks = ceil_div(channels, gemm.SCALE_BLOCK)
    return _VECTOR_COST * ceil_div(channels, gemm.lanes) + _BLOCK_COST * blocks


@dataclass(frozen=True)
class RoundedStageSpec:
    """Both views are `[4 outer axes, pixels, channels]`."""

    source: MatrixLayout
    gemm: ScaledGemm

    def build(self, target: Target) -> Kernel:
        b = Builder("conv_rounded_stage")
        first, end = declare_block(b, "piece")
        with b.range(end, start=first) as number:
            sizes = [b.integer(name) for name in ("size1", "size2", "size3", "pieces")]
            *outer, piece = unravel(b, number, sizes)
            x, staged, pixel = b.pointer("x"), b.pointer("staged"), b.let(piece * _PIECE)
            for axis, position in enumerate([*outer, pixel]):
                x += position * b.integer(f"x_stride{axis}")
                staged += position * b.integer(f"staged_stride{axis}")
            source = self.source.at(b.let(x), b.integer("x_stride4"), b.integer("x_stride5"))
            pixels = b.let(ops.minimum(b.integer("pixels") - pixel, _PIECE))
            channels, step = b.integer("channels"), b.integer("staged_stride4")
            round_left(b, self.gemm, source, pixels, channels, b.let(staged), step)
        return b.finish()


class RoundedCopy:
    """In place of a `Copy`. The last axis of its result is a packed row, headers included."""

    def __init__(self, x: View, gemm: ScaledGemm, settings: Settings) -> None:
        self._x, self._gemm, self._settings = x, gemm, settings
        self._shape = (*x.shape[:-1], left_row_bytes(gemm, x.shape[-1]) // gemm.left.bytes)
        self.size = math.prod(self._shape) * gemm.left.bytes

    def result(self, memory: Temporary) -> View:
        left = self._gemm.left
        return View(memory, 0, self._shape, dense_strides(self._shape, left.bytes), left.dtype)

    def step(self, memory: Temporary) -> Step:
        source = self._x.transposed(_BY_GROUPS)
        *outer, pixels, channels = source.shape
        arguments: Arguments = {
            **view_arguments("x", source),
            **view_arguments("staged", self.result(memory).transposed(_BY_GROUPS)),
            **{f"size{axis}": outer[axis] for axis in (1, 2, 3)},
            "pieces": ceil_div(pixels, _PIECE),
            "pixels": pixels,
            "channels": channels,
        }
        spec, rows = RoundedStageSpec(MatrixLayout.of(source), self._gemm), math.prod(outer)
        work = rows * pixels * rounding_time(self._gemm, channels)
        pieces = rows * ceil_div(pixels, _PIECE)
        return simple_step(spec, arguments, "piece", pieces, work, self._settings)
