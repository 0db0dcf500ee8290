"""Small arrays that hold run-time sizes, such as shapes, and the operators that keep them so.

Whatever is not listed here pins the sizes, or takes them as values for kernels.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lanewise.base.frozen import NamedTuple
from lanewise.base.sizes import is_size, least, most
from lanewise.graph.dtypes import FLOAT32, FLOAT64, INT32, INT64
from lanewise.graph.nodes import DType
from lanewise.onnx.element_types import dtype_of
from lanewise.runtime.memory.views import Array, Shape

_LARGEST = 64  # elements; kernels work on more
_EXACT = 1 << 24  # f32 holds the integers below this
# By operator, how many leading inputs have elements that it only moves. None is all of them.
MOVING: dict[str, int | None] = {
    **dict.fromkeys(["Gather", "Slice", "Squeeze", "Unsqueeze", "Reshape", "Flatten"], 1),
    **dict.fromkeys(["Transpose", "Identity", "Split", "Tile", "Expand"], 1),
    "Concat": None,
}


class Ratio(NamedTuple):
    """A float that was computed from a size: this quotient, rounded once."""

    numerator: Any
    denominator: int = 1

    @property
    def is_exact(self) -> bool:
        return self.denominator & (self.denominator - 1) == 0


class SizeArray:
    """Some of its `items` are Sizes or, if `dtype` is a float, Ratios."""

    __slots__ = ("dtype", "items")

    def __init__(self, items: Array, dtype: DType) -> None:
        self.items, self.dtype = items, dtype

    @property
    def shape(self) -> Shape:
        return tuple(self.items.shape)

    @property
    def ndim(self) -> int:
        return self.items.ndim

    @property
    def size(self) -> int:
        return self.items.size

    def tolist(self) -> list[Any]:
        return list(self.items.flat)

    def pinned(self) -> Array:
        values = [
            int(n.numerator) / n.denominator if type(n) is Ratio else int(n) if is_size(n) else n
            for n in self.items.flat
        ]
        return np.array(values, self.dtype).reshape(self.shape)


def size_array(values: Sequence[Any], shape: Shape, dtype: DType = INT64) -> Any:
    """A plain array unless one of the values depends on a size."""
    if not any(is_size(n) or type(n) is Ratio for n in values):
        return np.array(values, dtype).reshape(shape)
    return SizeArray(np.fromiter(values, object, len(values)).reshape(shape), dtype)


def pinned(value: Any) -> Any:
    return value.pinned() if type(value) is SizeArray else value


def whole_value(value: Any) -> Any:
    """The one element of an array as an int or a Size, or None if it is no such number."""
    (item,) = _objects(value).flat
    if type(item) is Ratio:
        return item.numerator if item.denominator == 1 else None
    return item if type(item) is not float else int(item) if item.is_integer() else None


def moved(function: Callable[..., Any], inputs: Sequence[Any], count: int | None) -> list[Any]:
    """The results of an operator that moves the elements of its first `count` inputs."""
    data, rest = inputs[:count], inputs[len(inputs[:count]) :]
    results = function([*map(_objects, data), *rest])
    return [
        size_array(list(each.flat), each.shape, data[0].dtype)
        if type(each) is np.ndarray
        else size_array([each], (), data[0].dtype)
        for each in results
    ]


def calculated(name: str, inputs: Sequence[Any], attributes: dict[str, Any]) -> Any:
    """The result of an operator on arrays, or None if it is not worked out here."""
    dtype = inputs[-1].dtype if name in ("Where", "CastLike") else inputs[0].dtype
    if name == "ReduceProd" and inputs[0].ndim == 1 and dtype.kind == "i":
        if attributes.get("noop_with_empty_axes"):
            return None
        return size_array(
            [math.prod(inputs[0].tolist())], (1,) * attributes.get("keepdims", 1), dtype
        )
    function = (_ON_FLOATS if dtype.kind == "f" else _ON_INTEGERS).get(name)
    if name in ("Cast", "CastLike"):
        dtype = dtype_of(attributes["to"]) if name == "Cast" else dtype
        function, inputs = functools.partial(_cast, dtype), inputs[:1]
    elif (name == "Mod" and attributes.get("fmod")) or any(
        x is None or x.size > _LARGEST for x in inputs
    ):
        function = None
    if function is None or dtype not in (INT64, INT32, FLOAT32, FLOAT64):
        return None
    spread = np.broadcast_arrays(*map(_objects, inputs)) if inputs[1:] else [_objects(inputs[0])]
    if name in _UFUNCS and dtype.kind == "f":
        function = functools.partial(_on_floats, function, _UFUNCS[name], dtype)
    values = list(map(function, *[each.flat for each in spread]))
    if any(each is None for each in values):
        return None
    if name in _COMPARISONS:
        return np.array(values, bool).reshape(spread[0].shape)
    if dtype.kind == "i" and not all(_fits(n, dtype) for n in values):
        return None
    return size_array(values, spread[0].shape, dtype)


def _objects(value: Any) -> Array:
    return value.items if type(value) is SizeArray else value.astype(object)


def _fits(n: int, dtype: DType) -> bool:
    limit = 1 << 8 * dtype.itemsize - 1
    return -limit <= n < limit


def _towards_zero(a: int, b: int) -> int | None:
    if b == 0:
        return None
    return abs(a) // abs(b) * (1 if (a >= 0) == (b > 0) else -1)


def _cast(dtype: DType, n: Any) -> Any:
    if type(n) is Ratio:
        if dtype.kind == "f":
            return n if n.is_exact else None
        return _towards_zero(n.numerator, n.denominator)
    if not is_size(n):
        return np.array(n).astype(dtype).item() if abs(n) < _EXACT else None
    return _ratio(n, 1) if dtype.kind == "f" else n


def _ratio(numerator: Any, denominator: int) -> Ratio | None:
    """Within these bounds, rounding a quotient never reaches the next integer."""
    is_small = 0 < denominator < _EXACT and -_EXACT < numerator < _EXACT
    return Ratio(numerator, denominator) if is_small and is_size(numerator) else None


def _on_floats(function: Callable[..., Any], ufunc: np.ufunc, dtype: DType, *items: Any) -> Any:
    if Ratio in map(type, items):
        return function(*items)
    return ufunc(*map(dtype.type, items)).item()


def _on_ratios(function: Callable[..., tuple[Any, Any]]) -> Callable[[Any, Any], Any]:
    def apply(a: Any, b: Any) -> Any:
        if not all(n.is_exact if type(n) is Ratio else math.isfinite(n) for n in (a, b)):
            return None
        (p, q), (r, s) = (n if type(n) is Ratio else n.as_integer_ratio() for n in (a, b))
        numerator, denominator = function(p, q, r, s)
        return None if is_size(denominator) else _ratio(numerator, denominator)

    return apply


def _rounded(sign: int) -> Callable[[Any], Any]:
    return lambda n: _ratio(sign * n.numerator // n.denominator * sign, 1)


_COMPARISONS = {
    "Equal": operator.eq,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
}
_ON_INTEGERS: dict[str, Callable[..., Any]] = {
    **_COMPARISONS,
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": _towards_zero,
    "Mod": lambda a, b: a % b if b else None,
    "Neg": operator.neg,
    "Abs": abs,
    "Min": lambda *values: functools.reduce(least, values),
    "Max": lambda *values: functools.reduce(most, values),
    "Where": lambda condition, a, b: a if condition else b,
}
_ON_FLOATS: dict[str, Callable[..., Any]] = {
    "Add": _on_ratios(lambda p, q, r, s: (p * s + r * q, q * s)),
    "Sub": _on_ratios(lambda p, q, r, s: (p * s - r * q, q * s)),
    "Mul": _on_ratios(lambda p, q, r, s: (p * r, q * s)),
    "Div": _on_ratios(lambda p, q, r, s: (p * s, q * r)),
    "Floor": _rounded(1),
    "Ceil": _rounded(-1),
}


_UFUNCS: dict[str, np.ufunc] = dict(
    zip(_ON_FLOATS, [np.add, np.subtract, np.multiply, np.divide, np.floor, np.ceil], strict=True)
)
