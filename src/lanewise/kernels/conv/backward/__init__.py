"""The gradients of convolution: with respect to its input, and to its weights."""
