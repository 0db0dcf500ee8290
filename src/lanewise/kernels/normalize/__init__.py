"""Softmax, log-softmax, layer norm and RMS norm."""
