"""An element-wise function as data."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from lanewise.base.frozen import dataclass
from lanewise.graph.dtypes import is_float

# The terms that are no element-wise function. All but `literal` take one operand of any type.
CONVERSIONS = ("literal", "astype", "promote", "saturating_cast", "bitcast", "byteswap")
# The functions whose result jumps with their operands. They, and conversions to integers and bool,
# take a 16-bit float as it would be stored, and not with the digits and the range of f32.
DECISIONS = frozenset({
    "equal", "not_equal", "less", "less_equal", "greater", "greater_equal", "isinf", "isfinite",
    "logical_not", "logical_and", "logical_or", "logical_xor", "sign", "heaviside", "quantize",
    "floor", "ceil", "trunc", "rint", "round", "floor_divide", "remainder", "fmod",
})  # fmt: skip
# What `attr` may say of a term that is no literal.
UNFUSED = "unfused"  # a sum that does not become a multiply-add
STRICT = "strict"  # the same, and its result is rounded to its own type


@dataclass(frozen=True)
class Term:
    """One operation. Its operands already have the types that it computes in.

    `function` is the name of a NumPy ufunc or of one of our element-wise functions, or one of:
    `literal` (attr: the bytes of a `dtype` scalar), `astype` (as NumPy's; it rounds to a 16-bit
    float), `promote` (a conversion that promotion implies, so a 16-bit float stays in f32),
    `saturating_cast`, `bitcast`, `byteswap` and `where`. The attr of all but `literal` is None,
    `UNFUSED` or `STRICT`.
    """

    function: str
    operands: tuple[int, ...]  # the formula's inputs are numbered first, then its terms
    dtype: np.dtype[Any]
    attr: Hashable = None


@dataclass(frozen=True)
class Pick:
    """An index along one axis of a table. A planner sets all but `value`."""

    value: int  # the number of the input or term that is the index
    axis: int = 0  # the number of the kernel's parameters for the axis' size and stride
    is_checked: bool = True  # False if the index's type has no value that is out of range
    step: int = 0  # the axis' stride in elements, if it has several and they lie close together


@dataclass(frozen=True)
class Lookup:
    """Makes an input the element that indices pick from a table. A planner sets the rest."""

    inputs: tuple[int, ...]  # a planner joins those that are neighbours in memory
    picks: tuple[Pick, ...]
    is_narrow: bool = False  # whether offsets fit 32 bits
    is_by_rows: bool = False  # whether the lanes of a vector should share their indices
    entries: int = 0  # if given, so many are held in registers
    is_unread: bool = False  # an input that is there only for its strides

    @property
    def is_scattered(self) -> bool:
        return not (self.is_by_rows or self.entries or self.is_unread)


@dataclass(frozen=True)
class Formula:
    """Element-wise work with any number of inputs and outputs, as a list of terms."""

    is_opaque: ClassVar[bool] = True

    inputs: tuple[np.dtype[Any], ...]
    terms: tuple[Term, ...]
    outputs: tuple[int, ...]
    lookups: tuple[Lookup, ...] = ()  # only the operations of graph/indexing.py have any

    @staticmethod
    def identity(dtype: np.dtype[Any]) -> Formula:
        return Formula((dtype,), (), (0,))

    @property
    def dtypes(self) -> tuple[np.dtype[Any], ...]:
        """Of every value, by its number."""
        return self.inputs + tuple(term.dtype for term in self.terms)

    def follow_from(self, inputs: Sequence[bool]) -> list[bool]:
        """For every value, whether it depends only on the inputs that are marked."""
        marks = list(inputs)
        for term in self.terms:
            marks.append(all([marks[operand] for operand in term.operands]))
        return marks

    def strict(self) -> Formula:
        """As under `strict_floats`."""
        terms = [
            replace(t, attr=STRICT) if is_float(t.dtype) and t.function != "literal" else t
            for t in self.terms
        ]
        return replace(self, terms=tuple(terms))

    def with_unread_input(self, dtype: np.dtype[Any]) -> Formula:
        """It comes first."""

        def moved(numbers: Sequence[int]) -> tuple[int, ...]:
            return tuple([number + 1 for number in numbers])

        terms = tuple([replace(term, operands=moved(term.operands)) for term in self.terms])
        lookups = [Lookup((0,), (), is_unread=True)]
        for each in self.lookups:
            picks = tuple([replace(pick, value=pick.value + 1) for pick in each.picks])
            lookups.append(replace(each, inputs=moved(each.inputs), picks=picks))
        return Formula((dtype, *self.inputs), terms, moved(self.outputs), tuple(lookups))
