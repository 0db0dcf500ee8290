"""Running sums and products, and the product of all elements."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from lanewise.graph.dtypes import BOOL, INT64, computed_in
from lanewise.graph.known import known_array
from lanewise.graph.nodes import Node, NodeKind
from lanewise.graph.records import Scan
from lanewise.graph.shaping import concatenate
from lanewise.ops.arguments import as_lines, reduced_axes, wrong_shape
from lanewise.ops.checks import checked_axis
from lanewise.ops.numpy_names import numpy_name
from lanewise.ops.reduce import initial_value, masked, total_type
from lanewise.ops.rules import BY_DECOMPOSITION, apply, decomposition, gradient
from lanewise.ops.tensor import Tensor, elementwise


def _scan(
    function: str, keeps_last: bool, a: Tensor, axis: Any = None, dtype: Any = None
) -> Tensor:
    goal = total_type(a, dtype)
    x = (a.reshape(-1) if axis is None or not a.ndim else a).astype(goal)
    x = x.astype(INT64 if goal == BOOL else computed_in(goal))
    scan = Scan(function, checked_axis(x, 0 if axis is None else axis), keeps_last)
    parts = x.node.inputs if x.node.kind is NodeKind.CONCATENATE else ()
    is_sum = function == "add" and x.ndim == 1 and len(parts) == 2
    if is_sum and _is_zero(parts[0]):  # as for sums over windows; the join then copies nothing
        sums = apply(replace(scan, follows_zero=True), Tensor(parts[1]))
        return Tensor(concatenate([parts[0], sums.node], 0)).astype(goal)
    return apply(scan, x).astype(goal)


def _is_zero(node: Node) -> bool:
    value = known_array(node) if node.shape == (1,) else None
    return value is not None and not any(value.tobytes())


numpy_name("cumsum", "add.accumulate")(partial(_scan, "add", False))
numpy_name("cumprod", "multiply.accumulate")(partial(_scan, "multiply", False))


@decomposition(Scan)
def by_doubling(scan: Scan, x: Any) -> Any:
    """Each pass doubles the stretch that a result covers. Its gradient is right at zeros too."""
    x = x + 0 if scan.follows_zero else x
    for power in range((x.shape[scan.axis] - 1).bit_length()):
        first, later = np.split(x, [1 << power], scan.axis)
        earlier, _ = np.split(x, [-1 << power], scan.axis)
        x = np.concatenate([first, elementwise(scan.function, later, earlier)], scan.axis)
    return np.split(x, [-1], scan.axis)[1] if scan.keeps_last else x


@gradient(Scan)
def _gradient(scan: Scan, g: Any, y: Tensor, x: Tensor) -> Any:
    if scan.function != "add":
        return [BY_DECOMPOSITION]
    if scan.keeps_last:
        return [np.broadcast_to(g, x.shape)]
    return [np.flip(np.cumsum(np.flip(g, scan.axis), scan.axis), scan.axis)]


def _cumulative(
    function: str, x: Any, *, axis: Any = None, dtype: Any = None, include_initial: bool = False
) -> Any:
    if axis is None and x.ndim > 1:
        raise wrong_shape("cumulative_sum or np.cumulative_prod", "a vector, or an axis", x=x)
    y: Any = _scan(function, False, x, axis, dtype)
    widths = [(int(i == checked_axis(y, axis or 0)), 0) for i in range(y.ndim)]
    return np.pad(y, widths, constant_values=int(function != "add")) if include_initial else y


numpy_name("cumulative_sum")(partial(_cumulative, "add"))
numpy_name("cumulative_prod")(partial(_cumulative, "multiply"))


@numpy_name("prod", "multiply.reduce")
def _prod(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    a, axes = masked(a, where, 1), reduced_axes(axis, a.ndim)
    lines, shape = as_lines(a, axes, keepdims)
    if a.size == 0:
        product: Any = np.ones_like(a, total_type(a, dtype), shape=shape)
    else:
        product = _scan("multiply", True, lines, -1, dtype).reshape(shape).copy()
    return product if initial is None else product * initial_value(initial, product.dtype)
