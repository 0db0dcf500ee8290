"""Finds the inputs of a piece that lie in memory which it writes to.

Dynamo does not check on later calls that tensors are still apart, and a view that PyTorch takes
between two pieces arrives beside its base.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Sequence
from operator import add, le
from typing import Any


def span_of(tensor: Any) -> int:
    """The bytes from its first element to the end of its last."""
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    last = sum((size - 1) * stride for size, stride in steps)
    return int((last + 1) * tensor.itemsize) if tensor.numel() else 0


def overwritten(starts: Sequence[int], spans: Sequence[int], written: Collection[int]) -> set[int]:
    """The positions of those that are only read, and whose spans meet that of one written."""
    ends = list(map(add, starts, spans))
    if all(map(le, sorted(ends), sorted(starts)[1:])):
        return set()
    opened, closed = (sorted([each[i] for i in written if spans[i]]) for each in (starts, ends))
    return {
        i
        for i, span in enumerate(spans)
        if span
        and i not in written
        and bisect_left(opened, ends[i]) > bisect_right(closed, starts[i])
    }
