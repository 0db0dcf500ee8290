"""Finds definitions by importing modules one at a time, so that a start loads only what it uses."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from importlib import import_module
from types import ModuleType
from typing import TypeVar

Entry = TypeVar("Entry")


def modules(likely: Sequence[str], packages: Sequence[str]) -> Iterator[ModuleType]:
    """The `likely` modules and then all modules of the packages. The names start below lanewise."""
    for name in likely:
        yield import_module(f"lanewise.{name}")
    from pkgutil import iter_modules

    for package in packages:
        for found in iter_modules(import_module(f"lanewise.{package}").__path__):
            yield import_module(f"lanewise.{package}.{found.name}")


def look_up(
    table: Mapping[str, Entry], key: str, likely: Sequence[str], packages: Sequence[str]
) -> Entry | None:
    """From a table into which those modules enter their definitions as they are imported."""
    if key not in table:
        any(key in table for _ in modules(likely, packages))
    return table.get(key)
