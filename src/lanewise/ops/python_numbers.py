"""`float(x)`, `x.item()` and `math.sqrt(x)` under `fallback`, which give run-time floats.

Python lets `__float__` return nothing but a real float, so `dispatch/freshness/interception.py`
calls these in place of the first and the last.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from lanewise.graph.numbers import TracedFloat, computed_number, decided
from lanewise.ops.numpy_names import numpy_name
from lanewise.ops.tensor import Tensor
from lanewise.ops.values import evaluator_for, node_of

_OF_FLOATS = (
    "acos acosh asin asinh atan atan2 atanh cbrt copysign cos cosh degrees erf erfc exp exp2 "  # noqa: SIM905
    "expm1 fabs fmod gamma hypot isclose isfinite isinf isnan lgamma log log10 log1p log2 pow "
    "radians sin sinh sqrt tan tanh".split()
)
_RECORDERS: dict[int, Any] = {id(getattr(math, name)): computed_number for name in _OF_FLOATS}
_RECORDERS |= {id(float): computed_number, id(math.ceil): decided, id(math.floor): decided}


def reader_for(function: Any, otherwise: Any) -> Callable[..., Any] | None:
    """What serves for one of those functions. `otherwise` does for all other arguments."""
    record = _RECORDERS.get(id(function))
    return None if record is None else partial(_applied, record, function, otherwise)


def _applied(record: Any, function: Any, otherwise: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not kwargs and all(map(_is_real, args)):
        args = tuple([_read(x) if type(x) is Tensor else x for x in args])
        if any(type(x) is TracedFloat and x.is_of_data for x in args):
            return record(function, args)
    return otherwise(*args, **kwargs)


def _is_real(value: Any) -> bool:
    if type(value) is Tensor:
        return not value.shape and value.dtype.kind == "f"
    return isinstance(value, int | float | np.floating)


def _read(x: Tensor) -> Any:
    evaluator = evaluator_for([x])
    return float(x) if evaluator is None else evaluator.number(node_of(x))


@numpy_name("ndarray.item")
def _item(x: Tensor, *position: Any) -> Any:
    kind, evaluator = x.dtype.kind, evaluator_for([x])
    if evaluator is None or position or x.size != 1 or kind not in "biuf":
        return np.array(x).item(*position)
    return _read(x) if kind == "f" else (bool if kind == "b" else int)(x.reshape(()))
