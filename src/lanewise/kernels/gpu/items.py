"""Kernels in which each thread computes one element of an array, or one vector, on its own."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import ClassVar

from lanewise.base.frozen import NamedTuple, dataclass
from lanewise.base.integers import ceil_div
from lanewise.ir import ops
from lanewise.ir.expr import Expr
from lanewise.ir.gpu.builder import GpuBuilder
from lanewise.ir.types import Kind, Type
from lanewise.kernels.gpu.vectors import counter_type, dividing, vector_lanes
from lanewise.kernels.operands import unravel, view_arguments
from lanewise.kernels.problem import Plan, Settings
from lanewise.runtime.memory.views import Shape, View, axis_order
from lanewise.runtime.steps import KernelSpec, Step

THREADS = 128
_MOST_LANES = 8  # more take too many registers once they are widened


@dataclass(frozen=True)
class ItemGrid:
    """Threads count through the axes in `order`, the last fastest. Vectors run along the array's
    last axis."""

    order: tuple[int, ...]
    lanes: int
    counter: Type  # unsigned

    @property
    def rank(self) -> int:
        return len(self.order)

    @contextmanager
    def place(self, b: GpuBuilder) -> Iterator[list[Expr]]:
        """The indices of this thread's first element. A thread past the end does nothing."""
        item = ops.cast(b.group(), self.counter) * THREADS + ops.cast(b.thread(), self.counter)
        item = b.let(item)
        with b.when(item < b.integer("items", self.counter)):
            sizes = [b.integer(f"items{axis}", self.counter) for axis in self.order[1:]]
            indices = dict(zip(self.order, unravel(b, item, sizes), strict=True))
            indices[self.rank - 1] *= self.lanes
            yield [indices[axis] for axis in range(self.rank)]


@dataclass(frozen=True)
class ItemSpec:
    threads: ClassVar[int] = THREADS

    grid: ItemGrid


class Items(NamedTuple):
    grid: ItemGrid
    shape: Shape  # with the last axis in vectors

    @staticmethod
    def of(shape: Shape, lanes: int = 1, order: Sequence[int] = (), reach: int = 0) -> Items:
        """`reach` is the greatest number that the kernel computes in the counter's type."""
        counter = counter_type(math.prod(shape), reach).with_kind(Kind.UINT)
        grid = ItemGrid(tuple(order or range(len(shape))), lanes, counter)
        return Items(grid, (*shape[:-1], shape[-1] // lanes))

    def step(self, spec: KernelSpec, arguments: Mapping[str, int | View]) -> Step:
        count = math.prod(self.shape)
        sizes = {f"items{axis}": size for axis, size in enumerate(self.shape)}
        return Step(spec, {**arguments, **sizes, "items": count}, ceil_div(count, THREADS), THREADS)

    def plan(self, spec: KernelSpec, arguments: Mapping[str, int | View], note: str) -> Plan:
        step = self.step(spec, arguments)
        return Plan([step], [f"{note}, {self.grid.lanes} lanes; {step.tasks} work-groups"])


def order_and_lanes(
    leader: View, views: Sequence[View], settings: Settings
) -> tuple[Sequence[int], int]:
    """For threads that follow the leader's memory. They have vectors if its last axis is inmost."""
    order = axis_order(leader.shape, leader.strides)
    if order[-1] != leader.ndim - 1 or leader.strides[-1] != leader.dtype.itemsize:
        return order, 1
    return order, dividing(vector_lanes(views, settings, _MOST_LANES), leader.shape[-1])


def named_arguments(views: Mapping[str, View]) -> dict[str, int | View]:
    return {key: n for each in views.items() for key, n in view_arguments(*each).items()}
