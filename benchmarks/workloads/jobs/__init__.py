"""Everyday NumPy jobs, each with versions that were written for its peers."""
