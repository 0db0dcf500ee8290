"""Undoes what an unfinished trace did to the program's state, so that the function can run again.

Only a function that is traced on each call has the real state. Of that, this keeps to what its code
names, so that it does not undo what other threads do beside it.
"""

from __future__ import annotations

import io
import random
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from types import CellType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from lanewise.dispatch.borrowing import is_large, read_contents
from lanewise.dispatch.freshness.reach import is_library, names_in, reached_functions
from lanewise.dispatch.freshness.trust import PLAIN_TYPES
from lanewise.ops.pytrees import items_of, still_has

_MOST_OBJECTS = 20_000
_MOST_ITEMS = 10_000  # of a container that is copied; of a longer one, the length is compared
_MOST_BYTES = 1 << 30  # of the arrays that are checksummed
_UNBOUND = object()


class Checkpoint:
    def __init__(self, roots: Iterable[Any]) -> None:
        pending = list(roots)
        self._functions = reached_functions(pending)
        self._names = frozenset[str]().union(*[names_in(f.__code__) for f in self._functions])
        self._undos: list[Callable[[], object]] = []  # each gives False if it cannot
        self._bytes, seen = 0, set(map(id, pending))
        if "random" in self._names or any(map(_is_of_random, self._functions)):
            pending += [random.random.__self__]  # type: ignore[attr-defined]
            pending += [np.random.rand.__self__] if "numpy.random" in sys.modules else []  # type: ignore[attr-defined]
        for value in pending:
            for part in self._noted(value):
                if (
                    type(part) not in PLAIN_TYPES
                    and type(part) is not float
                    and id(part) not in seen
                ):
                    seen.add(id(part))
                    pending.append(part)
            if len(pending) > _MOST_OBJECTS:
                self._undos.append(_cannot)
                break

    def restore(self) -> bool:
        """Whether all is as it was."""
        return False not in [undo() is not False for undo in self._undos]

    def _noted(self, value: Any) -> Iterable[Any]:
        """Notes how to restore the value, and gives those that it leads to."""
        kind, note = type(value), self._undos.append
        if issubclass(kind, np.ndarray):
            self._note_array(value)
        elif issubclass(kind, dict | list | set | deque | tuple):
            if len(value) > _MOST_ITEMS:
                note(partial(lambda length: len(value) == length, len(value)))
                return ()
            note(partial(_refill, value, items := items_of(value)))
            return items
        elif kind is FunctionType:
            return self._noted_function(value)
        elif kind is CellType and value != CellType():
            note(partial(setattr, value, "cell_contents", value.cell_contents))
            return [value.cell_contents]
        elif kind is partial:
            return value.func, value.args, value.keywords
        elif callable(value) and hasattr(kind, "__self__"):
            return value.__self__, value.__func__ if kind is MethodType else None
        elif issubclass(kind, random.Random):
            if kind is not random.SystemRandom:
                note(partial(value.setstate, value.getstate()))
        elif kind.__module__.startswith("numpy.random") and hasattr(kind, "bit_generator"):
            note(partial(setattr, value.bit_generator, "state", value.bit_generator.state))
        elif kind.__module__.startswith("numpy.random") and hasattr(kind, "get_state"):
            note(partial(value.set_state, value.get_state(legacy=False)))
        elif kind.__module__ in ("queue", "_queue") or issubclass(kind, Iterator):
            if not isinstance(value, io.IOBase) or (not value.closed and value.readable()):
                note(_cannot)
        elif hasattr(kind, "traced_parts"):
            return [getattr(value, name) for name in kind.traced_parts]
        else:
            return self._noted_attributes(value)
        return ()

    def _note_array(self, array: Any) -> None:
        if not array.flags.writeable:
            return
        if not is_large(array):
            self._undos.append(partial(np.copyto, array, array.copy()))
            return
        self._bytes += array.nbytes
        is_read = self._bytes <= _MOST_BYTES and array.dtype.kind != "O"
        before = is_read and read_contents(np.asarray(array))
        self._undos.append(lambda: is_read and read_contents(np.asarray(array)) == before)

    def _noted_function(self, function: FunctionType) -> list[Any]:
        parts: list[Any] = [*(function.__closure__ or ())]
        if not is_library(function.__globals__.get("__name__")):
            names = names_in(function.__code__)
            own = {name: function.__globals__[name] for name in names & function.__globals__.keys()}
            self._undos.append(partial(function.__globals__.update, own))
            parts += [*own.values(), function.__defaults__, function.__kwdefaults__, vars(function)]
        return parts

    def _noted_attributes(self, value: Any) -> list[Any]:
        is_shared = isinstance(value, type | ModuleType)
        home = (
            value.__name__
            if isinstance(value, ModuleType)
            else getattr(value if is_shared else type(value), "__module__", "")
        )
        if (is_shared or home != "types") and is_library(home):
            return []
        before = self._attributes(value)

        def undo() -> None:
            now = self._attributes(value)
            for name in () if is_shared else now.keys() - before.keys():
                object.__delattr__(value, name)
            for name, old in before.items():
                if now.get(name, _UNBOUND) is not old:
                    (setattr if is_shared else object.__setattr__)(value, name, old)

        self._undos.append(undo)
        if isinstance(value, type):
            return [*before.values(), *filter(callable, vars(value).values()), *value.__bases__]
        return [*before.values(), type(value)]

    def _attributes(self, value: Any) -> dict[str, Any]:
        own = getattr(value, "__dict__", {})
        found = {name: own[name] for name in self._names & own.keys()}
        for base in type(value).__mro__ if hasattr(type(value), "__slots__") else ():
            for name in self._names & vars(base).keys():
                if type(vars(base)[name]) is MemberDescriptorType and hasattr(value, name):
                    found[name] = getattr(value, name)
        return found


def _cannot() -> bool:
    return False


def _is_of_random(function: FunctionType) -> bool:
    """Whether it has a module of random numbers under another name."""
    named = map(function.__globals__.get, names_in(function.__code__))
    return any(type(each) is ModuleType and each.__name__.endswith("random") for each in named)


def _refill(container: Any, items: list[Any]) -> None:
    if still_has(container, items):
        return
    container.clear()
    if isinstance(container, dict):
        for key, each in zip(items, items[len(items) // 2 :], strict=False):
            container[key] = each
    else:
        (container.update if isinstance(container, set) else container.extend)(items)
