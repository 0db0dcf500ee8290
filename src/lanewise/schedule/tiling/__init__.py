"""Fuses across slices, joins and assignments, by running groups tile by tile."""
