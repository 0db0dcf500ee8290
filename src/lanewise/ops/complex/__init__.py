"""Complex numbers: NumPy's functions of them, and the rewrite that makes them pairs of reals."""
