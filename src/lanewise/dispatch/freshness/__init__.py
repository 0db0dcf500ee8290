"""Finds all that a call depends on, so that a cached trace is never stale."""
