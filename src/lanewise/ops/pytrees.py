"""Pytrees: tuples, lists and dicts, nested to any depth, whose leaves are arrays."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from lanewise.base.frozen import NamedTuple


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

    def unflatten(self, arrays: Iterator[Any]) -> Any:
        if self.kind is None:
            return next(arrays)
        parts = [part.unflatten(arrays) for part in self.parts]
        if self.kind is dict:
            return dict(zip(self.keys, parts, strict=True))
        return None if self.kind is type(None) else getattr(self.kind, "_make", self.kind)(parts)


def flatten(tree: Any) -> tuple[TreeDef, list[Any]]:
    leaves: list[Any] = []
    return _visited(tree, leaves), leaves


def _visited(value: Any, leaves: list[Any]) -> TreeDef:
    if value is None:
        return TreeDef(type(None))
    if isinstance(value, dict):
        return TreeDef(dict, tuple(value), tuple([_visited(v, leaves) for v in value.values()]))
    if isinstance(value, tuple | list):
        return TreeDef(type(value), (), tuple([_visited(each, leaves) for each in value]))
    leaves.append(value)
    return TreeDef()
