"""Stand-ins for dicts. A trace depends on the entries that it looks up, or on all of them."""

from __future__ import annotations

from collections import OrderedDict, defaultdict
from functools import partial
from typing import Any

import numpy as np

from lanewise.dispatch.freshness.pytree import MISSING, escaped
from lanewise.dispatch.freshness.recording.objects import original_class
from lanewise.dispatch.freshness.recording.stand_ins import PartlyReadable, RecordedNode, reader_of
from lanewise.dispatch.freshness.trust import PLAIN_TYPES, is_immutable, is_trusted
from lanewise.graph.numbers import concrete

KINDS = (dict, OrderedDict, defaultdict)
ALL_KEYS = object()  # the key of the part that is `tuple(the dict)`
_VIEWS = frozenset({"keys", "values", "items", "__iter__", "__reversed__", "__eq__", "__ne__"})
# A copy of a defaultdict would lack its factory, which is not flattened.
_ON_A_COPY = frozenset({"copy", "__or__", "__ror__", "__repr__", "__str__", "__format__"})


def is_plain_key(key: Any) -> bool:
    kind = type(key)
    if kind is tuple:
        return all(map(is_plain_key, key))
    if kind in PLAIN_TYPES or issubclass(kind, np.integer | np.dtype):
        return True
    if reader_of(key) is not None:
        return False
    return kind is type or is_trusted(key, None) or is_immutable(key)


class DictReader(PartlyReadable):
    def get(self, stand_in: Any, name: str) -> Any:
        if self.kind is OrderedDict and not hasattr(OrderedDict, name):
            self.refuse(name)  # it can have attributes of its own
        if not callable(getattr(self.kind, name)):
            self.refuse(name)
        return partial(self.special, stand_in, name)

    def special(self, stand_in: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
        if name in _VIEWS or (name in _ON_A_COPY and self.kind is not defaultdict):
            readers = zip(map(reader_of, args), args, strict=True)
            others = [r._copy() if type(r) is DictReader else each for r, each in readers]
            return getattr(self._copy(), name)(*others, **kwargs)
        if name == "__len__":
            return len(self.read(ALL_KEYS))
        if name not in ("__getitem__", "__contains__", "get", "__setitem__", "setdefault"):
            self.recording.object_to(f"it calls {self.name}.{name}")
        if kwargs or not 0 < len(args) <= 2:
            self.refuse(name)
        key, default = (*args, None)[:2]
        item = self._item(key)
        if name == "__contains__":
            return item is not MISSING
        if name == "__setitem__" and item is not default:
            self.recording.object_to(f"it changes {self.name}[{key!r}]")
        if item is not MISSING:
            return item
        if name == "get":
            return default
        if name == "setdefault" or self.kind is defaultdict:
            self.recording.object_to(f"it adds {key!r} to {self.name}")
        raise KeyError(key)

    def real_type(self) -> Any:
        return self.kind

    def _item(self, key: Any) -> Any:
        key = original_class(concrete(key))
        if not is_plain_key(key):
            self.refuse(f"a key of type {type(key).__name__}")
        if key not in self.parts and ALL_KEYS in self.parts and key not in self.value:
            return MISSING
        return self.read(key)

    def _copy(self) -> Any:
        entries = {key: self._item(key) for key in self.read(ALL_KEYS)}
        return OrderedDict(entries) if self.kind is OrderedDict else entries


class RecordedDictNode(RecordedNode):
    reader = DictReader

    def part(self, value: Any, key: Any) -> Any:
        return tuple(value) if key is ALL_KEYS else value.get(key, MISSING)

    def label(self, key: Any) -> str:
        return "the keys of {name}" if key is ALL_KEYS else f"{{name}}[{key!r}]"

    def source(self, index: int) -> str:
        key = self.keys[index]
        if key is ALL_KEYS:
            return "tuple({v})"
        written = escaped(key) if type(key) is str else f"{{node}}.keys[{index}]"
        return f"{{v}}.get({written}, MISSING)"
