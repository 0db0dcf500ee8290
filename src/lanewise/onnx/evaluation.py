"""Applies one node's operator to values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.base.errors import (
    Error,
    IndexRangeError,
    OutOfMemoryError,
    ShapeError,
    UnsupportedError,
)
from lanewise.graph.dtypes import is_float
from lanewise.graph.nodes import active_graph
from lanewise.onnx.operators import OPERATORS, Operator
from lanewise.onnx.size_arrays import MOVING, SizeArray, calculated, moved, pinned
from lanewise.onnx.structure import ModelError, OnnxNode
from lanewise.onnx.values import Value, computed, traced
from lanewise.ops.constant import Constant
from lanewise.ops.tensor import Tensor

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
_EXACT = frozenset({*MOVING, "Cast", "CastLike", "Where", "Trilu", "Pad", "Equal", "Constant"})


class BoundNode:
    """A node together with its operator's function and the keywords for it."""

    __slots__ = (
        "_keywords",
        "_operator",
        "_opset",
        "is_structural",
        "known",
        "node",
        "shape_only",
        "sized",
    )

    def __init__(self, node: OnnxNode, opset: int) -> None:
        self.node, self._opset = node, opset
        if node.function is None and node.operator not in OPERATORS:  # in a pickle
            raise UnsupportedError(f"{node.title} needs `lanewise.onnx.operator` to add it first")
        self._operator = Operator(node.function) if node.function else OPERATORS[node.operator]
        self._keywords = self._operator.keywords(node, node.opset or opset)
        self.known = self._operator.positions(self._operator.known)
        self.is_structural = self._operator.is_structural
        self.sized = self._operator.positions(self._operator.sized)
        self.shape_only = self._operator.positions(self._operator.shape_only)

    def __reduce__(self) -> tuple[Any, ...]:
        return BoundNode, (self.node, self._opset)

    def trace(self, inputs: Sequence[Value]) -> Sequence[Value]:
        """Records the node, or computes it with NumPy if all inputs are arrays, as shapes are."""
        kinds = {type(x) for i, x in enumerate(inputs) if i not in self.shape_only}
        is_pending = Tensor in kinds or Constant in kinds or not self._operator.folds
        if SizeArray in kinds:
            if not is_pending and (results := self._on_sizes(inputs)) is not None:
                return results
            # A number that stays known may be a pattern's, such as the scale of attention.
            if not (is_pending or self.sized) and all(
                x.size == 1 and is_float(x.dtype) for x in inputs if x is not None
            ):
                return self.apply(list(map(pinned, inputs)))
            inputs = [
                pinned(x) if i in self.known - self.sized else x for i, x in enumerate(inputs)
            ]
            is_pending = True
        if is_pending or self._rounds(inputs):
            as_given = self.known | self.shape_only
            inputs = [x if x is None or i in as_given else traced(x) for i, x in enumerate(inputs)]
        return self.apply(inputs)

    def compute(self, inputs: Sequence[Value]) -> Sequence[Value]:
        """The results as arrays, for inputs that are all arrays. It may compile a kernel."""
        if any(type(x) is SizeArray for i, x in enumerate(inputs) if i not in self.shape_only):
            if (results := self._on_sizes(inputs)) is not None:
                return results
            inputs = list(map(pinned, inputs))
        if self._operator.folds:
            return self.apply(inputs)
        return computed(lambda: tuple(map(traced, self.trace(inputs))))  # type: ignore[no-any-return]

    def _on_sizes(self, inputs: Sequence[Value]) -> Sequence[Value] | None:
        """The results as arrays that still hold the run-time sizes, where that can be done."""
        name = self.node.operator
        if name not in MOVING:
            result = calculated(name, inputs, self._keywords)
            return None if result is None else [result]
        if any(type(x) is SizeArray for x in inputs[MOVING[name] or len(inputs) :]):
            return None
        return moved(self.apply, inputs, MOVING[name])

    def _rounds(self, inputs: Sequence[Value]) -> bool:
        """Whether it computes with an array of floats, which at this stage comes from a shape.
        With run-time sizes a kernel must do that, so one always does, and the bits are the same."""
        read = (x for i, x in enumerate(inputs) if x is not None and i not in self.shape_only)
        return self.node.operator not in _EXACT and any(
            is_float(x.dtype) and x.size > 1 for x in read
        )

    def apply(self, inputs: Sequence[Value], **graphs: Any) -> list[Value]:
        if (graph := active_graph()) is not None:
            graph.origin = self.node.title
        try:
            returned = self._operator.function(*inputs, **self._keywords | graphs)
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
        given = ", ".join(f"{x.dtype}{list(x.shape)}" for x in inputs if hasattr(x, "shape"))
        return kind(f"in {self.node.title}, whose inputs are {given or 'none'}: {error}")
