"""What a function's earlier traces tell: what they read, and why there are so many of them."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Iterator
from functools import cache
from typing import Any

import numpy as np

from lanewise.base.counters import counters
from lanewise.base.errors import Error
from lanewise.base.frozen import NamedTuple
from lanewise.dispatch.calls import Resolved
from lanewise.dispatch.compiled import Compiled, Lean
from lanewise.dispatch.freshness import flattening
from lanewise.dispatch.freshness.flattening import FlatArguments, Token
from lanewise.dispatch.warnings import definition_of, warn_once
from lanewise.dispatch.writes import OverlapError
from lanewise.runtime.system.locks import compile_lock

_MOST_VALUES = 15  # that one argument or captured value has in traces after the first
_MOST_MISSES = 20  # calls in a row that recording did not serve from the cache
_FAILURE = 8  # the misses that one counts for if its trace cannot be kept
_LONGEST_WAIT = 256  # calls, until recording is tried again
_MOST_ROUNDS = 32  # of traces that read more
_KEEPS_CHANGING = "what it reads keeps changing"


class _Cause(NamedTuple):
    what: str
    cure: str


_SHAPE = _Cause("shape of {}", "use lw.jit(dynamic=True), or pad the arrays to a few shapes")
_PINNED = _Cause("shape of {}", "pad the arrays to a few shapes, since its code needs their sizes")
_INT = _Cause("value of the int {}", "pass a float or an array in its place")
_FLOAT = _Cause("value of the float {}", "use it in arithmetic and np.where, not in `if` or math")
_VALUE = _Cause("value of {}", "use that value outside the function")
_LENGTH = _Cause("length of {}", "pass an array, or only the items that it needs")
_CONSTANT = _Cause("constant {}", "make the constant once, or pass a plain array")


class _Definition:
    """What all the functions with one code share, since some are made anew for each call."""

    def __init__(self) -> None:
        self.learnt: dict[str, dict[Hashable, None]] = {}
        self.last_reason = ""  # why its latest call was traced again, if it was
        self.new_graphs = 0  # that such calls have compiled


_definitions: dict[int, _Definition] = {}


def _definition(function: Any) -> _Definition:
    code = definition_of(function)
    if id(code) not in _definitions:
        weakref.finalize(code, _definitions.pop, id(code), None).atexit = False
    return _definitions.setdefault(id(code), _Definition())


class History:
    """How often one jit function has been traced and why, for warnings and for recording."""

    def __init__(self) -> None:
        self._values: dict[tuple[int, _Cause], set[Any]] = {}  # by the position of the token
        # By why plain flattening fails: recording's misses, the calls to wait, and its own reason.
        self._misses: dict[str, tuple[int, int, str]] = {}
        self._was_retraced = self._has_warned = False

    def recorded(
        self,
        function: Any,
        reason: str,
        kept: Callable[[FlatArguments], Resolved | str],
        *,
        insists: bool,
    ) -> Resolved | str:
        """What `kept` finds with recording stand-ins, or why the function must be traced again.

        Where they keep missing the cache, to trace again is faster, so they are seldom tried.
        """
        misses, wait, why = self._misses.get(reason, (0, 0, reason))
        if wait and not insists:
            self._misses[reason] = misses, wait - 1, why
            return why
        traces = counters.traced
        found = _with_recording(function, kept)
        if isinstance(found, str):
            misses, why = misses + _FAILURE, found
        elif counters.traced != traces:
            misses, why = misses + (1 if misses < _MOST_MISSES else _FAILURE), _KEEPS_CHANGING
        else:
            self._misses.pop(reason, None)
            return found
        if not insists:
            wait = 0 if misses < _MOST_MISSES else min(misses, _LONGEST_WAIT)
            self._misses[reason] = misses, wait, why
        return found

    def note_retraced(self, function: Any, reason: str, *, is_new_graph: bool) -> None:
        definition, self._was_retraced = _definition(function), True
        cause, newline, line = reason.partition("\n")
        if definition.last_reason == reason and reason != _KEEPS_CHANGING:
            cure = "do that outside the function, and pass or return the value"
            cause = f"is traced again on each call, because {cause}"
            warn_once(function, cause, cure, newline + line)
        definition.last_reason = reason
        definition.new_graphs += is_new_graph
        if definition.new_graphs == _MOST_VALUES and not self._has_warned:
            cause = "keeps being compiled, because its shapes, ints or constants differ each time"
            warn_once(function, cause, "make constants once, and use a few shapes")

    def note_traced(self, function: Any, found: Resolved, names: list[str], dynamic: bool) -> None:
        """Warns of a value that has been another one in many traces."""
        if self._was_retraced:
            _definition(function).last_reason = ""
        for position, cause, value in _compiled_in(found, dynamic):
            seen = self._values.setdefault((position, cause), set())
            if len(seen) >= _MOST_VALUES:
                continue
            if cause is _CONSTANT and len(seen) == _MOST_VALUES - 1:
                seen -= {each for each in seen if each[1]() is not None}  # as a network's are
            seen.add(value)
            if len(seen) == _MOST_VALUES:
                self._has_warned = True
                what = cause.what.format(list(_labels(found.flat.tokens, names))[position])
                warn_once(function, f"is traced and compiled for each new {what}", cause.cure)
                return


@cache
def _recording_arguments() -> Callable[..., FlatArguments]:
    with compile_lock:  # a fork in the middle of an import would hang the child
        from lanewise.dispatch.freshness.recording.arguments import RecordingArguments

    return RecordingArguments


def _with_recording(
    function: Any, kept: Callable[[FlatArguments], Resolved | str]
) -> Resolved | str:
    found: Resolved | str = ""
    for _ in range(_MOST_ROUNDS):
        flat = _recording_arguments()(_definition(function).learnt)
        try:
            found = kept(flat)
        except OverlapError:
            raise
        except Error as error:  # the trace without stand-ins may do, or else raises it again
            return f"its state cannot be compiled: {error}"
        if not flat.has_learnt:
            break
    return found


def _compiled_in(found: Resolved, dynamic: bool) -> Iterator[tuple[int, _Cause, Hashable]]:
    """What the cache's key has of each token, where a program can make ever new ones."""
    flat, fixed, floats = found.flat, dict(found.compiled.exact_values), 0
    for position, token in enumerate(flat.tokens):
        if token[0] == flattening.ARRAY and isinstance(found.compiled, Compiled | Lean):
            yield position, _PINNED if dynamic else _SHAPE, token[1]
        elif token[0] == flattening.NUMBER:
            if floats in fixed:
                yield position, _FLOAT, fixed[floats]
            floats += 1
        elif token[0] == flattening.CONSTANT:
            yield position, _CONSTANT, (token[1], weakref.ref(flat.values[position].lifetime))
        elif token[0] == flattening.VALUE and issubclass(token[1], int | np.integer):
            yield position, _INT, token[2]
        elif token[0] == flattening.VALUE and token[1] in (str, range, complex):
            yield position, _VALUE, token[2]
        elif token[0] == flattening.NODE and isinstance(flat.values[position], list | tuple | dict):
            yield position, _LENGTH, len(token[1].slots)


def _labels(tokens: list[Token], names: list[str]) -> Iterator[str]:
    """What the function calls the value of each token."""
    pending = names[::-1]
    for token in tokens:
        name = pending.pop()
        yield name
        if token[0] == flattening.NODE:
            pending += [slot.label.replace("{name}", name) for slot in token[1].slots[::-1]]
