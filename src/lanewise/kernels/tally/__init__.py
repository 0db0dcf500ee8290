"""Counts and sums by bin."""
