"""Flattens a call with the parts of its objects that earlier traces have read."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import lru_cache
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

from lanewise.dispatch.freshness import flattening
from lanewise.dispatch.freshness.flattening import AGAIN, NODE, FlatArguments, Tracing
from lanewise.dispatch.freshness.pytree import FunctionNode, PytreeNode, Unpredictable
from lanewise.dispatch.freshness.reach import names_in
from lanewise.dispatch.freshness.reads import Uses
from lanewise.dispatch.freshness.recording import dicts, logs, objects
from lanewise.dispatch.freshness.recording.session import Session
from lanewise.dispatch.freshness.recording.stand_ins import ListNode, UnreadableNode
from lanewise.dispatch.freshness.trust import (
    IMPURE_IN_MODULES,
    PLAIN_TYPES,
    is_plain_tuple,
    is_trusted,
)
from lanewise.runtime.memory.arrays import is_array

# The keys that traces have read: of the instances of a class, of a class, or of a named dict.
Learnt: TypeAlias = dict[str, dict[Hashable, None]]

_MOST_ITEMS = 5000
_MOST_NUMBERS = 256  # a longer table takes more time to check than the function takes to trace
_MOST_KEYS = 64  # that are looked up one by one
_MOST_SITES = 4096


_node: Callable[..., PytreeNode] = lru_cache(maxsize=2048)(lambda kind, *fields: kind(*fields))


class RecordingArguments(FlatArguments):
    def __init__(self, learnt: Learnt) -> None:
        super().__init__()
        self.captures = True
        self.learnt = learnt
        self.notes: dict[int, str] = {}  # by position: see `StateReader`
        self.cycles: set[int] = set()  # the positions of the functions that lead to themselves
        self._met: dict[int, int] = {}  # the positions of those that get a stand-in, by id
        self._has_bare_library = False

    def again(self) -> FlatArguments:
        return RecordingArguments(self.learnt)

    def learn(self, site: str, key: Hashable) -> None:
        if len(self.learnt) >= _MOST_SITES:
            self.learnt.clear()
        keys = self.learnt.setdefault(site, {})
        is_many = site.startswith("dict ") and len(keys) >= _MOST_KEYS
        keys[dicts.ALL_KEYS if is_many else key] = None
        self.has_learnt = True

    def session(self, tracing: Tracing) -> Session:
        return Session(self, tracing)

    def end_arguments(self) -> None:
        super().end_arguments()
        self.passes_objects = bool(self._met)

    def finish(self) -> None:
        """Refuses a call in which a function could tell a stand-in from the object."""
        plain = [
            value
            for token, value in zip(self.tokens, self.values, strict=True)
            if token[0] != AGAIN and not (token[0] == NODE and token[1].is_recorded)
        ]
        if self.tests_identity and (
            self.cycles
            or any(id(each) in self._met or id(type(each)) in self._met for each in plain)
        ):
            raise Unpredictable("it uses `is` on functions, classes or lists that it reaches twice")
        # NumPy may be kept in an attribute, as in `self.xp.random`, and is then trusted as a whole.
        for token in self.tokens if self._has_bare_library else ():
            if token[0] == NODE and type(token[1]) is FunctionNode:
                for name in IMPURE_IN_MODULES & names_in(token[1].code):
                    raise Unpredictable(f"{token[1].code.co_name} uses .{name}")

    def lookalikes(self) -> list[list[int]]:
        groups: dict[type, list[int]] = {}
        again = dict(self.aliases())
        for position, (token, value) in enumerate(zip(self.tokens, self.values, strict=True)):
            if token[0] != NODE or position in again or getattr(token[1], "is_unique", False):
                continue
            is_read = token[1].is_recorded and type(token[1]) is not UnreadableNode
            may_ask = self.tests_identity and (token[1].is_recorded or type(value) in (list, dict))
            if is_read or may_ask:
                groups.setdefault(type(value), []).append(position)
        return super().lookalikes() + [group for group in groups.values() if len(group) > 1]

    def _add_function(self, value: Any, name: str, uses: Uses, path: tuple[Any, ...]) -> None:
        if logs.is_logger(value) and not uses:
            self._add_other(value, name, uses, path)
        elif not uses and id(value) in self._functions and any(each is value for each in path):
            self.cycles.add(self._functions[id(value)])
            self._add_again(value, self._functions[id(value)])
        else:
            super()._add_function(value, name, uses, path)

    def _add_opaque(self, value: Any, reason: str) -> None:
        self._add_recorded(_node(UnreadableNode, type(value)), value, "", reason, ())

    def _add_other(self, value: Any, name: str, uses: Uses, path: tuple[Any, ...]) -> None:
        kind = type(value)
        if not path and flattening.is_copied(value):
            super()._add_other(value, name, uses, path)
        elif kind is list or kind in dicts.KINDS:
            self._add_container(value, name, path)
        elif value is super or value is print:
            builtin = objects.SUPER_NODE if value is super else logs.PRINT_NODE
            self._add_recorded(builtin, value, name, "", path)
        elif kind in objects.DECORATORS and not uses:
            self._add_parts(objects.DECORATORS[kind], value, name, path)
        elif logs.is_logger(value):
            site = f"log {getattr(value, 'name', None) or value.__name__}"
            self._add_recorded(
                _node(logs.LogNode, value, self._keys(site)), value, name, site, path
            )
        elif issubclass(kind, type) and not is_trusted(value, uses):
            self._add_class(value, name, uses, path)
        elif _is_plain_instance(value):
            site = f"instance {kind.__module__}.{kind.__qualname__}"
            keys: Any = self._keys(site)
            slots = tuple([key for key in keys if objects.is_slot(kind, key)])
            node = _node(objects.InstanceNode, kind, (objects.CLASS, *keys), slots)
            self._add_recorded(node, value, name, site, path)
        else:
            self._has_bare_library |= (
                kind is ModuleType and uses is None and is_trusted(value, None)
            )
            super()._add_other(value, name, uses, path)

    def _add_class(self, value: type, name: str, uses: Uses, path: tuple[Any, ...]) -> None:
        if uses and not objects.is_plain_class(value):
            super()._add_other(value, name, uses, path)
        elif issubclass(value, tuple) and is_plain_tuple(value, allows_code=False):
            self._add_value(value)
        else:
            site = f"class {value.__module__}.{value.__qualname__}"
            fields = self._keys(site), value.__mro__, objects.names_of(value)
            self._add_recorded(_node(objects.ClassNode, value, *fields), value, name, site, path)

    def _add_container(self, value: Any, name: str, path: tuple[Any, ...]) -> None:
        kind, site = type(value), f"dict {name}"
        keys = () if kind is list else self._keys(site)
        if kind is not list and dicts.ALL_KEYS not in keys:
            self._add_recorded(_node(dicts.RecordedDictNode, kind, keys), value, name, site, path)
        elif _is_too_long(value):
            self._add_opaque(value, f"it reads {name}, which is too long to check on each call")
        elif kind is list:
            self._add_recorded(_node(ListNode, list, len(value)), value, name, "", path)
        else:
            keys = (dicts.ALL_KEYS, *filter(dicts.is_plain_key, value))
            self._add_recorded(_node(dicts.RecordedDictNode, kind, keys), value, name, site, path)

    def _add_recorded(
        self, node: PytreeNode, value: Any, name: str, note: str, path: tuple[Any, ...]
    ) -> None:
        if id(value) in self._met:
            self._add_again(value, self._met[id(value)])
            return
        self._met[id(value)] = len(self.tokens)
        self.notes[len(self.tokens)] = note
        self._add_parts(node, value, name, path)

    def _keys(self, site: str) -> tuple[Hashable, ...]:
        return tuple(self.learnt.get(site, ()))


def _is_too_long(container: Any) -> bool:
    if len(container) <= _MOST_NUMBERS:
        return False
    first = next(iter(container if type(container) is list else container.values()))
    is_number = type(first) in PLAIN_TYPES or isinstance(first, float | np.generic)
    return is_number or len(container) > _MOST_ITEMS


def _is_plain_instance(value: Any) -> bool:
    kind = type(value)
    return objects.is_plain_class(kind) and not is_trusted(kind, None) and not is_array(value)
