"""Chooses how many pixels and output channels a convolution's micro-kernel sums at a time."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from lanewise.base.frozen import dataclass
from lanewise.base.integers import ceil_div
from lanewise.base.sizes import estimate, is_size
from lanewise.ir.types import I16
from lanewise.kernels.gemm import Gemm
from lanewise.targets.target import Target

FEW_THREADS = 4  # which any problem worth threads keeps busy
_SUMS_IN_FLIGHT = 10  # fewer independent sums than this leave the multipliers waiting


def tile_time(rows: float, vectors: int) -> float:
    """The time that a tile takes for one step along the summed axis, in multiply-adds."""
    return max(rows * vectors, _SUMS_IN_FLIGHT) + (rows + vectors) / 4


def step_time(gemm: Gemm, target: Target) -> float:
    """The time of one step for one vector of sums, in f32 multiply-adds."""
    if gemm.weights.largest:
        return target.costs.byte_step
    return target.costs.int16_step if gemm.left is I16 else 1


def with_best_width(gemm: Gemm, columns: int, target: Target) -> Gemm:
    """`gemm` with the panel width that wastes the least on this many columns."""
    needed = ceil_div(columns, gemm.lanes)
    if gemm.sum_type.is_float and gemm.factor == 1 and target.has_fma:
        # A fused multiply-add needs no register for its product.
        gemm = replace(gemm, registers=gemm.registers + 1)

    def time(vectors: int) -> float:
        rows = gemm.most_rows(vectors)
        return ceil_div(needed, vectors) * tile_time(rows, vectors) / rows

    return gemm.with_vectors(min(range(max(gemm.vectors, 3), 0, -1), key=time))


@dataclass(frozen=True)
class Matrices:
    """The results of a GEMM, for choosing a tile. The tile never changes a result's bits."""

    count: int
    rows: int
    columns: int
    threads: int = 1

    def time(self, gemm: Gemm, height: int) -> float:
        """A lower tile must gain something, so that image sizes share kernels."""
        tiles = (
            self.count
            * ceil_div(estimate(self.rows), height)
            * ceil_div(self.columns, gemm.panel_columns)
        )
        penalty = 1 if height == gemm.most_rows(gemm.vectors) else 1.03
        each = tile_time(height, gemm.vectors) * penalty
        return ceil_div(tiles, self.threads) * each

    def best_height(self, gemm: Gemm) -> int:
        most = gemm.most_rows(gemm.vectors)
        if is_size(self.rows):
            return most
        return min(range(most, min(most, 4) - 1, -1), key=partial(self.time, gemm))

    def narrowed(self, gemm: Gemm) -> Gemm:
        """With narrower panels, where those of `gemm` would leave many threads without work."""
        if self.threads <= FEW_THREADS:
            return gemm
        options = [gemm.with_vectors(vectors) for vectors in range(gemm.vectors, 0, -1)]
        return min(options, key=lambda option: self.time(option, self.best_height(option)))
