"""Asks z3 whether two expressions are the same in every lane, for all values of their variables."""

from enum import IntEnum
from functools import cache
from typing import NamedTuple

import z3

from lanewise.ir.expr import const, from_bits, post_order, to_bits, var
from lanewise.ir.opcodes import Op
from support.lanes import substituted, variables_of
from support.proofs import arithmetic, bit_vectors
from support.proofs.terms import (
    Untranslatable,
    conjunction,
    equal_values,
    lanes_of,
    negation,
    specified,
    term,
)

# In z3's own count of its steps, so that a verdict does not depend on the machine's speed.
_BRIEF, _THOROUGH = 100_000, 3_000_000


class Verdict(IntEnum):
    """A whole has the greatest verdict of its parts."""

    PROVED = 0
    UNDECIDED = 1
    REFUTED = 2


class Outcome(NamedTuple):
    verdict: Verdict
    reason: str = ""
    values: dict | None = None  # of the lanes' variables, in a counterexample


def solve(script, logic, steps):
    """z3's answer, and the values that it found by name."""
    solver = z3.SolverFor(logic, ctx=z3.Context())  # an older context would sway the search
    solver.set("rlimit", steps)
    solver.from_string(script)
    answer = solver.check()
    if answer != z3.sat:
        return answer, {}
    model = solver.model()
    constants = [name for name in model.decls() if f"(declare-const |{name.name()}| " in script]
    return answer, {name.name(): model[name].as_long() for name in constants}


def _are_equal(a, b):
    if set(variables_of([a])).isdisjoint(variables_of([b])):
        return False
    return _is_plainly_true(_renamed(equal_values(a, b))[0])


@cache
def _is_plainly_true(claim):
    return solve(bit_vectors.denial(claim), "QF_BV", _BRIEF)[0] == z3.unsat


def _renamed(claim):
    """With variables named by their order, most lanes of a vector make one and the same claim."""
    variables = (node for node in post_order([claim]) if node.op is Op.VAR)
    names = {old: var(f"v{place}", old.type) for place, old in enumerate(variables)}
    return substituted([claim], names)[0], names


@cache
def _decide(claim):
    exact = bit_vectors.denial(claim)
    try:
        linear = [(arithmetic.denial(claim, _are_equal), "QF_LIA")]
    except Untranslatable:
        linear = []
    for steps in (_BRIEF, _THOROUGH):
        for script, logic in [*linear, (exact, "QF_BV")]:
            answer, found = solve(script, logic, steps)
            if answer == z3.unsat:
                return Verdict.PROVED, {}
            if answer == z3.sat:
                values = {v: const(v.type, found.get(v.attr, 0)) for v in variables_of([claim])}
                if not _is_plainly_true(substituted([claim], values)[0]):
                    return Verdict.REFUTED, found
                linear = []
    return Verdict.UNDECIDED, {}


def decide(claim):
    """Whether a bool term is true for all values of its variables."""
    renamed, names = _renamed(claim)
    verdict, found = _decide(renamed)
    if verdict is not Verdict.REFUTED:
        return Outcome(verdict, "the solver reached its limit" if verdict else "")
    values = {
        old: from_bits(old.type, to_bits(old.type, found.get(new.attr, 0)))
        for old, new in names.items()
    }
    return Outcome(verdict, "", values)


def is_ever_specified(root):
    """Anything could be proved of an expression that always divides by zero or shifts too far."""
    if not any(node.op in (Op.SHL, Op.SHR, Op.DIV, Op.REM) for node in post_order([root])):
        return True
    for lane in lanes_of(root):
        conditions = list(specified(lane))
        if conditions and _is_plainly_true(_renamed(negation(conjunction(conditions)))[0]):
            return False
    return True


def compare(before, after):
    """Whether `after` has a value wherever `before` has one, and the same."""
    if before.type is not after.type:
        return Outcome(Verdict.REFUTED, f"a {before.type} becomes a {after.type}")
    try:
        known = {}
        pairs = list(zip(lanes_of(before, known), lanes_of(after, known), strict=True))
    except Untranslatable as error:
        return Outcome(Verdict.UNDECIDED, str(error))
    for lane, (old, new) in enumerate(pairs):
        claim = conjunction([term(Op.EQ, old, new), *specified(new)])
        if premises := list(specified(old)):
            claim = term(Op.OR, negation(conjunction(premises)), claim)
        outcome = decide(claim)
        if outcome.verdict is Verdict.REFUTED:
            given = ", ".join(f"{v.attr} = {value}" for v, value in outcome.values.items())
            return outcome._replace(reason=f"lane {lane} differs for {given or 'all values'}")
        if outcome.verdict is Verdict.UNDECIDED:
            return outcome
    return Outcome(Verdict.PROVED)
