"""A formula over strided arrays: neighbouring threads take neighbouring vectors."""

from __future__ import annotations

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.expr import broadcast
from lanewise.ir.gpu.builder import GpuBuilder, wide
from lanewise.ir.statements import Kernel
from lanewise.ir.types import Type
from lanewise.kernels.epilogue import Epilogue
from lanewise.kernels.formulas import apply_formula
from lanewise.kernels.operands import unravel
from lanewise.targets.target import Target


@dataclass(frozen=True)
class GpuMapSpec:
    """`count` vectors in all; `size1`... are the inner axes' sizes, the last one's in vectors."""

    epilogue: Epilogue  # with no raw result: the formula's inputs are its operands
    rank: int
    lanes: int
    unroll: int  # vectors for each thread, which are all loaded before the first is used
    threads: int
    counter: Type

    def build(self, target: Target) -> Kernel:
        b = GpuBuilder("map")
        origin = self.epilogue.declare(b, self.rank, target)
        count = b.integer("count", self.counter)
        sizes = [b.integer(f"size{axis}", self.counter) for axis in range(1, self.rank)]
        first = ops.cast(b.group(), self.counter) * (self.threads * self.unroll)
        first = b.let(first + ops.cast(b.thread(), self.counter))
        loaded = []
        for turn in range(self.unroll):
            position = first + turn * self.threads
            *outer, inner = map(wide, unravel(b, ops.minimum(position, count - 1), sizes))
            here = origin.at([*outer, inner * self.lanes])
            loaded.append((position, here, [operand.load(self.lanes) for operand in here.operands]))
        for position, here, values in loaded:
            with b.when(position < count):
                results = apply_formula(self.epilogue.formula, values, target)
                for output, result in zip(here.outputs, results, strict=True):
                    output.store(broadcast(result, self.lanes))
        return b.finish()
