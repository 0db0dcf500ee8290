"""Rules for x86, the best first."""

from lanewise.isel.x86 import compress, floats, integers, lookups, sums

RULES = [*sums.RULES, *integers.RULES, *floats.RULES, *lookups.RULES, *compress.RULES]
