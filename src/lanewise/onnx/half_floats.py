"""Keeps f32 between a reduction of 16-bit floats and what reads it.

A sum of squares overflows f16 long before its root does. So a reduction's result is also kept
unrounded, and so is what follows from it, until that is spread over more elements again.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from lanewise.dispatch.compiled import settings_of
from lanewise.graph.dtypes import FLOAT32, is_float, is_half
from lanewise.graph.nodes import DType, NodeKind
from lanewise.onnx.evaluation import BoundNode
from lanewise.onnx.structure import OnnxNode
from lanewise.onnx.values import Value, traced
from lanewise.ops.tensor import Tensor
from lanewise.ops.widening import narrowed, widened
from lanewise.targets.options import current_options

_SUMS = ("Sum", "Mean", "Prod", "L1", "L2", "SumSquare", "LogSum", "LogSumExp")
_REDUCTIONS = frozenset({"GlobalAveragePool", "CumSum", *(f"Reduce{name}" for name in _SUMS)})
_ARITHMETIC = ("Add", "Sub", "Mul", "Div")
# One reads the stored bits, and the other must use the very scale that quantised its input.
_READ_AS_STORED = ("BitCast", "DequantizeLinear")
_PRODUCTS = ("MatMul", "Gemm", "Conv")  # a GPU's tensor cores need both operands in 16 bits
_VIEWS = NodeKind.BROADCAST, NodeKind.RESHAPE, NodeKind.TRANSPOSE


def reduces_halves(node: OnnxNode, inputs: Sequence[Value]) -> bool:
    return node.operator in _REDUCTIONS and is_half(inputs[0].dtype)


class UnroundedValues:
    """The f32 forms of the 16-bit values of one trace."""

    def __init__(self) -> None:
        self._values: dict[str, Tensor] = {}
        self._is_strict = current_options().strict_floats
        is_for_gpu = settings_of(current_options()).target.is_gpu
        self._as_stored = _READ_AS_STORED + _PRODUCTS * is_for_gpu

    def forget(self, name: str) -> None:
        self._values.pop(name, None)

    def trace(self, bound: BoundNode, inputs: Sequence[Value]) -> Sequence[Value]:
        """Like `bound.trace`. Results that are no floats come from the inputs as stored."""
        node, stored = bound.node, bound.trace(inputs)
        wide = {} if self._is_strict else self._inputs(bound, inputs)
        if not wide or not any(x is not None and is_float(x.dtype) for x in stored):
            return stored
        most = sum(map(_distinct_size, wide.values()))
        if node.operator in _ARITHMETIC and stored[0].size > most:
            # In the model's own type, which the patterns look for, but still unrounded.
            wide = {i: narrowed(x, inputs[i].dtype) for i, x in wide.items()}
        exact = bound.trace([wide.get(i, x) for i, x in enumerate(inputs)])
        return [
            self._result(name, traced(new), old.dtype, most) if is_float(old.dtype) else old
            for name, old, new in zip(node.outputs, stored, exact, strict=False)
        ]

    def _inputs(self, bound: BoundNode, inputs: Sequence[Value]) -> dict[int, Tensor]:
        node = bound.node
        if reduces_halves(node, inputs) and node.inputs[0] not in self._values:
            return {0: widened(traced(inputs[0]))}
        if not self._values or node.operator in self._as_stored:
            return {}
        read = [(i, name) for i, name in enumerate(node.inputs) if i not in bound.shape_only]
        return {i: self._values[name] for i, name in read if name in self._values}

    def _result(self, name: str, exact: Tensor, dtype: DType, most: int) -> Tensor:
        if name and is_half(dtype) and exact.dtype == FLOAT32 and _distinct_size(exact) <= most:
            self._values[name] = exact
        return exact.astype(dtype)


def _distinct_size(x: Tensor) -> int:
    """Its elements, less those that a broadcast repeats."""
    node = x.node
    while node.kind in _VIEWS:
        node = node.inputs[0]
    return math.prod(node.shape)
