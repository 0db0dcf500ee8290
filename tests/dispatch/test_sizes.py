"""Sizes as run-time values: `jit(dynamic=True)` and the operations."""

import os
import zlib

import numpy as np
import pytest

import lanewise as lw
from support.arrays import scrambled
from support.sized_programs import PROGRAMS
from support.targets import RUNNABLE

ROUNDS = int(os.environ.get("LANEWISE_TEST_SIZES", "10"))


def assert_same_bits(got, wanted, note=""):
    pairs = zip(got, wanted, strict=True) if isinstance(wanted, tuple) else [(got, wanted)]
    for ours, theirs in pairs:
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), note
        assert ours.tobytes() == theirs.tobytes(), note


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_bound_plan_gives_the_bits_of_the_plan_for_that_size_alone(name):
    program, rng = PROGRAMS[name], np.random.default_rng([ROUNDS, zlib.crc32(name.encode())])
    dynamic, alone = lw.jit(program.function, dynamic=True), lw.jit(program.function)
    target, threads = str(rng.choice(RUNNABLE)), [int(n) for n in rng.choice([1, 2, 3, 8], 2)]
    for _ in range(ROUNDS):
        sizes = program.sizes(rng)
        arrays = program.arrays(rng, sizes)
        if rng.random() < 0.15:
            arrays = [scrambled(array, rng) for array in arrays]
        with lw.options(target=target, threads=threads[0]):
            got = dynamic(*arrays)
        with lw.options(target=target, threads=threads[1]):
            wanted = alone.prepare(*arrays).run()
        assert_same_bits(got, wanted, f"{sizes} on {target} with {threads}")
