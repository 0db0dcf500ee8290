"""The table of operators.

A spelling gets all arguments of the operator's schema, by position and with defaults filled in,
except for those in `PLACEMENT`. Its keyword-only parameters ask for more:

- `dtype`: the type of the first result, which PyTorch has already worked out;
- `used`: for each result, whether anything reads it. One that is not read may be None;
- `key`: the key of its random numbers;
- `examples`: its arguments as PyTorch traced them, with fake tensors, and `results` likewise.

Its results are converted to the types that PyTorch expects.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

from lanewise.base.frozen import dataclass

Function = TypeVar("Function", bound=Callable[..., Any])

# These say where a result lies, or what its example shows anyway.
PLACEMENT = frozenset({"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking"})


@dataclass(frozen=True)
class AtenSpelling:
    function: Callable[..., Any]
    unless: Callable[..., Any] | None = None  # gets the examples; if true, PyTorch runs the node
    gives: int | None = None  # so many first results; PyTorch runs a node whose others are read

    @cached_property
    def context(self) -> tuple[str, ...]:
        parameters = inspect.signature(self.function).parameters.values()
        return tuple(
            p.name for p in parameters if p.kind is p.KEYWORD_ONLY and p.default is p.empty
        )


SPELLINGS: dict[str, AtenSpelling] = {}  # by names such as "aten::add.Tensor" and "aten::relu"


def overloads(names: str) -> list[str]:
    """ "add.Tensor|Scalar relu" names three operators, and "sum.|dim_IntList" two."""
    found = []
    for each in names.split():
        name, _, kinds = (each if "::" in each else f"aten::{each}").partition(".")
        found += [f"{name}.{kind}" if kind else name for kind in kinds.split("|")]
    return found


def operator(
    names: str, *, unless: Callable[..., Any] | None = None, gives: int | None = None
) -> Callable[[Function], Function]:
    def enter(function: Function) -> Function:
        SPELLINGS.update(dict.fromkeys(overloads(names), AtenSpelling(function, unless, gives)))
        return function

    return enter
