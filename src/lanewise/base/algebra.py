"""The symbols of one trace, the expressions over them, and what was assumed about them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from operator import floordiv
from typing import Any

from lanewise.base import polynomials
from lanewise.base.conditions import Point
from lanewise.base.frozen import NamedTuple
from lanewise.base.polynomials import Terms, collected, constant, scaled
from lanewise.base.sizes import Size, replaced_sizes

Integer = Any  # an int or a Size


class Variable(NamedTuple):
    """A symbol, whose number is `first`; or else `function(first, second)`."""

    function: Callable[[int, int], int] | None  # floordiv, min or max
    first: Integer
    second: Integer
    low: float


class Algebra:
    """Makes Sizes. Expressions that are equal as polynomials are one object, or a plain int."""

    def __init__(self, *, is_public: bool) -> None:
        """If it `is_public`, code other than ours sees its Sizes."""
        self.is_public = is_public
        # While the user's code is traced: calls a function on numbers, and records a float result.
        self.on_floats: Callable[[Callable[..., Any], Sequence[Any]], Any] | None = None
        self.point = Point(())
        self.variables: list[Variable] = []
        self.symbols: list[Size] = []
        self._sizes: dict[Terms, Size] = {}
        self._applied: dict[object, Size] = {}

    def __len__(self) -> int:
        return len(self._sizes)

    def symbol(self, value: int, low: int) -> Size:
        self.point.values.append(value)
        self.symbols.append(self._variable(Variable(None, len(self.symbols), 0, low)))
        return self.symbols[-1]

    @contextmanager
    def at(self, point: Point) -> Iterator[None]:
        """Gives the symbols other values for a while, for a planner."""
        before, self.point = self.point, point
        try:
            yield
        finally:
            self.point = before

    def of(self, terms: Terms) -> Integer:
        if not terms or not terms[0][0]:
            return terms[0][1] if terms else 0
        size = self._sizes.get(terms)
        if size is None:
            size = self._sizes[terms] = Size(self, terms, len(self._sizes), self._low(terms))
        return size

    def evaluate(self, terms: Terms) -> int:
        total = 0
        for monomial, term in terms:
            for number in monomial:
                function, first, second, _ = self.variables[number]
                if function is None:
                    term *= self.point.values[first]
                else:
                    term *= function(_value(first), _value(second))
            total += term
        return total

    def symbols_in(self, value: object) -> set[int]:
        """The numbers of the symbols that the Sizes in it depend on."""
        found: set[int] = set()

        def visit(size: Size) -> Size:
            for variable in [self.variables[n] for monomial, _ in size.terms for n in monomial]:
                is_symbol = variable.function is None
                found.update([variable.first] if is_symbol else self.symbols_in(variable[1:3]))
            return size

        replaced_sizes(value, visit)
        return found

    def add(self, a: Integer, b: Integer) -> Integer:
        return self.of(collected(_terms(a) + _terms(b)))

    def subtract(self, a: Integer, b: Integer) -> Integer:
        return self.of(collected(_terms(a) + scaled(_terms(b), -1)))

    def multiply(self, a: Integer, b: Integer) -> Integer:
        return self.of(polynomials.product(_terms(a), _terms(b)))

    def divide(self, a: Integer, b: Integer) -> Integer:
        """Rounds down. `b` is positive."""
        if type(b) is int:
            return self._divided_by_number(a.terms, b)
        quotient = polynomials.exact_quotient(_terms(a), b.terms)
        if quotient is not None:
            return self.of(quotient)
        if _low(a) < 0 and _low(b - 1 - a) >= 0:  # it rounds a positive quotient up
            return -self._apply(floordiv, b - 1 - a, b, 0)
        return self._apply(floordiv, a, b, 0 if _low(a) >= 0 else -math.inf)

    def remainder(self, a: Integer, b: Integer) -> Integer:
        return a - b * (a // b)

    def least(self, a: Integer, b: Integer) -> Integer:
        if _low(b - a) >= 0 or _low(a - b) >= 0:
            return a if _low(b - a) >= 0 else b
        return self._apply(min, a, b, min(_low(a), _low(b)))

    def most(self, a: Integer, b: Integer) -> Integer:
        if _low(b - a) >= 0 or _low(a - b) >= 0:
            return b if _low(b - a) >= 0 else a
        return self._apply(max, a, b, max(_low(a), _low(b)))

    def _divided_by_number(self, terms: Terms, divisor: int) -> Integer:
        """Whole multiples leave the division, so that equal quotients have one form."""
        whole = [(m, c // divisor) for m, c in terms if not m or c % divisor == 0]
        rest = collected([(m, c if m else c % divisor) for m, c in terms if c % divisor])
        if not rest or not rest[0][0]:
            return self.of(collected(whole))
        base, scale, offset = polynomials.as_linear(rest)
        common = math.gcd(scale, divisor)
        dividend, divisor = self.of(base) * (scale // common) + offset // common, divisor // common
        if scale < 0:
            return self.of(collected(whole)) - (divisor - 1 - dividend) // divisor
        (monomial, factor), *others = dividend.linear[0].terms
        inner = self.variables[monomial[0]]
        is_quotient = inner.function is floordiv and type(inner.second) is int
        if is_quotient and len(monomial) == factor == dividend.linear[1] == 1 and not others:
            shifted = inner.first + dividend.linear[2] * inner.second  # two divisions are one
            return self.of(collected(whole)) + shifted // (inner.second * divisor)
        low = dividend.low if dividend.low == -math.inf else dividend.low // divisor
        return self.of(collected(whole)) + self._apply(floordiv, dividend, divisor, low)

    def _apply(self, function: Any, a: Integer, b: Integer, low: float) -> Size:
        key = function, _terms(a), _terms(b)
        if key not in self._applied:
            self._applied[key] = self._variable(Variable(function, a, b, low))
        return self._applied[key]

    def _variable(self, variable: Variable) -> Size:
        self.variables.append(variable)
        size: Size = self.of((((len(self.variables) - 1,), 1),))
        return size

    def _low(self, terms: Terms) -> float:
        total: float = 0
        for monomial, coefficient in terms:
            lows = [self.variables[number].low for number in monomial]
            if lows and (coefficient < 0 or min(lows) < 0):
                return -math.inf
            total += coefficient * math.prod(lows)
        return total


def _terms(n: Integer) -> Terms:
    return n.terms if type(n) is Size else constant(n)


def _value(n: Integer) -> int:
    return n.value if type(n) is Size else n


def _low(n: Integer) -> float:
    return n.low if type(n) is Size else n
