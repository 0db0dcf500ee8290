"""Calls that run in several compiled pieces, because Python needs a value in between.

A trace is cut where it needs one (`cutter`), and what happens there is noted as a `Cut`
(`recorder`). The cuts of all traces form a tree (`paths`), which later calls follow without running
the function.
"""
