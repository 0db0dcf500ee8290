"""Convolution. Images are [batch, depth, height, width, channels] in all of its kernels.

A tap is one position in the kernel window. `NAME.py` writes a kernel, and `NAME_plan.py` plans it.
"""
