"""Joins and updates, as copies into parts of their result."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.graph.records import Update, UpdateSlice
from lanewise.graph.spans import Span, whole
from lanewise.kernels.post import Post
from lanewise.runtime.memory.views import View
from lanewise.schedule.requests import Requests
from lanewise.schedule.strides import is_box, is_same_memory, within

_KEPT = "what an assignment leaves as it was"


def add_join(requests: Requests, axis: int, parts: Sequence[View], joined: View) -> None:
    start = 0
    for part in parts:
        requests.copy(part, joined.sliced(axis, start, part.shape[axis]), "a part of a join")
        start += part.shape[axis]


def add_update(requests: Requests, update: Update, inputs: Sequence[View], new: View) -> None:
    """If `new` is the memory of the first input, only the elements that change are written."""
    old, *others = inputs
    if is_same_memory(old, new):
        reason = "values that may overlap the array that they are assigned to"
        others = [requests.set_aside(v, reason) if v.buffer == new.buffer else v for v in others]
    elif isinstance(update, UpdateSlice) and is_box(update.region):
        for side in _around(update.region, new.shape):
            requests.copy(within(old, side), within(new, side), _KEPT)
    else:
        requests.copy(old, new, _KEPT)
    if isinstance(update, UpdateSlice):
        requests.copy(others[0], within(new, update.region), "an assignment")
    else:
        requests.add(update, others, Post.store(new))


def _around(box: Sequence[Span], shape: Sequence[int]) -> list[list[Span]]:
    """Boxes that cover the rest of an array."""
    return [
        [*box[:axis], side, *map(whole, shape[axis + 1 :])]
        for axis, inside in enumerate(box)
        for side in (whole(inside.start), Span(inside.last + 1, shape[axis] - inside.last - 1))
    ]
