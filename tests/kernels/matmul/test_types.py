"""Result types, 16-bit floats, 8-bit integers and quantized operands."""

import pickle
import re

import numpy as np
import pytest

import lanewise as lw
from support.arrays import random_array
from support.products import BF16, reference_matmul
from support.targets import RUNNABLE

SCALE = np.full(5, 0.5)


@pytest.mark.parametrize(
    "a, b, options, expected",
    [
        ("f2", "f2", {}, "f2"),
        (BF16, BF16, {"bias": np.ones(5, "f4")}, BF16),
        (BF16, "f2", {}, "f4"),
        ("f4", BF16, {}, "f4"),
        ("f4", "f8", {}, "f8"),
        ("f2", "i1", {}, "f2"),
        ("f4", "f4", {"bias": np.ones(5), "post": np.multiply, "post_args": (SCALE,)}, "f4"),
        ("u1", "i1", {"bias": np.ones(5, "i8")}, "i4"),
        ("u1", "i1", {"bias": np.ones(5)}, "f4"),
        ("u1", "i1", {"post": lambda z: lw.relu(z) >> 2}, "i4"),
        ("u1", "i1", {"post": lambda z: (z >> 1) * 0.5}, "f4"),
        ("u1", "i1", {"post": lw.gelu}, "f4"),
        ("u1", "i1", {"post": np.multiply, "post_args": (SCALE,)}, "f4"),
        ("f4", "f4", {"post": lambda z: z.astype(np.float16)}, "f2"),
        ("f2", "f2", {"post": lambda z: z.astype(np.float32)}, "f4"),
        ("f4", "f4", {"post": lambda z: z.astype(np.float16) * 2}, "f4"),
        ("f4", "f4", {"post": lambda z: z > 0}, bool),
        ("f4", "f4", {"post": lambda z: lw.quantize(z, 0.5)}, "i1"),
        ("u1", "i1", {"post": lambda z: lw.saturating_cast(z, np.uint8)}, "u1"),
        (BF16, BF16, {"dtype": "f8"}, "f8"),
    ],
)
def test_the_result_type(a, b, options, expected):
    assert (
        lw.matmul.prepare(np.ones((2, 3), a), np.ones((3, 5), b), **options).run().dtype == expected
    )


def test_an_integer_product_with_a_float_post_never_computes_in_f64():
    a, b = np.ones((8, 8), "u1"), np.ones((8, 32), "i1")
    with lw.options(target="avx2"):
        assembly = lw.matmul.prepare(a, b, post=lambda z: lw.gelu(z * 0.01)).asm()
    assert "cvtdq2ps" in assembly
    assert not re.search(r"(mul|add|fmadd\d+)pd", assembly)


def test_floats_become_integers_half_to_even_and_saturated():
    values = np.array([[0.5], [1.5], [2.5], [-1.5], [1e9], [-np.inf], [np.nan]], "f4")
    result = lw.matmul(values, np.ones((1, 1), "f4"), dtype=np.int8)
    assert result.ravel().tolist() == [0, 2, 2, -2, 127, -128, 0]


@pytest.mark.parametrize("target", RUNNABLE)
def test_int8_does_not_saturate_in_pairs(target):
    with lw.options(target=target):
        assert lw.matmul(np.full((1, 2), 255, "u1"), np.full((2, 1), 127, "i1")) == 64770
        extremes = lw.matmul(np.full((7, 64), -128, "i1"), np.full((64, 16), -128, "i1"))
    np.testing.assert_array_equal(extremes, np.full((7, 16), 64 * 128 * 128))


def test_an_overflowing_sum_wraps_as_numpys_int32():
    a, b = np.full((2, 40_000), 255, "u1"), np.full((40_000, 17), 255, "u1")
    np.testing.assert_array_equal(lw.matmul(a, b), a.astype("i4") @ b.astype("i4"))


def test_bf16_sums_in_f32():
    ones = np.ones((1024, 1024), BF16)
    assert (lw.matmul(ones, ones).astype("f4") == 1024).all()


def test_an_f16_result_overflows_to_infinity():
    result = lw.matmul(np.array([[350], [-60000]], "f2"), np.array([[200]], "f2"))
    assert result.ravel().tolist() == [np.inf, -np.inf]


def _quantized(rng, shape, dtype, per, constant=False):
    """An operand and the f64 array that it stands for. `per` is the parameters' shape."""
    values = random_array(rng, shape, dtype)
    scale, zero = rng.uniform(0.01, 0.02, per).astype("f4"), random_array(rng, per, dtype)
    meaning = (values.astype("f8") - zero) * scale
    if per == ():
        scale, zero = float(scale), int(zero)
    return lw.quantized(lw.constant(values) if constant else values, scale, zero), meaning


@pytest.mark.parametrize("a_per", [None, (), (11, 1), (2, 11, 1)])
@pytest.mark.parametrize("b_per", [None, (), (21,)])
def test_quantized_operands(a_per, b_per):
    rng = np.random.default_rng([len(str(a_per)), len(str(b_per))])
    x, w = random_array(rng, (2, 11, 70), "f4"), random_array(rng, (70, 21), "f4")
    a, x = (x, x) if a_per is None else _quantized(rng, x.shape, rng.choice(["u1", "i1"]), a_per)
    b, w = (w, w) if b_per is None else _quantized(rng, w.shape, "i1", b_per, rng.random() < 0.5)
    bias = random_array(rng, (21,), "f4")
    result, expected = lw.matmul(a, b, bias=bias), reference_matmul(x, w) + bias
    assert result.dtype == np.float32
    assert abs(result - expected).max() <= 2e-6 * abs(expected).max()


def test_zero_points_are_taken_off_exactly():
    rng = np.random.default_rng(0)
    a, b = rng.integers(250, 256, (9, 30_000), "u1"), rng.integers(250, 256, (30_000, 9), "u1")
    result = lw.matmul(lw.quantized(a, 1.0, 252), lw.quantized(b, 1.0, 253))
    np.testing.assert_array_equal(result, (a.astype("i8") - 252) @ (b.astype("i8") - 253))


@pytest.mark.core
def test_an_int8_layer_reads_and_writes_int8_in_one_pass():
    rng = np.random.default_rng(0)
    x, x_meaning = _quantized(rng, (9, 40), "u1", ())
    values, scale = random_array(rng, (40, 20), "i1"), rng.uniform(0.01, 0.02, 20).astype("f4")
    layer = lw.matmul.prepare(
        x,
        lw.quantized(lw.constant(values), scale),
        post=lambda z: lw.quantize(lw.relu(z), 0.1, 3, np.uint8),
    )
    exact = np.maximum(x_meaning @ (values * scale.astype("f8")), 0) / 0.1 + 3
    assert layer.run().dtype == np.uint8
    assert abs(layer.run() - exact.clip(0, 255)).max() <= 0.501
    assert layer.explain().count("brgemm") == 1


def test_a_quantized_operand_transposes_multiplies_and_pickles():
    rng = np.random.default_rng(0)
    w, meaning = _quantized(rng, (21, 40), "i1", (21, 1), constant=True)
    x = random_array(rng, (6, 40), "f4")
    assert (w.shape, w.T.shape, w.dtype) == ((21, 40), (40, 21), np.int8)
    w = pickle.loads(pickle.dumps(w))
    for result in (x @ w.T, (w @ x.T).T, lw.jit(lambda v: v @ w.T)(x)):
        np.testing.assert_allclose(result, x @ meaning.T, atol=1e-4)
    np.testing.assert_allclose(w @ x[0], meaning @ x[0], atol=1e-4)


def test_changed_scales_are_seen():
    values, scale = np.ones((3, 4), "i1"), np.ones(4, "f4")
    x, w = np.ones((2, 3), "f4"), lw.quantized(values, scale)
    assert (x @ w == 3).all()
    scale[...] = 2
    assert (x @ w == 6).all()
    assert (x @ lw.quantized(values, 0.25, 3) == -1.5).all()
    assert (x @ lw.quantized(values, 0.5, 2) == -1.5).all()


BYTES = np.ones((3, 3), "i1")


@pytest.mark.parametrize(
    "call, error, words",
    [
        (lambda: lw.quantized(BYTES, np.ones(3)) @ BYTES, ValueError, "a's scale.*summed axis"),
        (lambda: BYTES @ lw.quantized(BYTES, np.ones((3, 1))), ValueError, "b's scale.*summed"),
        (lambda: BYTES @ lw.quantized(BYTES, 1.0, BYTES), ValueError, "b's zero_point.*summed"),
        (lambda: lw.quantized(BYTES, 1.0, 128), ValueError, "zero_point.*128.*-128 to 127"),
        (lambda: lw.quantized(BYTES.view("u1"), 1.0, np.array([0, -1, 0])), ValueError, "-1"),
        (lambda: lw.quantized(BYTES, 1.0, 0.5), TypeError, "zero_point.*integer"),
        (lambda: lw.quantized(BYTES, np.ones(4)), ValueError, r"scale.*\(4,\).*\(3, 3\)"),
        (lambda: lw.quantized(np.ones((3, 3), "f4"), 1.0), TypeError, "values.*float32.*int8"),
    ],
)
def test_bad_quantization_is_named(call, error, words):
    with pytest.raises(error, match=words) as caught:
        call()
    assert isinstance(caught.value, lw.Error)
