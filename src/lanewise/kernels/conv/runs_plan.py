"""Cuts a convolution's taps and channels into the runs and chunks that `runs.py` describes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lanewise.base.frozen import dataclass
from lanewise.base.integers import ceil_div
from lanewise.graph.geometry import Axis
from lanewise.kernels.conv.problem import Arguments
from lanewise.kernels.gemm import Gemm
from lanewise.kernels.partition import even_block
from lanewise.kernels.tables import offset_table
from lanewise.runtime.memory.views import Array, View


@dataclass(frozen=True)
class Runs:
    arguments: Arguments
    merges_taps: bool
    common_length: int  # that all runs have, or 0
    chunks: int
    longest_chunk: int  # in groups of `factor` channels


def plan_runs(
    x: View, axes: Sequence[Axis], factor: int, most_groups: int, multiple: int = 1
) -> Runs:
    """Cut the summed axis of `x[batch, *spatial, ..., channels]` into chunks of `most_groups`.

    Cuts within a tap fall on a `multiple` of groups.
    """
    width, groups = axes[2], x.shape[-1] // factor
    adjacent = width.dilation == 1 and x.strides[3] == groups * _group_bytes(x, factor)
    taps_together = even_block(width.kernel, max(1, most_groups // groups)) if adjacent else 1
    length = min(groups, even_block(groups, most_groups, multiple))
    runs, (start, piece_length, pieces) = _table(x, axes, factor, taps_together, length)

    runs_together = even_block(len(start), max(1, most_groups // (taps_together * length)))
    firsts = np.append(np.arange(0, len(start), runs_together), len(start))
    starts = np.append(start, axes[0].kernel * axes[1].kernel * width.kernel * groups)[firsts]
    arguments: Arguments = {
        "runs": runs,
        "chunks": View.stored(np.stack([firsts, starts], axis=1)),
        "chunk_count": len(firsts) - 1,
    }
    lengths = piece_length * pieces
    common = int(lengths[0]) if lengths.min() == lengths.max() else 0
    return Runs(arguments, taps_together > 1, common, len(firsts) - 1, int(np.diff(starts).max()))


def tap_runs(x: View, axes: Sequence[Axis], factor: int, most_groups: int) -> View:
    """The table of runs that are each one tap, or a part of one."""
    groups = x.shape[-1] // factor
    return _table(x, axes, factor, 1, min(groups, even_block(groups, most_groups, 8)))[0]


def block_runs(x: View, axes: Sequence[Axis], gemm: Gemm, channels: int) -> View:
    """The table of runs that are each one block of a tap, for pixels that are rounded rows."""
    groups, length = ceil_div(channels, gemm.factor), gemm.SCALE_BLOCK // gemm.factor
    counts = [*(axis.kernel for axis in axes), ceil_div(groups, length)]
    *taps, block = np.indices(counts, np.int64).reshape(4, -1)
    shifts = [tap * axis.dilation for tap, axis in zip(taps, axes, strict=True)]
    steps = [(block, gemm.row_bytes(length)), *zip(shifts, x.strides[1:4], strict=True)]
    tap = np.arange(len(block)) // counts[-1]
    start = (tap * gemm.panel_bytes(groups) + block * gemm.panel_bytes(length)) // gemm.panel_step
    lengths = np.minimum(length, groups - block * length)
    return offset_table(steps, [*shifts, start, lengths, np.ones_like(block)])


def _group_bytes(x: View, factor: int) -> int:
    return factor * x.strides[-1] if x.shape[-1] > 1 else x.dtype.itemsize


def _table(
    x: View, axes: Sequence[Axis], factor: int, taps_together: int, length: int
) -> tuple[View, list[Array]]:
    """The runs, and their last three columns."""
    width, groups = axes[2], x.shape[-1] // factor
    counts = [axis.kernel for axis in axes[:2]]
    counts += [ceil_div(width.kernel, taps_together), ceil_div(groups, length)]
    layer, row, column, channel = np.indices(counts, np.int64).reshape(4, -1)
    column, channel = column * taps_together, channel * length
    shifts = [tap * axis.dilation for tap, axis in zip((layer, row, column), axes, strict=True)]
    steps = [(channel, _group_bytes(x, factor)), *zip(shifts, x.strides[1:4], strict=True)]
    start = ((layer * axes[1].kernel + row) * width.kernel + column) * groups + channel
    piece_length = np.minimum(length, groups - channel)
    pieces = np.minimum(taps_together, width.kernel - column)
    extents = [start, piece_length, pieces]
    return offset_table(steps, [*shifts, *extents]), extents
