"""Runs single element-wise functions on chosen variants of the code, without the tracer."""

from dataclasses import replace

import numpy as np

from lanewise.graph.formula import Formula, Term
from lanewise.kernels.formulas import apply_formula
from lanewise.ops.promotion import resolve_types
from lanewise.targets.host import host_target
from lanewise.targets.table import target_named
from support.kernels import run_vectors

# The capabilities choose a function's variant; what the host lacks is expanded portably.
VARIANTS = {
    "host": host_target(),
    "generic": target_named("generic"),
    "tables": replace(host_target(), lookup_entries=32, has_ldexp=True),
}


def formula_of(names, operands, dtype=None):
    """Each function of the same operands. Arrays are inputs, and Python numbers are literals."""
    inputs = tuple(o.dtype for o in operands if isinstance(o, np.ndarray))
    terms, outputs = [], []

    def add(*term):
        terms.append(Term(*term))
        return len(inputs) + len(terms) - 1

    given = [o.dtype if isinstance(o, np.ndarray) else type(o) for o in operands]
    for name in names:
        types, result = resolve_types(name, given, dtype)
        numbers = iter(range(len(inputs)))
        promoted = [
            add("promote", (next(numbers),), goal)
            if isinstance(operand, np.ndarray)
            else add("literal", (), goal, np.array(operand, goal).tobytes())
            for operand, goal in zip(operands, types, strict=True)
        ]
        outputs.append(add(name, tuple(promoted), result))
    return Formula(inputs, tuple(terms), tuple(outputs))


def run_formula(formula, arrays, variant="host", lanes=None):
    target = VARIANTS[variant]
    results = run_vectors(
        lambda *values: apply_formula(formula, values, target), arrays, target, lanes
    )
    return [r.view(formula.dtypes[n]) for r, n in zip(results, formula.outputs, strict=True)]


def compute(name, *operands, variant="host", lanes=None, dtype=None):
    arrays = [operand for operand in operands if isinstance(operand, np.ndarray)]
    return run_formula(formula_of([name], operands, dtype), arrays, variant, lanes)[0]
