"""Rules for AArch64, the best first."""

from lanewise.isel.arm import floats, integers, narrows, permutes, sums

RULES = [*sums.RULES, *narrows.RULES, *integers.RULES, *floats.RULES, *permutes.RULES]
