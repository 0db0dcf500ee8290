"""Convolution kernels. Images are [batch, depth, height, width, channels] in all of them."""
