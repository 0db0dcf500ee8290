"""Stand-ins for the functions in C that would pin a run-time size by taking its value."""

from __future__ import annotations

import math
from collections.abc import Callable
from types import ModuleType
from typing import Any

from lanewise.base.sizes import is_size
from lanewise.graph.numbers import TracedFloat, computed_number
from lanewise.ops.tensor import Tensor


def _len(value: Any, /) -> int:
    return value.shape[0] if type(value) is Tensor and value.shape else len(value)


def _is_of_sizes(value: Any) -> bool:
    return is_size(value) or (type(value) is TracedFloat and value.is_of_sizes)


def _recording(function: Callable[..., float]) -> Callable[..., Any]:
    def stand_in(*operands: Any) -> Any:
        others = [each for each in operands if not _is_of_sizes(each)]
        if len(others) < len(operands) and all(type(each) in (int, float) for each in others):
            return computed_number(function, operands)
        return function(*operands)

    return stand_in


_RECORDED = {
    name: _recording(getattr(math, name)) for name in ("sqrt", "pow", "exp", "log", "log2", "log10")
}
_MATH = ModuleType("math")
vars(_MATH).update(vars(math) | _RECORDED)
_STAND_INS = {id(len): _len, id(math): _MATH}
_STAND_INS |= {id(getattr(math, name)): stand_in for name, stand_in in _RECORDED.items()}
_ORIGINALS = {id(stand_in): getattr(math, name) for name, stand_in in _RECORDED.items()}


def original_of(value: Any) -> Any:
    return _ORIGINALS.get(id(value), value)


def taking_sizes(value: Any) -> Any:
    """What a traced function gets for a value that it reaches. Most stay as they are."""
    return _STAND_INS.get(id(value), value)
