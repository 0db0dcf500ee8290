"""Sizes as plain data, which outlives their trace, and which other symbols can be put into."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from lanewise.base.frozen import dataclass
from lanewise.base.sizes import Size, least, most

_WITHOUT_CONDITION = {min: least, max: most}


@dataclass(frozen=True)
class Expression:
    """A sum of products. A factor is a symbol's number, or a function and its two operands."""

    is_opaque = True

    terms: tuple[tuple[int, tuple[Any, ...]], ...]

    def at(self, symbols: Sequence[Any]) -> Any:
        return sum(
            math.prod([_factor_at(each, symbols) for each in factors], start=coefficient)
            for coefficient, factors in self.terms
        )


def expression_of(size: Any, renumbered: Callable[[int], int] = int) -> Any:
    if type(size) is not Size:
        return size

    def factor(number: int) -> Any:
        function, first, second, _ = size.algebra.variables[number]
        if function is None:
            return renumbered(first)
        return function, expression_of(first, renumbered), expression_of(second, renumbered)

    return Expression(tuple([(c, tuple(map(factor, monomial))) for monomial, c in size.terms]))


def value_at(value: Any, symbols: Sequence[Any]) -> Any:
    return value.at(symbols) if type(value) is Expression else value


def _factor_at(factor: Any, symbols: Sequence[Any]) -> Any:
    if type(factor) is int:
        return symbols[factor]
    function, first, second = factor
    function = _WITHOUT_CONDITION.get(function, function)
    return function(value_at(first, symbols), value_at(second, symbols))
