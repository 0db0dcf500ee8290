"""Errors, options, counters and the verbose log."""
