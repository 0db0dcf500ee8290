"""Pytrees: tuples, lists and dicts, nested to any depth, whose leaves are arrays."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from lanewise.base.errors import ArgumentError
from lanewise.base.frozen import NamedTuple


class GivenArray:
    """The kind of a place that holds one of the call's own arrays, whose position is the key."""


class TreeDef(NamedTuple):
    """A pytree without its leaves: an array's place, None, or a tuple, list or dict of these."""

    kind: type | None = None  # None for an array
    keys: tuple[Any, ...] = ()
    parts: tuple[TreeDef, ...] = ()

    @property
    def is_native(self) -> bool:
        """Whether it is one array or a flat tuple of several, as the native call returns them."""
        is_flat = self.kind is tuple and all(part.kind is None for part in self.parts)
        return self.kind is None or (is_flat and len(self.parts) != 1)

    @property
    def has_given_arrays(self) -> bool:
        return self.kind is GivenArray or any(part.has_given_arrays for part in self.parts)

    def unflatten(self, arrays: Iterator[Any], given: Sequence[Any] = ()) -> Any:
        if self.kind is None:
            return next(arrays)
        if self.kind is GivenArray:
            return given[self.keys[0]]
        parts = [part.unflatten(arrays, given) for part in self.parts]
        if self.kind is dict:
            return dict(zip(self.keys, parts, strict=True))
        return None if self.kind is type(None) else getattr(self.kind, "_make", self.kind)(parts)


def flatten(tree: Any, given: Mapping[int, int] | None = None) -> tuple[TreeDef, list[Any]]:
    """`given` has, by their ids, the positions of the values that are a `GivenArray`."""
    leaves: list[Any] = []
    return _visited(tree, leaves, given or {}, ()), leaves


def self_containing(name: str, container: Any) -> ArgumentError:
    return ArgumentError(
        f"{name} is a {type(container).__name__} that contains itself; expected a tree of values"
    )


def _visited(
    value: Any, leaves: list[Any], given: Mapping[int, int], within: tuple[int, ...]
) -> TreeDef:
    if value is None:
        return TreeDef(type(None))
    if id(value) in given:
        return TreeDef(GivenArray, (given[id(value)],))
    if not isinstance(value, dict | tuple | list):
        leaves.append(value)
        return TreeDef()
    if id(value) in within:
        raise self_containing("a value", value)
    items = value.values() if isinstance(value, dict) else value
    parts = tuple([_visited(each, leaves, given, (*within, id(value))) for each in items])
    if isinstance(value, dict):
        return TreeDef(dict, tuple(value), parts)
    return TreeDef(type(value), (), parts)


def holds(value: Any, kind: type) -> bool:
    """Whether one of its leaves, or a bound of a slice, has exactly that type."""
    if type(value) is slice:
        value = value.start, value.stop, value.step
    if type(value) is dict:
        value = tuple(value.values())
    if type(value) is not tuple and type(value) is not list:
        return type(value) is kind
    return any(holds(each, kind) for each in value)


def items_of(container: Any) -> list[Any]:
    """What a container holds now. Of a dict: its keys, and then its values."""
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


def still_has(container: Any, items: Sequence[Any]) -> bool:
    """Whether it holds the very objects that `items_of` gave, in that order."""
    now = items_of(container)
    return len(now) == len(items) and all(map(operator.is_, now, items))
