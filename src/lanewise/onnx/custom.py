"""Operators that the user adds."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from lanewise.base.errors import DTypeError
from lanewise.graph.known import known_array
from lanewise.onnx.operators.table import CUSTOM_NAMES, OPERATORS, Function, Operator, qualified
from lanewise.onnx.values import Value, traced

_MOST_SETTINGS = 64


def operator(name: str, domain: str = "") -> Callable[[Function], Function]:
    """Adds an operator, or replaces one, for the models that are loaded afterwards.

    The function is traced as under `jit`. It gets the node's inputs in order, with None for those
    left out, and its attributes by name. It returns an array, or a tuple for several outputs.
    A constant of a few integers, such as axes or a shape, arrives as a NumPy array.

    >>> @lw.onnx.operator("Cap", domain="my")
    ... def cap(x, *, limit=1.0):
    ...     return np.minimum(x, limit)
    >>> from onnx.parser import parse_model  # to make a model; a path serves as well
    >>> head = '<ir_version: 10, opset_import: ["" : 20, "my" : 1]>'
    >>> file = parse_model(head + "g (float[n] x) => (float[n] y) { y = my.Cap(x) }")
    >>> lw.onnx.load(file).run({"x": np.float32([0.5, 2])})
    {'y': array([0.5, 1. ], dtype=float32)}
    """
    if not isinstance(name, str) or not isinstance(domain, str):
        raise DTypeError(
            'the name or the domain is no string; expected @operator("Name", "domain")'
        )

    def enter(function: Function) -> Function:
        if not callable(function):
            raise DTypeError(f"the operator {name} is {function!r}; expected a function")

        @functools.wraps(function)
        def outputs(*inputs: Any, **attributes: Any) -> tuple[Any, ...]:
            returned = function(*map(_as_given, inputs), **attributes)
            if returned is None:
                raise DTypeError("its function returned None; expected an array for each output")
            results = returned if isinstance(returned, tuple | list) else [returned]
            return tuple([x if x is None else traced(x) for x in results])

        key = f"custom.{qualified(domain, name)}"
        OPERATORS[key], CUSTOM_NAMES[qualified(domain, name)] = Operator(outputs), key
        return function

    return enter


def _as_given(x: Value) -> Value:
    if x is None or x.dtype.kind not in "iu" or not x.node.is_constant or x.size > _MOST_SETTINGS:
        return x
    array = known_array(x.node)
    return x if array is None else array.copy()
