"""An element-wise function as data."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, ClassVar

import numpy as np

from lanewise.base.frozen import dataclass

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
class Formula:
    """Element-wise work with any number of inputs and outputs, as a list of terms."""

    is_opaque: ClassVar[bool] = True

    inputs: tuple[np.dtype[Any], ...]
    terms: tuple[Term, ...]
    outputs: tuple[int, ...]

    @staticmethod
    def identity(dtype: np.dtype[Any]) -> Formula:
        return Formula((dtype,), (), (0,))

    @property
    def dtypes(self) -> tuple[np.dtype[Any], ...]:
        """Of every value, by its number."""
        return self.inputs + tuple(term.dtype for term in self.terms)
