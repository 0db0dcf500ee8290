"""Tracing, derivatives, fusion and lowering to steps."""
