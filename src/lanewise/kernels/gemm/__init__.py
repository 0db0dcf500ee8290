"""The batch-reduce GEMM micro-kernel, for every element type.

A tile of sums stays in registers while `accumulate` walks the summed axis. To reduce over a
batch, such as a convolution's taps, carry the sums through a loop around it.

The left operand is read by rows of `Gemm.left` elements. The right one lies in panels of
`[group][panel_columns][factor]` elements of `Gemm.right`, padded with zeros, where a group is
`factor` neighbours along the summed axis.
"""

from lanewise.kernels.gemm.broadcast import Gemm, Lookahead, widen

__all__ = ["Gemm", "Lookahead", "widen"]
