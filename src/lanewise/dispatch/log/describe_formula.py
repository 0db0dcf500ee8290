"""A fused formula, as oneDNN's post-ops where it is a chain of those."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lanewise.dispatch.log.describe_tensors import mask, type_name
from lanewise.graph.formula import Formula, Term
from lanewise.runtime.memory.views import View

_CONVERSIONS = ("astype", "promote", "saturating_cast", "byteswap")
_ELTWISE = {
    **{name: name for name in ("clip", "elu", "exp", "gelu_tanh", "hardsigmoid", "hardswish")},
    **{name: name for name in ("log", "mish", "relu", "round", "sqrt", "square", "tanh")},
    "absolute": "abs",
    "gelu": "gelu_erf",
    "rint": "round",
    "sigmoid": "logistic",
    "silu": "swish",
    "softplus": "soft_relu",
}
_COMMUTATIVE = {"add": "add", "multiply": "mul", "minimum": "min", "maximum": "max"}
_BINARY = {**_COMMUTATIVE, "subtract": "sub", "divide": "div"}


def function_names(formula: Formula) -> str:
    """What the formula computes, in its order and in our names."""
    hidden = ("literal", *_CONVERSIONS)
    return "+".join(term.function for term in formula.terms if term.function not in hidden)


def post_op_chain(formula: Formula, operands: Sequence[View]) -> list[str] | None:
    """The post-ops from the first input to the only output, or None if there are none such.

    `operands` are the other inputs. A parameter that arrives at run time is left out.
    """
    if len(formula.outputs) != 1:
        return None
    chain: list[str] = []
    value = _unconverted(formula, formula.outputs[0])
    while (term := _term(formula, value)) is not None:
        first, *others = (_unconverted(formula, operand) for operand in term.operands or (value,))
        if term.function in _COMMUTATIVE and first != 0 and _is_leaf(formula, first):
            first, others = others[0], [first]
        post_op = _post_op(formula, term, others, operands)
        if post_op is None:
            return None
        chain.append(post_op)
        value = first
    return chain[::-1] if value == 0 else None


def _post_op(
    formula: Formula, term: Term, others: list[int], operands: Sequence[View]
) -> str | None:
    if not all(other != 0 and _is_leaf(formula, other) for other in others):
        return None
    literals = [_literal(formula, other) for other in others]
    if term.function in _ELTWISE:
        parameters = [] if None in literals else [f"{number:g}" for number in literals]
        return ":".join([f"eltwise_{_ELTWISE[term.function]}", *parameters]).replace("e+", "e")
    if term.function not in _BINARY:
        return None
    if literals[0] is not None:
        return f"binary_{_BINARY[term.function]}:f32:0"
    view = operands[others[0] - 1]
    return f"binary_{_BINARY[term.function]}:{type_name(view)}:{mask(view)}"


def _term(formula: Formula, value: int) -> Term | None:
    return formula.terms[value - len(formula.inputs)] if value >= len(formula.inputs) else None


def _unconverted(formula: Formula, value: int) -> int:
    while (term := _term(formula, value)) is not None and term.function in _CONVERSIONS:
        value = term.operands[0]
    return value


def _is_leaf(formula: Formula, value: int) -> bool:
    term = _term(formula, value)
    return term is None or term.function == "literal"


def _literal(formula: Formula, value: int) -> float | None:
    term = _term(formula, value)
    if term is None or not isinstance(term.attr, bytes):
        return None
    return float(np.frombuffer(term.attr, term.dtype)[0])
