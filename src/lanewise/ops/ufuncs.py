"""NumPy's ufuncs on traced values."""

from __future__ import annotations

import dis
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import numpy as np

from lanewise.dispatch.borrowing import expect_release
from lanewise.graph.dtypes import checked_dtype
from lanewise.graph.nodes import Node, current_graph, refusal
from lanewise.kernels.elements.table import FUNCTIONS
from lanewise.ops.expressions import apply_function, convert, typed
from lanewise.ops.hooks import public
from lanewise.ops.operators import numpy_operand
from lanewise.ops.tensor import Tensor, as_tensor

_SCIPY_NAMES = {"erf": "erf", "expit": "sigmoid"}
_REDUCTIONS: dict[str, Callable[..., Any]] = {
    "add": np.sum,
    "minimum": np.min,
    "maximum": np.max,
    "logical_and": np.all,
    "logical_or": np.any,
}


def _modf(x: Any) -> tuple[Any, Any]:
    x = np.copysign(x, x)  # in the float type that NumPy would pick
    whole = np.trunc(x)
    return np.copysign(np.where(np.isinf(x), 0, x - whole), x), whole


def _vecdot(a: Any, b: Any) -> Any:
    """Unlike NumPy's, it broadcasts the summed axis too, which programs may rely on."""
    products = np.multiply(a, b)
    return np.sum(products, axis=-1, dtype=products.dtype)


_COMPOSED: dict[str, Callable[..., Any]] = {
    "matmul": lambda a, b: public("matmul")(a, b),
    "divmod": lambda a, b: (np.floor_divide(a, b), np.remainder(a, b)),
    "modf": _modf,
    "vecdot": _vecdot,
}


def call_ufunc(ufunc: np.ufunc, method: str, inputs: Any, kwargs: dict[str, Any]) -> Any:
    name = ufunc.__name__
    is_numpys = getattr(np, name, None) is ufunc
    title = f"np.{name}" if is_numpys else name
    outs = kwargs.pop("out", ())
    if method == "reduce" and is_numpys and name in _REDUCTIONS:
        result = _REDUCTIONS[name](as_tensor(inputs[0], "array"), **{"axis": 0, **kwargs})
    elif method == "outer" and not kwargs:
        left, right = (as_tensor(each, f"an operand of {title}") for each in inputs)
        result = ufunc(left.reshape(left.shape + (1,) * right.ndim), right)
    elif method != "__call__":
        raise refusal(f"{title}.{method} cannot be traced")
    elif is_numpys and name in _COMPOSED and not kwargs:
        result = _COMPOSED[name](*inputs)
    else:
        function = name if is_numpys else _SCIPY_NAMES.get(name, "")
        if function not in FUNCTIONS:
            raise refusal(f"{title} cannot be traced")
        result = _elementwise(function, title, inputs, kwargs, outs)
    if not outs:
        return result
    caller = sys._getframe(2)
    if _is_augmented_local(outs[0], caller):
        expect_release(outs[0], caller)
        return as_tensor(outs[0], "out").receive(result)
    results = result if isinstance(result, tuple) else (result,)
    stored = tuple(store(each, out, title) for each, out in zip(results, outs, strict=True))
    return stored if isinstance(result, tuple) else stored[0]


def store(result: Tensor, out: Any, title: str) -> Tensor:
    """Does what `out=` asks for inside a trace."""
    if out is None:
        return result
    if not isinstance(out, Tensor):
        raise refusal(
            f"{title} with a plain array as out cannot be traced; "
            "return the value, and pass out= to the jit function"
        )
    return out.receive(result)


def _elementwise(function: str, title: str, inputs: Any, kwargs: dict[str, Any], outs: Any) -> Any:
    dtype, mask = kwargs.pop("dtype", None), kwargs.pop("where", True)
    kwargs.pop("casting", None)
    if mask is not True and not outs:
        kwargs["where"] = mask
    if kwargs:
        raise refusal(f"{title} with {', '.join(kwargs)}= cannot be traced")
    operands = [numpy_operand(value, title) for value in inputs]
    if dtype is not None:
        goal = checked_dtype(dtype, "dtype")
        if apply_function(function, operands).dtype.kind != "b" or goal.kind != "b":
            operands = [
                convert(each, goal, "astype") if type(each) is Node else typed(each, goal)
                for each in operands
            ]
    result = Tensor(apply_function(function, operands))
    return result if mask is True else np.where(mask, result, outs[0])


def _is_augmented_local(out: object, caller: FrameType) -> bool:
    """Whether this is `total += traced` for an array that the function itself has made.

    Python binds the name to what we return, so the array need not change.
    """
    if type(out) is not np.ndarray or out.base is not None or current_graph().is_repeated:
        return False
    return caller.f_code.co_code[caller.f_lasti] == dis.opmap["BINARY_OP"]
