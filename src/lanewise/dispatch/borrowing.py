"""Tracks plain arrays that a traced function uses and may then change in place.

Kernels read such an array only after the trace, so the trace notes what it held at each use.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from lanewise.base.errors import TraceError
from lanewise.graph.nodes import TraceState
from lanewise.runtime.memory.loans import has_moved
from lanewise.runtime.memory.views import Array

_MOST_COPIED_BYTES = 1 << 18


def is_large(array: Array) -> bool:
    """Whether to keep only a checksum of the array, since a copy would take several times as
    long."""
    return array.nbytes > _MOST_COPIED_BYTES


def read_contents(array: Array) -> bytes:
    """Its bytes, or for a large one their checksum."""
    if not is_large(array):
        return array.tobytes()
    from lanewise.dispatch.checksum import checksum

    return checksum(array)


def check_unmoved(arrays: Iterable[Any]) -> None:
    """The views of tensors are taken before the function has ended, and read after it."""
    if any(map(has_moved, arrays)):
        raise TraceError(
            "the function moved or reshaped a tensor that the call uses, as share_memory_ and "
            "resize_ do; expected that to be done outside it"
        )


def settle(state: TraceState) -> None:
    """Ends a trace: each use of an array gets the contents that it had then."""
    for _, line in state.unchanged.values():
        raise TraceError(
            "a change in place of a plain array that is also known by another name cannot be "
            f"traced; write `y = y + x`, or make the array with np.zeros_like(x){line}"
        )
    check_unmoved(state.arrays)
    used = {id(state.arrays[position]): state.arrays[position] for position in state.contents}
    now = {key: read_contents(array) for key, array in used.items()}
    for position, contents in state.contents.items():
        array = state.arrays[position]
        if now[id(array)] == contents:
            continue
        if is_large(array):
            raise TraceError(
                f"the function changed a plain array of shape {array.shape} after using it; "
                "expected it to stay as it is, so use a copy() of it"
            )
        state.arrays[position] = np.frombuffer(contents, array.dtype).reshape(array.shape)
