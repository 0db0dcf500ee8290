"""NumPy's ufuncs on traced values."""

from __future__ import annotations

import dis
import sys
import weakref
from collections.abc import Callable
from types import FrameType
from typing import Any

import numpy as np

from lanewise.base.errors import DTypeError
from lanewise.graph.dtypes import FLOAT16, FLOAT32, checked_dtype, is_bfloat, is_half
from lanewise.graph.nodes import Node, current_graph, refusal, users_line
from lanewise.kernels.functions import is_function
from lanewise.ops.calls import store
from lanewise.ops.expressions import apply_function, convert, type_of, typed
from lanewise.ops.likeness import inheriting
from lanewise.ops.numpy_names import (
    call_traced,
    find_numpy_function,
    numpy_function,
    numpy_name,
    numpy_results,
)
from lanewise.ops.operators import numpy_operand
from lanewise.ops.strict_powers import numpy_power
from lanewise.ops.tensor import Tensor, as_tensor
from lanewise.runtime.memory.views import Array

_SCIPY_NAMES = {"erf": "erf", "expit": "sigmoid"}


def _modf(x: Any) -> tuple[Any, Any]:
    x = np.copysign(x, x)  # in the float type that NumPy would pick
    if is_half(x.dtype):  # as it would be stored, which is what `trunc` sees
        x = x.astype(FLOAT32).astype(x.dtype)
    whole = np.trunc(x)
    return np.copysign(np.where(np.isinf(x), 0, x - whole), x), whole


def _vecdot(a: Any, b: Any) -> Any:
    """Unlike NumPy's, it broadcasts the summed axis too, which programs may rely on."""
    products = np.multiply(np.conjugate(a) if np.iscomplexobj(a) else a, b)
    return np.sum(products, axis=-1, dtype=products.dtype)


_COMPOSED: dict[str, Callable[..., Any]] = {
    "matmul": lambda a, b: numpy_function("matmul")(a, b),
    "divmod": lambda a, b: (np.floor_divide(a, b), np.remainder(a, b)),
    "modf": _modf,
    "vecdot": _vecdot,
}


@numpy_name("ufunc")
def call_ufunc(ufunc: np.ufunc, method: str, inputs: Any, kwargs: dict[str, Any]) -> Any:
    """Serves NumPy's `__array_ufunc__` protocol."""
    name = ufunc.__name__
    is_numpys = getattr(np, name, None) is ufunc
    title = f"np.{name}" if is_numpys else name
    outs = kwargs.pop("out", ())
    if method == "at":
        return numpy_function("ufunc.at")(ufunc, *inputs)
    if method == "outer" and not kwargs:
        left, right = (as_tensor(each, f"an operand of {title}") for each in inputs)
        result = ufunc(left.reshape(left.shape + (1,) * right.ndim), right)
    elif method != "__call__":
        along_axis = find_numpy_function(f"{name}.{method}") if is_numpys else None
        if along_axis is None:
            raise refusal(f"{title}.{method} cannot be traced")
        array = as_tensor(inputs[0], "array")
        result = call_traced(along_axis, f"{title}.{method}", [array], {"axis": 0, **kwargs})
    elif is_numpys and name in _COMPOSED and not kwargs:
        result = numpy_results(name, _COMPOSED[name](*inputs), inputs)
    else:
        function = name if is_numpys else _SCIPY_NAMES.get(name, "")
        if not is_function(function):
            raise refusal(f"{title} cannot be traced")
        if kwargs.get("dtype") is not None or "casting" in kwargs:
            _check_casts(ufunc, title, inputs, kwargs, outs)
        result = _elementwise(function, title, inputs, kwargs, outs)
        inheriting(result, inputs, is_elementwise=True)
    if not outs:
        return result
    caller = sys._getframe(2)
    if _is_augmented_local(outs[0], caller):
        expect_release(outs[0], caller)
        return as_tensor(outs[0], "out").receive(result)
    results = result if isinstance(result, tuple) else (result,)
    stored = tuple(store(each, out, title) for each, out in zip(results, outs, strict=True))
    return stored if isinstance(result, tuple) else stored[0]


def _check_casts(
    ufunc: np.ufunc, title: str, inputs: Any, kwargs: dict[str, Any], outs: Any
) -> None:
    """NumPy itself judges `dtype` and `casting`, on empty arrays."""

    def known(dtype: Any) -> Any:
        return FLOAT16 if is_bfloat(dtype) else dtype

    def empty(value: Any) -> Any:
        operand = numpy_operand(value, title)
        if type(operand) is Node:
            return np.empty(0, known(operand.dtype))
        return np.zeros((), type_of(operand)).item()

    dtype = kwargs.get("dtype")
    try:
        ufunc(
            *map(empty, inputs),
            out=tuple(map(empty, outs)) or (None,) * ufunc.nout,
            dtype=None if dtype is None else known(checked_dtype(dtype, "dtype")),
            casting=kwargs.get("casting", "same_kind"),
        )
    except TypeError as error:
        raise DTypeError(f"{title}: {error}{users_line()}") from None


def _elementwise(function: str, title: str, inputs: Any, kwargs: dict[str, Any], outs: Any) -> Any:
    dtype, mask = kwargs.pop("dtype", None), kwargs.pop("where", True)
    kwargs.pop("casting", None)
    if mask is not True and not outs:
        kwargs["where"] = mask
    if kwargs:
        raise refusal(f"{title} with {', '.join(kwargs)}= cannot be traced")
    if getattr(mask, "ndim", 0) and mask.dtype.kind != "b":
        raise DTypeError(f"where is {mask.dtype} in {title}; expected bools{users_line()}")
    operands = [numpy_operand(value, title) for value in inputs]
    if dtype is not None:
        goal = checked_dtype(dtype, "dtype")
        if apply_function(function, operands).dtype.kind != "b" or goal.kind != "b":
            operands = [
                convert(each, goal, "astype") if type(each) is Node else typed(each, goal)
                for each in operands
            ]
    if function == "power":
        result = Tensor.wrap(numpy_power(operands, is_operator=False))
    else:
        result = Tensor.wrap(apply_function(function, operands))
    return result if mask is True else np.where(mask, result, outs[0])


def _is_augmented_local(out: object, caller: FrameType) -> bool:
    """Whether this is `total += traced` for an array that the function itself has made.

    Python binds the name to what we return, so the array need not change.
    """
    if type(out) is not np.ndarray or out.base is not None or current_graph().state.is_repeated:
        return False
    return caller.f_code.co_code[caller.f_lasti] == dis.opmap["BINARY_OP"]


def expect_release(array: Array, frame: FrameType) -> None:
    """`array += traced` leaves the array as it was, which is right only if nothing else has it."""
    held, line, key = current_graph().state.unchanged, frame.f_lineno, object()

    def released(_: object) -> None:
        if sys._getframe().f_back is frame and frame.f_lineno == line:
            held.pop(key, None)

    held[key] = weakref.ref(array, released), users_line()
