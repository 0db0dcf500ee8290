"""The operations that select, order and search elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from lanewise.base.frozen import dataclass
from lanewise.graph.dtypes import BOOL, INT64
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


@dataclass(frozen=True)
class Sort(Operation):
    """Its input, of 32 or 64 bits, in ascending order along the last axis, with NaNs last.

    With `index_bits`, there is a second input of int64 keys. Each element of the first is then its
    key with the position in place of that many low bits, and the order is that of the whole keys
    and then of the positions. Of the result, only the positions count.
    """

    name: ClassVar[str] = "sort"
    overwrites: ClassVar[bool] = True

    index_bits: int = 0

    def result_types(self, *inputs: ArrayType) -> Sequence[ArrayType]:
        return inputs[:1]


@dataclass(frozen=True)
class Partition(Sort):
    """Its second input lists int64 ranks for each line. Those elements are where a sort would put
    them, with none greater before them and none less after them."""

    name: ClassVar[str] = "partition"


@dataclass(frozen=True)
class Search(Operation):
    """Its inputs are a sorted vector and a vector of values, of one type with 32 or 64 bits. For
    each value, it counts the elements that are less."""

    name: ClassVar[str] = "search"

    counts_equal: bool

    def result_types(self, *inputs: ArrayType) -> Sequence[ArrayType]:
        return [ArrayType(inputs[1].shape, INT64)]


@dataclass(frozen=True)
class Interpolate(Operation):
    """As `np.interp`. Its inputs are f64 vectors: two or more rising knots, the values, the heights
    at the knots, and the results to the left and to the right of all knots."""

    name: ClassVar[str] = "interpolate"

    def result_types(self, *inputs: ArrayType) -> Sequence[ArrayType]:
        return inputs[1:2]


@dataclass(frozen=True)
class Suppress(Operation):
    """Whether each box is kept. Its inputs are f32 boxes [n, 4], as their lower and upper corners;
    the int64 start of each group of them, and then n; how many a group keeps at most; and the
    intersection over union with a kept box of its group, above which a box goes."""

    name: ClassVar[str] = "suppress"

    def result_types(self, *inputs: ArrayType) -> Sequence[ArrayType]:
        return [ArrayType(inputs[0].shape[:1], BOOL)]
