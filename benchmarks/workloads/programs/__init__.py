"""NumPy programs as people write them, with loops and writes."""
