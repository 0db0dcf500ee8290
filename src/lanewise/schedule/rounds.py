"""The jumps around the body of a rolled loop, which set the addresses that move."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from lanewise.runtime.memory.moving import depth_of
from lanewise.runtime.memory.views import Moving, View
from lanewise.runtime.steps import Advance, Jump
from lanewise.schedule.stages import Request, views_used


def advances(body: Iterable[Request | Jump], counters: Sequence[View]) -> list[Advance]:
    """For the innermost of the loops with these counters. Outer ones set what only they move."""
    found: list[Advance] = []
    seen: set[object] = set()

    def visit(view: View) -> None:
        buffer = view.buffer
        if type(buffer) is not Moving or buffer in seen or depth_of(buffer) != len(counters) - 1:
            return
        seen.add(buffer)
        for index, _ in buffer.lookups:
            visit(index)
        moved, origin = (View(each, 0, (), (), view.dtype) for each in (buffer, buffer.home))
        for index, stride in (*zip(counters, buffer.steps, strict=False), *buffer.lookups):
            if type(stride) is not int or stride:
                found.append(Advance(moved, origin, index, stride))
                origin = moved

    for item in body:
        for view in views_used(item):
            visit(view)
    return found
