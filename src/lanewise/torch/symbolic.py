"""PyTorch's symbolic sizes, which are SymPy expressions, as ints or as our Sizes."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Container, Mapping, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import sympy
import torch

from lanewise.base.frozen import NamedTuple
from lanewise.base.sizes import least, most
from lanewise.graph.numbers import computed_number
from lanewise.runtime.memory.layouts import Layout
from lanewise.runtime.memory.overlap import may_overlap_itself

SYMBOLIC = torch.SymInt, torch.SymFloat, torch.SymBool
_BYTE = np.dtype(np.uint8)
Expression = Any  # SymPy's, or a plain number


def _float_function(function: Callable[..., Any]) -> Callable[..., Any]:
    """Its result stays a run-time value in a trace."""
    return lambda *operands: computed_number(function, operands)


# By the name of SymPy's class.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Add": lambda *terms: reduce(operator.add, terms),
    "Mul": lambda *factors: reduce(operator.mul, factors),
    "Max": lambda *operands: reduce(most, operands),
    "Min": lambda *operands: reduce(least, operands),
    "Identity": operator.pos,
    "CeilDiv": lambda a, b: -(-a // b),
    "CeilToInt": math.ceil,
    "FloorToInt": math.floor,
    "TruncToInt": math.trunc,
    "ToFloat": _float_function(float),
    "OpaqueUnaryFn_sqrt": _float_function(math.sqrt),
    **dict.fromkeys(["Pow", "PowByNatural"], operator.pow),
    **dict.fromkeys(["FloorDiv", "CleanDiv"], operator.floordiv),
    **dict.fromkeys(["Mod", "PythonMod"], operator.mod),
    **dict.fromkeys(["IntTrueDiv", "FloatTrueDiv"], _float_function(operator.truediv)),
    "FloatPow": _float_function(operator.pow),
}


def expression_of(number: Any) -> Expression:
    if not isinstance(number, SYMBOLIC):
        return number
    expression = number.node.expr
    return int(expression) if expression.is_Integer else expression


def atoms_of(expression: Expression, known: Container[Any]) -> list[Any] | None:
    """The known expressions from which it can be evaluated, or None if it cannot."""
    if not isinstance(expression, sympy.Basic) or expression.is_Integer or expression.is_Float:
        return []
    if expression in known:
        return [expression]
    if type(expression).__name__ not in _FUNCTIONS:
        return None
    atoms = []
    for operand in expression.args:
        if (found := atoms_of(operand, known)) is None:
            return None
        atoms += found
    return atoms


def evaluated(expression: Expression, known: Mapping[Any, Any]) -> Any:
    if not isinstance(expression, sympy.Basic):
        return expression
    if expression.is_Integer or expression.is_Float:
        return int(expression) if expression.is_Integer else float(expression)
    if expression in known:
        return known[expression]
    operands = map(partial(evaluated, known=known), expression.args)
    return _FUNCTIONS[type(expression).__name__](*operands)


def dense_order(
    shape: Sequence[Any], strides: Sequence[Any], equal: Any = operator.eq
) -> list[int] | None:
    """The axes from the slowest to the fastest, if they cover a stretch of memory exactly once."""
    order = [axis for axis, size in enumerate(shape) if equal(size, 1)]
    step = 1
    while len(order) < len(shape):
        following = [i for i, each in enumerate(strides) if i not in order and equal(each, step)]
        if not following:
            return None
        order.append(following[0])
        step = step * shape[following[0]]
    return order[::-1]


class SymbolicLayout(NamedTuple):
    """What PyTorch expects of a tensor. The strides count elements."""

    shape: tuple[Expression, ...]
    strides: tuple[Expression, ...]
    dtype: Any

    @staticmethod
    def of(tensor: Any) -> SymbolicLayout:
        shape, strides = map(expression_of, tensor.shape), map(expression_of, tensor.stride())
        return SymbolicLayout(tuple(shape), tuple(strides), tensor.dtype)

    @property
    def is_static(self) -> bool:
        return all(type(n) is int for n in (*self.shape, *self.strides))

    @property
    def is_apart(self) -> bool:
        """Whether its sizes are fixed, and each element has memory of its own."""
        return self.is_static and not may_overlap_itself(Layout(self.shape, self.strides, _BYTE))

    @property
    def dense_order(self) -> list[int] | None:
        return dense_order(self.shape, self.strides, _are_equal)


def _are_equal(stride: Expression, step: Expression) -> bool:
    """PyTorch's strides step over an empty axis as over one of size 1."""
    if stride == step or type(step) is int:
        return bool(stride == step)
    plain = sympy.sympify(stride).replace(
        lambda e: type(e).__name__ == "Max" and len(e.args) == 2 and e.args[0] == 1,
        lambda e: e.args[1],
    )
    return bool(sympy.expand(plain - step) == 0)
