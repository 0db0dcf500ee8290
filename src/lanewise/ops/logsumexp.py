"""The logarithm of a sum of exponentials."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from lanewise.base.frozen import dataclass
from lanewise.graph.dtypes import computed_in
from lanewise.graph.operation import ArrayType, Operation
from lanewise.graph.shaping import checked_axes
from lanewise.ops.numpy_names import numpy_name
from lanewise.ops.rules import apply, decomposition, gradient


@dataclass(frozen=True)
class LogSumExp(Operation):
    name: ClassVar[str] = "logsumexp"

    axes: tuple[int, ...]  # they stay, with the size 1

    def result_types(self, *inputs: ArrayType) -> Sequence[ArrayType]:
        ((shape, dtype),) = inputs
        return [ArrayType(tuple(1 if i in self.axes else n for i, n in enumerate(shape)), dtype)]


@numpy_name("logaddexp.reduce")
def _log_sum_exp(a: Any, axis: Any, *, keepdims: bool = False) -> Any:
    axes = tuple(range(a.ndim)) if axis is None else checked_axes(axis, a.ndim)
    dtype = np.exp(a).dtype
    y = apply(LogSumExp(axes), a.astype(computed_in(dtype))).astype(dtype)
    return y if keepdims else np.squeeze(y, axes).copy()


@decomposition(LogSumExp)
def _decomposition(node: LogSumExp, x: Any) -> Any:
    """The highest element is taken off first, so that no exponential overflows."""
    if x.size == 0:
        return np.full_like(x, -math.inf, shape=node.result_types(x.node.type)[0].shape)
    highest = np.max(x, node.axes, keepdims=True)
    shift = np.where(np.isfinite(highest), highest, 0)
    return np.log(np.sum(np.exp(x - shift), node.axes, keepdims=True)) + shift


@gradient(LogSumExp)
def _gradient(node: LogSumExp, g: Any, y: Any, x: Any) -> Any:
    return [g * np.exp(x - y)]
