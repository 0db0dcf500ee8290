"""NumPy's element-wise functions that are not ufuncs."""

from __future__ import annotations

import math
from functools import reduce
from typing import Any

import numpy as np

from lanewise.graph.dtypes import checked_dtype, is_float
from lanewise.ops.arguments import as_array, wrong_value
from lanewise.ops.expressions import apply_function, clipped, type_of
from lanewise.ops.numpy_names import numpy_name, numpy_names
from lanewise.ops.operators import numpy_operand
from lanewise.ops.promotion import common_type
from lanewise.ops.tensor import Tensor, as_tensor, elementwise


def _function(name: str, *values: Any) -> Tensor:
    return Tensor(apply_function(name, [numpy_operand(value, name) for value in values]))


@numpy_name("clip")
def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    bounds = a_min if min is None else min, a_max if max is None else max
    low, high = (None if bound is None else numpy_operand(bound, "clip") for bound in bounds)
    return Tensor(clipped(numpy_operand(a, "clip"), low, high))


@numpy_name("round", "around")
def _round(a: Tensor, decimals: int = 0) -> Tensor:
    if decimals == 0 or (decimals > 0 and not is_float(a.dtype)):
        return elementwise("round", a)
    scale = float(10 ** abs(decimals))
    rounded = np.rint(a * scale) / scale if decimals > 0 else np.rint(a / scale) * scale
    return as_tensor(rounded, "a").astype(a.dtype)


@numpy_name("nan_to_num")
def _nan_to_num(
    x: Tensor, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    if not is_float(x.dtype):
        return x.copy()
    largest = float(np.finfo(x.dtype).max) if x.dtype.kind == "f" else (2 - 2**-7) * 2.0**127
    result = _function("where", x == math.inf, largest if posinf is None else posinf, x)
    result = _function("where", x == -math.inf, -largest if neginf is None else neginf, result)
    result = _function("where", np.isnan(x), nan, result).astype(x.dtype)
    return result if copy else x.receive(result)


@numpy_name("select")
def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = _function("where", condition, choice, default)
    return default


@numpy_name("piecewise")
def _piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kwargs: Any) -> Any:
    x = as_array(x, "piecewise")
    conditions = as_array(condlist, "piecewise").astype(bool)
    is_one = conditions.ndim == 0 or (conditions.ndim == 1 and x.ndim > 0)
    masks = [conditions] if is_one else list(conditions)
    if len(funclist) == len(masks) + 1:
        masks.append(~reduce(np.logical_or, masks))
    if len(funclist) != len(masks):
        raise wrong_value("piecewise", f"{len(masks)} entries or one more", funclist=funclist)
    y = np.zeros_like(np.atleast_1d(x))
    for mask, piece in zip(map(np.atleast_1d, masks), funclist, strict=True):
        y[mask] = piece(np.atleast_1d(x)[mask], *args, **kwargs) if callable(piece) else piece
    return y if x.ndim else y[0]


@numpy_name("result_type")
def _result_type(*values: Any) -> Any:
    typed_values = [v for v in values if hasattr(v, "dtype") and not isinstance(v, type)]
    return common_type(
        *(
            type_of(numpy_operand(value, "result_type"))
            if isinstance(value, int | float | complex) or any(value is v for v in typed_values)
            else checked_dtype(value, "dtype")
            for value in values
        )
    )


@numpy_name("isclose")
def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    a, b = (x if isinstance(x, int | float) else as_array(x, "isclose") for x in (a, b))
    a, b = (x if is_float(_result_type(x)) else x * 1.0 for x in (a, b))
    close = (np.abs(a - b) <= atol + rtol * np.abs(b)) & np.isfinite(b) | (a == b)
    return close | np.isnan(a) & np.isnan(b) if equal_nan else close


@numpy_name("array_equal")
def _array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    a, b = as_array(a1, "array_equal"), as_array(a2, "array_equal")
    return a.shape == b.shape and np.all((a == b) | (a != a) & (b != b) if equal_nan else a == b)


@numpy_name("array_equiv")
def _array_equiv(a1: Any, a2: Any) -> Any:
    a, b = as_array(a1, "array_equiv"), as_array(a2, "array_equiv")
    pairs = zip(a.shape[::-1], b.shape[::-1], strict=False)
    return all(m == n or 1 in (m, n) for m, n in pairs) and np.all(a == b)


@numpy_name("sinc")
def _sinc(x: Any) -> Any:
    angle = math.pi * x
    return np.where(angle == 0, 1, np.sin(angle) / angle)


@numpy_name("can_cast")
def _can_cast(from_: Any, to: Any, casting: Any = "safe") -> bool:
    return np.can_cast(from_.dtype, to, casting)


numpy_names(
    {
        "where": lambda mask, *ends: _function("where", mask, *ends) if ends else np.nonzero(mask),
        "allclose": lambda *args, **kwargs: np.all(np.isclose(*args, **kwargs)),
        "fix": lambda x: np.trunc(x),
        "common_type": lambda *arrays: np.common_type(*(np.empty(0, x.dtype) for x in arrays)),
        "isposinf": lambda x: x == math.inf,
        "isneginf": lambda x: x == -math.inf,
        "astype": lambda x, dtype, *, copy=True, device=None: x.astype(dtype, copy=copy),
    }
)
