"""Makes one body of the rounds of a run, or finds that they differ in more than it can express.

A *column* is a node of each round. Each gets a node of the body whose value in every round is that
of the column's node, so a body that can be made at all is right.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Protocol, TypeAlias

import numpy as np

from lanewise.base.sizes import has_sizes, is_size, plain, present
from lanewise.graph.dtypes import INT64
from lanewise.graph.nodes import MOST_NODES, SEVERAL, VIEWS, DType, Node, NodeKind
from lanewise.graph.records import Matmul, Reduce, UpdateSlice
from lanewise.graph.rounds import Extent, PerRound, is_ragged
from lanewise.graph.scalars import is_number
from lanewise.graph.spans import Span
from lanewise.runtime.memory.views import Shape
from lanewise.schedule.rolling.periods import Repetition
from lanewise.schedule.rolling.ragged import check_lengths, is_vector_product, product_as_sum
from lanewise.schedule.rolling.tokens import NUMBERS, POWERS, is_known_scalar
from lanewise.schedule.strides import base_of

Column: TypeAlias = tuple[Node, ...]
_DEEPEST = 10  # of views, and of element-wise work from before the run that the body repeats
_SMALL = 64  # elements
FEW_STATEMENTS = MOST_NODES // 5  # so many may stay unrolled where that has any advantage


class IrregularError(Exception):
    """These rounds have no common body."""


class Surroundings(Protocol):
    """The graph, or the body, that holds a run."""

    depth: int  # the loops around it
    statements: list[Node]
    index: dict[Node, int]  # of the statements

    def argument_of(self, number: Node) -> int:
        """The position of a run-time float among the call's arguments."""

    def is_in_a_run(self, node: Node) -> bool: ...


class State:
    """A value that each round takes over from the one before."""

    def __init__(self, parameter: Node, first: Node, slot: int) -> None:
        self.parameter, self.first, self.slot = parameter, first, slot


class Body:
    """Its nodes refer directly to those outside it that are the same in each round."""

    def __init__(self, outer: Surroundings, run: Repetition) -> None:
        self._outer, self.run = outer, run
        self.nodes: list[Node] = []
        self.states: list[State] = []
        self.stacks: list[Node] = []  # joins of earlier values, of which each round reads one
        self.slots: list[Node] = []  # what stands for each statement of a round
        self._known: dict[Column, Node] = {}
        self._integers: dict[tuple[Any, ...], Any] = {}
        for slot in range(run.period):
            column = self._column(slot)
            self._known[column] = node = self._like(column, map(self._operand, _inputs(column)))
            node.origin = column[0].origin
            self.slots.append(node)

    def add(
        self, kind: NodeKind, inputs: Sequence[Node], shape: Shape, dtype: DType, attr: Any = None
    ) -> Node:
        self.nodes.append(Node(kind, tuple(inputs), shape, dtype, attr, len(self.nodes)))
        return self.nodes[-1]

    def integer(self, values: Sequence[Any]) -> Any:
        """An offset for all rounds, from that in each."""
        values = tuple(values)
        if has_sizes(values) and len(set(map(id, values))) > 1:
            values = self._pinned(values)
        if values.count(values[0]) == len(values):
            return values[0]
        if values not in self._integers:
            self._integers[values] = PerRound.stacked(values, INT64, self._outer.depth)
        return self._integers[values]

    def view(self, column: Sequence[Node], base: Node) -> Node:
        """For a column of views, on what stands for their inputs."""
        return self._like(column, [base])

    def row(self, stack: Node, rows: Sequence[int]) -> Node:
        walks = (self.integer(rows), 1), *[(0, 1)] * (len(stack.shape) - 1)
        part = self.add(NodeKind.SLICE, [stack], (1, *stack.shape[1:]), stack.dtype, walks)
        return self.add(NodeKind.RESHAPE, [part], stack.shape[1:], stack.dtype)

    def _pinned(self, values: Sequence[Any]) -> tuple[Any, ...]:
        """A short run is not worth a trace for each value of a run-time size."""
        is_open = any(is_size(each) and not each.is_pinned for each in values)
        if is_open and self.run.stop - self.run.start <= FEW_STATEMENTS:
            raise IrregularError
        return plain(tuple(values))

    def _column(self, slot: int) -> Column:
        start, stop, period = self.run
        return tuple(self._outer.statements[start + slot : stop : period])

    def _is_earlier(self, node: Node) -> bool:
        return self._outer.index.get(base_of(node), -1) < self.run.start

    def _operand(self, column: Column) -> Node:
        try:
            return self._value(column, _DEEPEST)
        except IrregularError:
            self._known[column] = node = self._stacked(column)
            return node

    def _value(self, column: Column, room: int) -> Node:
        node = self._known.get(column)
        if node is None:
            node = self._known[column] = self._new_value(column, room)
        return node

    def _new_value(self, column: Column, room: int) -> Node:
        first, last = column[0], column[-1]
        if 0 in first.shape and len({node.type for node in column}) == 1:
            return first
        if first is last and column.count(first) == len(column) and self._is_earlier(first):
            return first
        slot = self._outer.index.get(last, -1) - (self.run.stop - 2 * self.run.period)
        if 0 <= slot < self.run.period and column[1:] == self._column(slot)[:-1]:
            return self._carried(first, self._column(slot), slot)
        if all(node.kind is NodeKind.IOTA for node in column):
            dtype, shape = _only([n.dtype for n in column]), self._shape([n.shape for n in column])
            longest = self.add(NodeKind.IOTA, (), (int(shape[0]),), dtype)
            return self.add(NodeKind.SLICE, [longest], shape, dtype, ((0, 1),))
        if not last.inputs:
            return self._numbers(column)
        if not room or (last.kind not in VIEWS and last.kind is not NodeKind.ELEMENTWISE):
            raise IrregularError
        return self._like(column, [self._value(each, room - 1) for each in _inputs(column)])

    def _carried(self, first: Node, results: Column, slot: int) -> Node:
        shapes = {node.shape for node in (first, *results)}
        if (
            len(shapes) > 1
            or first.dtype != results[0].dtype
            or first.dtype is SEVERAL
            or not self._is_earlier(first)
        ):
            raise IrregularError
        parameter = self.add(NodeKind.PARAMETER, (), first.shape, first.dtype)
        self.states.append(State(parameter, first, slot))
        return parameter

    def _numbers(self, column: Column) -> Node:
        dtype, entries = _only([node.dtype for node in column]), list[Any]()
        if all(map(is_known_scalar, column)):
            kind, stored = NodeKind.LITERALS, np.dtype(f"V{dtype.itemsize}")
            for node in column:
                is_loaded = node.kind is NodeKind.CONSTANT
                entries.append(node.attr.array().tobytes() if is_loaded else node.attr)
        elif all(node.kind in NUMBERS for node in column):
            kind, stored = NodeKind.NUMBERS, INT64
            for node in column:
                entries.append(node.attr if node.kind is kind else self._outer.argument_of(node))
        else:
            raise IrregularError
        return self.add(kind, (), (), dtype, PerRound.stacked(entries, stored, self._outer.depth))

    def _stacked(self, column: Column) -> Node:
        """Values from before the run, such as the entries of a list, as rows of one array."""
        shape, dtype = _only([(node.shape, node.dtype) for node in column])
        distinct = sorted(dict.fromkeys(column), key=lambda node: base_of(node).position)
        in_runs = sum(self._outer.is_in_a_run(base_of(node)) for node in distinct)
        is_cheap = math.prod(map(present, shape)) <= _SMALL or len(distinct) - in_runs <= 8
        is_array = dtype is not SEVERAL and not is_ragged(shape)
        if not (is_cheap and is_array and all(map(self._is_earlier, distinct))):
            raise IrregularError
        parts = [Node(NodeKind.RESHAPE, (node,), (1, *shape), dtype, None, 0) for node in distinct]
        stack = Node(NodeKind.CONCATENATE, tuple(parts), (len(parts), *shape), dtype, 0, 0)
        self.stacks.append(stack)
        rows = {node: row for row, node in enumerate(distinct)}
        return self.row(stack, [rows[node] for node in column])

    def _like(self, column: Sequence[Node], operands: Iterable[Node]) -> Node:
        """A node that does to these operands what the column's nodes do to theirs."""
        kind, dtype = _only([n.kind for n in column]), _only([n.dtype for n in column])
        shape, inputs = self._shape([node.shape for node in column]), list(operands)
        attrs = [node.attr for node in column]
        if kind is NodeKind.SLICE:
            attr: Any = tuple(self._fields(walks) for walks in zip(*attrs, strict=True))
            if base_of(inputs[0]).kind is NodeKind.IOTA and has_sizes(base_of(inputs[0]).shape):
                _only(attrs)  # its table is chosen for each stage, so no loop can point into it
        elif kind is NodeKind.OPERATION:
            attr = self._operation(attrs, inputs, shape)
        else:
            attr = _only(attrs)
        if kind is NodeKind.ELEMENTWISE and attr in POWERS:
            _only([tuple(filter(is_number, node.inputs)) for node in column])
        if any(map(is_ragged, shapes := [shape, *[node.shape for node in inputs]])):
            self._pinned([size for each in shapes for size in each])
            if type(attr) is Matmul and is_vector_product(attr, inputs):
                return product_as_sum(attr, inputs[0], inputs[1], self.add)
            if not check_lengths(kind, attr, inputs, shape):
                raise IrregularError
        return self.add(kind, inputs, shape, dtype, attr)

    def _operation(self, operations: Sequence[Any], inputs: Sequence[Node], shape: Shape) -> Any:
        first, kind = operations[0], _only(list(map(type, operations)))
        if kind is UpdateSlice:
            axes = zip(*[each.region for each in operations], strict=True)
            walks = [self._fields([span[::2] for span in spans]) for spans in axes]
            pairs = zip(walks, inputs[1].shape, strict=True)
            return UpdateSlice(tuple([Span(start, n, step) for (start, step), n in pairs]))
        if kind is Reduce:
            _only([(each.kind, each.axes, each.pre) for each in operations])
            full = self._shape([each.full_shape for each in operations])
            return replace(first, shape=shape, full_shape=full)
        if kind is Matmul:
            return replace(first, shape=shape, depth=inputs[0].shape[-1])
        return _only(operations)

    def _fields(self, walks: Sequence[Sequence[Any]]) -> tuple[Any, int]:
        starts, steps = zip(*walks, strict=True)
        return self.integer(starts), _only(steps)

    def _shape(self, shapes: Sequence[Shape]) -> Shape:
        if len(set(shapes)) == 1 and 0 not in shapes[0]:
            return shapes[0]
        _only(list(map(len, shapes)))
        if any(0 in shape for shape in shapes):
            raise IrregularError
        axes = zip(*shapes, strict=True)
        sizes = [self.integer([n.lengths if type(n) is Extent else n for n in a]) for a in axes]
        return tuple([Extent.of(n) if type(n) is PerRound else n for n in sizes])


def _inputs(column: Column) -> list[Column]:
    count = _only([len(node.inputs) for node in column])
    return [tuple([node.inputs[i] for node in column]) for i in range(count)]


def _only(values: Sequence[Any]) -> Any:
    """A set compares run-time sizes by their form, where `==` would add conditions."""
    if len(set(values)) > 1:
        raise IrregularError
    return values[0]
