"""The real machine code of the AVX-512 targets, run by Bochs."""

import numpy as np
import pytest

import lanewise as lw
from lanewise.ir.builder import Builder
from lanewise.ir.types import F32
from lanewise.isel.x86 import RULES
from lanewise.kernels.formulas import apply_formula
from lanewise.targets.table import target_named
from support import accuracy
from support.arrays import guarded, random_array
from support.bochs import MODELS, GuestError, rules_of
from support.convolution import conv_reference
from support.formulas import formula_of
from support.kernels import run_compiled, run_vectors
from support.lanes import assert_compiled_as_interpreted, assert_same_lanes
from support.layers import assert_close, wide
from support.products import BF16, assert_product_close, reference_matmul
from support.rules import examples, values_for

TARGET = target_named("avx512_vnni")


@pytest.fixture(autouse=True)
def _in_bochs(ran):
    with lw.options(target=TARGET.name):
        yield


def operand(rng, shape, dtype="f4"):
    return guarded(random_array(rng, shape, dtype))


def test_a_fault_or_a_stray_write_fails():
    b = Builder("double")
    x = b.load(F32.with_lanes(16), b.pointer("x"))
    b.store(b.pointer("y"), x + x)
    kernel, x, y = b.finish(), np.arange(16, dtype="f4"), np.zeros(16, "f4")
    with pytest.raises(GuestError, match="page fault"):
        run_compiled(kernel, {"x": guarded(x[:15]), "y": y}, TARGET)
    with pytest.raises(GuestError, match="wrote outside"):
        run_compiled(kernel, {"x": x, "y": guarded(y, at_end=False)[:15]}, TARGET)
    run_compiled(kernel, {"x": x, "y": y}, TARGET)
    np.testing.assert_array_equal(y, 2 * x)


def test_an_instruction_that_the_cpu_lacks_fails(monkeypatch):
    monkeypatch.setitem(MODELS, "avx512_bf16", MODELS["avx512_vnni"])
    with lw.options(target="avx512_bf16"), pytest.raises(GuestError, match="invalid opcode"):
        lw.matmul(np.ones((16, 32), BF16), np.ones((32, 32), BF16))


@pytest.mark.parametrize("rule", [r for r in RULES if r.serves(TARGET)], ids=lambda r: r.name)
def test_a_rule(rule, rng, ran):
    target = next(filter(rule.serves, (target_named("avx512"), TARGET)))
    for bits in (1024, 512, 256):
        for root in examples(rule, target, bits, count=1):
            values = values_for(root, rng)
            if rule.name == "vfmadd" and root.type.bits == 64:  # slow to interpret
                values = {v: array[-32 * v.type.lanes :] for v, array in values.items()}
            assert_compiled_as_interpreted([root], values, target)
    assert rule.name in rules_of(ran)


def compute(name, *operands):
    formula = formula_of([name], operands)
    arrays = [x for x in operands if isinstance(x, np.ndarray)]
    return run_vectors(lambda *values: apply_formula(formula, values, TARGET), arrays, TARGET)[0]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("name", accuracy.UNARY)
def test_a_function_of_one_operand(name, dtype, rng):
    bound, x = accuracy.UNARY[name], accuracy.sample(rng, dtype, 300)
    y = compute(name, x, *bound.parameters)
    errors = accuracy.unary_errors(name, x, y)
    assert errors.max() <= (bound.ulps if dtype == "f4" else 4), x[errors.argmax()]
    if hasattr(np, name):
        special = accuracy.special_values(dtype)
        ours, theirs = y[-len(special) :], getattr(np, name)(special)
        is_exact = (theirs == 0) | np.isinf(theirs) | (special == 0) & ~np.isnan(theirs)
        assert ours[is_exact].tobytes() == theirs[is_exact].tobytes()


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("name", ["power", "arctan2", "hypot"])
def test_a_function_of_two_operands(name, dtype, rng):
    grids = np.meshgrid(*[accuracy.special_values(dtype)] * 2)
    a, b = (np.append(rng.permutation(accuracy.sample(rng, dtype, 200)), grid) for grid in grids)
    y, exact = compute(name, a, b), getattr(np, name)(*accuracy.WIDER[a.dtype]([a, b]))
    errors = accuracy.errors_in_ulps(y, exact)
    assert errors.max() <= 4, (a[errors.argmax()], b[errors.argmax()])
    assert (np.signbit(y) == np.signbit(exact))[exact == 0].all()


@pytest.mark.parametrize("dtype", ["u1", "i2", "f2", BF16, "f4", "i4", "f8", "i8"], ids=str)
def test_a_masked_tail_stays_within_its_array(dtype, rng):
    larger, lanes = lw.jit(lambda x, y: np.maximum(x, y)), 64 // np.dtype(dtype).itemsize
    for size in (2, 3, lanes // 2 + 1, lanes - 1, lanes, lanes + 1, 5 * lanes - 1):
        x, y, out = (operand(rng, size, dtype) for _ in range(3))
        assert_same_lanes(larger(x, y, out=out), np.maximum(x, y), size)


def test_f64_becomes_u64_over_its_whole_range():
    x = guarded([0.0, 1.5, 2.0**53, 2.0**63, 1.5 * 2.0**63, 2.0**64 - 2048] * 3)
    assert lw.jit(lambda x: x.astype("u8"))(x).tolist() == [int(value) for value in x]


@pytest.mark.parametrize("dtype", ["f4", "f8", "f2", BF16], ids=str)
def test_a_product_of_floats(dtype, rng):
    check_products(dtype, dtype, rng)


@pytest.mark.parametrize("target", ["avx512", "avx512_vnni"])
@pytest.mark.parametrize("b", ["u1", "i1"])
@pytest.mark.parametrize("a", ["u1", "i1"])
def test_a_product_of_bytes(a, b, target, rng, ran):
    with lw.options(target=target):
        check_products(a, b, rng)
    assert ("vpdpbusd" in rules_of(ran)) == (target == "avx512_vnni")


def test_small_weights_without_vnni(rng, ran):
    a, b = operand(rng, (31, 71), "u1"), random_array(rng, (71, 83), "i1") >> 1
    with lw.options(target="avx512"):
        np.testing.assert_array_equal(lw.matmul(a, lw.constant(b)), reference_matmul(a, b))
    assert any(rule.startswith("pmaddubsw") for rule in rules_of(ran))


def check_products(a_type, b_type, rng):
    a, b = operand(rng, (31, 71), a_type), operand(rng, (71, 83), b_type)
    for left, right in ((a, b), (a[-1:], lw.constant(b))):
        assert_product_close(lw.matmul(left, right), reference_matmul(left, b), left, b)


CONVOLUTIONS = {  # the input's shape, the kernel's, stride, groups, types, implementation
    "direct": ((1, 9, 11, 19), (3, 3, 19, 37), 2, 1, ("f4", "f4"), "direct"),
    "direct_int8": ((1, 7, 9, 21), (3, 3, 21, 37), 1, 1, ("u1", "i1"), "direct"),
    "winograd": ((1, 10, 13, 20), (3, 3, 20, 35), 1, 1, ("f4", "f4"), "winograd"),
    "depthwise": ((1, 9, 11, 37), (3, 3, 1, 37), 1, 37, ("f4", "f4"), "depthwise"),
    "depthwise_int8": ((1, 9, 11, 37), (3, 3, 1, 37), 2, 37, ("u1", "i1"), "depthwise"),
}


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_a_convolution(name, rng, settle_by_taps):
    x_shape, w_shape, stride, groups, types, implementation = CONVOLUTIONS[name]
    settle_by_taps(implementation)
    x, w = operand(rng, x_shape, types[0]), operand(rng, w_shape, types[1])
    how = {"algorithm": "winograd" if name == "winograd" else "direct"}
    primitive = lw.conv.prepare(x, w, stride=stride, padding=1, groups=groups, **how)
    assert primitive.impl.startswith(implementation)
    expected = conv_reference(x, w, (stride, stride), [(1, 1)] * 2, (1, 1), groups)
    if x.dtype.kind == "f":
        assert_close(primitive.run(), expected, roundings=100 if name == "winograd" else 8)
    else:
        np.testing.assert_array_equal(primitive.run(), expected)


@pytest.mark.parametrize("axis", [0, 1])
def test_reductions(axis, rng):
    x, pixels = operand(rng, (21, 147)), operand(rng, (21, 147), "u1")
    assert_close(lw.sum(x, axis=axis), wide(x).sum(axis))
    np.testing.assert_array_equal(lw.max(x, axis=axis), x.max(axis))
    np.testing.assert_array_equal(lw.sum(pixels, axis=axis), pixels.sum(axis))


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def test_softmax(rng):
    x = operand(rng, (5, 147))
    x[1, ::3], x[2] = -np.inf, 60 * x[2]
    assert_close(lw.softmax(x), softmax(wide(x)))


@pytest.mark.parametrize("queries", [1, 37])
def test_attention(queries, rng):
    q, k, v = (operand(rng, (2, rows, 24)) for rows in (queries, 53, 53))
    mask = guarded(rng.random((queries, 53)) < 0.8)
    scores = np.where(mask, wide(q) @ wide(k).mT / 24**0.5, -np.inf)
    assert_close(lw.attention(q, k, v, mask=mask), softmax(scores) @ wide(v), roundings=16)
