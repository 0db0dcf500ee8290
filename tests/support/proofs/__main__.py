"""The command behind `make prove`."""

import argparse
import os
import sys

from support.proofs.report import report
from support.proofs.verdicts import GROUPS, INSTANCES, bounds_claims, is_integer_rule


def _positive(text):
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def main():
    parser = argparse.ArgumentParser("make prove", description="Proves the integer rules.")
    parser.add_argument("rules", nargs="*", help="names of rules; by default all, and the bounds")
    parser.add_argument("--instances", type=_positive, default=INSTANCES, help="for each rule")
    parser.add_argument("--seed", type=int, default=0, help="draws other instances")
    parser.add_argument("--processes", type=_positive, default=min(os.cpu_count() or 1, 8))
    given = parser.parse_args()
    groups, lemmas = GROUPS, bounds_claims()
    if given.rules:
        known = {rule.name for rules in GROUPS.values() for rule in rules if is_integer_rule(rule)}
        if unknown := set(given.rules) - known:
            parser.error(f"no integer rule is named {', '.join(sorted(unknown))}")
        groups = {t: [r for r in rules if r.name in given.rules] for t, rules in GROUPS.items()}
        lemmas = []
    return report(groups, lemmas, given.instances, given.seed, given.processes)


if __name__ == "__main__":
    sys.exit(main())
