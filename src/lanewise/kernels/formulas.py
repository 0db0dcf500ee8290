"""What planners and kernels ask of a formula: its cost, and its value on IR vectors."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.graph.formula import CONVERSIONS, Formula
from lanewise.ir.expr import Expr
from lanewise.kernels.functions import function_named
from lanewise.targets.target import Target

_SCATTERED_COST = 30
_CHEAP_WITH_A_LITERAL = {"power": 3, "floor_divide": 6, "remainder": 8, "fmod": 8}


def formula_cost(formula: Formula) -> int:
    """Roughly how many vector instructions one evaluation takes."""
    lookups = [
        _SCATTERED_COST if each.is_scattered else 2 * bool(each.entries) for each in formula.lookups
    ]
    return sum(term_costs(formula)) + sum(lookups)


def term_costs(formula: Formula) -> list[int]:
    first, costs = len(formula.inputs), []
    for term in formula.terms:
        if term.function in CONVERSIONS:
            costs.append(int(term.function != "literal"))
            continue
        last = term.operands[-1] - first
        by_literal = last >= 0 and formula.terms[last].function == "literal"
        cost = function_named(term.function).cost
        costs.append(_CHEAP_WITH_A_LITERAL.get(term.function, cost) if by_literal else cost)
    return costs


def apply_formula(formula: Formula, values: Sequence[Expr], target: Target) -> list[Expr]:
    """The outputs from the inputs, all of one number of lanes and of their `stored_type`."""
    if not formula.terms:
        return [values[output] for output in formula.outputs]
    from lanewise.kernels.elements.evaluate import evaluate  # a warm start builds no IR

    return evaluate(formula, values, target)
