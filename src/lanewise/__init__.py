"""Array kernels, fused with your functions and compiled at run time."""
