"""What holds without `strict_floats`: products cancel, and decisions see stored values."""

import ml_dtypes
import numpy as np
import pytest

import lanewise as lw
from support.float_programs import assert_same_bits

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def assigned(a, key, values):
    result = a.copy()
    result[key] = values
    return result


CANCELLING = {
    "root": lambda a, b: np.sqrt(a * a - b * b),
    "negated product": lambda a, b: a * a + -(b * b),
    "negated factor": lambda a, b: -a * a + b * b,
    "negative literal": lambda a, b: 0.3 * a + -0.3 * b,
    "scaled by -1": lambda a, b: a * a + -1 * (b * b),
    "power": lambda a, b: a * a - b**2,
    "square": lambda a, b: np.square(a) - np.square(b),
    "product used twice": lambda a, b: (a * a - b * b) * (b * b),
    "absolute": lambda a, b: a * a - abs(b * b),
    "chosen": lambda a, b: a * a - np.maximum(b * b, 0),
    "three terms": lambda a, b: a * a + b * b - 2 * a * b,
    "after another term": lambda a, b: (a - b) + a * a - b * b,
    "another kernel's product": lambda a, b: a * a - (b[::-1] * b[::-1])[::-1],
    "taken": lambda a, b: a * a - np.take(b * b, np.arange(30)),
    "indexed": lambda a, b: a * a + (-b * b)[np.arange(30)],
    "negated and taken": lambda a, b: a * a + np.take(-(b * b), np.arange(30)),
    "assigned at indices": lambda a, b: a * a - assigned(a, np.arange(30), b * b),
    "assigned to a slice": lambda a, b: a[1:] * a[1:] - assigned(a, slice(1, 30), (b * b)[1:])[1:],
    "rolled": lambda a, b: a * a - np.roll(np.roll(b * b, 3), -3),
    "padded": lambda a, b: a * a - np.pad(b * b, 2, "reflect")[2:-2],
    "running sum": lambda a, b: a * a - np.cumsum(np.stack([b * b, a]), 0)[0],
    "prod": lambda a, b: a * a - np.prod(np.stack([b, b]), 0),
    "pooled": lambda a, b: a * a - lw.max_pool((b * b).reshape(1, 1, 1, 30), 1).ravel(),
    "from a branch": lambda a, b: a * a - lw.cond(b[0] > 0, lambda b: b * b, lambda b: b, b),
    "through a loop": lambda a, b: a * a - lw.fori_loop(0, 2, lambda i, c: c[::-1], b * b),
    "variance of one": lambda a, b: (a * a)[:, None].mean(1) - b * b,
    "in a reduction": lambda a, b: abs(a * a - b * b).max(keepdims=True),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", CANCELLING)
def test_equal_products_cancel(name, dtype):
    a = np.linspace(0.1, 3, 30, dtype=dtype)
    assert not lw.jit(CANCELLING[name])(a, a.copy()).any()


def test_a_folded_product_cancels():
    a = np.float32([0.1, 0.3])
    b = lw.constant(a)
    assert not lw.jit(lambda a: a * a - b * b)(a).any()


@pytest.mark.parametrize(
    "f", [lambda a, b: a * a - b, lambda a, b: b - a * a, lambda a, b: a * a + b * b]
)
def test_other_sums_are_still_fused(f):
    with lw.options(target="avx2"):
        code = lw.jit(f).prepare(np.ones(64, np.float32), np.ones(64, np.float32)).asm()
    assert "vfm" in code or "vfnm" in code


def test_an_overflow_of_f16_is_seen():
    def f(h):
        y = h * h
        return y, np.isinf(y), np.nan_to_num(y)

    assert [each.item() for each in lw.jit(f)(np.float16([300]))] == [np.inf, True, 65504]


DECISIONS = {
    "tests": lambda y, z: (np.isinf(y), np.isfinite(-y), np.isposinf(y), np.nan_to_num(-y)),
    "comparisons": lambda y, z: (y == z, y != z, y < z, y <= z, z < y, abs(y) >= abs(z)),
    "beside f32": lambda y, z: (y == z.astype(np.float32), y[None] > z.astype(np.float64)),
    "integers": lambda y, z: (np.clip(y, -3e4, 3e4).astype(np.int32),),
    "truth": lambda y, z: (y.astype(bool), np.logical_not(y), np.where(y, 1, 2), np.sign(y)),
    "whole numbers": lambda y, z: (np.floor(y), np.ceil(y), np.trunc(y), np.rint(y)),
    "quotients": lambda y, z: (y // 16, np.fmod(y, 4)),
}


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("name", DECISIONS)
def test_a_decision_sees_the_stored_value(name, dtype):
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal((2, 999)) * 10.0 ** rng.integers(-5, 4, 999)).astype(dtype)
    fused = lw.jit(lambda a, b, z: DECISIONS[name](a * b, z))(a, b, a * b)
    reference = DECISIONS[name] if dtype is np.float16 else lw.jit(DECISIONS[name])
    assert_same_bits(fused, reference(a * b, a * b))


def test_saturating_conversions_see_the_stored_value():
    def f(h):
        return lw.saturating_cast(h * h, np.int32), lw.quantize(h * h, 1.0, 0, np.int32)

    for result in lw.jit(f)(np.float16([47, 300])):
        assert result.tolist() == [2208, 2**31 - 1]


def test_arithmetic_keeps_the_range_of_f32():
    assert lw.jit(lambda h: h * h / h)(np.float16([300])) == 300


def test_modf_splits_the_16_bit_value_that_would_be_stored():
    h = np.float16([45.25, 31.3, 7.07, -12.2])
    np.testing.assert_array_equal(lw.jit(lambda h: np.modf(h * h))(h), np.modf(h * h))
