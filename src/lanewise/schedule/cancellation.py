"""Finds the sums in which products may cancel, so that none of them becomes a multiply-add.

A multiply-add would round one product of `a * a - b * b` and not the other, and for equal `a` and
`b` leave the rounding error where 0 belongs. This reads the graph and not a formula, because the
other product may be computed by another kernel.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import or_

from lanewise.graph.control import Control, Repeat
from lanewise.graph.dtypes import is_float
from lanewise.graph.known import known_number
from lanewise.graph.nodes import SEVERAL, VIEWS, Node, NodeKind
from lanewise.graph.records import Gather, Pool, Scan, Take, Update
from lanewise.graph.scalars import is_number
from lanewise.schedule.regions import is_reduction

_PLUS, _MINUS = 1, 2  # bits, for the signs with which products are written in a value
_OPPOSITE = (0, _MINUS, _PLUS, _PLUS | _MINUS)
_SUMS = ("add", "subtract")
_COPIES = ("positive", "conjugate", "astype", "promote")
_CHOICES = ("where", "minimum", "maximum", "fmin", "fmax", "clip")
_JOINS = (NodeKind.CONCATENATE, NodeKind.RESULT)


def cancelling_sums(nodes: Sequence[Node]) -> set[Node]:
    """The sums that hold products of both signs, and their partial sums. Also those in rolled
    loops, which round as they would if unrolled."""
    found = _products_in(nodes, {}, set())[1]
    return _with_partial_sums(nodes, found)


def product_signs(nodes: Sequence[Node]) -> dict[Node, int]:
    """What an operation that replaces these nodes must tell of its results, as its `signs`."""
    return _products_in(nodes, {}, set())[0]


def _with_partial_sums(nodes: Sequence[Node], found: set[Node]) -> set[Node]:
    for node in reversed(nodes):
        if node in found:
            found.update(n for n in node.inputs if _function_of(n) in (*_SUMS, "negative"))
    return {node for node in found if node.kind is NodeKind.ELEMENTWISE and node.attr in _SUMS}


def _products_in(
    nodes: Sequence[Node], signs: dict[Node, int], negated: set[Node]
) -> tuple[dict[Node, int], set[Node]]:
    """The signs of the products in each value, and the sums in which both meet. It adds to the
    `signs` and the `negated` ones of the parameters."""
    found: set[Node] = set()
    for node in nodes:
        if node in signs or (not is_float(node.dtype) and node.dtype != SEVERAL):
            continue
        function = _function_of(node)
        if _is_negated(node, function, negated):
            negated.add(node)
        held = [signs.get(operand, 0) for operand in node.inputs]
        if function == "subtract":
            held[1] = _OPPOSITE[held[1]]
        if function in _SUMS and held[0] & _OPPOSITE[held[1]]:
            found.add(node)
        if type(node.attr) is Repeat:
            signs[node] = _through_rounds(node, held, negated, found)
        else:
            signs[node] = _signs(node, function, held, negated)
    return signs, found


def _through_rounds(loop: Node, held: list[int], negated: set[Node], found: set[Node]) -> int:
    """The signs in any of its results. Each state also has those of later rounds."""
    (block,) = loop.attr.blocks
    count = len(block.results)
    pairs = list(zip(block.parameters, loop.inputs, strict=True))[count:]
    while True:
        given = dict(zip(block.parameters, held, strict=True))
        signs, sums = _products_in(block.nodes, given, {p for p, n in pairs if n in negated})
        states = [each | signs.get(new, 0) for each, new in zip(held, block.results, strict=False)]
        if states == held[:count]:
            found |= _with_partial_sums(block.nodes, sums)
            return reduce(or_, states, 0)
        held[:count] = states


def _function_of(node: Node) -> str:
    if node.kind is NodeKind.ELEMENTWISE:
        return str(node.attr)
    if node.kind is NodeKind.OPERATION and isinstance(node.attr, Scan):
        return "multiply" if node.attr.function == "multiply" else "positive"
    moves = node.kind in VIEWS or isinstance(node.attr, Take | Gather | Pool) or is_reduction(node)
    return "positive" if moves else ""


def _is_negated(node: Node, function: str, negated: set[Node]) -> bool:
    """Whether an odd number of minus signs is written among the value's factors."""
    if node.kind is NodeKind.LITERALS:
        return bool((node.attr.values.view(node.dtype) < 0).any())
    if is_number(node):
        return (known_number(node) or 0) < 0
    if function in ("negative", "multiply", "divide", *_COPIES):
        return (sum(n in negated for n in node.inputs) + (function == "negative")) % 2 == 1
    return False


def _signs(node: Node, function: str, held: Sequence[int], negated: set[Node]) -> int:
    """`held` has the signs of the products in each operand."""
    if function in ("multiply", "square", "power", "float_power"):
        return _MINUS if node in negated else _PLUS
    if function in ("absolute", "fabs"):
        return _PLUS if held[0] else 0
    if function == "negative":
        return _OPPOSITE[held[0]]
    if function == "divide":
        return _OPPOSITE[held[0]] if node.inputs[1] in negated else held[0]
    whole, number = (node.inputs[0], node.attr) if node.kind is NodeKind.RESULT else (node, 0)
    if whole.kind is NodeKind.OPERATION and whole.attr.name == "nest":
        return int(whole.attr.signs[number])
    result = 0
    if isinstance(node.attr, Control):
        for block in node.attr.blocks:
            inner = _products_in(block.nodes, {}, set())[0]
            held = [*held, *(inner.get(each, 0) for each in block.results)]
    joins = node.kind in _JOINS or isinstance(node.attr, Update | Control)
    if joins or function in (*_SUMS, *_COPIES, *_CHOICES):
        for each in held:
            result |= each
    return result
