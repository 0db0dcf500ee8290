"""What simplifying, narrowing and lifting find, and what they must leave alone."""

import numpy as np
import pytest

from lanewise.ir import ops
from lanewise.ir.expr import binary, broadcast, const, post_order, var
from lanewise.ir.interpreter import evaluate
from lanewise.ir.opcodes import Op
from lanewise.ir.ops import cast, saturating_cast
from lanewise.ir.types import F32, F64, I8, I16, I32, I64, U8, U16, U32
from lanewise.isel.select import Selector
from lanewise.passes import lift, narrow, simplify
from lanewise.targets.host import host_target
from lanewise.targets.table import target_named
from support.lanes import assert_compiled_as_interpreted, assert_same_lanes, extremes
from support.rules import values_for

a, b = (var(name, U8.with_lanes(16)) for name in "ab")
p, q = (var(name, I16.with_lanes(16)) for name in "pq")
m, n = (var(name, I32.with_lanes(16)) for name in "mn")
x, scalar = var("x", F32.with_lanes(16)), var("scalar", F32)
A, B, P, Q, M, N = (cast(v, I64) for v in (a, b, p, q, m, n))

SIMPLIFIED = [
    (x + const(x.type, 2) * 3, x + 6),
    (x * (broadcast(scalar, 16) / 3), x * (scalar / 3)),
    (a + cast(A >> 8, U8), a),
    (ops.select(A < 256, a, b), a),
    (ops.minimum(A, 300), A),
    (ops.select(p < q, p, q), ops.minimum(p, q)),
    (abs(A) & 255, A),
    (-(-p), p),  # noqa: B002
    (ops.bitcast(ops.bitcast(x, I32), F32), x),
    (ops.bitcast(a, I8), cast(a, I8)),
    (ops.ne(cast(p < q, U8), 0), p < q),
    (cast(P, F32), cast(cast(p, I32), F32)),
    (cast(cast(x, F64), F32), x),
    (saturating_cast(P, U8), saturating_cast(p, U8)),
    (saturating_cast(a, I16), cast(a, I16)),
    (saturating_cast(ops.unary(Op.ROUND, x), I8), saturating_cast(x, I8)),
    (a // 8, a >> 3),
    (A * B, cast(cast(a, U16) * cast(b, U16), I64)),
    (cast(M * N + P, I32), m * n + cast(p, I32)),
    (cast((A + B + 1) // 2, U8), binary(Op.ROUNDING_AVERAGE, a, b)),
    (cast((P + 1 + Q) >> 1, I16), binary(Op.ROUNDING_AVERAGE, p, q)),
    (abs(A - B), cast(ops.absd(a, b), I64)),
    (ops.maximum(a, b) - ops.minimum(b, a), ops.absd(a, b)),
    (ops.select(a > b, a - b, b - a), ops.absd(b, a)),
    (ops.select(A < B, B - A, A - B), cast(ops.absd(a, b), I64)),
    (cast(ops.clamp(m, 0, 255), U8), saturating_cast(m, U8)),
    (cast(ops.clamp(m, 0, 100), U8), ops.minimum(saturating_cast(m, U8), 100)),
    (cast(ops.minimum(A + B, 255), U8), binary(Op.SATURATING_ADD, a, b)),
    (cast(ops.maximum(A - B, 0), U8), binary(Op.SATURATING_SUB, a, b)),
    (cast(ops.clamp(P - Q, -32768, 32767), I16), binary(Op.SATURATING_SUB, p, q)),
    (cast(P * Q >> 16, I16), binary(Op.MULTIPLY_HIGH, p, q)),
    (saturating_cast((P * Q + 16384) >> 15, I16), binary(Op.FRACTION_MULTIPLY, p, q)),
    (saturating_cast((M * N + 2**30) >> 31, I32), binary(Op.FRACTION_MULTIPLY, m, n)),
    (cast((P * 999 + 16384) >> 15, I16), binary(Op.FRACTION_MULTIPLY, p, 999)),
    (cast((M * 999 + 2**30) >> 31, I32), binary(Op.FRACTION_MULTIPLY, m, 999)),
]
KEPT = [
    (a + b + 1) >> 1,  # the sum wraps
    abs(p - q),
    ops.minimum(a + b, 200),
    x + 0.0,
    x - x,
    (x + 8388608.0) - 8388608.0,
    ops.muladd(x, x, 0.0),
    x * 1.0 + x * x,
    ops.select(x < x * x, x, x * x) + ops.minimum(x, 1),
]


@pytest.mark.parametrize(("written", "expected"), SIMPLIFIED, ids=range(len(SIMPLIFIED)))
def test_simplified(written, expected):
    assert Selector(target_named("generic")).simplify(written) is expected
    values = values_for(written, np.random.default_rng(0))
    assert_same_lanes(evaluate(expected, values), evaluate(written, values), written)


@pytest.mark.parametrize("written", KEPT, ids=range(len(KEPT)))
def test_kept(written):
    assert Selector(target_named("generic")).simplify(written) is written


def test_no_rule_is_dead():
    selector = Selector(target_named("generic"))
    for written, _ in SIMPLIFIED:
        selector.simplify(written)
    assert {*simplify.RULES, *lift.RULES, *narrow.RULES} - {*selector.simplify.fired} == set()


@pytest.mark.parametrize("element", [U8, I8, U16, I16, U32, I32], ids=str)
def test_division_by_constants(element):
    """Every dividend of up to 16 bits; at 32, those beside multiples, where errors show."""
    rng, dtype = np.random.default_rng(5), element.dtype
    divisors = [*range(1, 13), 25, 127, 255, 641, 1000, 32767, 65535, 2**31 - 1, 2**31 + 1]
    divisors += [element.highest, element.lowest, -3, -7, -64]
    divisors = sorted({d for d in divisors if d and element.lowest <= d <= element.highest})
    if element.bits < 32:
        dividends = np.arange(1 << 16).astype(dtype)
    else:
        seeds = np.concatenate([extremes(dtype), rng.integers(0, 1 << 32, 60).astype(dtype)])
        near = [seeds.astype(np.int64) // d * d + by for d in divisors for by in (-1, 0, 1)]
        dividends = np.resize(np.concatenate(near).astype(dtype), 1 << 13)
    value = var("value", element.with_lanes(16))
    roots = [value // d for d in divisors] + [value % 7, (value >> 3) // 7]
    selected = post_order(map(Selector(host_target()), roots))
    assert not {node.op for node in selected} & {Op.DIV, Op.REM}
    assert_compiled_as_interpreted(roots, {value: dividends}, host_target())
