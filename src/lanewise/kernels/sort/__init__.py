"""Sorting and partitioning along the last axis."""
