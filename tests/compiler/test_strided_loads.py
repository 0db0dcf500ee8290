"""Loads with small strides, as each kind of target expands them."""

import numpy as np
import pytest

from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.interpreter import run_kernel
from lanewise.ir.statements import Load
from lanewise.ir.types import F16, F32, F64, I16, I32, U8, U16, U64
from lanewise.passes.memory import expand_memory
from lanewise.targets.table import target_named
from support.arrays import random_array

CONVERSIONS = [[U8], [U8, U16], [U8, I32], [U8, U64], [U8, I32, F64], [U16, I32], [I16, I32]]
CONVERSIONS += [[F16], [F32]]


@pytest.mark.parametrize("name", ["generic", "sse41", "avx2", "avx512", "avx512+vbmi", "neon"])
@pytest.mark.parametrize("types", CONVERSIONS, ids=str)
def test_whole_loads_give_the_elements_and_stay_between_them(name, types):
    """The interpreter refuses an access before the first element or beyond the last."""
    rng, (element, *wider) = np.random.default_rng(0), types
    steps = [-4, -3, -2, -1, 2, 3, 4, *[6, 7, 8] * (element is U8)]
    for step, lanes in [(step, lanes) for step in steps for lanes in (2, 8, 16, 64)]:
        b = Builder("strided")
        x = b.load(element.with_lanes(lanes), b.pointer("x"), stride=step * element.bytes)
        for type in wider:
            x = ops.cast(x, type)
        b.store(b.pointer("out"), x)
        kernel = expand_memory(b.finish(), target_named(name))
        source = random_array(rng, (lanes - 1) * abs(step) + 1, element.dtype)[::step]
        out = np.zeros(lanes, x.type.dtype)
        run_kernel(kernel, {"x": source, "out": out})
        np.testing.assert_array_equal(out, source)
        loads = [each for each in kernel.body.walk() if isinstance(each, Load)]
        assert all(load.result.type.lanes > 1 and load.stride is None for load in loads)
