"""Writes a cluster of nodes as one formula, whose inputs are read at positions of their own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import TypeAlias

from lanewise.base.frozen import dataclass
from lanewise.base.sizes import surely_equal
from lanewise.graph.dtypes import is_float, is_half
from lanewise.graph.formula import UNFUSED, Formula, Lookup, Pick, Term
from lanewise.graph.indexing import Coordinates
from lanewise.graph.nodes import Node, NodeKind
from lanewise.graph.records import COMBINING, Take, UpdateSlice
from lanewise.graph.rounds import is_ragged
from lanewise.schedule.regions import converts_an_argument
from lanewise.schedule.seeds import is_gather

_MOST_VALUES = 600


@dataclass(frozen=True)
class _Picked:
    value: int


# For each axis of a node: the loop that runs along it, a fixed position, or a computed one.
_Position: TypeAlias = tuple[int | tuple[int] | _Picked, ...]


class UnwritableError(Exception):
    """No one formula computes what the cluster does."""


def is_rearrangement(node: Node) -> bool:
    """Whether it is a view each of whose axes is one of its input's, or is new."""
    if node.kind is NodeKind.RESHAPE:
        return surely_equal(_long(node.shape), _long(node.inputs[0].shape))
    return node.kind is NodeKind.TRANSPOSE or node.kind is NodeKind.BROADCAST


def _long(shape: Sequence[int]) -> list[int]:
    return [size for size in shape if size != 1]


class ClusterWriter:
    """Until `finish`, inputs have the numbers -1, -2, ... and terms 0, 1, ..."""

    def __init__(self, members: set[Node], roundings: Mapping[Node, str]) -> None:
        self._members, self._roundings = members, roundings
        self._numbers: dict[tuple[Node, _Position], int] = {}
        self._inputs: list[tuple[Node, _Position]] = []
        self._terms: list[Term] = []
        self.has_composed = False  # whether it has met a gather of a gather

    def value(self, node: Node, at: _Position) -> int:
        """The last entries of `at` are for the node's axes, as in broadcasting."""
        at = _fitted(node.shape, at)
        if (node, at) not in self._numbers:
            if len(self._numbers) > _MOST_VALUES:
                raise UnwritableError
            self._numbers[node, at] = self._new_value(node, at)
        return self._numbers[node, at]

    def finish(
        self, outputs: Sequence[int]
    ) -> tuple[Formula, tuple[Coordinates, ...], tuple[Node, ...]]:
        def final(numbers: Sequence[int]) -> tuple[int, ...]:
            return tuple([~n if n < 0 else n + len(self._inputs) for n in numbers])

        lookups, coordinates = [], []
        for number, (_, at) in enumerate(self._inputs):
            coordinates.append(tuple([None if isinstance(x, _Picked) else x for x in at]))
            if indices := final([x.value for x in at if isinstance(x, _Picked)]):
                lookups.append(Lookup((number,), tuple(map(Pick, indices))))
        nodes = tuple([node for node, _ in self._inputs])
        terms = tuple([replace(term, operands=final(term.operands)) for term in self._terms])
        formula = Formula(tuple([n.dtype for n in nodes]), terms, final(outputs), tuple(lookups))
        return formula, tuple(coordinates), nodes

    def _new_value(self, node: Node, at: _Position) -> int:
        if node.kind is NodeKind.LITERAL:
            return self._term(Term("literal", (), node.dtype, node.attr))
        if node not in self._members and (node.is_constant or not converts_an_argument(node, 1)):
            return self._input(node, at)
        if node.kind is NodeKind.ELEMENTWISE:
            operands = tuple([self.value(operand, at) for operand in node.inputs])
            return self._term(Term(node.attr, operands, node.dtype, self._roundings.get(node)))
        if is_gather(node):
            return self._gathered(node, at)
        if node.kind is NodeKind.CONCATENATE or type(node.attr) is UpdateSlice:
            return self._channel(node, at)
        if node.kind is NodeKind.OPERATION:
            return self._folded(node, at)
        return self.value(node.inputs[0], _before(node, at))

    def _channel(self, stack: Node, at: _Position) -> int:
        if not isinstance(at[-1], tuple):
            raise UnwritableError
        (channel,), parts = at[-1], iter(stack.inputs)
        if stack.kind is NodeKind.CONCATENATE:
            while channel >= (part := next(parts)).shape[-1]:
                channel -= part.shape[-1]
        else:
            (start, length, step), (part, new) = stack.attr.region[-1], parts
            if channel in (replaced := range(start, start + length * step, step)):
                part, channel = new, replaced.index(channel)
        return self._as_stored(part, self.value(part, (*at[:-1], (channel,))))

    def _folded(self, reduction: Node, at: _Position) -> int:
        """In the order, and with the roundings, of the reduction's own kernel."""
        (x,), dtype, function = reduction.inputs, reduction.dtype, COMBINING[reduction.attr.kind]
        pixel = at[: len(x.shape) - 1]
        values = [self.value(x, (*pixel, (channel,))) for channel in range(x.shape[-1])]
        if x.dtype != dtype:
            values = [self._term(Term("astype", (value,), dtype)) for value in values]
        rounding = UNFUSED if function == "add" and is_float(dtype) else None
        if rounding:  # a sum of negative zeros is positive
            values.insert(0, self._term(Term("literal", (), dtype, bytes(dtype.itemsize))))
        return reduce(lambda a, b: self._term(Term(function, (a, b), dtype, rounding)), values)

    def _gathered(self, gather: Node, at: _Position) -> int:
        table, *indices = gather.inputs
        if isinstance(gather.attr, Take):
            first, after = gather.attr.axis, gather.attr.axis + len(indices[0].shape)
            at = (*at[:first], _Picked(self.value(indices[0], at[first:after])), *at[after:])
        else:
            picks = [_Picked(self.value(each, at)) for each in indices]
            at = (*picks, *_fitted(table.shape[len(indices) :], at))
        inner, there = table, at
        while _keeps_every_pick(inner, there):
            inner, there = inner.inputs[0], _before(inner, there)
        if is_gather(inner) and not inner.is_constant and _has_own_axes(inner, there):
            self.has_composed = True
            return self._gathered(inner, there)
        return self._input(table, at)

    def _as_stored(self, node: Node, value: int) -> int:
        """A 16-bit float is rounded on its way through memory."""
        return self._term(Term("astype", (value,), node.dtype)) if is_half(node.dtype) else value

    def _input(self, node: Node, at: _Position) -> int:
        is_unrounded = node.kind is NodeKind.ELEMENTWISE and is_half(node.dtype)
        is_table = any(isinstance(x, _Picked) for x in at)
        if is_ragged(node.shape) or (is_unrounded and not is_table and node.attr != "astype"):
            raise UnwritableError
        self._inputs.append((node, at))
        return -len(self._inputs)

    def _term(self, term: Term) -> int:
        self._terms.append(term)
        return len(self._terms) - 1


def _fitted(shape: Sequence[int], at: _Position) -> _Position:
    own = zip(shape, at[len(at) - len(shape) :], strict=True)
    return tuple([(0,) if size == 1 else x for size, x in own])


def _before(view: Node, at: _Position) -> _Position:
    """The position in the input of a rearrangement."""
    shape = view.inputs[0].shape
    if view.kind is NodeKind.TRANSPOSE:
        return tuple([at[view.attr.index(axis)] for axis in range(len(at))])
    if view.kind is NodeKind.BROADCAST:
        return _fitted(shape, at)
    kept = (x for size, x in zip(view.shape, at, strict=True) if size != 1)
    return tuple([(0,) if size == 1 else next(kept) for size in shape])


def _keeps_every_pick(node: Node, at: _Position) -> bool:
    """Whether it is a rearrangement whose input has each picked axis, so that all are checked."""
    is_moved = node.kind is not NodeKind.BROADCAST and is_rearrangement(node)
    return is_moved and all(
        n != 1 for n, x in zip(node.shape, at, strict=True) if isinstance(x, _Picked)
    )


def _has_own_axes(gather: Node, at: _Position) -> bool:
    """Whether only axes of its table are picked from. All of its indices are then still read."""
    table, *indices = gather.inputs
    picked = [axis for axis, x in enumerate(at) if isinstance(x, _Picked)]
    if isinstance(gather.attr, Take):
        first = gather.attr.axis
        return not any(first <= axis < first + len(indices[0].shape) for axis in picked)

    def is_long(shape: Sequence[int], axis: int) -> bool:
        return len(at) - axis <= len(shape) and shape[axis - len(at)] != 1

    return all(
        is_long(table.shape[len(indices) :], axis)
        and not any(is_long(i.shape, axis) for i in indices)
        for axis in picked
    )
