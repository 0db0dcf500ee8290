"""Kernels that reduce over any axes."""
