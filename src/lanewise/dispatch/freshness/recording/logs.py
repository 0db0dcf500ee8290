"""Stand-ins for loggers and `print`. What a trace writes to them is written again on each call."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from functools import partial
from types import FrameType, FunctionType
from typing import Any

import numpy as np

from lanewise.base.frozen import NamedTuple
from lanewise.dispatch.freshness.recording.objects import BuiltinNode
from lanewise.dispatch.freshness.recording.stand_ins import PartlyReadable, RecordedNode
from lanewise.dispatch.freshness.trust import PLAIN_TYPES
from lanewise.graph.nodes import is_ours
from lanewise.graph.numbers import TracedFloat, concrete

_LEVELS = {"debug": 10, "info": 20, "warning": 30, "error": 40, "critical": 50}
_FUNCTIONS = frozenset({*_LEVELS, "log", "getLogger"})


class _Float(NamedTuple):
    position: int  # among the call's floats


class _Record(NamedTuple):
    logger: Any
    level: int
    message: Any
    args: tuple[Any, ...]
    place: tuple[str, int, str]

    def __call__(self, numbers: Sequence[Any]) -> None:
        logger, (path, line, function) = self.logger, self.place
        message, *args = _filled((self.message, *self.args), numbers)
        made = logger.name, self.level, path, line, message, tuple(args), None, function
        logger.handle(logger.makeRecord(*made))


class _Printed(NamedTuple):
    args: tuple[Any, ...]
    keywords: dict[str, Any]

    def __call__(self, numbers: Sequence[Any]) -> None:
        print(*_filled(self.args, numbers), **self.keywords)


def _filled(args: Sequence[Any], numbers: Sequence[Any]) -> list[Any]:
    return [numbers[each.position] if type(each) is _Float else each for each in args]


def _is_data(value: Any) -> bool:
    kind = type(value)
    if kind is tuple or kind is list:
        return all(map(_is_data, value))
    return kind in PLAIN_TYPES or issubclass(kind, float | np.number | np.bool_ | np.dtype)


class _Writer(PartlyReadable):
    def _kept(self, value: Any) -> Any:
        """As it is written on later calls."""
        if type(value) is TracedFloat and value.position < self.recording.floats:
            return _Float(value.position)
        if not _is_data(value := concrete(value)):
            self.recording.object_to(f"it gives {self.name} a value that only a call has")
        return value


class _PrintReader(_Writer):
    def special(self, stand_in: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
        if name != "__call__" or not _is_data(tuple(kwargs.values())):
            self.refuse(name)
        self.recording.effects.append(_Printed(tuple(map(self._kept, args)), kwargs))


class _LogReader(_Writer):
    """For a logger, or one of the functions of `logging`."""

    def get(self, stand_in: Any, name: str) -> Any:
        if self.kind is FunctionType or name not in (*_LEVELS, "log", "isEnabledFor"):
            self.refuse(name)
        return partial(self._call, name)

    def special(self, stand_in: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
        if self.kind is not FunctionType or name != "__call__":
            self.refuse(name)
        return self._call(self.value.__name__, *args, **kwargs)

    def _call(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        if method == "getLogger":
            if kwargs or not all(type(each) is str for each in args):
                self.refuse("these arguments")
            return self.read((method, *args))
        level, *written = (_LEVELS[method], *args) if method in _LEVELS else args
        is_enabled = self.read((method, level)) if type(level) is int else None
        if is_enabled is None:
            self.refuse(method)
        if method == "isEnabledFor":
            return is_enabled
        if is_enabled:
            if kwargs:
                self.recording.object_to(f"it logs with {', '.join(kwargs)}=")
            message, *rest = map(self._kept, written)
            logger = sys.modules["logging"].root if self.kind is FunctionType else self.value
            self.recording.effects.append(_Record(logger, level, message, tuple(rest), _caller()))
        return None


def _caller() -> tuple[str, int, str]:
    frame: FrameType = sys._getframe(1)
    while frame.f_back and (is_ours(frame) or frame.f_globals.get("__name__") == "logging"):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name


class LogNode(RecordedNode):
    """Its parts say whether a method writes at a level. None: it is not the library's own."""

    reader, is_unique = _LogReader, True

    def __init__(self, logger: Any, keys: tuple[Any, ...]) -> None:
        super().__init__(logger, keys)
        self.condition = "{v} is {node}.kind"
        self._library = sys.modules["logging"]

    def part(self, value: Any, key: Any) -> Any:
        method, library = key[0], self._library
        if type(value) is FunctionType:
            if method == "getLogger":
                return value(*key[1:])
            if not (value := library.root).handlers:  # the first call adds one
                return None
        function = getattr(getattr(value, method), "__func__", None)
        is_own = getattr(function, "__globals__", None) is library.__dict__
        return value.isEnabledFor(key[1]) if is_own else None

    def label(self, key: Any) -> str:
        return "the logger" if key[0] == "getLogger" else "the level of {name}"


def is_logger(value: Any) -> bool:
    library = sys.modules.get("logging")
    if library is None:
        return False
    if type(value) is FunctionType:
        return value.__globals__ is vars(library) and value.__qualname__ in _FUNCTIONS
    return issubclass(type(value), library.Logger)


PRINT_NODE = BuiltinNode(print, _PrintReader)
