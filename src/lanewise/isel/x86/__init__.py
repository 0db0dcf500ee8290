"""Rules for x86, the best first."""

from lanewise.isel.x86 import compress, floats, integers, lookups, permutes, sums

RULES = [
    *sums.RULES,
    *integers.RULES,
    *floats.RULES,
    *lookups.RULES,
    *permutes.RULES,
    *compress.RULES,
]
