"""Joins and updates, as copies into parts of their result."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.graph.nodes import Node
from lanewise.graph.records import UpdateSlice
from lanewise.graph.rounds import is_ragged
from lanewise.graph.spans import Span, whole
from lanewise.kernels.post import Post
from lanewise.runtime.memory.moving import home_of
from lanewise.runtime.memory.views import View
from lanewise.schedule.requests import Requests
from lanewise.schedule.reuse import is_apart
from lanewise.schedule.strides import is_box, is_same_memory, within

_KEPT = "what an assignment leaves as it was"
_OVERLAP = "values that may overlap the array that they are assigned to"


def add_join(requests: Requests, axis: int, parts: Sequence[View], joined: View) -> None:
    start = 0
    for part in parts:
        requests.copy(part, joined.sliced(axis, start, part.shape[axis]), "a part of a join")
        start += part.shape[axis]


def add_update(requests: Requests, node: Node, inputs: Sequence[View], new: View) -> None:
    """If `new` is the memory of the first input, only the elements that change are written."""
    (old, *others), update = inputs, node.attr
    if is_same_memory(old, new):
        is_safe = isinstance(update, UpdateSlice) and (
            is_same_memory(others[0], within(new, update.region)) or is_apart(node.inputs[1], node)
        )
        for i, view in enumerate(others):
            if not is_safe and home_of(view) == home_of(new):
                others[i] = requests.set_aside(view, _OVERLAP)
    elif isinstance(update, UpdateSlice) and is_box(update.region) and not is_ragged(new.shape):
        for side in around(update.region, new.shape):
            requests.copy(within(old, side), within(new, side), _KEPT)
    else:
        requests.copy(old, new, _KEPT)
    if isinstance(update, UpdateSlice):
        requests.copy(others[0], within(new, update.region), "an assignment")
    else:
        requests.add(update, others, Post.store(new))


def around(box: Sequence[Span], shape: Sequence[int]) -> list[list[Span]]:
    """Boxes that cover the rest of an array."""
    return [
        [*box[:axis], side, *map(whole, shape[axis + 1 :])]
        for axis, inside in enumerate(box)
        for side in (whole(inside.start), Span(inside.last + 1, shape[axis] - inside.last - 1))
    ]
