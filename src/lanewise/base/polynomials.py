"""Polynomials with integer coefficients, in one canonical form."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TypeAlias

Monomial: TypeAlias = tuple[int, ...]  # the numbers of its variables, in descending order
Terms: TypeAlias = tuple[tuple[Monomial, int], ...]  # the highest first; no coefficient is 0

_MOST_QUOTIENT_TERMS = 16


def collected(terms: Iterable[tuple[Monomial, int]]) -> Terms:
    sums: dict[Monomial, int] = {}
    for monomial, coefficient in terms:
        sums[monomial] = sums.get(monomial, 0) + coefficient
    kept = [term for term in sums.items() if term[1]]
    return tuple(sorted(kept, key=lambda term: (len(term[0]), term[0]), reverse=True))


def constant(value: int) -> Terms:
    return (((), value),) if value else ()


def scaled(terms: Terms, factor: int) -> Terms:
    return tuple([(monomial, c * factor) for monomial, c in terms]) if factor else ()


def product(a: Terms, b: Terms) -> Terms:
    return collected([(tuple(sorted(m + n, reverse=True)), c * d) for m, c in a for n, d in b])


def as_linear(terms: Terms) -> tuple[Terms, int, int]:
    """As `scale * base + offset`, with the base that all such multiples and shifts share."""
    offset = 0 if terms[-1][0] else terms[-1][1]
    rest = terms[:-1] if offset else terms
    scale = math.gcd(*[c for _, c in rest]) * (1 if rest[0][1] > 0 else -1)
    return tuple([(monomial, c // scale) for monomial, c in rest]), scale, offset


def exact_quotient(dividend: Terms, divisor: Terms) -> Terms | None:
    """None unless the division leaves no remainder, whatever the variables are."""
    leading, factor = divisor[0]
    quotient: list[tuple[Monomial, int]] = []
    while dividend:
        monomial, coefficient = dividend[0]
        rest = list(monomial)
        for variable in leading:
            if variable not in rest:
                return None
            rest.remove(variable)
        if coefficient % factor or len(quotient) == _MOST_QUOTIENT_TERMS:
            return None
        quotient.append((tuple(rest), coefficient // factor))
        dividend = collected(dividend + scaled(product(divisor, (quotient[-1],)), -1))
    return collected(quotient)
