"""NumPy's ufuncs on traced values."""

from __future__ import annotations

import dis
import sys
import weakref
from types import FrameType
from typing import Any

import numpy as np

from lanewise.base.errors import DTypeError
from lanewise.graph.dtypes import FLOAT16, checked_dtype, is_bfloat, is_float
from lanewise.graph.nodes import Node, current_graph, refusal, users_line
from lanewise.kernels.functions import is_function
from lanewise.ops.arguments import as_array, cast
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

# These are no element-wise functions of the kernels, and have entries among NumPy's names.
COMPOSED = frozenset(
    "matmul vecdot matvec vecmat divmod modf frexp spacing gcd lcm".split()  # noqa: SIM905
)
_KEEPING_HALVES = {"erf": "erf", "expit": "sigmoid"}  # SciPy's, which would widen 16-bit floats


@numpy_name("ufunc")
def call_ufunc(ufunc: np.ufunc, method: str, inputs: Any, kwargs: dict[str, Any]) -> Any:
    """Serves NumPy's `__array_ufunc__` protocol."""
    name = ufunc.__name__
    is_numpys = getattr(np, name, None) is ufunc
    title = f"np.{name}" if is_numpys else name
    outs = kwargs.pop("out", ())
    if method == "at":
        return numpy_function("ufunc.at")(ufunc, *inputs)
    if method == "outer":
        left, right = (as_array(each, name) for each in inputs)
        result = ufunc(left.reshape(left.shape + (1,) * right.ndim), right, **kwargs)
    elif method != "__call__":
        along_axis = find_numpy_function(f"{name}.{method}") if is_numpys else None
        if along_axis is None:
            raise refusal(f"{title}.{method} cannot be traced")
        given = [as_array(inputs[0], name), *inputs[1:]]
        result = call_traced(along_axis, f"{title}.{method}", given, {"axis": 0, **kwargs})
    elif is_numpys and name in COMPOSED:
        result = numpy_results(name, _composed(name, inputs, kwargs), inputs)
    elif not is_numpys and not _keeps_halves(ufunc, inputs):
        result = inheriting(_special(ufunc, inputs, kwargs), inputs, is_elementwise=True)
    else:
        function = name if is_numpys else _KEEPING_HALVES[name]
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


def _composed(name: str, inputs: Any, kwargs: dict[str, Any]) -> Any:
    dtype, casting = kwargs.pop("dtype", None), kwargs.pop("casting", "same_kind")
    if kwargs and not (name == "vecdot" and kwargs.keys() <= {"axis", "keepdims"}):
        raise refusal(f"np.{name} with {', '.join(kwargs)}= cannot be traced")
    if dtype is None:
        return numpy_function(name)(*inputs, **kwargs)
    converted = [cast(as_array(each, name), dtype, casting, name) for each in inputs]
    result = numpy_function(name)(*converted, **kwargs)
    return result.astype(dtype) if name == "matmul" else result


def _is_scipys(ufunc: np.ufunc) -> bool:
    return getattr(sys.modules.get("scipy.special"), ufunc.__name__, None) is ufunc


def _keeps_halves(ufunc: np.ufunc, inputs: Any) -> bool:
    is_listed = ufunc.__name__ in _KEEPING_HALVES and _is_scipys(ufunc)
    return is_listed and is_float(as_array(inputs[0], ufunc.__name__).dtype)


def _special(ufunc: np.ufunc, inputs: Any, kwargs: dict[str, Any]) -> Tensor:
    """A ufunc that is not NumPy's. SciPy's own loops decide the types."""
    title = f"scipy.special.{ufunc.__name__}" if _is_scipys(ufunc) else ufunc.__name__
    function = find_numpy_function(title) if _is_scipys(ufunc) else None
    if function is None:
        raise refusal(f"{title} cannot be traced")
    if kwargs:
        raise refusal(f"{title} with {', '.join(kwargs)}= cannot be traced")
    operands = [numpy_operand(value, title) for value in inputs]
    kinds = [type_of(each) for each in operands]
    known = [np.dtype(k) if k is bool else k for k in kinds]
    known = [FLOAT16 if isinstance(k, np.dtype) and is_bfloat(k) else k for k in known]
    dtype = ufunc.resolve_dtypes((*known, *[None] * ufunc.nout))[-1]
    if dtype.kind != "f":
        raise refusal(f"{title} cannot be traced for {dtype}")
    arrays = [Tensor(typed(each, dtype)) for each in operands]
    return Tensor.wrap(function(*arrays).node)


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
    state = current_graph().state
    if (
        type(out) is not np.ndarray
        or out.base is not None
        or state.is_repeated
        or state.made_arrays
    ):
        return False
    return caller.f_code.co_code[caller.f_lasti] == dis.opmap["BINARY_OP"]


def expect_release(array: Array, frame: FrameType) -> None:
    """`array += traced` leaves the array as it was, which is right only if nothing else has it."""
    held, line, key = current_graph().state.unchanged, frame.f_lineno, object()

    def released(_: object) -> None:
        if sys._getframe().f_back is frame and frame.f_lineno == line:
            held.pop(key, None)

    held[key] = weakref.ref(array, released), users_line()
