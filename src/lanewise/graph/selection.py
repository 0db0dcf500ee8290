"""The operations that select, order and search elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from lanewise.base.frozen import dataclass
from lanewise.graph.dtypes import INT64
from lanewise.graph.operation import ArrayType, Operation
from lanewise.graph.records import Update


@dataclass(frozen=True)
class Compact(Operation):
    """Its inputs are a vector of bools and x. The rows of x that it selects lead the result, as
    far as they fit, and any further rows are unspecified. Without x, their positions do."""

    name: ClassVar[str] = "compact"
    is_linear: ClassVar[bool] = True

    rows: int

    def result_types(self, *inputs: ArrayType) -> Sequence[ArrayType]:
        shape, dtype = inputs[1] if len(inputs) > 1 else ((), INT64)
        return [ArrayType((self.rows, *shape[1:]), dtype)]


@dataclass(frozen=True)
class Expand(Update):
    """Its inputs are x, values and a vector of bools. The rows of x that it selects are replaced
    by the leading rows of the values. A planner gets the last two: its output holds x."""

    name: ClassVar[str] = "expand"
    is_linear: ClassVar[bool] = True
