"""Softmax, log-softmax, layer norm and RMS norm, and their gradients."""
