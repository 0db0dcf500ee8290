"""Running sums and products, and the product of all elements.

A scan takes a pass for each doubling of its length, so it combines stretches from the middle of an
axis, which NumPy never forms. They must not overflow, as `0 * inf` and `inf - inf` are NaN.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, ClassVar

import numpy as np

from lanewise.base.frozen import dataclass
from lanewise.graph.dtypes import FLOAT64, INT64, computed_in, is_float
from lanewise.graph.operation import ArrayType, Operation
from lanewise.graph.shaping import checked_axes
from lanewise.ops.checks import checked_axis
from lanewise.ops.numpy_names import numpy_name
from lanewise.ops.reduce import total_type
from lanewise.ops.rules import apply, decomposition, gradient
from lanewise.ops.tensor import Tensor


@dataclass(frozen=True)
class Scan(Operation):
    """Element `i` along `axis` combines the elements up to `i`. It takes no 16-bit floats."""

    axis: int

    def result_types(self, *inputs: ArrayType) -> Sequence[ArrayType]:
        return inputs


class RunningSum(Scan):
    name: ClassVar[str] = "cumsum"


class RunningProduct(Scan):
    """It is differentiated through its decomposition, which stays right where x has zeros."""

    name: ClassVar[str] = "cumprod"


@numpy_name("cumsum", "add.accumulate")
def _cumsum(a: Tensor, axis: Any = None, dtype: Any = None) -> Tensor:
    return _scan(RunningSum, a, axis, dtype)


@decomposition(RunningSum)
def _running_sum(scan: Scan, x: Any) -> Any:
    size, scale = x.shape[scan.axis], None
    if is_float(x.dtype):  # scaling by a power of two changes no digit, except of subnormals
        room = x.dtype.type(2 ** size.bit_length())
        is_large = np.isfinite(x) & (np.abs(x) > np.finfo(x.dtype).max / room)
        scale = np.where(np.any(is_large, scan.axis, keepdims=True), room, 1)
        x = x / scale
    for distance in _doublings(size):
        x = _combined(np.add, x, scan.axis, distance)
    return x if scale is None else x * scale


@gradient(RunningSum)
def _running_sum_gradient(scan: Scan, g: Tensor, y: Tensor, x: Tensor) -> Any:
    return [np.flip(apply(scan, np.flip(g, scan.axis)), scan.axis)]


@numpy_name("cumprod", "multiply.accumulate")
def _cumprod(a: Tensor, axis: Any = None, dtype: Any = None) -> Tensor:
    return _scan(RunningProduct, a, axis, dtype)


@decomposition(RunningProduct)
def _running_product(scan: Scan, x: Tensor) -> Any:
    steps = [partial(_combined, axis=scan.axis, distance=n) for n in _doublings(x.shape[scan.axis])]
    return _multiplied(x, steps)


@numpy_name("prod", "multiply.reduce")
def _prod(a: Tensor, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    axes, goal = range(a.ndim) if axis is None else checked_axes(axis, a.ndim), total_type(a, dtype)
    kept = [size for i, size in enumerate(a.shape) if i not in axes]
    shape = [1 if i in axes else size for i, size in enumerate(a.shape)] if keepdims else kept
    if a.size == 0:
        return np.ones_like(a, goal, shape=shape)
    order = sorted(range(a.ndim), key=lambda i: i in axes)
    lines = a.astype(goal).transpose(order).reshape(*kept, -1)
    products = _multiplied(lines, [_halved] * len(_doublings(lines.shape[-1])))
    return products.reshape(shape).copy()


def _scan(kind: type[Scan], a: Tensor, axis: Any, dtype: Any) -> Tensor:
    goal = total_type(a, dtype)
    x = (a.reshape(-1) if axis is None or not a.ndim else a).astype(goal).astype(computed_in(goal))
    return apply(kind(checked_axis(x, 0 if axis is None else axis)), x).astype(goal)


def _doublings(size: int) -> list[int]:
    """1, 2, 4, and so on, below `size`."""
    return [1 << power for power in range((size - 1).bit_length())]


def _combined(function: np.ufunc, x: Any, axis: int, distance: int) -> Any:
    """Each element with the one `distance` before it. The first have none, and stay as they are."""
    first, later = np.split(x, [distance], axis)
    earlier, _ = np.split(x, [-distance], axis)
    return np.concatenate([first, function(later, earlier)], axis)


def _halved(function: np.ufunc, x: Any) -> Any:
    """The first half of the last axis with the second. An odd element stays as it is."""
    half = x.shape[-1] // 2
    first, second, odd = np.split(x, [half, 2 * half], -1)
    return np.concatenate([function(first, second), odd], -1)


def _multiplied(x: Any, passes: Sequence[Callable[[np.ufunc, Any], Any]]) -> Any:
    """After passes that each combine pairs. Floats keep their exponents apart, as integers."""
    if not is_float(x.dtype):
        return reduce(lambda y, combine: combine(np.multiply, y), passes, x)
    digits, exponents = x.astype(FLOAT64), np.zeros_like(x, INT64)
    for combine in passes:
        own = np.clip((digits.view(INT64) >> 52 & 0x7FF) - 1023, -1022, 1022)
        own = np.where(digits == 0, 0, own)  # so that the gradient at a zero does not underflow
        digits = combine(np.multiply, digits * _two_to(-own))
        exponents = combine(np.add, exponents + own)
    exponents = np.clip(exponents, -2044, 2044)
    return (digits * _two_to(exponents >> 1) * _two_to((exponents + 1) >> 1)).astype(x.dtype)


def _two_to(exponent: Any) -> Any:
    return ((exponent + 1023) << 52).view(FLOAT64)
