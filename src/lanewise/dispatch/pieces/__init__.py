"""Calls that run in several compiled pieces, because Python needs a value in between.

A trace is cut where it needs one (`cutter`). Each cut is a `Cut`, and the steps of all traces
form a tree (`paths`), which later calls follow without running the function.
"""
