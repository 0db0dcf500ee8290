"""Sums, extremes and their positions, over any axes."""

from lanewise.primitives.reduce.operation import Reduce

__all__ = ["Reduce"]
