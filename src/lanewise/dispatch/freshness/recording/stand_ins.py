"""What all recording stand-ins share, and those for lists and for values that cannot be read."""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dis import opname
from functools import lru_cache
from types import FrameType, GetSetDescriptorType, MemberDescriptorType
from typing import Any, NoReturn, Protocol

from lanewise.dispatch.freshness.disguises import Recorded
from lanewise.dispatch.freshness.pytree import PytreeNode, SequenceNode, Slot
from lanewise.graph.nodes import is_ours
from lanewise.ops.pytrees import still_has

# Special methods that making or collecting a stand-in would call, or that it has of its own.
_NOT_MIRRORED = frozenset(
    "__class__ __class_getitem__ __del__ __delattr__ __getattr__ __getattribute__ __init__ "  # noqa: SIM905
    "__init_subclass__ __new__ __set_name__ __setattr__ __subclasshook__".split()
)
# The flags of a class that `match` looks at.
_MATCHES: dict[int, Any] = {1 << 5: Sequence, 1 << 6: Mapping}


class Recording(Protocol):
    """One trace, as its stand-ins see it."""

    effects: list[Any]  # what each call does again, given its floats
    floats: int  # how many the call has

    def learn(self, reader: StateReader, key: Hashable) -> Any:
        """A stand-in for a part that is not flattened. The trace will be made again."""

    def object_to(self, reason: str) -> NoReturn:
        """Ends the trace, whatever the function makes of the error."""


class RecordedNode(PytreeNode):
    """A value of which only the parts with these `keys` are flattened."""

    captures = is_recorded = True
    has_identity = False
    is_unique = False  # whether its condition holds for one object alone
    reader: type[StateReader]

    def __init__(self, kind: type, keys: tuple[Any, ...] = ()) -> None:
        self.kind, self.keys = kind, keys
        self.condition = "type({v}) is {node}.kind"
        self.slots = [Slot(self.source(i), self.label(key)) for i, key in enumerate(keys)]

    def part(self, value: Any, key: Any) -> Any:
        raise NotImplementedError

    def label(self, key: Any) -> str:
        return f"{{name}}.{key}"

    def source(self, index: int) -> str:
        return f"{{node}}.part({{v}}, {{node}}.keys[{index}])"

    def parts(self, value: Any) -> Sequence[Any]:
        return [self.part(value, key) for key in self.keys]

    def rebuild(self, value: Any, parts: list[Any]) -> Any:
        """`value` is the stand-in, which is made before its parts since they may lead to it."""
        reader_of(value).parts.update(zip(self.keys, parts, strict=True))
        return value


class StateReader:
    """Answers for a stand-in. This one refuses all but `is`, `isinstance` and `callable`."""

    def __init__(
        self, recording: Recording, node: RecordedNode, value: Any, name: str, note: str
    ) -> None:
        """`note` is where its keys are learnt, or why it cannot be read."""
        self.recording, self.node, self.value = recording, node, value
        self.name, self.note = name, note
        self.kind: Any = type(value)
        self.parts: dict[Any, Any] = {}

    def stand_in(self) -> Any:
        made: Any = object.__new__(_mirror(self.kind.__name__, *_behaviour(self.kind)))
        object.__setattr__(made, "_lanewise_reader", self)
        return made

    def read(self, key: Hashable) -> Any:
        if key not in self.parts:
            self.parts[key] = self.recording.learn(self, key)
        return self.parts[key]

    def refuse(self, use: str) -> NoReturn:
        self.recording.object_to(self.note)

    def get(self, stand_in: Any, name: str) -> Any:
        self.refuse(name)

    def set(self, stand_in: Any, name: str, value: Any) -> None:
        self.recording.object_to(f"it changes {self.name}.{name}")

    def delete(self, name: str) -> None:
        self.recording.object_to(f"it deletes {self.name}.{name}")

    def special(self, stand_in: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
        self.refuse(name)

    def real_type(self) -> Any:
        self.refuse("type")


class PartlyReadable(StateReader):
    def refuse(self, use: str) -> NoReturn:
        self.recording.object_to(f"it uses {use} of {self.name}, which cannot be checked")


class UnreadableNode(RecordedNode):
    """A value whose state cannot be checked. A trace that does not use it holds all the same."""

    reader = StateReader


class StandIn(Recorded):
    __slots__ = ("_lanewise_reader",)

    def __getattribute__(self, name: str) -> Any:
        reader = reader_of(self)
        if name != "__class__":
            return reader.get(self, name)
        return reader.real_type() if _names_the_class(sys._getframe(1), reader) else reader.kind

    def __setattr__(self, name: str, value: Any) -> None:
        reader_of(self).set(self, name, value)

    def __delattr__(self, name: str) -> None:
        reader_of(self).delete(name)

    def real_type(self) -> Any:
        return reader_of(self).real_type()


def reader_of(value: Any) -> Any:
    """None, if the value is no stand-in."""
    is_stand_in = issubclass(type(value), StandIn)
    return object.__getattribute__(value, "_lanewise_reader") if is_stand_in else None


def _names_the_class(caller: FrameType, reader: StateReader) -> bool:
    """`isinstance` asks for `__class__` too, and needs the class itself, which is in the key."""
    code = caller.f_code
    if is_ours(caller):
        return False
    if "__class__" in code.co_consts:
        reader.refuse("__class__")
    return opname[code.co_code[caller.f_lasti]] in ("LOAD_ATTR", "LOAD_METHOD")


def _behaviour(kind: type) -> tuple[frozenset[str], int]:
    """What Python looks up on the class, and not on the value."""
    special = frozenset(
        name
        for base in kind.__mro__
        for name, member in vars(base).items()
        if str(name)[:2] == "__" == str(name)[-2:]
        and (member is None or callable(member) or hasattr(type(member), "__get__"))
        and not isinstance(member, GetSetDescriptorType | MemberDescriptorType)
    )
    return special - _NOT_MIRRORED, kind.__flags__ & sum(_MATCHES)


def _forwarder(name: str) -> Callable[..., Any]:
    def special(self: StandIn, /, *args: Any, **kwargs: Any) -> Any:
        return reader_of(self).special(self, name, *args, **kwargs)

    return special


@lru_cache(maxsize=1024)
def _mirror(name: str, special: Iterable[str], flags: int) -> type:
    methods = {each: _forwarder(each) for each in special}
    mirror = type(name, (StandIn,), {"__slots__": (), **methods})
    if flags:
        _MATCHES[flags].register(mirror)
    return mirror


class ListReader(StateReader):
    """The stand-in is a real list, as functions in C expect. It is compared after the trace."""

    def stand_in(self) -> Any:
        self.copy: list[Any] = []
        return self.copy

    def remember(self) -> None:
        self.items = tuple(self.copy)

    def is_changed(self) -> bool:
        return not still_has(self.copy, self.items)


class ListNode(SequenceNode):
    captures = is_recorded = True
    has_identity = False
    reader = ListReader

    def rebuild(self, value: Any, parts: list[Any]) -> Any:
        value += parts
        return value
