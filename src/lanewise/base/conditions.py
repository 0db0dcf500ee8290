"""Values for symbols, and what was assumed of them. `size` is always a Size."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any


class Condition:
    """`low <= size <= high`, and the size is none of `excluded`."""

    __slots__ = ("excluded", "high", "low", "size")

    def __init__(self, size: Any) -> None:
        self.size, self.low, self.high = size, -math.inf, math.inf
        self.excluded: set[int] = set()


class Point:
    """Values for the symbols, and the conditions under which other values would do the same."""

    def __init__(self, values: Sequence[int], *, is_planning: bool = False) -> None:
        self.values, self.is_planning = list(values), is_planning
        self.conditions: dict[int, Condition] = {}  # by the number of their size

    def condition(self, size: Any) -> Condition:
        found = self.conditions.get(size.number)
        if found is None:
            found = self.conditions[size.number] = Condition(size)
        return found
