"""Sums and extremes over any axes."""

from lanewise.primitives.reduce.operation import Reduce

__all__ = ["Reduce"]
