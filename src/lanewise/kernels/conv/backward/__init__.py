"""The two gradients of convolution."""
