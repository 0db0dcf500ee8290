"""Special values, ranges and roundings, through the public interface on every target."""

import ml_dtypes
import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_array_equal

import lanewise as lw
from lanewise.targets.table import target_named
from support.accuracy import UNARY, errors_in_ulps, sample, unary_errors
from support.emulation import emulated_targets
from support.targets import RUNNABLE

BF16 = ml_dtypes.bfloat16


@pytest.fixture(params=RUNNABLE)
def _each_target(request):
    with lw.options(target=request.param):
        yield


each_target = pytest.mark.usefixtures("_each_target")


def f32(*values):
    return np.array(values, np.float32)


LIMITS = {  # at NaN, inf, -inf, 3e38 and -3e38
    **dict.fromkeys(
        ["relu", "gelu", "gelu_tanh", "silu", "mish", "softplus", "hardswish"], (inf, 0, 3e38, 0)
    ),
    **dict.fromkeys(["sigmoid", "hardsigmoid"], (1, 0, 1, 0)),
    **dict.fromkeys(["tanh", "erf"], (1, -1, 1, -1)),
    "elu": (inf, -1, 3e38, -1),
    "exp": (inf, 0, inf, 0),
}


@each_target
def test_limits_in_the_body_and_in_the_tail():
    x = np.tile(f32(nan, inf, -inf, 3e38, -3e38), 15)
    results = lw.jit(lambda v: tuple(getattr(lw, name)(v) for name in LIMITS))(x)
    for (name, limits), result in zip(LIMITS.items(), results, strict=True):
        assert_array_equal(result, np.tile(f32(nan, *limits), 15), name)


@pytest.mark.core
def test_special_values_alone_and_as_post():
    x, one = f32(nan, inf, -inf, 3e38, -3), np.ones((1, 1), np.float32)
    for function, expected in [
        (lw.gelu, f32(nan, inf, 0, 3e38)),
        (lw.relu, f32(nan, inf, 0, 3e38, 0)),
    ]:
        given = x[: len(expected)]
        assert_array_equal(function(given), expected)
        assert_array_equal(lw.matmul(given[:, None], one, post=function)[:, 0], expected)


def test_limits_with_parameters():
    x = f32(nan, inf, -inf)
    assert_array_equal(lw.relu(x, 0.0), [nan, inf, 0])
    assert_array_equal(lw.relu(x, 0.5), [nan, inf, -inf])
    assert_array_equal(lw.elu(x, 2.0), [nan, inf, -2])
    assert_array_equal(lw.silu(x, 2.0), [nan, inf, 0])
    assert_array_equal(lw.silu(x, -2.0), [nan, 0, -inf])
    assert_array_equal(lw.silu(x, 0.0), [nan, inf, -inf])
    assert_array_equal(lw.softplus(f32(nan, inf, -inf, 3e38), 4.0), f32(nan, inf, 0, 3e38))
    assert_array_equal(lw.softplus(x, -4.0), [nan, 0, -inf])
    assert_array_equal(lw.clip(x, -1.0, 1.0), [nan, 1, -1])


@pytest.mark.parametrize("parameter", [0.5, 1.0, 1.702, -3.0])
def test_values_with_parameters(parameter):
    x = np.linspace(-20, 20, 4001, dtype=np.float32)
    wide, p = np.float64(x), float(np.float32(parameter))
    for function, expected in [
        (lw.silu, wide / (1 + np.exp(-p * wide))),
        (lw.softplus, np.logaddexp(0, p * wide) / p),
        (lw.elu, np.where(x > 0, wide, p * np.expm1(wide))),
    ]:
        np.testing.assert_allclose(function(x, parameter), expected, rtol=5e-7, atol=5e-8)


@each_target
def test_ranges():
    assert lw.sigmoid(f32(-18))[0] == pytest.approx(1.523e-8, rel=1e-4)
    every_float = np.arange(*f32(8, 9.5).view(np.int32), dtype=np.int32).view(np.float32)
    assert lw.tanh(every_float).max() == 1


@each_target
def test_integer_division_and_shifts():
    x = np.array([5, -7, -(2**31), 0, 2**31 - 1], np.int32)

    def cases(x, zero, minus_one, forty):
        by_literals = x // 0, x % 0, x // -1, x // 2, x << 40, x >> 40
        return *by_literals, x // zero, x % zero, x // minus_one, x % minus_one, x << forty

    arguments = x, *(np.full_like(x, value) for value in (0, -1, 40))
    with np.errstate(all="ignore"):
        assert_array_equal(lw.jit(cases)(*arguments), cases(*arguments), strict=True)


@each_target
def test_quantize():
    quantized = lw.quantize(f32(2**32, inf, -inf, 0.25, 0.75, 1.25, nan), 0.5, 1, np.uint8)
    assert quantized.dtype == np.uint8 and quantized.tolist() == [255, 255, 0, 1, 3, 3, 0]
    x = np.float32(np.random.default_rng(0).integers(-3000, 3000, 5000) * 0.05)
    expected = np.clip(np.rint(x / np.float32(0.1)) - 3, -128, 127)
    assert_array_equal(lw.quantize(x, 0.1, -3), expected)


@each_target
def test_rounding_to_16_bits():
    x = np.array([0x3F808000, 0x3F818000, 0x7F800001, 0x7FFFFFFF], np.uint32).view(np.float32)
    rounded = lw.jit(lambda v: v.astype(BF16))(x)
    assert rounded.view(np.uint16)[:2].tolist() == [0x3F80, 0x3F82]
    assert np.isnan(np.float32(rounded[2:])).all()
    assert lw.jit(lambda v: v.astype(np.float16))(f32(70000, -1e10)).tolist() == [inf, -inf]


@pytest.mark.parametrize("dtype", [np.float16, BF16])
def test_16_bit_floats_are_rounded_once(dtype):
    """Over all of them."""
    x = np.arange(1 << 16, dtype=np.uint16).view(dtype)

    def function(v):
        return lw.gelu(v) * 3 + np.sqrt(abs(v)) - lw.hardswish(v) * np.sin(v)

    compiled = lw.jit(function)
    with np.errstate(all="ignore"):
        assert_array_equal(
            np.float32(compiled(x)), np.float32(compiled(np.float32(x)).astype(dtype))
        )


@pytest.mark.parametrize("target", RUNNABLE)
def test_a_product_and_a_sum_contract_only_where_the_target_has_fma(target):
    with lw.options(target=target):
        (result,) = lw.jit(lambda v: v * v - 1)(f32(1 + 2**-12))
    assert result == 2**-11 + 2**-24 * target_named(target).has_fma


def test_the_instructions_of_avx512():
    names, x = ["exp", "erf", "gelu", "log", "sin"], sample(np.random.default_rng(1), "f4", 1500)
    with emulated_targets(), lw.options(target="avx512"):
        *results, power = lw.jit(
            lambda v: (lw.exp(v), lw.erf(v), lw.gelu(v), lw.log(v), np.sin(v), v**1.7)
        )(x)
    for name, result in zip(names, results, strict=True):
        assert unary_errors(name, x, result).max() <= UNARY[name].ulps, name
    with np.errstate(all="ignore"):
        assert errors_in_ulps(power, np.float64(x) ** np.float64(np.float32(1.7))).max() <= 2
