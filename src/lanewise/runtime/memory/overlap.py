"""Finds the arrays whose memory may overlap, without comparing all pairs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np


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
