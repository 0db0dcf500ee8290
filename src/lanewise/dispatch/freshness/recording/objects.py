"""Stand-ins for classes and their instances, which look attributes up as Python does."""

from __future__ import annotations

import sys
from abc import ABCMeta
from collections.abc import Hashable, Sequence
from types import FunctionType, MemberDescriptorType, MethodType, SimpleNamespace
from typing import Any

from lanewise.base.frozen import NamedTuple
from lanewise.dispatch.freshness.disguises import CallOnly
from lanewise.dispatch.freshness.pytree import MISSING, PytreeNode, Slot, escaped
from lanewise.dispatch.freshness.recording.stand_ins import (
    PartlyReadable,
    RecordedNode,
    StateReader,
    reader_of,
)

CLASS = 0  # the key of an instance's class
_IMMUTABLE = 1 << 8  # a flag of the classes that are written in C
_OWN_NAMES = ("__name__", "__qualname__", "__module__", "__doc__")
_GENERIC_LOOKUPS = (object.__getattribute__, SimpleNamespace.__getattribute__)
_GENERIC_STORES = (object.__setattr__, SimpleNamespace.__setattr__)
_BY_IDENTITY = frozenset({"__eq__", "__ne__", "__hash__"})


class Member(NamedTuple):
    """The key of what a class has under a name, searching from some place in its `__mro__`."""

    name: str
    start: int = 0


def owner_of(kind: type, member: Member) -> int | None:
    bases = enumerate(kind.__mro__)
    return next((i for i, base in bases if i >= member.start and member.name in vars(base)), None)


def member_of(kind: type, member: Member) -> Any:
    owner = owner_of(kind, member)
    return MISSING if owner is None else vars(kind.__mro__[owner])[member.name]


def is_plain_class(kind: type) -> bool:
    """Whether all the state of its instances is in attributes that are looked up as usual."""
    return (
        type(kind) in (type, ABCMeta)
        and member_of(kind, Member("__getattribute__")) in _GENERIC_LOOKUPS
        and owner_of(kind, Member("__class__")) == len(kind.__mro__) - 1
        and all(b is SimpleNamespace or not b.__flags__ & _IMMUTABLE for b in kind.__mro__[:-1])
    )


def names_of(kind: type) -> tuple[tuple[str, ...] | None, ...]:
    """For each class that it inherits from, unless that cannot change."""
    return tuple([None if b.__flags__ & _IMMUTABLE else tuple(vars(b)) for b in kind.__mro__])


def original_class(value: Any) -> Any:
    reader = reader_of(value)
    return reader.value if type(reader) is ClassReader else value


def _bound(member: Any, instance: Any, owner: Any) -> Any:
    if issubclass(type(member), CallOnly):
        kind = object.__getattribute__(member, "kind")
        if kind is FunctionType or (hasattr(kind, "traced_parts") and hasattr(kind, "__get__")):
            return member if instance is None else MethodType(member, instance)
    bind = getattr(type(member), "__get__", None)
    return member if bind is None else bind(member, instance, owner)


def _overrides_instance(member: Any) -> bool:
    return hasattr(type(member), "__set__") or hasattr(type(member), "__delete__")


class ClassReader(PartlyReadable):
    def get(self, stand_in: Any, name: str) -> Any:
        if name in _OWN_NAMES:
            return self.read(name)
        member = self.read(Member(name))
        of_metaclass = member_of(self.kind, Member(name))
        is_shadowed = of_metaclass is not MISSING and (
            member is MISSING or _overrides_instance(of_metaclass)
        )
        if is_shadowed or not is_plain_class(self.value):
            self.refuse(name)
        if member is MISSING:
            raise AttributeError(f"type object {self.value.__name__!r} has no attribute {name!r}")
        return _bound(member, None, stand_in)

    def special(self, stand_in: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
        method = member_of(self.kind, Member(name))
        is_stock = any(method is member_of(meta, Member(name)) for meta in (type, ABCMeta))
        if is_stock and name in ("__instancecheck__", "__subclasscheck__", *_BY_IDENTITY):
            if name == "__instancecheck__":
                return isinstance(args[0], self.value)
            if name != "__subclasscheck__":
                return _by_identity(self.value, name, *map(original_class, args))
            return issubclass(original_class(args[0]), self.value)
        if name != "__call__" or not self._is_made_as_usual():
            self.recording.object_to(f"it uses the class {self.value.__name__}")
        made = NewInstanceReader(self.recording, self.node, None, f"a new {self.name}", "")
        made.kind, made.parts[CLASS] = self.value, stand_in
        instance = made.stand_in()
        if args or kwargs or member_of(self.value, Member("__init__")) is not object.__init__:
            made.special(instance, "__init__", *args, **kwargs)
        return instance

    def real_type(self) -> Any:
        return type if self.kind is type else self.refuse("type")

    def _is_made_as_usual(self) -> bool:
        kind = self.value
        return (
            is_plain_class(kind)
            and kind.__new__ is object.__new__
            and not hasattr(kind, "__del__")
            and not getattr(kind, "__abstractmethods__", None)
        )


def _by_identity(value: Any, name: str, other: Any = None) -> Any:
    if name == "__hash__":
        return hash(value)
    return name == "__eq__" if value is other else NotImplemented


class ClassNode(RecordedNode):
    reader, is_unique = ClassReader, True

    def __init__(self, kind: type, keys: tuple[Any, ...], mro: Any, names: Any) -> None:
        """`kind` is the class itself. While `mro` and `names` hold, each member has one owner."""
        self.mro, self.names, self.spaces = mro, names, [vars(base) for base in mro]
        super().__init__(kind, keys)
        self.condition = "{v} is {node}.kind and {v}.__mro__ == {node}.mro" + "".join(
            f" and tuple({{node}}.spaces[{i}]) == {{node}}.names[{i}]"
            for i, each in enumerate(names)
            if each is not None
        )

    def part(self, value: Any, key: Any) -> Any:
        return getattr(value, key) if key in _OWN_NAMES else member_of(value, key)

    def label(self, key: Any) -> str:
        return f"{self.kind.__name__}.{key if key in _OWN_NAMES else key.name}"

    def source(self, index: int) -> str:
        key = self.keys[index]
        if key in _OWN_NAMES:
            return f"{{v}}.{key}"
        owner = owner_of(self.kind, key)
        return "MISSING" if owner is None else f"{{node}}.spaces[{owner}][{escaped(key.name)}]"


class InstanceReader(PartlyReadable):
    def get(self, stand_in: Any, name: str) -> Any:
        try:
            return self._found(stand_in, name)
        except AttributeError:
            if not self._has("__getattr__"):
                raise
        return self.special(stand_in, "__getattr__", name)

    def set(self, stand_in: Any, name: str, value: Any) -> None:
        if member_of(self.kind, Member("__setattr__")) not in _GENERIC_STORES:
            self.special(stand_in, "__setattr__", name, value)
        elif _overrides_instance(member := self.member(name)) and not self._is_slot(name):
            type(member).__set__(member, stand_in, value)
        else:
            self._store(name, value)

    def special(self, stand_in: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
        if name in _BY_IDENTITY and member_of(self.kind, Member(name)) is vars(object)[name]:
            if name == "__hash__":
                return object.__hash__(stand_in)
            return vars(object)[name](stand_in, *args)
        return _bound(self.member(name), stand_in, self.real_type())(*args, **kwargs)

    def real_type(self) -> Any:
        return self.parts[CLASS]

    def member(self, name: str, start: int = 0) -> Any:
        classes = reader_of(self.real_type())
        if type(classes) is not ClassReader:
            self.refuse(name)
        return classes.read(Member(name, start))

    def _found(self, stand_in: Any, name: str) -> Any:
        member = self.member(name)
        if self._is_slot(name):
            member = MISSING
        if not _overrides_instance(member) and (own := self.read(name)) is not MISSING:
            return own
        if member is MISSING:
            raise AttributeError(f"{self.kind.__name__!r} object has no attribute {name!r}")
        return _bound(member, stand_in, self.real_type())

    def _store(self, name: str, value: Any) -> None:
        """`self.w -= step` changes the array, and stores what was there."""
        if self.read(name) is not value:
            self.recording.object_to(f"it changes {self.name}.{name}")

    def _has(self, name: str) -> bool:
        return owner_of(self.kind, Member(name)) is not None

    def _is_slot(self, name: str) -> bool:
        return is_slot(self.kind, name)


class NewInstanceReader(InstanceReader):
    """For an object that the function makes, which it may change at will."""

    def read(self, key: Hashable) -> Any:
        return self.parts.get(key, MISSING)

    def delete(self, name: str) -> None:
        is_custom = owner_of(self.kind, Member("__delattr__")) != len(self.kind.__mro__) - 1
        if is_custom or name not in self.parts or _overrides_instance(self.member(name)):
            self.refuse(name)
        del self.parts[name]

    def _store(self, name: str, value: Any) -> None:
        if not self._is_slot(name) and not self._has("__dict__"):
            self.refuse(name)
        self.parts[name] = value


def is_slot(kind: type, name: str) -> bool:
    return name != "__dict__" and type(member_of(kind, Member(name))) is MemberDescriptorType


class InstanceNode(RecordedNode):
    """Its first part is its class, whose own node says which of the others are `__slots__`."""

    reader = InstanceReader

    def __init__(self, kind: type, keys: tuple[Any, ...], slots: tuple[str, ...]) -> None:
        self._in_slots, self._has_dict = slots, owner_of(kind, Member("__dict__")) is not None
        super().__init__(kind, keys)
        self.condition = "True"

    def part(self, value: Any, key: Any) -> Any:
        if key == CLASS:
            return type(value)
        if not is_slot(type(value), key):
            return vars(value).get(key, MISSING) if self._has_dict else MISSING
        try:
            return object.__getattribute__(value, key)
        except AttributeError:
            return MISSING

    def label(self, key: Any) -> str:
        return self.kind.__name__ if key == CLASS else f"{{name}}.{key}"

    def source(self, index: int) -> str:
        key = self.keys[index]
        if key == CLASS:
            return "type({v})"
        if key in self._in_slots:
            return super().source(index)
        return f"{{v}}.__dict__.get({escaped(key)}, MISSING)" if self._has_dict else "MISSING"


class DecoratorNode(PytreeNode):
    """A property, a static method or a class method."""

    condition = "type({v}) is {node}.kind"
    captures = True

    def __init__(self, kind: type) -> None:
        self.kind = kind
        self.names = ("fget", "fset") if kind is property else ("__func__",)
        self.slots = [Slot(f"{{v}}.{name}", "{name}") for name in self.names]

    def parts(self, value: Any) -> Sequence[Any]:
        return [getattr(value, name) for name in self.names]

    def rebuild(self, value: Any, parts: list[Any]) -> Any:
        return (
            property(parts[0], parts[1], None, "") if self.kind is property else self.kind(*parts)
        )


DECORATORS = {kind: DecoratorNode(kind) for kind in (property, staticmethod, classmethod)}


class SuperReader(PartlyReadable):
    """For the builtin `super`."""

    def special(self, stand_in: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
        if name != "__call__":
            self.refuse(name)
        if not args:
            caller = sys._getframe(2)
            variables = caller.f_locals
            args = variables["__class__"], variables[caller.f_code.co_varnames[0]]
        after, instance = args
        reader = reader_of(instance)
        if not isinstance(reader, InstanceReader):
            self.refuse("a result")
        made = _ParentReader(self.recording, self.node, super(object), "super()", "")
        made.instance, made.start = instance, reader.kind.__mro__.index(original_class(after)) + 1
        return made.stand_in()


class _ParentReader(PartlyReadable):
    instance: Any
    start: int

    def get(self, stand_in: Any, name: str) -> Any:
        reader: InstanceReader = reader_of(self.instance)
        member = reader.member(name, self.start)
        if member is MISSING:
            raise AttributeError(f"'super' object has no attribute {name!r}")
        if name == "__init__" and member_of(reader.kind, Member(name, self.start)) is _NO_INIT:
            return lambda: None
        return _bound(member, self.instance, reader.real_type())


_NO_INIT = vars(object)["__init__"]


class BuiltinNode(RecordedNode):
    """A function that a trace has its own version of."""

    is_unique = True

    def __init__(self, function: Any, reader: type[StateReader]) -> None:
        super().__init__(function)
        self.reader, self.condition = reader, "{v} is {node}.kind"


SUPER_NODE = BuiltinNode(super, SuperReader)
