"""An element-wise function as data, and its evaluation on IR vectors."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from lanewise.base.frozen import dataclass
from lanewise.ir.expr import Expr
from lanewise.targets.target import Target


@dataclass(frozen=True)
class Term:
    """One operation. Its operands already have the types that it computes in.

    `function` is the name of a NumPy ufunc or of one of our element-wise functions, or one of:
    `literal` (attr: the bytes of a `dtype` scalar), `astype` (as NumPy's; it rounds to a 16-bit
    float), `promote` (a conversion that promotion implies, so a 16-bit float stays in f32),
    `saturating_cast`, `bitcast`, `byteswap` and `where`.
    """

    function: str
    operands: tuple[int, ...]  # the formula's inputs are numbered first, then its terms
    dtype: np.dtype[Any]
    attr: Hashable = None


@dataclass(frozen=True)
class Formula:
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

    @property
    def cost(self) -> int:
        """Roughly how many vector instructions one evaluation takes."""
        if not self.terms:
            return 0
        from lanewise.kernels.elements.evaluate import estimate_cost

        return estimate_cost(self)

    def apply(self, values: Sequence[Expr], target: Target) -> list[Expr]:
        """The outputs from the inputs, all of one number of lanes and of their `stored_type`."""
        if not self.terms:
            return [values[output] for output in self.outputs]
        from lanewise.kernels.elements.evaluate import evaluate

        return evaluate(self, values, target)
