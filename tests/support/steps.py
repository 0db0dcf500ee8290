"""Small kernels and steps for testing the runtime without the layers above it."""

from dataclasses import dataclass

import numpy as np

from lanewise.ir import statements as st
from lanewise.ir.builder import Builder
from lanewise.ir.expr import index
from lanewise.ir.ops import cast, eq
from lanewise.ir.types import F32, I64
from lanewise.runtime.memory.layouts import Layout
from lanewise.runtime.memory.views import Argument, View
from lanewise.runtime.native.executable import Executable
from lanewise.runtime.steps import Step
from lanewise.targets.host import host_target


@dataclass(frozen=True)
class Scale:
    """`y[task] = x[task] * factor`, in f32."""

    factor: float = 2.0

    def build(self, target):
        b = Builder("scale")
        x, y = b.pointer("x"), b.pointer("y")
        b.store(y + st.TASK * 4, b.load(F32, x + st.TASK * 4) * self.factor)
        return b.finish()


@dataclass(frozen=True)
class Tally:
    """Adds 1 to `y[task]` after `rounds` of work in scratch, or more if its scratch was disturbed.

    It notes its scratch's address in `x[task]`, and fails if `task` is `failing`.
    """

    def build(self, target):
        b = Builder("tally")
        x, y = b.pointer("x") + st.TASK * 8, b.pointer("y") + st.TASK * 8
        with b.when(eq(st.TASK, b.integer("failing"))):
            b.add(st.Fail("the task was told to fail"))
        b.store(st.SCRATCH, st.TASK)
        with b.loop(b.integer("rounds"), carry=[index(1)]) as loop:
            loop.next = [loop.carried[0] * loop.carried[0] + loop.counter]
        b.store(st.SCRATCH + b.integer("eight"), loop.results[0])
        b.store(x, cast(st.SCRATCH, I64))
        b.store(y, b.load(I64, y) + 1 + abs(b.load(I64, st.SCRATCH) - st.TASK))
        return b.finish()


def argument(position, array):
    return View(Argument(position), 0, array.shape, array.strides, array.dtype)


def scale_executable(x, threads=1, factor=2.0, **options):
    """From an array like `x` to another."""
    step = Step(Scale(factor), {"x": argument(0, x), "y": argument(1, x)}, x.size, threads)
    return Executable([step], host_target(), [Layout.of(x)], [Layout.of(x)], **options)


def tally_executable(tasks, threads, rounds=0, failing=-1, steps=1):
    """Its outputs are two int64 arrays of `tasks` elements: scratch addresses, and counts."""
    like = np.empty(tasks, np.int64)
    views = {"x": argument(0, like), "y": argument(1, like)}
    numbers = {"rounds": rounds, "failing": failing, "eight": 8}
    step = Step(Tally(), views | numbers, tasks, threads, scratch_bytes=16)
    return Executable([step] * steps, host_target(), [], [Layout.of(like)] * 2)


def tally(executable, tasks):
    return executable.call(np.zeros(tasks, np.int64), np.zeros(tasks, np.int64))
