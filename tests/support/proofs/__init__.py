"""Proves the integer rules with an SMT solver. `make prove` runs it."""
