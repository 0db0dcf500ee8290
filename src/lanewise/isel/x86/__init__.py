"""Rules for x86, the best first."""

from lanewise.isel.x86 import floats, integers, lookups, sums

RULES = [*sums.RULES, *integers.RULES, *floats.RULES, *lookups.RULES]
