"""Rules for x86, the best first."""

from lanewise.rewrite.rule import Rule

RULES: list[Rule] = []
