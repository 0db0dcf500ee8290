"""Each task takes one group's boxes in order, and compares each with vectors of those kept."""

from __future__ import annotations

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, const, index
from lanewise.ir.statements import TASK, Kernel
from lanewise.ir.types import F32, I64, U8
from lanewise.targets.target import Target

PLANES = 5  # of the kept boxes: four coordinates, and the area


def with_area(b: Builder, box: list[Expr]) -> list[Expr]:
    return [*box, b.let((box[2] - box[0]) * (box[3] - box[1]))]


def overlaps(b: Builder, kept: list[Expr], box: list[Expr], most: Expr) -> Expr:
    """Whether their intersection over union is above `most`."""
    height, width = (
        ops.minimum(kept[i + 2], box[i + 2]) - ops.maximum(kept[i], box[i]) for i in range(2)
    )
    shared = b.let(height * width)
    return (height > 0) & (width > 0) & (shared / (kept[4] + box[4] - shared) > most)


@dataclass(frozen=True)
class SuppressSpec:
    def build(self, target: Target) -> Kernel:
        b, lanes = Builder("suppress"), target.lanes(32)
        bounds = b.pointer("starts") + TASK * 8
        start, stop = b.load(I64, bounds), b.load(I64, bounds + 8)
        most, overlap = b.load(I64, b.pointer("most")), b.load(F32, b.pointer("overlap"))
        planes = [b.pointer("kept") + (b.integer("plane") * i + start) * 4 for i in range(PLANES)]

        def is_covered(box: list[Expr], count: Expr) -> Expr:
            with b.loop_while([count > 0, index(0), index(0)]) as loop:
                at = loop.carried[1]
                valid = b.let(ops.minimum(count - at, lanes))
                kept = [b.load(F32.with_lanes(lanes), each + at * 4, valid) for each in planes]
                bits = ops.mask_bits(overlaps(b, kept, box, overlap))
                found = b.let(bits & ((index(1) << valid) - 1))
                loop.next = [ops.eq(found, 0) & (at + lanes < count), at + lanes, found]
            return ops.ne(loop.results[2], 0)

        with b.loop(stop, start=start, carry=[index(0)]) as outer:
            (count,), row = outer.carried, b.pointer("boxes") + outer.counter * 16

            def consider() -> list[Expr]:
                box = with_area(b, [b.load(F32, row + 4 * i) for i in range(4)])
                is_kept = ops.select(is_covered(box, count), index(0), index(1))
                for plane, value in zip(planes, box, strict=True):
                    b.store(plane + count * 4, value)
                return [is_kept]

            (is_kept,) = b.branch(count < most, consider, lambda: [const(I64, 0)])
            b.store(b.pointer("result") + outer.counter, ops.cast(is_kept, U8))
            outer.next = [count + is_kept]
        return b.finish()
