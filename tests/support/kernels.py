"""Runs IR expressions along arrays, in compiled code."""

from dataclasses import dataclass

import numpy as np

from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import var
from lanewise.ir.printer import format_kernel
from lanewise.ir.types import BOOL, U8, stored_type
from lanewise.runtime.memory.views import Argument, View
from lanewise.runtime.native.executable import run_steps
from lanewise.runtime.steps import Step
from lanewise.targets.table import target_named


@dataclass(unsafe_hash=True)
class Built:
    """A kernel at hand as a spec, which the caches know by its text."""

    text: str

    def __init__(self, kernel):
        self.kernel, self.text = kernel, format_kernel(kernel)

    def build(self, target):
        return self.kernel


def run_compiled(kernel, arguments, target, tasks=1, scratch_bytes=0):
    """The compiled twin of `ir.interpreter.run_kernel`."""
    target = target_named(target) if isinstance(target, str) else target
    arrays, bound = [], {}
    for name, value in arguments.items():
        if isinstance(value, np.ndarray):
            arrays.append(value)
            value = View(Argument(len(arrays) - 1), 0, value.shape, value.strides, value.dtype)
        bound[name] = value
    run_steps([Step(Built(kernel), bound, tasks, scratch_bytes=scratch_bytes)], target, arrays)


def vector_kernel(build, types):
    """A kernel that applies `build` to `rounds` vectors from each of `in0`, `in1`..."""
    b = Builder("vectors")
    with b.range(b.integer("rounds")) as i:
        inputs = [b.load(t, b.pointer(f"in{n}") + i * t.bytes) for n, t in enumerate(types)]
        for n, result in enumerate(build(*inputs)):
            stored = ops.cast(result, U8) if result.type.element is BOOL else result
            b.store(b.pointer(f"out{n}") + i * stored.type.bytes, stored)
    return b.finish()


def run_vectors(build, arrays, target, lanes=None):
    """Apply `build(*vectors) -> list[Expr]` along 1-D arrays of one length.

    `target` is a Target or a name. By default the first array's vectors fill a register.
    `lanes` may also be a list, with an entry for each array; the lengths are then in proportion.
    """
    target = target_named(target) if isinstance(target, str) else target
    lanes = lanes or target.lanes(arrays[0].itemsize * 8)
    counts = [lanes] * len(arrays) if isinstance(lanes, int) else lanes
    types = [stored_type(a.dtype).with_lanes(n) for a, n in zip(arrays, counts, strict=True)]
    rounds = -(-len(arrays[0]) // counts[0])
    results = build(*(var(f"in{n}", type) for n, type in enumerate(types)))
    outputs = [np.empty(rounds * result.type.lanes, result.type.dtype) for result in results]
    run_compiled(
        vector_kernel(build, types),
        {
            "rounds": rounds,
            **{f"in{n}": np.resize(a, rounds * counts[n]) for n, a in enumerate(arrays)},
            **{f"out{n}": output for n, output in enumerate(outputs)},
        },
        target,
    )
    return [output[: len(arrays[0]) * len(output) // (rounds * counts[0])] for output in outputs]
