"""Where in the user's program a node comes from. Only `explain` reads it."""

from __future__ import annotations

import linecache
import os
import sys
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType
from typing import Any, TypeAlias

from lanewise.base.frozen import NamedTuple

# A code object with the offset of an instruction, the name of a model's node, a list of
# origins, or None if it is not known. Lines are looked up only when they are shown.
Origin: TypeAlias = tuple[CodeType, int] | str | list[Any] | None
# As a graph's origin: each node gets the line that is running when it is recorded.
RUNNING_LINE = "the running line"

_LIBRARY, _USER, _TRACER = range(3)
_owners: dict[object, int] = {"lanewise.dispatch.tracing": _TRACER}  # by the name of a module


class Place(NamedTuple):
    """A line of source, or with the line number 0, a node of a model."""

    name: str
    line: int = 0

    def __str__(self) -> str:
        if not self.line:
            return self.name
        source = linecache.getline(self.name, self.line).strip()
        return f"{os.path.basename(self.name)}:{self.line}" + f": {source}" * bool(source)


def running_line(ours: int) -> Origin:
    """Of the innermost code inside the trace that is neither ours nor NumPy's.

    So many callers are known to be `ours`. Each frame that is looked at is slow to return from.
    """
    frame: FrameType | None = sys._getframe(ours + 1)
    while frame is not None:
        module = frame.f_globals.get("__name__")
        if (owner := _owners.get(module)) is None:
            is_library = str(module).partition(".")[0] in ("lanewise", "numpy")
            owner = _owners[module] = _LIBRARY if is_library else _USER
        if owner:
            return (frame.f_code, frame.f_lasti) if owner == _USER else None
        frame = frame.f_back
    return None


def joined(origins: Iterable[Origin]) -> Origin:
    """For a node that takes the place of several."""
    parts = (origin if isinstance(origin, list) else [origin] for origin in origins)
    return list({id(each): each for part in parts for each in part if each}.values())


def places_of(origin: Origin) -> Iterator[Place]:
    if isinstance(origin, list):
        for each in origin:
            yield from places_of(each)
    elif isinstance(origin, str):
        yield Place(origin)
    elif origin is not None:
        code, offset = origin
        lines = (line for start, end, line in code.co_lines() if start <= offset < end)
        yield Place(code.co_filename, next(lines, None) or code.co_firstlineno)
