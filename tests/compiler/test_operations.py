"""Every operation, compiled for every target that runs here, against the interpreter."""

import re

import numpy as np
import pytest

from lanewise.codegen.machine import assembly
from lanewise.codegen.pipeline import lower
from lanewise.ir import ops
from lanewise.ir.expr import binary, var
from lanewise.ir.opcodes import Op
from lanewise.ir.types import BF16, F16, F32, F64, I16, I32, I64, U16, U32, U64
from lanewise.rewrite.pattern import INTEGERS
from lanewise.targets.table import target_named
from support.kernels import vector_kernel
from support.lanes import assert_compiled_as_interpreted, awkward, operands_for
from support.targets import RUNNABLE

ROUNDINGS = (Op.FLOOR, Op.CEIL, Op.TRUNC, Op.ROUND)
REDUCTIONS = (Op.REDUCE_ADD, Op.REDUCE_MIN, Op.REDUCE_MAX)


def integer_operations(a, b):
    kinds = [Op.SATURATING_ADD, Op.SATURATING_SUB, Op.ROUNDING_AVERAGE, Op.MIN, Op.MAX]
    if a.type.bits < 64:
        kinds += [Op.MULTIPLY_HIGH] + [Op.FRACTION_MULTIPLY] * a.type.is_signed
    divisor = ops.select(ops.eq(b, 0) | ops.eq(b, -1), 7, b)
    results = [binary(op, a, b) for op in kinds]
    results += [ops.absd(a, b), abs(a), ops.unary(Op.POPCOUNT, a)]
    results += [ops.unary(Op.BYTESWAP, a)] * (a.type.bits > 8)
    results += [ops.saturating_cast(a, type) for type in INTEGERS]
    if a.type.bits < 64:
        results += [a // divisor, a % divisor]
    if a.type.lanes > 1:
        results += [ops.reduce(op, a) for op in REDUCTIONS]
        results += [ops.reduce(Op.REDUCE_ADD, ops.cast(a, I64), factor) for factor in (2, None)]
    return results


def float_operations(a, b):
    wide = a.type.bits == 64
    bits = ops.bitcast(b, U64 if wide else U32)
    exponent = ops.cast(ops.cast(bits & 255, I32) - 127, a.type.element)
    results = [ops.unary(op, a) for op in ROUNDINGS]
    results += [ops.saturating_cast(a, type) for type in INTEGERS]
    results += [ops.absd(a, b), ops.minimum(a, b), ops.maximum(a, b)]
    results += [ops.ldexp(ops.clamp(abs(a), 0.5, 2), exponent * scale) for scale in (1, 1 + wide)]
    results += [ops.lookup(a.type.element, range(5, 5 + 2**n), bits) for n in range(1, 6)]
    return results + ([] if wide else [ops.cast(a, F16), ops.cast(a, BF16)])


def operations_on(type):
    a, b = var("a", type), var("b", type)
    return (float_operations if type.is_float else integer_operations)(a, b), (a, b)


def check(type, target):
    roots, variables = operations_on(type)
    arrays = operands_for(np.random.default_rng(1), [type, type], 64)
    assert_compiled_as_interpreted(roots, dict(zip(variables, arrays, strict=True)), target)


@pytest.mark.parametrize("element", [*INTEGERS, F32, F64], ids=str)
@pytest.mark.parametrize("name", RUNNABLE)
def test_vectors(name, element):
    target = target_named(name)
    check(element.with_lanes(target.lanes(element.bits)), target)


@pytest.mark.parametrize("element", [I16, U32, F32, F64], ids=str)
@pytest.mark.parametrize("name", ["generic", RUNNABLE[-1]])
def test_scalars(name, element):
    check(element, target_named(name))


@pytest.mark.parametrize("element", [I16, F32], ids=str)
@pytest.mark.parametrize("lanes", [2, 6, 24])
def test_lane_counts_that_fill_no_register(element, lanes):
    check(element.with_lanes(lanes), target_named(RUNNABLE[-1]))


@pytest.mark.core
@pytest.mark.parametrize("name", ["generic", RUNNABLE[-1]])
def test_every_16_bit_float_converts_both_ways(name):
    bits = var("bits", U16.with_lanes(8))
    low = var("low", U16.with_lanes(8))
    wide = ops.bitcast(ops.cast(bits, U32) << 16 | ops.cast(low, U32), F32)
    roots = [ops.cast(ops.bitcast(bits, half), F32) for half in (F16, BF16)]
    roots += [ops.cast(wide, half) for half in (F16, BF16)]
    values = {
        bits: np.arange(1 << 16, dtype=np.uint16),
        low: awkward(np.random.default_rng(2), np.uint16, 1 << 16) << 4,
    }
    assert_compiled_as_interpreted(roots, values, target_named(name))


@pytest.mark.parametrize("element", [I32, F32], ids=str)
@pytest.mark.parametrize("name", ["generic", "sse41", "avx2", "avx512_bf16"])
def test_nothing_calls_a_library_or_goes_scalar(name, element):
    target = target_named(name)
    if target.arch != "x86_64":
        pytest.skip("reads x86 assembly")
    type = element.with_lanes(target.lanes(32))

    def build(a, b):
        roots = (float_operations if type.is_float else integer_operations)(a, b)
        return [root for root in roots if root.type.lanes > 1 and root.type.bits < 64]

    text = assembly(lower(vector_kernel(build, [type, type]), target).llvm, target)
    assert not re.findall(r"\b(?:call\w*|i?div[lq]|v?(?:add|mul|div|round|cvtt?)s[sd]\w*)\s", text)
