"""Which input channel and which weight each lane multiplies, in a grouped or depthwise layer."""

from __future__ import annotations

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.expr import Expr, broadcast
from lanewise.ir.types import U32, Type
from lanewise.kernels.gemm import widen


@dataclass(frozen=True)
class Lanes:
    """A lane multiplies `factor` of its group's inputs at once, in each of several passes."""

    type: Type  # in which products are summed
    group_inputs: int
    group_outputs: int  # a multiple of the passes, and a divisor of the lanes
    left: Type  # the elements that are multiplied
    right: Type
    factor: int = 1

    @property
    def passes(self) -> int:
        return self.group_inputs // self.factor

    @property
    def weights(self) -> Type:
        """The vector of weights for one tap and pass."""
        return self.right.with_lanes(self.type.lanes * self.factor)

    @property
    def loaded(self) -> int:
        """The input channels that one vector reads."""
        return self.type.lanes // self.group_outputs * self.group_inputs

    def first_input(self, column: Expr, turn: Expr) -> Expr:
        """The first input channel of the vector that starts at output `column`, in pass `turn`."""
        return column // self.group_outputs * self.group_inputs

    def spread(self, inputs: Expr) -> Expr:
        """A vector in which each group's inputs are repeated to fill its outputs' lanes."""
        few, many, values = self.passes, self.group_outputs, widen(inputs, self.left)
        if few == many:
            return values
        picks = (i // many * few + i % few for i in range(self.type.lanes))
        if self.factor == 1:
            return ops.shuffle([values], picks)
        return ops.bitcast(ops.shuffle([ops.bitcast(values, U32)], picks), self.left)

    def rotated(self, sums: Expr) -> Expr:
        few = self.passes
        return ops.shuffle([sums], (i - i % few + (i + 1) % few for i in range(self.type.lanes)))


@dataclass(frozen=True)
class SharedLanes(Lanes):
    """Every output channel counts as a group of its own, and all have the same inputs."""

    @property
    def loaded(self) -> int:
        return 1

    def first_input(self, column: Expr, turn: Expr) -> Expr:
        return turn

    def spread(self, inputs: Expr) -> Expr:
        return broadcast(widen(inputs, self.left), self.type.lanes)

    def rotated(self, sums: Expr) -> Expr:
        return sums
