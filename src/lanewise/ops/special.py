"""The ufuncs of `scipy.special`. Each gets operands of the float type that SciPy computes in."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from lanewise.ops.numpy_names import numpy_names
from lanewise.ops.tensor import elementwise

_erfcx, _ndtr = partial(elementwise, "erfcx"), partial(elementwise, "ndtr")


def _log_ndtr(x: Any) -> Any:
    tail = np.log(0.5 * _erfcx(np.abs(x) * math.sqrt(0.5))) - 0.5 * x * x
    return np.where(x < 0, tail, np.log1p(-_ndtr(-x)))


def _logit(p: Any) -> Any:
    """Near 1/2 the odds are near 1, and their rounding would be all of their logarithm."""
    return np.where(p < 0.25, np.log(p / (1 - p)), np.log1p((2 * p - 1) / (1 - p)))


def _times(logarithm: Any, x: Any, y: Any) -> Any:
    return np.where((x == 0) & (y == y), 0, x * logarithm(y))


def _entr(x: Any) -> Any:
    return np.where(x < 0, -math.inf, np.where(x == 0, 0, -x * np.log(x)))


def _rel_entr(x: Any, y: Any) -> Any:
    ratio, tiny = x / y, float(np.finfo(x.dtype).tiny)
    is_near_one, is_normal = (ratio > 0.5) & (ratio < 2), (ratio > tiny) & (ratio < math.inf)
    logarithm = np.where(is_normal, np.log(ratio), np.log(x) - np.log(y))
    inside = x * np.where(is_near_one, np.log1p((x - y) / y), logarithm)
    outside = np.where((x == 0) & (y >= 0), np.zeros_like(x), math.inf)
    return np.where((x > 0) & (y > 0) | (x != x) | (y != y), inside, outside)


def _exprel(x: Any) -> Any:
    return np.where(x == 0, 1, np.where(x == math.inf, x, np.expm1(x) / x))


SPECIAL: dict[str, Any] = {
    **{name: partial(elementwise, name) for name in ("erf", "erfc", "gammaln")},
    **{name: getattr(np, name) for name in ("cbrt", "exp2", "expm1", "log1p")},
    "erfcx": _erfcx,
    "ndtr": _ndtr,
    "log_ndtr": _log_ndtr,
    "expit": partial(elementwise, "sigmoid"),
    "log_expit": lambda x: -elementwise("softplus", -x, 1),
    "logit": _logit,
    "xlogy": partial(_times, np.log),
    "xlog1py": partial(_times, np.log1p),
    "entr": _entr,
    "rel_entr": _rel_entr,
    "exprel": _exprel,
}
numpy_names({f"scipy.special.{name}": function for name, function in SPECIAL.items()})
