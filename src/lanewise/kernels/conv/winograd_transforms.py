"""Winograd's minimal filters F(m, 3) along one axis: m outputs from m + 2 products.

They are Toom-Cook's, at 0, at pairs of opposite points, and at infinity. F(4, 3) takes the pairs
5/8 and 3/2, which are exact in binary and give a third of the error of the usual 1 and 2.
An `m` of 1 stands for an axis whose kernel has one tap, along which nothing is transformed.
"""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.ir.expr import Expr
from lanewise.ir.ops import muladd

_A, _B = 5 / 8, 3 / 2
_A2, _B2 = _A * _A, _B * _B


def points(m: int) -> int:
    return 1 if m == 1 else m + 2


def transform_pixels(m: int, d: Sequence[Expr]) -> list[Expr]:
    if m == 1:
        return list(d)
    if m == 2:
        return [d[0] - d[2], d[2] + d[1], d[2] - d[1], d[3] - d[1]]
    result = [muladd(d[0], _A2 * _B2, muladd(d[2], -(_A2 + _B2), d[4]))]
    for point, other_squared in ((_A, _B2), (_B, _A2)):
        even, odd = muladd(d[2], -other_squared, d[4]), muladd(d[1], -other_squared, d[3])
        result += [muladd(odd, point, even), muladd(odd, -point, even)]
    return [*result, muladd(d[1], _A2 * _B2, muladd(d[3], -(_A2 + _B2), d[5]))]


def transform_taps(m: int, g: Sequence[Expr]) -> list[Expr]:
    if m == 1:
        return list(g)
    if m == 2:
        ends = g[0] + g[2]
        return [g[0], (ends + g[1]) * 0.5, (ends - g[1]) * 0.5, g[2]]
    result = [g[0] * (1 / (_A2 * _B2))]
    for point, other_squared in ((_A, _B2), (_B, _A2)):
        scale = 1 / (2 * point**2 * (point**2 - other_squared))
        even = muladd(g[2], point**2, g[0])
        result += [muladd(g[1], point, even) * scale, muladd(g[1], -point, even) * scale]
    return [*result, g[2]]


def transform_products(m: int, p: Sequence[Expr]) -> list[Expr]:
    if m == 1:
        return list(p)
    if m == 2:
        return [p[0] + (p[1] + p[2]), (p[1] - p[2]) + p[3]]
    even_a, odd_a, even_b, odd_b = p[1] + p[2], p[1] - p[2], p[3] + p[4], p[3] - p[4]
    return [
        (even_a + even_b) + p[0],
        muladd(odd_a, _A, odd_b * _B),
        muladd(even_a, _A2, even_b * _B2),
        muladd(odd_a, _A * _A2, muladd(odd_b, _B * _B2, p[5])),
    ]
