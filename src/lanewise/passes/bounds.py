"""The least and the greatest value that any lane of an integer expression can take."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from lanewise.ir.expr import Expr, from_bits
from lanewise.ir.opcodes import Op
from lanewise.ir.types import Type

Interval: TypeAlias = tuple[int, int]


def bounds(root: Expr) -> Interval:
    """Holds for every value of the variables. `root` is an integer or a bool."""
    stack = [root]
    while root.bounds is None:
        node = stack[-1]
        unknown = [arg for arg in node.args if arg.bounds is None and _is_whole(arg.type)]
        if unknown and node.op in _RULES:
            stack += unknown
        elif stack.pop().bounds is None:
            ideal = unwrapped_bounds(node)
            is_exact = ideal is not None and contains(node.type, ideal)
            node.bounds = ideal if is_exact else (node.type.lowest, node.type.highest)
    return root.bounds


def unwrapped_bounds(node: Expr) -> Interval | None:
    """The bounds that `node` would have if its type were wide enough, or None if unknown."""
    rule = _RULES.get(node.op)
    if rule is None or not all(_is_whole(arg.type) for arg in node.args):
        return None
    return rule(node, *map(bounds, node.args))


def contains(type: Type, interval: Interval) -> bool:
    return type.lowest <= interval[0] and interval[1] <= type.highest


def fits(x: Expr, type: Type) -> bool:
    return contains(type, bounds(x))


def never_wraps(node: Expr) -> bool:
    ideal = unwrapped_bounds(node)
    return ideal is not None and contains(node.type, ideal)


def _is_whole(type: Type) -> bool:
    return not (type.is_float or type.is_pointer)


def _span(*values: int) -> Interval:
    return min(values), max(values)


def _corners(function: Callable[[int, int], int], a: Interval, b: Interval) -> Interval:
    """For a function that is monotonic in each operand."""
    return _span(*(function(x, y) for x in a for y in b))


def _product(node: Expr, a: Interval, b: Interval) -> Interval:
    if node.args[0] is node.args[1]:
        low, high = _magnitude(a)
        return low * low, high * high
    return _corners(int.__mul__, a, b)


def _magnitude(a: Interval) -> Interval:
    return max(a[0], -a[1], 0), max(-a[0], a[1])


def _quotient(node: Expr, a: Interval, b: Interval) -> Interval | None:
    if b[0] > 0:
        return _corners(lambda x, y: x // y if x >= 0 else -(-x // y), a, b)
    largest = _magnitude(a)[1]
    return (0 if min(a[0], b[0]) >= 0 else -largest), largest


def _remainder(node: Expr, a: Interval, b: Interval) -> Interval:
    largest = max(_magnitude(b)[1] - 1, 0)
    return max(min(a[0], 0), -largest), min(max(a[1], 0), largest)


def _shift(node: Expr, a: Interval, b: Interval) -> Interval | None:
    if b[0] < 0 or b[1] >= node.type.bits:
        return None
    return _corners(int.__lshift__ if node.op is Op.SHL else int.__rshift__, a, b)


def _bitwise(node: Expr, a: Interval, b: Interval) -> Interval:
    if node.op is Op.AND and max(a[0], b[0]) >= 0:
        return 0, min(high for low, high in (a, b) if low >= 0)
    if node.op is Op.XOR and _is_sign_of(node.args[1], node.args[0]):
        return 0, max(a[1], ~a[0])  # how floor division takes the size of a negative number
    limit = 1 << max((end if end >= 0 else ~end).bit_length() for end in (*a, *b))
    return (0 if min(a[0], b[0]) >= 0 else -limit), limit - 1


def _is_sign_of(sign: Expr, x: Expr) -> bool:
    is_shifted = x.type.is_signed and sign.op is Op.SHR and sign.args[0] is x
    return is_shifted and sign.args[1].value == x.type.bits - 1


def _saturate(node: Expr, low: int, high: int) -> Interval:
    lowest, highest = node.type.lowest, node.type.highest
    return min(max(low, lowest), highest), min(max(high, lowest), highest)


def _sum(node: Expr, a: Interval) -> Interval:
    factor = node.args[0].type.lanes // node.type.lanes
    return a[0] * factor, a[1] * factor


def _listed(node: Expr, *_: Interval) -> Interval:
    return _span(*(int(from_bits(node.type, bits)) for bits in node.attr))


_RULES: dict[Op, Callable[..., Interval | None]] = {
    Op.CONST: lambda node: (node.value, node.value),
    Op.VECTOR: _listed,
    Op.LOOKUP: _listed,
    Op.ADD: lambda node, a, b: (a[0] + b[0], a[1] + b[1]),
    Op.SUB: lambda node, a, b: (a[0] - b[1], a[1] - b[0]),
    Op.MUL: _product,
    Op.DIV: _quotient,
    Op.REM: _remainder,
    Op.NEG: lambda node, a: (-a[1], -a[0]),
    Op.ABS: lambda node, a: _magnitude(a),
    Op.MIN: lambda node, a, b: _corners(min, a, b),
    Op.MAX: lambda node, a, b: _corners(max, a, b),
    Op.AND: _bitwise,
    Op.OR: _bitwise,
    Op.XOR: _bitwise,
    Op.SHL: _shift,
    Op.SHR: _shift,
    Op.POPCOUNT: lambda node, a: (0, node.type.bits),
    Op.SELECT: lambda node, condition, a, b: _span(*a, *b),
    Op.CAST: lambda node, a: a,
    Op.BROADCAST: lambda node, a: a,
    Op.SHUFFLE: lambda node, *parts: _span(*(end for part in parts for end in part)),
    Op.REDUCE_ADD: _sum,
    Op.REDUCE_MIN: lambda node, a: a,
    Op.REDUCE_MAX: lambda node, a: a,
    Op.ABSD: lambda node, a, b: _magnitude((a[0] - b[1], a[1] - b[0])),
    Op.SATURATING_ADD: lambda node, a, b: _saturate(node, a[0] + b[0], a[1] + b[1]),
    Op.SATURATING_SUB: lambda node, a, b: _saturate(node, a[0] - b[1], a[1] - b[0]),
    Op.SATURATING_CAST: lambda node, a: _saturate(node, *a),
    Op.ROUNDING_AVERAGE: lambda node, a, b: _corners(lambda x, y: (x + y + 1) >> 1, a, b),
    Op.MULTIPLY_HIGH: lambda node, a, b: _corners(lambda x, y: x * y >> node.type.bits, a, b),
}
