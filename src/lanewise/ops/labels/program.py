"""What a trace does with labels, recorded so that each call repeats it on its own labels."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NoReturn

import numpy as np

from lanewise.base.errors import ShapeError
from lanewise.base.frozen import dataclass
from lanewise.graph.nodes import Node, users_line
from lanewise.graph.numbers import concrete
from lanewise.ops.tensor import Tensor, as_tensor

_serials = itertools.count()
_KEYS = str, int, float, np.generic, type(None), type(...)


class Abandoned(BaseException):
    """Ends a trace past any `except` of the function, which would not have met an error there.

    Its `reason` is an error for the caller, or what only the objects themselves can do.
    """

    runs_again = True  # so that what the function has done to its state is undone

    def __init__(self, reason: Exception | str, line: str = "", error: Any = None) -> None:
        self.reason, self.line, self.error = reason, line, error


def untraceable(what: str) -> NoReturn:
    raise Abandoned(f"{what} cannot be traced", users_line())


def misaligned(what: str, cure: str) -> NoReturn:
    message = f"{what}; expected equal labels in the same order: use {cure} first{users_line()}"
    raise Abandoned(ShapeError(message))


@dataclass(frozen=True)
class Label:
    """A value of a LabelProgram: an argument, or what a step computes, such as an index."""

    slot: int


class LabelProgram:
    """The steps of one or more traces, which hold for the calls that meet its conditions."""

    def __init__(self, structure: Hashable, arguments: int) -> None:
        self.serial, self.structure, self.traces = next(_serials), structure, 0
        self.steps: list[Any] = [None] * arguments  # then each is a function and its arguments
        self.known: dict[Hashable, Label] = {}
        self.conditions: dict[Label, Any] = {}  # what the traces took these to be
        self.feeds: list[Label] = []  # labels that kernels compute with


class LabelRun:
    """A program on the labels of one call. While that call is traced, it adds to the program."""

    def __init__(self, program: LabelProgram, arguments: Sequence[Any]) -> None:
        self.program, self.arguments = program, arguments
        self.fed: Sequence[Any] = ()  # the traced values of the feeds
        self.lent: list[tuple[Any, Any]] = []  # copies of labels that the function has got
        self.sources: dict[Node, Label] = {}  # of the values that are columns of an argument
        self._values = dict(enumerate(arguments))

    def value(self, label: Any) -> Any:
        if type(label) is not Label:
            return label
        pending, values = [label.slot], self._values
        while pending:
            if pending[-1] in values:
                pending.pop()
                continue
            function, given = self.program.steps[pending[-1]]
            missing = [x.slot for x in given if type(x) is Label and x.slot not in values]
            if missing:
                pending += missing
            else:
                operands = [values[x.slot] if type(x) is Label else x for x in given]
                values[pending.pop()] = function(*operands)
        return values[label.slot]

    def meets(self, conditions: Sequence[tuple[Label, Any]]) -> bool:
        try:
            return all(_are_same(self.value(label), answer) for label, answer in conditions)
        except Exception:  # a new trace then meets this at the user's line
            return False

    def step(self, function: Callable[..., Any], *given: Any) -> Label:
        """`function` of labels, and of plain values that are the same for every call."""
        given = tuple([x if type(x) is Label else _plain(x) for x in given])
        program, key = self.program, (function, repr(given))
        if key not in program.known:
            program.steps.append((function, given))
            program.known[key] = Label(len(program.steps) - 1)
        return program.known[key]

    def ask(self, function: Callable[..., Any], *given: Any) -> Any:
        """The value of a step. From now on the program is only for calls in which it is this."""
        label = self.step(function, *given)
        return self.program.conditions.setdefault(label, self.value(label))

    def lend(self, label: Label) -> Any:
        """A pandas Index for the function itself, which must not rename it."""
        answer = self.ask(_copy, label)
        self.lent.append((answer.copy(), answer))
        return self.lent[-1][0]

    def feed(self, label: Label) -> Tensor:
        """The array of a step, as a run-time argument. A new one becomes that in the next trace."""
        feeds = self.program.feeds
        if label not in feeds:
            feeds.append(label)
        position = feeds.index(label)
        array = self.fed[position] if position < len(self.fed) else self.value(label)
        return Tensor(as_tensor(array, "a coordinate").node, read_only=True)


def _copy(index: Any) -> Any:
    return index.copy()


def _are_same(value: Any, answer: Any) -> bool:
    if value is answer or type(value) is not type(answer):
        return value is answer
    return bool(value.identical(answer) if hasattr(value, "identical") else value == answer)


def _plain(value: Any) -> Any:
    """A copy of a key or a name, which its `repr` tells from all others."""
    if type(value) is slice:
        return slice(*_plain((value.start, value.stop, value.step)))
    if type(value) in (tuple, list):
        return type(value)(map(_plain, value))
    if type(value) is dict:
        return {_plain(key): _plain(each) for key, each in value.items()}
    value = concrete(value)
    is_time = type(value).__name__ in ("Timestamp", "Timedelta", "datetime", "date", "timedelta")
    if not (is_time or issubclass(type(value), _KEYS)):
        untraceable(f"a label or a key of type {value.__class__.__name__}")
    return value
