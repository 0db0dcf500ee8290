"""Loading, caching and running compiled kernels."""
