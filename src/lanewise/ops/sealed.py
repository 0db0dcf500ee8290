"""Arrays with arithmetic of their own, such as quantities with units.

Lanewise's operations take their data. Operators and NumPy's functions would mean something that a
trace cannot know, so a traced function gets such an array sealed.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any, NoReturn

import numpy as np

from lanewise.base.errors import DTypeError
from lanewise.graph.nodes import current_graph, users_line
from lanewise.runtime.memory.arrays import as_ndarray

_OPERATORS = [
    f"__{side}{name}__"
    for name in "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift".split()  # noqa: SIM905
    for side in ("", "r", "i")
] + [f"__{name}__" for name in ("neg", "abs", "invert", "lt", "le", "gt", "ge", "eq", "ne")]
_PROTOCOLS = "__array_ufunc__", "__array_function__"
_DESCRIPTIONS = frozenset({"shape", "dtype", "ndim", "size", "itemsize", "nbytes"})
_REARRANGEMENTS = frozenset({"reshape", "transpose", "swapaxes", "squeeze", "ravel", "copy"})
_LABELLED = ("pandas", "Series"), ("pandas", "DataFrame"), ("xarray", "DataArray")


@lru_cache(maxsize=256)
def _own_method(kind: type) -> str:
    """One by which it departs from NumPy, or "". Those of `np.matrix` are checked where used."""
    is_numpys = issubclass(kind, np.ndarray)
    if not is_numpys and hasattr(kind, "__dlpack__"):  # its library is an array library
        return ""
    base = np.matrix if issubclass(kind, np.matrix) else np.ndarray
    for name in (*_PROTOCOLS, *(_OPERATORS if is_numpys else ())):
        if getattr(kind, name, None) not in (None, getattr(base, name)):
            return name
    return ""


def has_own_arithmetic(value: Any) -> bool:
    kind: type = type(value)
    if kind is np.ndarray or not _own_method(kind) or kind.__module__.startswith("lanewise."):
        return False
    if not issubclass(kind, np.ndarray):
        return hasattr(value, "__array_interface__")
    from lanewise.ops.delegation import delegates_arithmetic  # few programs need it

    return not delegates_arithmetic(value)


def refuse_arithmetic(kind: type, name: str) -> NoReturn:
    current_graph().state.refusals += 1
    raise DTypeError(
        f"{name} is a {kind.__name__}, whose own {_own_method(kind)} would be ignored; "
        f"expected a plain array, such as np.asarray gives{users_line()}"
    )


class Sealed:
    """Stands for such an array. It can be described, rearranged, and passed to an operation."""

    __slots__ = ("_name", "kind", "traced")

    def __init__(self, traced: Any, kind: type, name: str) -> None:
        self.traced, self.kind, self._name = traced, kind, name

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self.kind

    def __len__(self) -> int:
        return len(self.traced)

    def __getitem__(self, key: Any) -> Sealed:
        return Sealed(self.traced[key], self.kind, self._name)

    def __getattr__(self, name: str) -> Any:
        if name in _DESCRIPTIONS:
            return getattr(self.traced, name)
        if name in ("T", "mT"):
            return Sealed(getattr(self.traced, name), self.kind, self._name)
        if name in _REARRANGEMENTS:
            method: Callable[..., Any] = getattr(self.traced, name)
            return lambda *args, **kwargs: Sealed(method(*args, **kwargs), self.kind, self._name)
        if name.startswith("__"):
            raise AttributeError(name)
        self.refuse()

    def refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        refuse_arithmetic(self.kind, self._name)


for _method in (*_OPERATORS, *_PROTOCOLS, "__array__", "__bool__", "__float__", "__pos__"):
    setattr(Sealed, _method, Sealed.refuse)


class Labelled:
    """The base of the stand-ins in `ops/labels`. Traced values leave operators to them."""

    __slots__ = ()

    def _values(self) -> Any:
        raise NotImplementedError

    def _operated(self, operation: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """The call of one of our operations, of which this is the first labelled argument."""
        raise NotImplementedError


@lru_cache(maxsize=256)
def labelled_library(kind: type) -> str:
    """Which of "pandas", "xarray" and "PIL" has a stand-in for this type, or ""."""
    image = sys.modules.get("PIL.Image")
    if image is not None and issubclass(kind, image.Image):
        return "PIL"
    library = str(kind.__module__).partition(".")[0]
    return library if (library, kind.__name__) in _LABELLED else ""


def has_labels(values: Iterable[Any], within: tuple[int, ...] = ()) -> bool:
    """`within` has the ids of the containers around them, since one may contain itself."""
    for value in values:
        kind: type = type(value)
        if kind is np.ndarray:
            continue
        if kind in (tuple, list, dict):
            items = value.values() if kind is dict else value
            if id(value) not in within and has_labels(items, (*within, id(value))):
                return True
        elif labelled_library(kind):
            return True
    return False


def values_of(value: Any) -> Any:
    """With the traced values in place of each stand-in."""
    if type(value) in (tuple, list):
        return type(value)(map(values_of, value))
    if type(value) is dict:
        return {key: values_of(each) for key, each in value.items()}
    return value._values() if issubclass(type(value), Labelled) else value


def first_labelled(values: Iterable[Any]) -> Labelled | None:
    return next((each for each in values if issubclass(type(each), Labelled)), None)


def unsealed(value: Any) -> Any:
    """An argument of an operation, with just the data of such arrays."""
    kind = type(value)
    if kind is Sealed:
        return value.traced
    if kind is tuple or kind is list:
        return kind(map(unsealed, value))
    if kind is dict:
        return {key: unsealed(each) for key, each in value.items()}
    return as_ndarray(value, "an argument") if has_own_arithmetic(value) else value
