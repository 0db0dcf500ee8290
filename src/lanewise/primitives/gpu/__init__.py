"""The plans of operations on GPUs."""
