"""A kernel that reads some of its sizes from memory."""

from __future__ import annotations

from lanewise.base.frozen import dataclass
from lanewise.ir.expr import var
from lanewise.ir.statements import TASK, Block, If, Kernel, Load
from lanewise.ir.types import I64, PTR
from lanewise.runtime.steps import KernelSpec
from lanewise.targets.target import Target


@dataclass(frozen=True)
class LoadingSizes:
    """`inner`, with a pointer `NAME_at` to an int64 in place of each parameter in `names`.

    Its boxes divide the greatest size of one axis, and a task past the present size does nothing.
    """

    inner: KernelSpec
    names: tuple[str, ...]
    divided_axis: int

    def build(self, target: Target) -> Kernel:
        kernel = self.inner.build(target)
        pointers = {each: var(f"{each.attr}_at", PTR) for each in kernel.parameters}
        loads = [Load(size, at) for size, at in pointers.items() if size.attr in self.names]
        loaded = {load.result: load.pointer for load in loads}
        parameters = tuple([loaded.get(each, each) for each in kernel.parameters])
        box, size = (var(f"{stem}{self.divided_axis}", I64) for stem in ("box", "size"))
        work = If(TASK * box < size, kernel.body, Block(), ())
        return Kernel(kernel.name, parameters, Block((*loads, work)))
