"""The kernel for nested reductions, which takes a block of rows through all its sweeps."""
