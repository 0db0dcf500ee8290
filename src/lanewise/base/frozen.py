"""`dataclass`, with frozen classes that are cheap to define.

The standard decorator compiles six methods for each frozen class, which took nearly half the time
of a process's first call. This one compiles `__init__` alone, and only once it is called.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from operator import attrgetter
from typing import TYPE_CHECKING, Any

__all__ = ["dataclass"]


@dataclasses.dataclass(frozen=True, init=False, repr=False, eq=False)
class _Model:
    """Lends its parameters, so that standard frozen dataclasses may derive from ours."""


def _dataclass(cls: type | None = None, /, **options: bool) -> Any:
    if cls is None and options.get("frozen") and set(options) <= {"frozen", "eq", "repr"}:
        return lambda cls: _freeze(cls, options)
    return dataclasses.dataclass(cls, **options)  # type: ignore[arg-type]


def _freeze(cls: Any, options: dict[str, bool]) -> Any:
    own = vars(cls)
    if "__post_init__" in dir(cls) or any(type(v) is dataclasses.Field for v in own.values()):
        return dataclasses.dataclass(cls, **options)
    cls.__dataclass_fields__ = _declared_fields(cls)
    cls.__dataclass_params__ = vars(_Model)["__dataclass_params__"]
    names = tuple([field.name for field in dataclasses.fields(cls)])
    members: dict[str, Any] = {
        "__init__": _deferred_init(cls),
        "__setattr__": _refuse_change,
        "__delattr__": _refuse_change,
        "__match_args__": names,
    }
    if options.get("repr", True):
        members["__repr__"] = _show
    if options.get("eq", True):
        values = attrgetter("__class__", *names)
        members["__eq__"] = lambda a, b: (
            values(a) == values(b) if a.__class__ is b.__class__ else NotImplemented
        )
        members["__hash__"] = lambda self: hash(values(self))
    for name, member in members.items():
        if own.get(name) is None:
            setattr(cls, name, member)
    return cls


def _declared_fields(cls: Any) -> dict[str, Any]:
    """The standard decorator reads the annotations, from a stand-in that needs no methods."""
    annotations = cls.__annotations__
    body = {name: getattr(cls, name) for name in annotations if hasattr(cls, name)}
    body |= {"__annotations__": annotations, "__module__": cls.__module__, "__doc__": cls.__name__}
    stand_in = dataclasses.dataclass(init=False, repr=False, eq=False)(type(cls.__name__, (), body))
    fields: dict[str, Any] = {}
    for source in (*reversed(cls.__mro__[1:]), stand_in):
        fields |= vars(source).get("__dataclass_fields__", {})
    return fields


def _deferred_init(cls: Any) -> Callable[..., None]:
    def compile_and_call(self: Any, /, *args: Any, **kwargs: Any) -> None:
        fields = dataclasses.fields(cls)
        defaults = {f.name: f.default for f in fields if f.default is not dataclasses.MISSING}
        parameters = [f"{f.name}={f.name}" if f.name in defaults else f.name for f in fields]
        stores = [f"_values[{field.name!r}] = {field.name}" for field in fields]
        body = "; ".join(["_values = self.__dict__", *stores])
        exec(f"def __init__({', '.join(['self', *parameters])}): {body}", defaults)
        init = cls.__init__ = defaults["__init__"]
        init.__qualname__ = f"{cls.__qualname__}.__init__"
        init(self, *args, **kwargs)

    return compile_and_call


def _refuse_change(self: Any, name: str, *_: Any) -> None:
    raise dataclasses.FrozenInstanceError(f"cannot change the field {name!r}")


def _show(self: Any) -> str:
    values = (f"{field.name}={getattr(self, field.name)!r}" for field in dataclasses.fields(self))
    return f"{type(self).__qualname__}({', '.join(values)})"


if TYPE_CHECKING:
    from dataclasses import dataclass
else:
    dataclass = _dataclass
