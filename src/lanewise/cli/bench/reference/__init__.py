"""What each case should give, in NumPy and f64. Nothing here imports the library."""
