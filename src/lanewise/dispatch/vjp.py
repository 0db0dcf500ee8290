"""`lanewise.vjp`: the gradients of a function's inputs from that of its result."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lanewise.base.errors import DTypeError, ShapeError
from lanewise.dispatch.jit import Jit
from lanewise.graph.dtypes import FLOAT64, is_float
from lanewise.graph.nodes import Node, current_graph
from lanewise.graph.shaping import broadcasts_to
from lanewise.ops.autodiff import gradient_from_output, gradients, summed_to, variable, widened
from lanewise.ops.expressions import typed
from lanewise.ops.operands import to_operand
from lanewise.ops.promotion import common_type
from lanewise.ops.tensor import Tensor, as_tensor

__all__ = ["vjp"]


def vjp(f: Callable[..., Any], *, use_output: bool = False) -> Jit:
    """The jit function from `(*inputs, dy)` to the inputs' gradients.

    One input gives one gradient, and several give a tuple. Each has its input's type, and is
    summed to its input's shape; that of an input which holds no floats is None. Keyword arguments
    are passed on to `f`, and get no gradient.

    With `use_output` it takes `(y, dy)`, where `y` is what `f` returned. `f` must then be one
    call of relu, elu, tanh, sqrt, sigmoid, exp or clip.
    """
    if not callable(f):
        raise DTypeError(f"f is a {type(f).__name__}; expected something callable")
    return Jit(_Gradient(f, bool(use_output)))


class _Gradient:
    traced_parts = ("function", "use_output")

    def __init__(self, function: Callable[..., Any], use_output: bool) -> None:
        self.function, self.use_output = function, use_output

    def __repr__(self) -> str:
        return f"vjp({self.function!r})"

    def __call__(self, /, *arguments: Any, **parameters: Any) -> Any:
        if len(arguments) < 2 or (self.use_output and len(arguments) > 2):
            expected = "y and dy" if self.use_output else "the function's inputs, and then dy"
            raise DTypeError(f"a vjp got {len(arguments)} arguments; expected {expected}")
        state = current_graph().state
        outer, state.differentiates = state.differentiates, True
        try:
            return self._gradients(arguments[:-1], arguments[-1], parameters)
        finally:
            state.differentiates = outer

    def _gradients(self, inputs: Sequence[Any], dy: Any, parameters: dict[str, Any]) -> Any:
        variables = _variables(inputs)
        stand_ins = [
            Tensor(variables[i], read_only=True) if i in variables else value
            for i, value in enumerate(inputs)
        ]
        result = self.function(*stand_ins, **parameters)
        if isinstance(result, tuple | list | dict) or result is None:
            raise DTypeError(f"f returned a {type(result).__name__}; expected one array")
        y = as_tensor(result, "the result of f").node
        seed, nodes = _seed(dy, y), list(variables.values())
        if self.use_output:
            found: list[Tensor | None] = [gradient_from_output(y, seed, nodes[0])]
        else:
            found = gradients([(y, seed)], nodes)
        summed = dict(zip(variables, map(_finished, found, nodes), strict=True))
        return summed[0] if len(inputs) == 1 else tuple(map(summed.get, range(len(inputs))))


def _variables(inputs: Sequence[Any]) -> dict[int, Node]:
    """By position, the inputs that hold floats. A Python float takes the arrays' float type."""
    operands = {
        position: to_operand(value, f"input {position}")
        for position, value in enumerate(inputs)
        if value is not None and not isinstance(value, int | str)
    }
    arrays = [each.dtype for each in operands.values() if type(each) is Node]
    number_type = common_type(*arrays, float) if arrays else FLOAT64
    nodes = {i: typed(o, None if type(o) is Node else number_type) for i, o in operands.items()}
    variables = {i: variable(node) for i, node in nodes.items() if is_float(node.dtype)}
    if not variables:
        given = ", ".join(str(getattr(each, "dtype", type(each).__name__)) for each in inputs)
        raise DTypeError(f"the inputs of a vjp are {given}; expected floats among them")
    return variables


def _seed(dy: Any, y: Node) -> Tensor:
    if not is_float(y.dtype):
        raise DTypeError(f"f returned {y.dtype}; expected floats, to differentiate")
    operand, real = to_operand(dy, "dy"), widened(y).dtype
    seed = typed(operand, common_type(operand.dtype, real) if type(operand) is Node else real)
    if not broadcasts_to(seed.shape, y.shape):
        raise ShapeError(f"dy has shape {seed.shape}; expected the result's, {y.shape}")
    return as_tensor(np.broadcast_to(Tensor(seed), y.shape), "dy")


def _finished(gradient: Tensor | None, like: Node) -> Tensor:
    if gradient is None:
        return as_tensor(np.zeros_like(Tensor(like)), "the gradient")
    return summed_to(gradient, like.shape).astype(like.dtype)
