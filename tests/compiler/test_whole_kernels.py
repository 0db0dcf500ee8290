"""Loops, branches and memory accesses: interpreted, compiled and emulated."""

from dataclasses import replace

import numpy as np
import pytest

from lanewise.base.errors import UnsupportedError
from lanewise.ir import ops
from lanewise.ir import statements as st
from lanewise.ir.builder import Builder
from lanewise.ir.expr import const
from lanewise.ir.interpreter import KernelFailed, MemoryFault, run_kernel
from lanewise.ir.types import F32, F64, I16, I32, I64, U8
from lanewise.targets.host import host_target, runs_here
from lanewise.targets.table import CPU_TARGETS, target_named
from support.arrays import guarded, random_array
from support.emulation import emulated_targets
from support.kernels import run_compiled, run_vectors
from support.targets import RUNNABLE

RUNNERS = ["interpreter", *RUNNABLE]


def run(runner, kernel, arguments, **settings):
    if runner == "interpreter":
        run_kernel(kernel, arguments, **settings)
    else:
        run_compiled(kernel, arguments, runner, **settings)


def copy_kernel(type, strided):
    b = Builder("copy")
    size, step = b.integer("size"), b.integer("step") if strided else type.element_bytes
    with b.range(size, step=type.lanes) as i:
        value = b.load(type, b.pointer("source") + i * step, size - i, step)
        b.store(b.pointer("copy") + i * step, value, size - i, step)
        b.store(b.pointer("last"), value)
    return b.finish()


@pytest.mark.parametrize("step", [1, -2])
@pytest.mark.parametrize("element", [U8, I16, F32, F64], ids=str)
@pytest.mark.parametrize("runner", RUNNERS)
def test_a_partial_access_touches_only_its_lanes(runner, element, step):
    type, rng = element.with_lanes(32 // element.bytes), np.random.default_rng(0)
    kernel = copy_kernel(type, strided=step != 1)
    for size in range(1, 2 * type.lanes + 2):
        span = (size - 1) * abs(step) + 1
        source = guarded(random_array(rng, span, type.dtype))[::step]
        backing, last = guarded(np.zeros(span, type.dtype)), np.ones(type.lanes, type.dtype)
        arrays = {"source": source, "copy": backing[::step], "last": last}
        run(runner, kernel, {**arrays, "size": size, "step": step * element.bytes})
        expected = np.zeros_like(backing)
        expected[::step] = source
        np.testing.assert_array_equal(backing, expected)
        tail = source[(size - 1) // type.lanes * type.lanes :]
        np.testing.assert_array_equal(last, np.pad(tail, (0, type.lanes - len(tail))))


@pytest.mark.parametrize("element", [U8, F32], ids=str)
@pytest.mark.parametrize("slow_masks", [False, True])
def test_a_partial_access_leaves_its_neighbours(element, slow_masks):
    target = replace(host_target(), masks_slowly=slow_masks)
    type = element.with_lanes(8)
    kernel, source = copy_kernel(type, strided=False), np.arange(1, 25, dtype=type.dtype)
    for size in range(9, 17):
        copy, last = np.zeros_like(source), np.ones(8, type.dtype)
        run_compiled(kernel, {"source": source, "copy": copy, "last": last, "size": size}, target)
        np.testing.assert_array_equal(copy, source * (source <= size))
        np.testing.assert_array_equal(last, copy[8:16])


def test_a_mask_counts_more_lanes_than_its_elements_can():
    """Where the host has no masks for bytes, LLVM expands them, and still obeys the mask."""
    target = replace(host_target(), masked_bits=8, masks_slowly=False)
    kernel = copy_kernel(U8.with_lanes(128), strided=False)
    source = random_array(np.random.default_rng(0), 128 + 70, np.uint8)
    copy, last = guarded(np.zeros_like(source)), np.zeros(128, np.uint8)
    arguments = {"source": source, "copy": copy, "last": last, "size": source.size}
    run_compiled(kernel, arguments, target)
    np.testing.assert_array_equal(copy, source)


@pytest.mark.core
@pytest.mark.parametrize("runner", RUNNERS)
def test_loops_branches_tables_and_scratch(runner):
    """Task n sums weight[i % 4] for odd i and -i for even i, below 3 * n."""
    b = Builder("mixed")
    weights = ops.table(np.array([10, 20, 30, 40], np.int64).tobytes())
    with b.loop(st.TASK * 3, carry=[const(I64, 0)]) as loop:
        i = loop.counter
        (term,) = b.branch(
            ops.eq(i % 2, 1), lambda: [b.load(I64, weights + i % 4 * 8)], lambda: [-i]
        )
        b.store(st.SCRATCH, term)
        loop.next = [loop.carried[0] + b.load(I64, st.SCRATCH)]
    b.store(b.pointer("sums") + st.TASK * 8, loop.results[0])
    sums = np.full(3, -1, np.int64)
    run(runner, b.finish(), {"sums": sums}, tasks=3, scratch_bytes=8)
    assert sums.tolist() == [0, 18, 74]


def test_the_interpreter_catches_a_stray_access_and_reports_failure():
    kernel, data = copy_kernel(F32.with_lanes(4), strided=False), np.zeros(5, np.float32)
    with pytest.raises(MemoryFault):
        run_kernel(kernel, {"source": data, "copy": data, "last": data, "size": 6})
    b = Builder("failing")
    b.add(st.Fail("no luck"))
    with pytest.raises(KernelFailed, match="no luck"):
        run_kernel(b.finish(), {})


@pytest.mark.parametrize("name", CPU_TARGETS)
def test_every_target_runs_under_emulation(name):
    rng = np.random.default_rng(1)
    a, b = random_array(rng, 256, np.uint8), random_array(rng, 256, np.int8)

    def build(x, y):
        return [ops.dot(const(I32.with_lanes(16), 1), x, y)]

    with emulated_targets():
        (sums,) = run_vectors(build, [a, b], name, lanes=64)
    np.testing.assert_array_equal(sums, 1 + (a.astype(int) * b).reshape(-1, 4).sum(1))
    if not runs_here(target_named(name)):
        with pytest.raises(UnsupportedError):
            run_vectors(build, [a, b], name, lanes=64)
