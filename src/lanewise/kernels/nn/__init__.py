"""Kernels of softmax, the norms, pooling, take and attention."""
