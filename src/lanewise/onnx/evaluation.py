"""Applies one node's operator to values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.base.errors import Error, IndexRangeError, OutOfMemoryError, ShapeError
from lanewise.onnx.operators import OPERATORS, Operator
from lanewise.onnx.structure import ModelError, OnnxNode
from lanewise.onnx.values import Value, computed, traced
from lanewise.ops.constant import Constant
from lanewise.ops.tensor import Tensor
from lanewise.runtime.memory.views import Array

# What NumPy and Python raise when a node's inputs or attributes make no sense.
_TRANSLATED: dict[type[Exception], type[Error]] = {
    IndexError: IndexRangeError,
    ValueError: ShapeError,
    MemoryError: OutOfMemoryError,
    TypeError: ModelError,
    AttributeError: ModelError,
    ArithmeticError: ModelError,
}
_CAUGHT: tuple[type[Exception], ...] = (Error, *_TRANSLATED)


class BoundNode:
    """A node together with its operator's function and the keywords for it."""

    __slots__ = ("_keywords", "_operator", "known", "node", "shape_only")

    def __init__(self, node: OnnxNode, opset: int) -> None:
        self.node = node
        self._operator = Operator(node.function) if node.function else OPERATORS[node.operator]
        self._keywords = self._operator.keywords(node, node.opset or opset)
        self.known = self._operator.positions(self._operator.known)
        self.shape_only = self._operator.positions(self._operator.shape_only)

    def trace(self, inputs: Sequence[Value]) -> Sequence[Value]:
        """Records the node, or computes it with NumPy if all inputs are arrays, as shapes are."""
        pending = [
            position
            for position, value in enumerate(inputs)
            if type(value) in (Tensor, Constant) and position not in self.shape_only
        ]
        if pending or not self._operator.folds:
            as_given = self.known | self.shape_only
            inputs = [x if x is None or i in as_given else traced(x) for i, x in enumerate(inputs)]
        return self._apply(inputs)

    def compute(self, inputs: Sequence[Value]) -> Sequence[Array]:
        """The results as arrays, for inputs that are all arrays. It may compile a kernel."""
        if self._operator.folds:
            return self._apply(inputs)
        return computed(lambda: tuple(map(traced, self.trace(inputs))))  # type: ignore[no-any-return]

    def _apply(self, inputs: Sequence[Value]) -> list[Value]:
        try:
            returned = self._operator.function(*inputs, **self._keywords)
        except _CAUGHT as error:
            raise self._with_node_named(error, inputs) from error
        results = returned if type(returned) is tuple else (returned,)
        if self.node.outputs[1:] and any(self.node.outputs[len(results) :]):
            raise ModelError(
                f"{self.node.title} has {len(self.node.outputs)} outputs; "
                f"expected at most {len(results)}"
            )
        return [np.asarray(x) if isinstance(x, np.generic) else x for x in results]

    def _with_node_named(self, error: Exception, inputs: Sequence[Any]) -> Error:
        kinds = [ours for theirs, ours in _TRANSLATED.items() if isinstance(error, theirs)]
        kind = type(error) if isinstance(error, Error) else kinds[0]
        given = ", ".join(f"{x.dtype}{list(x.shape)}" for x in inputs if x is not None)
        return kind(f"in {self.node.title}, whose inputs are {given or 'none'}: {error}")
