"""How a traced value's methods reach the public operations, which lie in a higher layer."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

finders: list[Callable[[str], Any]] = []  # the api package adds its own


def public(name: str) -> Any:
    return finders[0](name)
