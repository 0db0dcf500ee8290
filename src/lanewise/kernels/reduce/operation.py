"""The reduction of an element-wise function of some arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from lanewise.base.frozen import dataclass
from lanewise.graph.formula import Formula
from lanewise.kernels.map.layout import memory_order
from lanewise.kernels.problem import Implementation, Operation
from lanewise.runtime.memory.views import Shape, View


@dataclass(frozen=True)
class Reduce(Operation):
    """`kind` over `axes` of `pre(*inputs)`. The inputs broadcast to `full_shape`.

    `shape` is `full_shape` with the reduced axes either dropped or of size 1. A sum converts
    `pre`'s one output to `dtype` (f32 for 16-bit floats) and adds in that. `min` and `max` have
    the type of that output.
    """

    name: ClassVar[str] = "reduce"

    kind: str  # sum, min or max
    full_shape: Shape
    axes: tuple[int, ...]  # ascending, and not negative
    pre: Formula

    def implementations(self) -> Sequence[Implementation[Any]]:
        from lanewise.kernels.reduce.plan import plan_reduce

        return [Implementation("reduce", plan_reduce)]

    def axis_order(self, first_input: View) -> Sequence[int] | None:
        view = first_input.broadcast_to(self.full_shape)
        if len(self.shape) < view.ndim:
            view = view.transposed([axis for axis in range(view.ndim) if axis not in self.axes])
        return memory_order(view)
