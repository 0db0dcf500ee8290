"""Running sums and products, and the product of all elements."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from lanewise.graph.dtypes import BOOL, INT64, computed_in
from lanewise.graph.records import Scan
from lanewise.graph.shaping import checked_axes
from lanewise.ops.checks import checked_axis
from lanewise.ops.numpy_names import numpy_name
from lanewise.ops.reduce import total_type
from lanewise.ops.rules import apply, decomposition
from lanewise.ops.tensor import Tensor, elementwise


def _scan(
    function: str, keeps_last: bool, a: Tensor, axis: Any = None, dtype: Any = None
) -> Tensor:
    goal = total_type(a, dtype)
    x = (a.reshape(-1) if axis is None or not a.ndim else a).astype(goal)
    x = x.astype(INT64 if goal == BOOL else computed_in(goal))
    scan = Scan(function, checked_axis(x, 0 if axis is None else axis), keeps_last)
    return apply(scan, x).astype(goal)


numpy_name("cumsum", "add.accumulate")(partial(_scan, "add", False))
numpy_name("cumprod", "multiply.accumulate")(partial(_scan, "multiply", False))


@decomposition(Scan)
def _by_doubling(scan: Scan, x: Any) -> Any:
    """Each pass doubles the stretch that a result covers. Its gradient is right at zeros too."""
    for power in range((x.shape[scan.axis] - 1).bit_length()):
        first, later = np.split(x, [1 << power], scan.axis)
        earlier, _ = np.split(x, [-1 << power], scan.axis)
        x = np.concatenate([first, elementwise(scan.function, later, earlier)], scan.axis)
    return np.split(x, [-1], scan.axis)[1] if scan.keeps_last else x


@numpy_name("prod", "multiply.reduce")
def _prod(a: Tensor, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    axes = range(a.ndim) if axis is None else checked_axes(axis, a.ndim)
    kept = [size for i, size in enumerate(a.shape) if i not in axes]
    shape = [1 if i in axes else size for i, size in enumerate(a.shape)] if keepdims else kept
    if a.size == 0:
        return np.ones_like(a, total_type(a, dtype), shape=shape)
    lines = a.transpose(sorted(range(a.ndim), key=lambda i: i in axes)).reshape(*kept, -1)
    return _scan("multiply", True, lines, -1, dtype).reshape(shape).copy()
