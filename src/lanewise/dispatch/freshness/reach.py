"""Finds the functions and other objects that some lead to, without running the program's code."""

from __future__ import annotations

import gc
import sys
from collections.abc import Container, Iterable, Iterator
from functools import lru_cache
from itertools import islice
from types import CodeType, FunctionType, ModuleType
from typing import Any

# Their code must see traced values as they are, or never gets one.
_LIBRARIES = frozenset(
    {*sys.stdlib_module_names, "lanewise", "numpy", "scipy", "torch", "pandas", "xarray", "PIL"}
)
# The search runs on each call, so it must not grow with a program's data or logs.
_MOST_OBJECTS, _MOST_IF_THOROUGH = 5000, 200_000
_LONGEST_SEARCHED, _ENDS = 1000, 16


def reached_functions(roots: Iterable[Any]) -> list[FunctionType]:
    return [
        value
        for value in islice(reached(roots), _MOST_OBJECTS)
        if type(value) is FunctionType and not is_library(value.__globals__.get("__name__"))
    ]


def reached(
    roots: Iterable[Any], *, avoided: Container[int] = (), is_thorough: bool = False
) -> list[Any]:
    """Through containers, attributes, classes, closures, and the globals that code names.

    It does not look into the objects whose ids are `avoided`.
    """
    pending = list(roots)
    seen = set(map(id, pending))
    # The list grows, so the nearest come first.
    for value in islice(pending, _MOST_IF_THOROUGH if is_thorough else _MOST_OBJECTS):
        parts = () if id(value) in avoided else _parts(value, is_thorough)
        for part in filter(gc.is_tracked, parts):  # the others hold no function or traced value
            if id(part) not in seen:
                seen.add(id(part))
                pending.append(part)
    return pending


def _parts(value: Any, is_thorough: bool) -> Iterable[Any]:
    kind = type(value)
    if kind is FunctionType:
        return _parts_of_function(value)
    if kind is list or kind is tuple or kind is dict:
        items = value.values() if kind is dict else value
        if len(items) > _LONGEST_SEARCHED and not is_thorough:
            return [*islice(items, _ENDS), *islice(reversed(items), _ENDS)]
        return list(items)
    if issubclass(kind, type):
        if is_library(vars(value).get("__module__", "builtins")):
            return ()
        return [*vars(value).values(), *value.__bases__, kind]
    if issubclass(kind, ModuleType):
        names = vars(value)
        return () if is_library(names.get("__name__")) else filter(callable, [*names.values()])
    package = str(kind.__module__).partition(".")[0]
    if package == "lanewise":
        return [getattr(value, name) for name in getattr(kind, "traced_parts", ())]
    return () if package == "logging" else gc.get_referents(value)


def _parts_of_function(function: FunctionType) -> Iterator[Any]:
    yield from function.__closure__ or ()
    if is_library(function.__globals__.get("__name__")):
        return
    yield from (function.__defaults__, function.__kwdefaults__, function.__dict__)
    names = names_in(function.__code__)
    # Of a module that it names or imports, the function can use only what it names too.
    found = [*map(function.__globals__.get, names), *map(sys.modules.get, names)]
    modules: set[int] = set()
    for value in found:
        if type(value) is not ModuleType:
            yield value
        elif id(value) not in modules and not is_library(vars(value).get("__name__")):
            modules.add(id(value))
            found += map(vars(value).get, names)


@lru_cache(maxsize=4096)
def names_in(code: CodeType) -> frozenset[str]:
    """Those of globals and attributes, also in the functions that it defines."""
    inner = [names_in(each) for each in code.co_consts if type(each) is CodeType]
    return frozenset(code.co_names).union(*inner)


def is_library(module: object) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES
