"""`dataclass` and `NamedTuple`, with classes that are cheap to define.

The standard decorator compiles six methods for each frozen class, which would take nearly half the
time of a process's first call. This one makes each member only when it is first used. The standard
NamedTuple compiles each field's annotation, which this one leaves as text.
"""

from __future__ import annotations

import dataclasses
from collections import namedtuple
from collections.abc import Callable
from functools import cache
from operator import attrgetter
from typing import TYPE_CHECKING, Any

__all__ = ["NamedTuple", "dataclass", "field_names"]


@dataclasses.dataclass(frozen=True, init=False, repr=False, eq=False)
class _Model:
    """Lends its parameters, so that standard frozen dataclasses may derive from ours."""


def _dataclass(cls: type | None = None, /, **options: bool) -> Any:
    if cls is None and options.get("frozen") and set(options) <= {"frozen", "eq", "repr"}:
        return lambda cls: _freeze(cls, options)
    return dataclasses.dataclass(cls, **options)


class _OnFirstUse:
    """A member of a class, which is made when it is first looked up."""

    def __init__(self, cls: type, name: str, make: Callable[[Any], object]) -> None:
        self._cls, self._name, self._make = cls, name, make

    def __get__(self, instance: object, owner: type | None = None) -> object:
        member = self._make(self._cls)
        setattr(self._cls, self._name, member)
        return member.__get__(instance, owner) if hasattr(member, "__get__") else member


def _freeze(cls: Any, options: dict[str, bool]) -> Any:
    own = vars(cls)
    if hasattr(cls, "__post_init__") or any(type(v) is dataclasses.Field for v in own.values()):
        return dataclasses.dataclass(cls, **options)
    makers: dict[str, Callable[[Any], object]] = {
        "__dataclass_fields__": _declared_fields,
        "__match_args__": field_names,
        "__init__": _make_init,
    }
    if options.get("eq", True):
        makers |= {"__eq__": _make_eq, "__hash__": _make_hash}
    members: dict[str, Any] = {name: _OnFirstUse(cls, name, make) for name, make in makers.items()}
    members["__dataclass_params__"] = vars(_Model)["__dataclass_params__"]
    members["__setattr__"] = members["__delattr__"] = _refuse_change
    if options.get("repr", True):
        members["__repr__"] = _show
    for name, member in members.items():
        if own.get(name) is None:
            setattr(cls, name, member)
    return cls


def _declared_fields(cls: Any) -> dict[str, Any]:
    """The standard decorator reads the annotations, from a stand-in that needs no methods."""
    annotations = cls.__annotations__
    body = {name: getattr(cls, name) for name in annotations if hasattr(cls, name)}
    body |= {"__annotations__": annotations, "__module__": cls.__module__, "__doc__": cls.__name__}
    stand_in = type(cls.__name__, (), body)
    dataclasses.dataclass(stand_in, init=False, repr=False, eq=False)
    fields: dict[str, Any] = {}
    for source in (*reversed(cls.__mro__[1:]), stand_in):
        fields |= getattr(source, "__dataclass_fields__", {})
    return fields


def _defaults(cls: Any) -> dict[str, Any]:
    """By each field's name. It does without the standard decorator, which is slow."""
    found: dict[str, Any] = {}
    for base in reversed(cls.__mro__):
        if vars(base).get("__setattr__") is _refuse_change:
            for name, annotation in base.__annotations__.items():
                if not str(annotation).removeprefix("typing.").startswith("ClassVar"):
                    found[name] = getattr(base, name, dataclasses.MISSING)
                else:
                    found.pop(name, None)
        elif "__dataclass_fields__" in vars(base):
            found |= {field.name: field.default for field in dataclasses.fields(base)}
    return found


@cache
def field_names(cls: Any) -> tuple[str, ...]:
    """Of any dataclass."""
    return tuple(_defaults(cls))


def _make_init(cls: Any) -> object:
    fields = _defaults(cls)
    defaults = {name: value for name, value in fields.items() if value is not dataclasses.MISSING}
    parameters = [f"{name}={name}" if name in defaults else name for name in fields]
    stores = [f"_values[{name!r}] = {name}" for name in fields]
    body = "; ".join(["_values = self.__dict__", *stores])
    exec(f"def __init__({', '.join(['self', *parameters])}): {body}", defaults)
    init = defaults["__init__"]
    init.__qualname__ = f"{cls.__qualname__}.__init__"
    return init


def _make_eq(cls: Any) -> object:
    values = attrgetter("__class__", *field_names(cls))
    return lambda a, b: values(a) == values(b) if type(a) is type(b) else NotImplemented


def _make_hash(cls: Any) -> object:
    values = attrgetter("__class__", *field_names(cls))
    return lambda self: hash(values(self))


def _refuse_change(self: Any, name: str, *_: Any) -> None:
    raise dataclasses.FrozenInstanceError(f"cannot change the field {name!r}")


def _show(self: Any) -> str:
    values = (f"{field.name}={getattr(self, field.name)!r}" for field in dataclasses.fields(self))
    return f"{type(self).__qualname__}({', '.join(values)})"


class _NamedTupleType(type):
    """For modules with `from __future__ import annotations`."""

    def __new__(cls, name: str, bases: tuple[type, ...], body: dict[str, Any]) -> Any:
        if not bases:
            return super().__new__(cls, name, bases, body)
        fields = list(body["__annotations__"])
        defaults = [body.pop(field) for field in fields if field in body]
        made = namedtuple(name, fields, defaults=defaults)  # type: ignore[misc]
        for member, value in body.items():
            setattr(made, member, value)
        return made


if TYPE_CHECKING:
    from dataclasses import dataclass
    from typing import NamedTuple
else:
    dataclass, NamedTuple = _dataclass, _NamedTupleType("NamedTuple", (), {})
