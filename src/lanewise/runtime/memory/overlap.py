"""Finds the arrays whose memory may overlap, without comparing all pairs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from lanewise.runtime.memory.layouts import Layout

_MOST_OVERLAP_WORK: Any = 100_000


def meeting_pairs(arrays: Sequence[Any], first_output: int = 0) -> Iterator[tuple[int, int]]:
    """The positions i < j of the NumPy arrays whose extents meet, where j is an output's."""
    extents = [
        (*np.lib.array_utils.byte_bounds(array), position)
        for position, array in enumerate(arrays)
        if type(array) is np.ndarray and array.size
    ]
    inputs: list[tuple[int, int]] = []  # those that may still be open: their ends and positions
    outputs: list[tuple[int, int]] = []
    for start, stop, position in sorted(extents):
        is_output = position >= first_output
        for others in (inputs, outputs) if is_output else (outputs,):
            others[:] = [each for each in others if each[0] > start]
            yield from ((min(position, other), max(position, other)) for _, other in others)
        (outputs if is_output else inputs).append((stop, position))


def share_memory(a: Any, b: Any) -> bool:
    """Whether an element lies in both. Where that is too hard to tell, it says yes."""
    try:
        return bool(np.shares_memory(a, b, max_work=_MOST_OVERLAP_WORK))
    except np.exceptions.TooHardError:
        return True


def may_overlap_itself(layout: Layout) -> bool:
    if 0 in layout.shape:
        return False
    span = layout.dtype.itemsize
    for stride, size in sorted(zip(map(abs, layout.strides), layout.shape, strict=True)):
        if size > 1 and stride < span:
            return True
        span += (size - 1) * stride
    return False
