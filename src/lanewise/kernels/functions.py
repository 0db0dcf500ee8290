"""The table of element-wise functions. Each enters it by `@function`, where its IR is written."""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum, auto
from typing import TypeVar

from lanewise.base.discovery import look_up, modules
from lanewise.base.errors import UnsupportedError
from lanewise.base.frozen import NamedTuple
from lanewise.ir.expr import Expr

Build = TypeVar("Build", bound=Callable[..., Expr])

_PACKAGES = "kernels.elements", "kernels.math"
_MOST_USED = (
    "kernels.elements.arithmetic",
    "kernels.elements.logic",
    "kernels.math.piecewise",
    "kernels.math.gaussian",
    "kernels.math.activations",
    "kernels.math.hyperbolic",
    "kernels.elements.powers",
)


class Typing(Enum):
    """How the operands' types decide the type that a function computes in."""

    NUMPY = auto()  # as the ufunc of the same name
    COMMON = auto()  # the promoted type of the operands
    FLOAT = auto()  # the same, but integers become floats as they do for np.tanh
    INTEGER = auto()  # the promoted type, which must be an integer
    OWN = auto()  # a rule of its own, in ops/promotion.py


class ElementwiseFunction(NamedTuple):
    build: Callable[..., Expr]  # from the operands and the target to the result, all in IR
    arity: int
    typing: Typing
    cost: int  # roughly the vector instructions that it takes in f32


_functions: dict[str, ElementwiseFunction] = {}


def function(
    *, cost: int, typing: Typing = Typing.NUMPY, name: str = ""
) -> Callable[[Build], Build]:
    """Enters `build(*operands, target)`, under its own name unless `name` gives another."""

    def enter(build: Build) -> Build:
        arity = build.__code__.co_argcount - 1
        _functions[name or build.__name__] = ElementwiseFunction(build, arity, typing, cost)
        return build

    return enter


def is_function(name: str) -> bool:
    return look_up(_functions, name, _MOST_USED, _PACKAGES) is not None


def function_named(name: str) -> ElementwiseFunction:
    if name not in _functions and not is_function(name):
        raise UnsupportedError(f"there is no element-wise function {name!r}")
    return _functions[name]


def all_functions() -> dict[str, ElementwiseFunction]:
    list(modules((), _PACKAGES))
    return dict(_functions)
