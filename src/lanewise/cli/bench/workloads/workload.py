"""What a driver makes of a case."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from lanewise.cli.bench.layouts import DType
from lanewise.cli.bench.reference.compare import Expected
from lanewise.cli.bench.reference.sampling import Array, Cost, Picks


class Prepared(Protocol):
    """The part of `lanewise.Primitive` that is used here."""

    @property
    def impl(self) -> str: ...

    def run(self) -> Any: ...

    def explain(self) -> str: ...


@dataclass
class CheckedCall:
    """One call of the library, and the way to check its output."""

    name: str
    shape: tuple[int, ...]
    prepare: Callable[[], Prepared]
    # Given the picks and the implementation's name, the results that count as right.
    expect: Callable[[Picks, str], list[Expected]]
    # In benchdnn's order of axes. None if the call allocates it, and `run` returns it.
    output: Array | None
    whole_axes: tuple[int, ...] = ()
    cost: Cost = math.prod
    zeros_are_normal: bool = False


@dataclass
class Workload:
    """`--impl` applies to the first step. Without `product_type`, memory sets the peak."""

    steps: list[CheckedCall]
    operations: int = 0
    product_type: DType | None = None
