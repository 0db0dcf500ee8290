"""Products of many short rows, such as pixels or points, with a small matrix or a vector.

A tile would fill few of its lanes with them. As element-wise work, vectors run across the rows.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lanewise.base.sizes import has_sizes
from lanewise.graph.nodes import DType
from lanewise.targets.options import current_options

_LEAST_ROWS = 1024
_LARGEST_SIDE = 4  # of a matrix; kernels interleave at most so many results
_LONGEST_WRITTEN_OUT = 8
# Past these, the dot products of matmul are as fast.
_LONGEST_REDUCED, _LONGEST_REDUCED_FLOATS = 40, {"float32": 31, "float64": _LONGEST_WRITTEN_OUT}


def short_product(a: Any, b: Any, dtype: DType) -> Any:
    """`a @ b` of matrices, summed in `dtype`, or None if they are not of this kind."""
    if b.ndim != 2 or has_sizes(b.shape) or 0 in b.shape or dtype.kind == "c":
        return None
    depth, columns = b.shape
    if columns == 1:  # a reduction's order depends on the rows, which constant weights forbid
        reduced = _LONGEST_REDUCED_FLOATS.get(a.dtype.name, _LONGEST_REDUCED)
        longest = _LONGEST_WRITTEN_OUT if b.is_constant else reduced
    else:
        longest = _LARGEST_SIDE if columns <= _LARGEST_SIDE else 0
    if depth > longest or current_options().strict_floats or math.prod(a.shape[:-1]) < _LEAST_ROWS:
        return None
    if depth > _LONGEST_WRITTEN_OUT:
        return (a.astype(dtype) * b[:, 0].astype(dtype)).sum(-1, dtype, keepdims=True)

    def column(j: int) -> Any:
        """With the multiply-adds of a tile, in their order."""
        total = a[..., 0].astype(dtype) * b[0, j].astype(dtype)
        for k in range(1, depth):
            total = a[..., k].astype(dtype) * b[k, j].astype(dtype) + total
        return total

    return np.stack([column(j) for j in range(columns)], -1)
