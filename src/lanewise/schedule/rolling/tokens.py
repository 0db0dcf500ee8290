"""Spells a graph as a string of integers, in which the rounds of a loop look alike.

Tokens only suggest where loops are. That a loop is right rests on body.py.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from lanewise.graph.nodes import VIEWS, Node, NodeKind
from lanewise.graph.records import Matmul, Reduce, UpdateSlice
from lanewise.graph.scalars import is_number

ELEMENTWISE, OPERATION = NodeKind.ELEMENTWISE, NodeKind.OPERATION
_COMPUTED = frozenset({ELEMENTWISE, OPERATION, NodeKind.RESULT, NodeKind.CONCATENATE})
NUMBERS = frozenset({NodeKind.NUMBER, NodeKind.NUMBERS})
POWERS = frozenset({"power", "float_power"})  # their code, and so their bits, use known operands
_MOST_INCIDENTAL = 3


def is_known_scalar(node: Node) -> bool:
    return node.kind is NodeKind.LITERALS or is_number(node)


class Spelling:
    """Knows the nodes that it has read, and spells those that follow."""

    def __init__(self) -> None:
        self._operands: dict[Node, int] = {}  # how a node looks to its readers
        self._incidental: dict[Node, int] = {}  # scalars made of scalars, with their heights
        self._numbers: dict[Hashable, int] = {}
        self._loose: list[int] = []  # by token, the one that is blind to lengths
        self._loose_numbers: dict[Hashable, int] = {}

    def read(self, nodes: Sequence[Node]) -> tuple[list[Node], list[int]]:
        """The statements among these nodes, and their tokens.

        Views and numbers are no statements but part of their readers: a trace records equal nodes
        once, so whether a round makes one depends on chance.
        """
        statements, tokens = [], []
        operands, number, seen = self._operands, self._number, self._operands.get
        for node in nodes:
            kind, shape, attr = node.kind, node.shape, node.attr
            if not node.inputs or 0 in shape:
                operands[node] = number(self._leaf(node), shape, node.dtype, ())
                continue
            inputs = tuple(map(seen, node.inputs))
            if kind in VIEWS:
                form = tuple([step for _, step in attr]) if kind is NodeKind.SLICE else attr
                operands[node] = number((kind, form), shape, node.dtype, inputs)
                continue
            if kind is OPERATION:
                attr = _operation(node)
            elif attr in POWERS:
                attr = attr, *[each for each in node.inputs if is_number(each)]
            elif kind is NodeKind.CONCATENATE:
                attr = kind, attr, shape[attr]
            token = number(attr, shape, node.dtype, inputs)
            if not shape and kind is ELEMENTWISE and self._is_incidental(node):
                operands[node] = token
            else:
                operands[node] = number("value", shape, node.dtype, ())
                statements.append(node)
                tokens.append(token)
        return statements, tokens

    def form_of(self, node: Node) -> int:
        """Equal for views that differ only in their offsets and in which value they view."""
        return self._operands[node]

    def loosened(self, tokens: Sequence[int]) -> list[int]:
        """Tokens that also match where lengths differ, as in a triangular loop."""
        return list(map(self._loose.__getitem__, tokens))

    def _number(
        self, form: Hashable, shape: Sequence[int], dtype: object, inputs: Sequence[int | None]
    ) -> int:
        key = form, shape, dtype, inputs
        token = self._numbers.get(key)
        if token is None:
            token = self._numbers[key] = len(self._numbers)
            sizes = tuple([type(n) is int and n == 1 for n in shape])
            loose = form, sizes, dtype, *[each and self._loose[each] for each in inputs]
            self._loose.append(self._loose_numbers.setdefault(loose, len(self._loose_numbers)))
        return token

    def _leaf(self, node: Node) -> Hashable:
        if 0 in node.shape or node.kind is NodeKind.PARAMETER:
            return "value"
        if is_known_scalar(node):
            return "literal"
        if node.kind is NodeKind.IOTA:
            return "iota"
        return "number" if node.kind in NUMBERS else node

    def _is_incidental(self, node: Node) -> bool:
        height = 1
        for each in node.inputs:
            if each.inputs or each.kind is NodeKind.PARAMETER:
                height = max(height, self._incidental.get(each, _MOST_INCIDENTAL) + 1)
        if height <= _MOST_INCIDENTAL:
            self._incidental[node] = height
        return height <= _MOST_INCIDENTAL


def _operation(node: Node) -> Hashable:
    """Without its offsets, and without the lengths that its node's shapes tell."""
    operation = node.attr
    if type(operation) is UpdateSlice:
        return operation.name, *[span.step for span in operation.region]
    if type(operation) is Reduce:
        return operation.kind, operation.axes, operation.pre
    if type(operation) is Matmul:
        return operation.name, operation.precision
    return operation, node.shape, *[each.shape for each in node.inputs]
