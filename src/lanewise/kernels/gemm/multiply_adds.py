"""A kernel that does nothing but multiply-adds in registers, to measure a CPU's peak."""

from __future__ import annotations

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.statements import TASK, Kernel
from lanewise.ir.types import Type
from lanewise.targets.target import Target


@dataclass(frozen=True)
class MultiplyAddsSpec:
    """Each task takes its own row of `values` through `v = v * half + half`, `rounds` times."""

    element: Type

    def row_length(self, target: Target) -> int:
        """Enough independent vectors to hide the latency, and few enough for the registers."""
        return target.registers * 3 // 4 * target.lanes(self.element.bits)

    def build(self, target: Target) -> Kernel:
        b = Builder("multiply_adds")
        vector = self.element.with_lanes(target.lanes(self.element.bits))
        row_bytes = self.row_length(target) * self.element.bytes
        row = b.let(b.pointer("values") + TASK * row_bytes)
        places = [row + offset for offset in range(0, row_bytes, vector.bytes)]
        with b.loop(b.integer("rounds"), carry=[b.load(vector, at) for at in places]) as loop:
            loop.next = [ops.muladd(value, 0.5, 0.5) for value in loop.carried]
        for at, value in zip(places, loop.results, strict=True):
            b.store(at, value)
        return b.finish()
