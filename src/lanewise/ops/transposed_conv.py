"""The transposed convolution of models, which may end beyond the last pixel that a tap reaches."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.graph.dtypes import computed_in
from lanewise.ops.conv import conv_backward_data
from lanewise.ops.tensor import Tensor


def transposed_conv(
    x: Tensor,
    w: Tensor,
    strides: Sequence[int],
    crops: Sequence[tuple[int, int]],
    dilations: Sequence[int],
    groups: int,
) -> Any:
    """Of `x[N, C, *spatial]` and `w[C, O/groups, *kernel]`, in the type that it is summed in.
    `crops` are taken off each axis, before and after. One after that is negative adds zeros."""
    axes = zip(x.shape[2:], strides, w.shape[2:], dilations, strict=True)
    reached = [(size - 1) * stride + (taps - 1) * gap + 1 for size, stride, taps, gap in axes]
    # The gradient's own geometry can leave fewer than `stride` pixels unreached at an end.
    inner = [max(end, 1 - stride) for (_, end), stride in zip(crops, strides, strict=True)]
    shape = [full - crop[0] - end for full, crop, end in zip(reached, crops, inner, strict=True)]
    y = conv_backward_data(
        x,
        w,
        (x.shape[0], w.shape[1] * groups, *shape),
        stride=tuple(strides),
        padding=[(crop[0], max(end, 0)) for crop, end in zip(crops, inner, strict=True)],
        dilation=tuple(dilations),
        groups=groups,
        layout="channels_first",
        dtype=computed_in(x.dtype),
    )
    beyond = [(0, kept - end) for kept, (_, end) in zip(inner, crops, strict=True)]
    return np.pad(y, [(0, 0), (0, 0), *beyond])
