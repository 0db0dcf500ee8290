"""Random integer programs in NumPy's style give the same lanes however they are rewritten."""

import numpy as np
import pytest

from lanewise.ir import ops
from lanewise.ir.expr import binary, broadcast, const, post_order, var
from lanewise.ir.interpreter import Interpreter, evaluate
from lanewise.ir.opcodes import Op
from lanewise.ir.types import F32, I8, I16, I32, I64, U8, U16, U32
from lanewise.isel.select import Selector
from lanewise.passes.bounds import bounds
from lanewise.rewrite.pattern import INTEGERS
from lanewise.targets.table import CPU_TARGETS, target_named
from support.lanes import assert_compiled_as_interpreted, assert_same_lanes, awkward, extremes
from support.targets import RUNNABLE

LANES = 32
WITH_DOT_PRODUCTS = ("neon+dotprod+i8mm", "sve_256+i8mm")
VARIABLES = [
    *(var(f"{n}_{t}", t.with_lanes(LANES)) for t in (U8, I8, U16, I16, U32, I32) for n in "ab"),
    var("wide", I64.with_lanes(LANES)),
    var("byte", U8),
    var("word", I16),
]
BINARY = [Op.ADD, Op.SUB, Op.MUL, Op.MIN, Op.MAX] * 3 + [Op.AND, Op.OR, Op.XOR]
BINARY += [Op.SATURATING_ADD, Op.SATURATING_SUB, Op.ROUNDING_AVERAGE]


class Programs:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def number(self, element):
        small = self.pick([1, 2, 3, 7, 10, 127, 128, 255, 256, 1000, 16384])
        value = small if self.rng.random() < 0.6 else int(self.pick(extremes(element.dtype)))
        return const(element.with_lanes(LANES), value)

    def leaf(self, element):
        if self.rng.random() < 0.2:
            return self.number(element)
        source = self.pick(self.favourites if self.rng.random() < 0.8 else VARIABLES)
        return ops.cast(broadcast(source, LANES), element)

    def expr(self, element, depth):
        if depth == 0:
            return self.leaf(element)
        a, b = (self.expr(element, self.rng.integers(depth)) for _ in range(2))
        places, other = int(self.rng.integers(element.bits)), self.pick(INTEGERS)
        divisor = self.number(element)
        divisor = 5 if divisor.value in (0, -1) else divisor
        low, high = max(other.lowest, element.lowest), min(other.highest, element.highest)
        forms = [
            *[lambda: binary(self.pick(BINARY), a, b)] * 8,
            lambda: ops.cast(self.expr(other, depth - 1), element),
            lambda: ops.saturating_cast(self.expr(other, depth - 1), element),
            lambda: ops.cast(ops.cast(ops.clamp(a, low, high), other), element),
            lambda: ops.cast(ops.cast(ops.minimum(a + b, high), other), element),
            lambda: ops.cast(ops.cast(ops.maximum(a - b, low), other), element),
            lambda: ops.cast(ops.absd(a, b), element),
            lambda: abs(a - b),
            lambda: -a,
            lambda: a ^ a >> element.bits - 1,
            lambda: ops.bitcast(ops.bitcast(a, other) + 1, element),
            lambda: a >> places,
            lambda: a << places,
            lambda: a >> (b & element.bits - 1),
            lambda: a // divisor,
            lambda: a % divisor,
            lambda: a // ops.maximum(b, 1),
            lambda: (a + b + 1) >> 1,
            lambda: (a * b) >> min(self.pick([8, 16, 17]), element.bits - 1),
            lambda: (a * b + 16384) >> min(15, element.bits - 1),
            lambda: ops.select(a < b, b - a, a - b),
            lambda: ops.maximum(a, b) - ops.minimum(a, b),
            lambda: ops.select(self.pick([a <= b, ops.eq(a, b), a < 0]), a, self.leaf(element)),
        ]
        return self.pick(forms)()

    def program(self):
        start = 2 * self.rng.integers(5)
        self.favourites = VARIABLES[start : start + self.pick([2, 2, 4])]
        root = self.expr(self.pick([*INTEGERS, I32, I32, I64]), self.rng.integers(1, 5))
        ending, last = self.rng.integers(8), self.pick(INTEGERS)
        if ending < 3:
            wide = self.pick([I32, I64, last])
            sums = ops.reduce(Op.REDUCE_ADD, ops.cast(root, wide), self.pick([2, 4, 8, 32]))
            return sums + ops.lanes_of(self.leaf(wide), 0, sums.type.lanes)
        if ending < 6:
            return (ops.cast if ending < 4 else ops.saturating_cast)(root, last)
        return ops.cast(root, F32) if ending == 6 else root

    def values(self):
        return {v: awkward(self.rng, v.type.dtype, 48 * v.type.lanes) for v in VARIABLES}


@pytest.mark.parametrize("seed", range(4))
def test_rewriting_keeps_every_lane_on_every_target(seed):
    programs = Programs(seed)
    values = programs.values()
    selectors = [Selector(target_named(name)) for name in (*CPU_TARGETS, *WITH_DOT_PRODUCTS)]
    for _ in range(250):
        root = programs.program()
        expected = evaluate(root, values)
        for selected in {selector(root) for selector in selectors}:
            assert_same_lanes(evaluate(selected, values), expected, root)


def test_bounds_hold():
    programs, interpreter = Programs(10), Interpreter()
    for variable, array in programs.values().items():
        interpreter.values[variable] = array.reshape(-1, variable.type.lanes)
    for node in post_order(programs.program() for _ in range(500)):
        if node.type.is_integer:
            (low, high), lanes = bounds(node), interpreter.value(node)
            assert low <= int(lanes.min()) and int(lanes.max()) <= high, node


@pytest.mark.parametrize("name", RUNNABLE)
@pytest.mark.parametrize("count", [pytest.param(3, marks=pytest.mark.core), 80])
def test_compiled_code_gives_the_interpreters_integers(name, count):
    programs = Programs(count)
    roots = [programs.program() for _ in range(count)]
    assert_compiled_as_interpreted(roots, programs.values(), target_named(name))
