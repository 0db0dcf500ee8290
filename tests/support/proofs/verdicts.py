"""Which rules are integer rules, and the verdict on each."""

from typing import NamedTuple

from lanewise.ir import ops
from lanewise.isel import arm, x86
from lanewise.passes import expand, lift, narrow, simplify
from lanewise.passes.bounds import bounds
from lanewise.rewrite.pattern import INTEGERS, node
from lanewise.rewrite.rule import Rule
from support.proofs.instances import OPERATIONS, instances
from support.proofs.solver import Verdict, compare, is_ever_specified

GROUPS = {
    "passes": [*simplify.RULES, *lift.RULES, *narrow.RULES, *expand.RULES],
    "x86": x86.RULES,
    "arm": arm.RULES,
}
INSTANCES = 16  # of a rule, and up to five times as many if it takes several operations
_FLOAT_RULES = {"expand_half_to_integer"}  # whose patterns do not say so


class Finding(NamedTuple):
    verdict: Verdict
    proved: int  # of the instances
    tried: int
    detail: str = ""


def _needs_floats(pattern):
    only_floats = pattern.elements and all(element.is_float for element in pattern.elements)
    return bool(only_floats) or any(map(_needs_floats, pattern.args))


def is_integer_rule(rule):
    return rule.name not in _FLOAT_RULES and not _needs_floats(rule.pattern)


def _within_bounds(root, target):
    return ops.clamp(root, *bounds(root))


def bounds_claims():
    """The guards trust `bounds`. It is right where a clamp to a node's bounds changes nothing."""
    return [Rule(op.name.lower(), node(op, of=INTEGERS), _within_bounds) for op in OPERATIONS]


def _operations(pattern):
    return max([len(pattern.ops or [None]), *map(_operations, pattern.args)])


def examine(rule, count=INSTANCES, seed=0):
    """A rule is proved if it fires, and every one of its instances is proved."""
    cases = instances(
        rule, count * min(1 + _operations(rule.pattern), 10) // 2, seed, keeps=is_ever_specified
    )
    if not cases:
        return Finding(Verdict.UNDECIDED, 0, 0, "it fired on no instance")
    outcomes = []
    for case in cases:
        outcomes.append((compare(case.before, case.after), case))
        if outcomes[-1][0].verdict is Verdict.REFUTED:
            break
    proved = sum(outcome.verdict is Verdict.PROVED for outcome, _ in outcomes)
    worst, case = max(outcomes, key=lambda pair: pair[0].verdict)
    detail = f"{worst.reason}, in {case.before}" if worst.verdict else ""
    if worst.verdict is Verdict.REFUTED:
        detail += f"\n      which on {case.target} becomes {case.after}"
    return Finding(worst.verdict, proved, len(outcomes), detail)
