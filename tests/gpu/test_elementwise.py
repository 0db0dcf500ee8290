import math

import numpy as np
import pytest

import lanewise as lw
from lanewise.targets.table import target_named
from support.arrays import random_array, scrambled
from support.gpu_checks import BF16, FLOATS, assert_close, f64
from support.targets import HOST, RUNNABLE

SPECIAL = [
    np.nan,
    np.inf,
    -np.inf,
    0.0,
    -0.0,
    3e38,
    -3e38,
    1e-40,
    0.5,
    -1.5,
    2.5,
    88.0,
    -100.0,
    1e6,
]


def gelu(x):
    return x * (1 + np.vectorize(math.erf, otypes=[float])(x / math.sqrt(2))) / 2


@lw.jit
def blend(x, y, weight):
    return lw.gelu(x) * weight + np.where(x > y, np.tanh(y), x / (1 + np.abs(y)))


@pytest.mark.parametrize("dtype", FLOATS)
def test_any_shape_strides_and_broadcast(gpu, dtype):
    rng = np.random.default_rng(1)
    for _ in gpu.trials(2):
        shape = (*rng.integers(1, 6, rng.integers(0, 3)), rng.choice([1, 7, 8, 40, 129]))
        x = scrambled(random_array(rng, shape, dtype), rng)
        y = scrambled(random_array(rng, [rng.choice([1, n]) for n in shape], dtype), rng)
        out = scrambled(np.zeros(shape, dtype), rng)
        a, b = f64(x), f64(y)
        assert blend(x, y, 0.25, out=out) is out
        assert_close(out, gelu(a) / 4 + np.where(a > b, np.tanh(b), a / (1 + abs(b))), dtype)


@pytest.mark.parametrize("length", [1, 255, 16384 + 3])
def test_a_long_row_with_a_ragged_end(gpu, length):
    x = np.arange(length, dtype=np.float32) - 100
    np.testing.assert_array_equal(lw.relu(x), np.maximum(x, 0))


def test_math_functions_agree_with_the_cpu(gpu):
    functions = (
        *(lw.exp, lw.log, lw.tanh, lw.erf, lw.sigmoid, lw.gelu, lw.gelu_tanh, lw.softplus),
        *(lw.mish, lw.elu, lw.silu, lw.sqrt, lw.round, np.floor, np.sin, np.log1p),
    )
    every = lw.jit(lambda x: tuple([function(x) for function in functions]))
    x = np.concatenate([SPECIAL, np.random.default_rng(2).normal(0, 4, 498)]).astype(np.float32)
    # With tables, or without FMA, gelu's tail differs within its absolute bound.
    alike = [t for t in map(target_named, RUNNABLE) if t.has_fma and t.lookup_entries < 32]
    if not alike:
        pytest.skip("this CPU has no FMA")
    with lw.options(target=alike[0].name):
        expected = every(x)
    for function, got, wanted in zip(functions, every(x), expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-6, atol=1e-44, err_msg=function.__name__)


@pytest.mark.parametrize("dtype", [np.float16, BF16])
def test_sixteen_bit_floats_round_to_nearest_even(gpu, dtype):
    bits = np.random.default_rng(3).integers(0, 2**32, 2040, np.uint32)
    ties = [0x3F808000, 0x3F818000, 0x7F800001, 0x7FFFFFFF, 0x33000000, 0x477FF000, 0x8000, 1]
    x = np.concatenate([bits, np.array(ties, np.uint32)]).view(np.float32)
    there_and_back = lw.jit(lambda x: (x.astype(dtype), x.astype(dtype).astype(np.float32)))
    with np.errstate(all="ignore"):
        expected = x.astype(dtype).astype(np.float32)
    for result in there_and_back(x):
        np.testing.assert_array_equal(result.astype(np.float32), expected)


def test_integers_and_bools(gpu):
    def mixed(a, b, c):
        return a // b, a % b, a << (c & 63), (c + c) * c, (a > b) ^ (c < 9), a.astype(np.int64) * b

    rng = np.random.default_rng(4)
    a, b = (random_array(rng, 200, np.int32) >> shift for shift in (0, 26))
    a[:2], b[:2] = -(2**31), (-1, 0)
    c = random_array(rng, 200, np.uint8)
    with np.errstate(all="ignore"):
        expected = mixed(a, b, c)
    for got, wanted in zip(lw.jit(mixed)(a, b, c), expected, strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)


@pytest.mark.parametrize(("real", "whole"), [(np.float32, np.int8), (np.float64, np.int32)])
def test_single_floats_become_narrower_integers(gpu, real, whole):
    x = np.array([-2.5, -1, 0.5, 1.5, 99], real)
    assert lw.saturating_cast(x, whole).tolist() == [-2, -1, 0, 2, 99]


def test_quantising_saturates(gpu):
    x = np.array([2.0**32, np.inf, -np.inf, np.nan, 1.25, 1.75], np.float32)
    np.testing.assert_array_equal(
        lw.quantize(x[[0, 1, 2, 4, 5]], 0.5, 1, np.uint8), [255, 255, 0, 3, 5]
    )
    np.testing.assert_array_equal(lw.saturating_cast(x, np.int16), [32767, 32767, -32768, 0, 1, 2])


@pytest.mark.parametrize("dtype", [np.float32, BF16])
def test_vjp_sums_to_each_input(gpu, dtype):
    rng = np.random.default_rng(5)
    x, scale, dy = (random_array(rng, shape, dtype) for shape in [(33, 40), (40,), (33, 40)])
    dx, dscale = lw.vjp(lambda x, scale: lw.tanh(x) * scale)(x, scale, dy)
    assert_close(dx, f64(dy) * f64(scale) / np.cosh(f64(x)) ** 2, dtype)
    assert_close(dscale, (f64(dy) * np.tanh(f64(x))).sum(0), dtype, scale=33)


def test_gradients_decompose(gpu):
    def loss(arrays):
        x, w = arrays
        q, k = np.split(lw.layer_norm(x @ w), 2, -1)
        return lw.log_softmax(lw.attention(q, k, x, causal=True))[..., 0].sum()

    rng = np.random.default_rng(0)
    arrays = [random_array(rng, shape, np.float32) for shape in [(2, 5, 4), (4, 6)]]
    with lw.options(target=HOST):
        expected = lw.grad(loss)(list(map(f64, arrays)))
    for found, wanted in zip(lw.grad(loss)(arrays), expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-4)


def test_awkward_host_arrays(gpu):
    record = np.zeros(37, [("tag", "u1"), ("value", ">f4")])
    record["value"] = np.arange(37) - 9
    expected = np.maximum(np.arange(37) - 9, 0)
    lw.relu(record["value"], out=record["value"])
    np.testing.assert_array_equal(record["value"], expected)
    assert not record["tag"].any()

    a = np.arange(50, dtype=np.float32) - 20
    expected = np.maximum(a[:-1], 0)
    lw.relu(a[:-1], out=a[1:])
    np.testing.assert_array_equal(a[1:], expected)
    spread = np.broadcast_to(np.float32([-1, 2]), (3, 2))
    np.testing.assert_array_equal(lw.relu(spread), [[0, 2]] * 3)
    assert lw.relu(np.zeros((0, 3), np.float32)).shape == (0, 3)
    assert lw.relu(np.array(3, np.float32)) == 3
