"""Errors that depend on data."""
