"""Tells the user, once, why a jit function is slow."""

from __future__ import annotations

import sys
import warnings
import weakref
from functools import partial
from types import CodeType, FrameType, FunctionType, MethodType
from typing import Any

from lanewise.base.errors import PerformanceWarning
from lanewise.dispatch.freshness.reads import own_code
from lanewise.graph.nodes import is_ours, users_line

_told: dict[int, set[str]] = {}  # the causes, by the id of a live definition


def warn_once(function: Any, cause: str, cure: str, line: str = "") -> None:
    """Says "`function` `cause`; `cure`", as in "f is traced again on each call; pass it".

    `line` is as `users_line` gives it. Without one, it is the line that called the function.
    """
    definition = definition_of(function)
    if id(definition) not in _told:
        weakref.finalize(definition, _told.pop, id(definition), None).atexit = False
    causes = _told.setdefault(id(definition), set())
    if cause in causes:
        return
    causes.add(cause)
    name = definition.co_qualname if isinstance(definition, CodeType) else definition.__name__
    message = f"{name.rpartition('<locals>.')[2]} {cause}; {cure}{line or users_line()}"
    warnings.warn(message, PerformanceWarning, stacklevel=_our_depth())


def definition_of(function: Any) -> CodeType | type:
    """What a callable shares with those that are made anew for each call, as lambdas are."""
    if isinstance(function, partial | MethodType):
        return definition_of(function.func if isinstance(function, partial) else function.__func__)
    if "function" in getattr(type(function), "traced_parts", ()):  # a jit function, or a gradient
        return definition_of(function.function)
    if type(function) is FunctionType:
        return own_code(function.__code__)
    return type(function)


def _our_depth() -> int:
    frame: FrameType | None = sys._getframe(1)
    depth = 1
    while frame is not None and is_ours(frame):
        frame, depth = frame.f_back, depth + 1
    return depth
