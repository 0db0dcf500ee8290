"""The protocol that every operation of the graph follows."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from lanewise.base.frozen import NamedTuple, dataclass
from lanewise.runtime.memory.views import Shape, View


class ArrayType(NamedTuple):
    shape: Shape
    dtype: np.dtype[Any]


@dataclass(frozen=True)
class Operation(ABC):
    """What a node computes: a name, the parameters as fields, and a shape rule.

    The rest is optional and lies in higher layers. `kernels/table.py` lists its implementations by
    name, and `ops/rules.py` holds its decomposition and its gradient. To run, it needs an
    implementation or a decomposition.
    """

    name: ClassVar[str]
    may_fold: ClassVar[bool] = True  # whether it is computed only once if its inputs are constant
    # Whether result `i` may take the memory of input `i`, if nothing reads that input afterwards.
    overwrites: ClassVar[bool] = False
    packs_constants: ClassVar[bool] = False  # whether its planners derive data from constant inputs
    why_stored: ClassVar[str] = "reads its operands from memory"  # for `explain`, after its name

    @abstractmethod
    def result_types(self, *inputs: ArrayType) -> Sequence[ArrayType]:
        """The shape rule: the shape and element type of each result."""

    @property
    def is_linear(self) -> bool:
        """Whether it only moves or adds up the elements of its inputs, apart from masks and
        indices. It then takes complex numbers too, one part after the other."""
        return False

    @property
    def flops(self) -> int:
        """The arithmetic that the definition asks for, where that is what takes the time."""
        return 0


@dataclass(frozen=True)
class Fusible(Operation):
    """An operation with one result, whose kernels can apply element-wise work before storing it.

    Planners read the result's shape and type, so they are fields, set when the node is recorded.
    """

    shape: Shape
    dtype: np.dtype[Any]  # of the raw result, which the fused formula receives

    def result_types(self, *inputs: ArrayType) -> Sequence[ArrayType]:
        return (ArrayType(self.shape, self.dtype),)

    def axis_order(self, first_input: View) -> Sequence[int] | None:
        """How it would like its result laid out: the axes, outermost first. None is C order."""
        return None
