"""Examines rules on several cores, prints the findings, and gives the exit status."""

import textwrap
from collections import Counter
from multiprocessing import get_context

from support.proofs.solver import Verdict
from support.proofs.verdicts import examine, is_integer_rule

LEAST_SHARE = 0.9
_SCOPE = (
    "A rule is proved if z3 shows, for each instance on which it fired, that every lane is the "
    "same before and after, for all values of the variables. Instances are a seeded sample of "
    "the types, lane counts, constants, bounds and targets that the rule takes, not all of them. "
    "An instruction is taken to do what its meaning in isel/ says."
)

_job = None  # rules cannot be pickled, so forked workers inherit them


def _examine(position):
    rules, count, seed = _job
    return examine(rules[position], count, seed)


def _findings(rules, count, seed, processes):
    global _job
    _job = rules, count, seed
    if processes == 1:
        yield from map(_examine, range(len(rules)))
        return
    with get_context("fork").Pool(processes) as pool:
        yield from pool.imap(_examine, range(len(rules)))


def _say(text, indent=""):
    wrapped = textwrap.fill(text, 100, initial_indent=indent, subsequent_indent="    ")
    print(wrapped, flush=True)


def _report_group(title, rules, findings):
    found = [(rule, next(findings)) for rule in rules]
    proved = [rule.name for rule, finding in found if finding.verdict is Verdict.PROVED]
    tried = sum(finding.tried for _, finding in found)
    _say(f"{title}: {len(proved)} of {len(rules)} proved, on {tried} instances")
    if proved:
        _say(f"proved: {', '.join(proved)}", "  ")
    for rule, (verdict, passed, tried, detail) in found:
        if verdict is not Verdict.PROVED:
            share = f"{passed} of {tried} instances proved"
            _say(f"{verdict.name.lower()}: {rule.name} ({share}): {detail}", "  ")
    return Counter(finding.verdict for _, finding in found)


def report(groups, lemmas, count, seed=0, processes=1):
    """`groups` has lists of rules by title. `lemmas` must not be refuted, and are not counted."""
    integer = {title: list(filter(is_integer_rule, rules)) for title, rules in groups.items()}
    rules = [rule for group in integer.values() for rule in group]
    findings = _findings([*rules, *lemmas], count, seed, processes)
    tally = Counter()
    for title, group in integer.items():
        if group:
            tally += _report_group(title, group, findings)
    of_lemmas = _report_group("bounds, by operation", lemmas, findings) if lemmas else Counter()
    findings.close()

    print(f"\n{textwrap.fill(_SCOPE, 100)}\n")
    counts = ", ".join(f"{tally[verdict]} {verdict.name.lower()}" for verdict in Verdict)
    others = sum(map(len, groups.values())) - len(rules)
    print(f"{len(rules)} integer rules: {counts}. {others} rules on floats are left out.")
    if tally[Verdict.REFUTED] or of_lemmas[Verdict.REFUTED]:
        print("FAILED: there is a counterexample")
        return 1
    if tally[Verdict.PROVED] < LEAST_SHARE * max(len(rules), 1):
        print(f"FAILED: under {LEAST_SHARE:.0%} of the integer rules are proved")
        return 1
    return 0
