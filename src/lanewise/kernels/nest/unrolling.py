"""Prepares a nest's values for a kernel: short axes are written out, and products contracted."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from lanewise.graph.dtypes import BOOL, is_float
from lanewise.graph.formula import STRICT, UNFUSED
from lanewise.graph.nests import (
    FOLDS,
    SHORT_AXIS,
    Nest,
    NestOutput,
    NestValue,
    Subscript,
    ValueTable,
)
from lanewise.graph.records import COMBINING

_MOST_VALUES = 600  # once they are unrolled
_NEVER_NEGATIVE = ("square", "absolute", "fabs", "exp")


def unrolled(nest: Nest, spared: Collection[int]) -> tuple[list[NestValue], list[NestOutput]]:
    """With a value of its own for each position along the short axes, but for `spared` ones."""
    needed = {value.attr for value in nest.values if value.function == "choose"}
    short = {
        axis: int(size)
        for axis, size in enumerate(nest.sizes)
        if axis in needed or (axis not in spared and size <= SHORT_AXIS)
    }
    spans = ((*value.axes, *value.reduced) for value in nest.values)
    if sum(math.prod(short.get(axis, 1) for axis in span) for span in spans) > _MOST_VALUES:
        short = {axis: size for axis, size in short.items() if axis in needed}
    unroller = _Unroller(nest.sizes, short)
    for value in nest.values:
        unroller.add(value)
    outputs = [
        NestOutput(unroller.number(value, at), result, _fixed(subscript, at))
        for value, result, subscript in nest.outputs
        for at in unroller.positions(subscript)
    ]
    return unroller.table.values, outputs


def _fixed(subscript: Subscript, at: Mapping[int, int]) -> Subscript:
    return tuple([~at[axis] if axis in at else axis for axis in subscript])


class _Unroller:
    def __init__(self, sizes: Sequence[int], short: Mapping[int, int]) -> None:
        self.table, self._sizes, self._short = ValueTable(), sizes, short
        self._copies: list[tuple[Sequence[int], dict[tuple[int, ...], int]]] = []

    def positions(self, axes: Sequence[int]) -> list[dict[int, int]]:
        """All those along the short ones of these axes."""
        own = [axis for axis in axes if axis in self._short]
        ranges = [range(self._short[axis]) for axis in own]
        return [dict(zip(own, each, strict=True)) for each in itertools.product(*ranges)]

    def number(self, value: int, at: Mapping[int, int]) -> int:
        axes, copies = self._copies[value]
        return copies[tuple([at[axis] for axis in axes])]

    def add(self, value: NestValue) -> None:
        copies = {tuple(at.values()): self._copy(value, at) for at in self.positions(value.axes)}
        self._copies.append(([axis for axis in value.axes if axis in self._short], copies))

    def _copy(self, value: NestValue, at: dict[int, int]) -> int:
        attr: Any = value.attr
        value = value._replace(axes=tuple([axis for axis in value.axes if axis not in at]))
        if value.function == "load":
            return self.table.add(value._replace(attr=(attr[0], _fixed(attr[1], at))))
        if value.function in FOLDS:
            return self._fold(value, at)
        if value.function == "choose":
            picked = self.number(value.operands[at[attr]], at)
            if self.table.values[picked].axes == value.axes:
                return picked
            return self._term("astype", [picked], value.dtype, value.axes)
        operands = tuple([self.number(each, at) for each in value.operands])
        return self.table.add(value._replace(operands=operands))

    def _fold(self, fold: NestValue, at: dict[int, int]) -> int:
        parts = [
            tuple([self.number(each, at | inner) for each in fold.operands])
            for inner in self.positions(fold.reduced)
        ]
        left = tuple([axis for axis in fold.reduced if axis not in self._short])
        if left == fold.reduced:
            narrow = self._narrowed(fold._replace(operands=parts[0]))
            return self._converted(self.table.add(narrow), fold.dtype)
        axes, dtype = tuple(sorted(fold.axes + left)), fold.dtype
        if fold.function in ("argmin", "argmax"):
            return self._position(fold, [x for (x,) in parts])
        if fold.function == "dot":
            factors = [[self._converted(x, dtype) for x in each] for each in parts]
            terms = [self._term("multiply", each, dtype, axes) for each in factors]
        else:
            terms = [self._converted(x, dtype) for (x,) in parts]
        function = COMBINING[fold.function.replace("dot", "sum")]
        is_sum = fold.function == "sum" and is_float(dtype)
        if is_sum and not left and not self._is_never_negative(terms[0]):
            terms.insert(0, self._literal(0, dtype))  # so that negative zeros add up to 0
        attr = UNFUSED if is_sum else None  # NumPy's bits, and thus its ties
        total = reduce(lambda total, x: self._term(function, [x, total], dtype, axes, attr), terms)
        return self.table.add(fold._replace(operands=(total,), attr=left)) if left else total

    def _narrowed(self, fold: NestValue) -> NestValue:
        """A sum of small integers within a row, in the narrowest type that surely holds it."""
        term = self.table.values[fold.operands[0]]
        if fold.function != "sum" or not {fold.dtype.kind, term.dtype.kind} <= {"i", "u"}:
            return fold
        is_truth = term.function == "promote" and self.table.values[term.operands[0]].dtype == BOOL
        kind, largest = ("u", 1) if is_truth else (term.dtype.kind, 1 << 8 * term.dtype.itemsize)
        count = math.prod([self._sizes[axis] for axis in fold.reduced])
        for size in (2, 4) if 0 in fold.axes else ():
            if size < fold.dtype.itemsize and count <= ((1 << 8 * size) - 1) // largest:
                return fold._replace(dtype=np.dtype(f"{kind}{size}"))
        return fold

    def _position(self, fold: NestValue, candidates: Sequence[int]) -> int:
        axes, dtype = fold.axes, self.table.values[candidates[0]].dtype
        no_better = "greater_equal" if fold.function == "argmin" else "less_equal"
        best, position = candidates[0], self._literal(0, fold.dtype)
        for at, x in enumerate(candidates[1:], 1):
            stays = self._term(no_better, [x, best], BOOL, axes)
            if is_float(dtype):
                is_nan = self._term("not_equal", [best, best], BOOL, axes)
                stays = self._term("bitwise_or", [stays, is_nan], BOOL, axes)
            best = self._term("where", [stays, best, x], dtype, axes)
            choices = [stays, position, self._literal(at, fold.dtype)]
            position = self._term("where", choices, fold.dtype, axes)
        return position

    def _is_never_negative(self, number: int) -> bool:
        value = self.table.values[number]
        return value.function in _NEVER_NEGATIVE or bool(_squared(self.table.values, value))

    def _converted(self, number: int, dtype: np.dtype[Any]) -> int:
        value = self.table.values[number]
        return number if value.dtype == dtype else self._term("astype", [number], dtype, value.axes)

    def _literal(self, number: int, dtype: np.dtype[Any]) -> int:
        return self._term("literal", [], dtype, (), np.array(number, dtype).tobytes())

    def _term(
        self,
        function: str,
        operands: Sequence[int],
        dtype: np.dtype[Any],
        axes: tuple[int, ...],
        attr: Any = None,
    ) -> int:
        return self.table.add(NestValue(function, tuple(operands), dtype, attr, axes))


def _squared(values: Sequence[NestValue], value: NestValue) -> tuple[int, ...]:
    """The two factors of a square, however it is spelled."""
    operands = value.operands
    if value.function == "power" and values[operands[1]].function == "literal":
        is_square = values[operands[1]].attr == np.array(2, value.dtype).tobytes()
    else:
        is_square = value.function in ("square", "multiply") and operands[0] == operands[-1]
    return operands[:1] * 2 if is_square else ()


def with_row_totals(
    values: Sequence[NestValue], outputs: Sequence[NestOutput], rows: int
) -> tuple[list[NestValue], list[NestOutput]]:
    """A fold over the rows and further axes takes those first, if it can then share the loops of
    another fold, as a total energy does with the forces."""
    values, moved = list(values), {}
    loops = {(value.axes, value.reduced) for value in values if value.reduced}
    for number, fold in enumerate(values.copy()):
        axes = tuple(sorted({*fold.axes, rows}))
        inner = tuple([axis for axis in fold.reduced if axis != rows])
        if rows in fold.reduced and (axes, inner) in loops:
            values[number], moved[number] = fold._replace(attr=inner, axes=axes), len(values)
            function = fold.function.replace("dot", "sum")
            values.append(NestValue(function, (number,), fold.dtype, (rows,), fold.axes))
    return values, [each._replace(value=moved.get(each.value, each.value)) for each in outputs]


def contracted(
    values: Sequence[NestValue], outputs: Sequence[NestOutput], is_strict: bool
) -> list[NestValue]:
    """A sum that is the only use of a product of floats takes in its factors: a fold as two
    operands, and a term as `muladd`, whose attr has the signs of the product and of the rest.

    The values that a kernel stores between its sweeps then have no say in the bits.
    """
    uses = Counter([each for value in values for each in value.operands])
    uses.update([output.value for output in outputs])

    def factors(number: int, user: NestValue) -> tuple[int, ...]:
        value = values[number]
        if uses[number] > 1 or value.dtype != user.dtype:
            return ()
        if value.function == "power" and user.function != "sum":
            return ()
        return value.operands if value.function == "multiply" else _squared(values, value)

    def changed(value: NestValue) -> NestValue:
        if not is_float(value.dtype) or value.function in ("load", "literal"):
            return value
        if is_strict:
            return value if value.function in FOLDS else value._replace(attr=STRICT)
        if value.function == "sum" and (found := factors(value.operands[0], value)):
            return value._replace(operands=found)
        if value.function in ("add", "subtract") and value.attr is None:
            (left, right), sign = value.operands, 1 if value.function == "add" else -1
            if found := factors(left, value):
                return value._replace(function="muladd", operands=(*found, right), attr=(1, sign))
            if found := factors(right, value):
                return value._replace(function="muladd", operands=(*found, left), attr=(sign, 1))
        return value

    return list(map(changed, values))
