"""Softmax, the norms, pooling, take and attention."""
