"""Winograd convolution, in floats or exactly in integers."""
