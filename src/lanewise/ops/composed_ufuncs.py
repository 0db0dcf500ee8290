"""NumPy's ufuncs that have several results or a loop, and so are no element-wise function."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lanewise.base.errors import DTypeError
from lanewise.graph.dtypes import FLOAT16, FLOAT32, INT32, computed_in, is_half
from lanewise.graph.nodes import users_line
from lanewise.ops.control import while_loop
from lanewise.ops.numpy_names import numpy_name


def _as_stored(x: Any) -> Any:
    """In the float type that NumPy would pick, and rounded to it."""
    x = np.copysign(x, x)
    return x.astype(FLOAT32).astype(x.dtype) if is_half(x.dtype) else x


@numpy_name("divmod")
def _divmod(a: Any, b: Any) -> Any:
    return np.floor_divide(a, b), np.remainder(a, b)


@numpy_name("modf")
def _modf(x: Any) -> Any:
    x = _as_stored(x)
    whole = np.trunc(x)
    return np.copysign(np.where(np.isinf(x), 0, x - whole), x), whole


@numpy_name("frexp")
def _frexp(given: Any) -> Any:
    given = _as_stored(given)
    x = given.astype(computed_in(given.dtype))
    info, integer = np.finfo(x.dtype), f"i{x.itemsize}"
    width, half = info.nmant, 1 - info.minexp - 1  # `half` is the exponent field of 1/2
    is_denormal, is_ordinary = np.abs(x) < float(info.tiny), np.isfinite(x) & (x != 0)
    bits = np.where(is_denormal, x * 2.0**width, x).view(integer)
    field = (1 << info.nexp) - 1
    exponent = ((bits >> width) & field).astype(INT32) - half
    exponent = np.where(is_denormal, exponent - width, exponent)
    exponent = np.where(is_ordinary, exponent, 0)
    return np.ldexp(x, -exponent).astype(given.dtype), exponent  # bits would have no gradient


@numpy_name("spacing")
def _spacing(x: Any) -> Any:
    x = _as_stored(x)
    upwards = np.full_like(x, math.inf)
    # NumPy steps away from zero, but in f16 always upwards.
    goal = upwards if x.dtype == FLOAT16 else np.where(x < 0, -upwards, upwards)
    return np.where(np.isinf(x), math.nan, np.nextafter(x, goal) - x)


def _magnitudes(a: Any, b: Any, function: str) -> tuple[Any, Any, Any]:
    """Both without signs, as unsigned integers of one shape, and their common type."""
    like = np.add(a, b)
    if like.dtype.kind not in "iu":
        raise DTypeError(f"np.{function} got {like.dtype}; expected integers{users_line()}")
    a, b = (np.abs(np.zeros_like(like) + x).view(f"u{like.itemsize}") for x in (a, b))
    return a, b, like.dtype


def _euclid(a: Any, b: Any) -> Any:
    def step(pair: Any) -> Any:
        a, b = pair
        return np.where(b == 0, a, b), a % b  # a remainder by 0 is 0

    return while_loop(lambda pair: np.any(pair[1]), step, (a, b))[0] if a.size else a


@numpy_name("gcd")
def _gcd(a: Any, b: Any) -> Any:
    a, b, dtype = _magnitudes(a, b, "gcd")
    return _euclid(a, b).astype(dtype)


@numpy_name("lcm")
def _lcm(a: Any, b: Any) -> Any:
    a, b, dtype = _magnitudes(a, b, "lcm")
    return (a // _euclid(a, b) * b).astype(dtype)
