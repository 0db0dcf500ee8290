"""Compiled kernels, kept in memory and on disk."""
