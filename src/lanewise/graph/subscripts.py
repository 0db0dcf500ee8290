"""Subscripts of plain ints and slices, read in one pass, since a long loop has little else."""

from __future__ import annotations

from functools import cached_property, lru_cache
from typing import Any

from lanewise.base.sizes import has_sizes
from lanewise.graph import shaping
from lanewise.graph.nodes import VIEWS, Node, NodeKind, current_graph
from lanewise.graph.records import UpdateSlice
from lanewise.graph.spans import Span
from lanewise.runtime.memory.views import Shape

_PLAIN = frozenset({int, type(None)})
_SLICE, _RESHAPE = NodeKind.SLICE, NodeKind.RESHAPE


class Subscript:
    """It picks some, but not all, of an array's elements."""

    def __init__(self, walks: tuple[tuple[int, int], ...], lengths: Shape, shape: Shape) -> None:
        """`walks` and `lengths` are as for a SLICE. `shape` lacks the axes that an int picks."""
        self.walks, self.lengths, self.shape = walks, lengths, shape

    @staticmethod
    def of(key: Any, sizes: Shape) -> Subscript | None:
        """None for any other key, and for one that is wrong."""
        entries = key if type(key) is tuple else (key,)
        if len(entries) > len(sizes) or has_sizes(sizes):
            return None
        walks, lengths, shape = [], [], []
        for entry, size in zip(entries, sizes, strict=False):
            if type(entry) is int and -size <= entry < size:
                walks.append((entry % size, 1))
                lengths.append(1)
            elif type(entry) is slice and _is_plain(entry):
                picked = range(size)[entry]
                length = len(picked)
                walks.append((picked.start, picked.step if length > 1 else 1))
                lengths.append(length)
                shape.append(length)
            else:
                return None
        rest = sizes[len(entries) :]
        kept = (*lengths, *rest)
        if 0 in kept or kept == sizes:
            return None
        return _subscript((*walks, *[(0, 1)] * len(rest)), kept, (*shape, *rest))

    @cached_property
    def spans(self) -> list[Span]:
        return [Span(at, n, step) for (at, step), n in zip(self.walks, self.lengths, strict=True)]

    def read(self, array: Node) -> Node:
        if array.kind in VIEWS:
            return shaping.reshape(shaping.sliced(array, self.spans), self.shape)
        graph = current_graph()
        part = graph.add(_SLICE, (array,), self.lengths, array.dtype, self.walks)
        if len(self.shape) == len(self.lengths):
            return part
        return graph.add(_RESHAPE, (part,), self.shape, array.dtype)

    def write(self, array: Node, new: Node) -> Node:
        if new.kind is not NodeKind.ELEMENTWISE or self._update is None:
            return shaping.replaced(array, self.spans, new)
        inputs = array, shaping.reshape(new, self.lengths)
        return current_graph().add(
            NodeKind.OPERATION, inputs, array.shape, array.dtype, self._update
        )

    @cached_property
    def _update(self) -> UpdateSlice | None:
        is_forward = all(span.step > 0 for span in self.spans)
        return UpdateSlice(tuple(self.spans)) if is_forward else None

    def is_one_run(self, sizes: Shape) -> bool:
        """Whether it picks elements of a C-contiguous array that follow one another in memory."""
        for axis, length in enumerate(self.lengths):
            if length > 1:
                is_full = self.lengths[axis + 1 :] == sizes[axis + 1 :]
                return is_full and all([step == 1 for _, step in self.walks])
        return True


# The rounds of a loop then share their nodes' tuples, which are most of a long trace's memory.
_subscript = lru_cache(maxsize=1 << 12)(Subscript)


def _is_plain(part: slice) -> bool:
    step = part.step
    is_step = step is None or (type(step) is int and step != 0)
    return is_step and type(part.start) in _PLAIN and type(part.stop) in _PLAIN
