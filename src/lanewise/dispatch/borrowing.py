"""Plain arrays that a traced function may change after the trace has met them."""

from __future__ import annotations

import sys
import weakref
from types import FrameType

import numpy as np

from lanewise.base.errors import TraceError
from lanewise.graph.nodes import Graph, current_graph, users_line
from lanewise.runtime.memory.views import Array

_MOST_COPIED_BYTES = 1 << 18


def is_large(array: Array) -> bool:
    """Whether only a checksum of it is kept: a copy would take several times as long."""
    return array.nbytes > _MOST_COPIED_BYTES


def _contents(array: Array) -> bytes:
    if not is_large(array):
        return array.tobytes()
    from lanewise.dispatch.checksum import checksum

    return checksum(array)


def remember_contents(array: Array) -> None:
    """Of the array that has just become an argument, which kernels read only after the trace."""
    graph = current_graph()
    graph.contents[len(graph.arrays) - 1] = _contents(array)


def expect_release(array: Array, frame: FrameType) -> None:
    """`array += traced` leaves the array as it was, which is right only if nothing else has it."""
    held, line, key = current_graph().unchanged, frame.f_lineno, object()

    def released(_: object) -> None:
        if sys._getframe().f_back is frame and frame.f_lineno == line:
            held.pop(key, None)

    held[key] = weakref.ref(array, released), users_line()


def settle(graph: Graph) -> None:
    """Ends a trace: each use of an array gets the contents that it had then."""
    for _, line in graph.unchanged.values():
        raise TraceError(
            "a change in place of a plain array that is also known by another name cannot be "
            f"traced; write `y = y + x`, or make the array with np.zeros_like(x){line}"
        )
    used = {id(graph.arrays[position]): graph.arrays[position] for position in graph.contents}
    now = {key: _contents(array) for key, array in used.items()}
    for position, contents in graph.contents.items():
        array = graph.arrays[position]
        if now[id(array)] == contents:
            continue
        if is_large(array):
            raise TraceError(
                f"the function changed a plain array of shape {array.shape} after using it; "
                "expected it to stay as it is, so use a copy() of it"
            )
        graph.arrays[position] = np.frombuffer(contents, array.dtype).reshape(array.shape)
