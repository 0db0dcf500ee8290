"""Which results of a call may be written over which of its arguments."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from lanewise.runtime.memory.layouts import Layout
from lanewise.runtime.memory.views import Argument, View
from lanewise.runtime.steps import Jump
from lanewise.schedule.stages import Request, is_map
from lanewise.schedule.strides import is_same_memory

_Access: TypeAlias = tuple[int, View]  # the position of a stage, and what it reads or writes


class InPlacePairs:
    """Contains the pairs (result, argument), by Argument index, that may be one array.

    They may if no element is read after it is written. There can be millions of pairs, so each is
    decided when it is asked for.
    """

    def __init__(self, items: Sequence[Request | Jump], layouts: Sequence[Layout | None]) -> None:
        """`layouts` are by Argument index. A float has none."""
        self._layouts = layouts
        self._has_jumps = any(isinstance(item, Jump) for item in items)  # stages may run again
        self._reads: dict[int, list[_Access]] = {}
        self._writes: dict[int, list[_Access]] = {}
        self._maps: set[int] = set()
        for time, item in enumerate(items):
            if isinstance(item, Request):
                post = item.problem.post
                self._maps.update([time] * is_map(item.problem.operation))
                _note(self._reads, time, item.problem.inputs + post.operands)
                _note(self._writes, time, post.outputs)

    def __contains__(self, pair: object) -> bool:
        assert isinstance(pair, tuple)
        output, index = pair
        out, array = self._layouts[output], self._layouts[index]
        if self._has_jumps or out is None or array is None or array.shape != out.shape:
            return False
        if index in self._writes:  # it is a result too
            return False
        reads, writes = self._reads.get(index, ()), self._writes.get(output, ())
        return all(self._is_safe(*read, *write) for read in reads for write in writes)

    def _is_safe(self, read_time: int, read: View, write_time: int, written: View) -> bool:
        if read_time != write_time or read_time not in self._maps:
            return read_time < write_time
        as_written = View(written.buffer, read.offset, read.shape, read.strides, read.dtype)
        return read.dtype.itemsize == written.dtype.itemsize and is_same_memory(as_written, written)


def _note(log: dict[int, list[_Access]], time: int, views: Sequence[View]) -> None:
    for view in views:
        if type(view.buffer) is Argument:
            log.setdefault(view.buffer.index, []).append((time, view))
