"""Integers are exact, and constants fold to what a run gives. The references are Python's."""

from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from support.onnx_models import assert_gives, results_both_ways

BIG = 2**60 + 1


@pytest.mark.parametrize("base", ["i4", "i8"])
@pytest.mark.parametrize("exponent", ["i1", "i8", "u8", "f2", "f4", "f8"])
def test_powers(base, exponent):
    bases = [1, -1, 2, -3, 5]
    counts = [0, 1, 3, 13, 27 if base == "i8" else 12] + ([-1, -2, -3] if exponent != "u8" else [])
    expected = np.array([[int(Fraction(b) ** n) for n in counts] for b in bases], base)
    a, b = np.array(bases, base)[:, None], np.array(counts, exponent)
    assert_gives("y = Pow(a, b)", expected, a=a, b=b)


def test_roots_of_integers():
    roots = np.arange(1, 200)
    assert_gives("y = Pow(a, b)", roots, a=roots**2, b=np.float32(0.5))
    assert_gives("y = Pow(a, b)", roots, a=roots**4, b=np.float32([0.25]))


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_the_sign_of_a_power_with_a_large_exponent(dtype):
    a, b = np.array(-1, dtype), np.array([BIG, BIG + 1, -BIG, 3])
    assert_gives("y = Pow(a, b)", np.array([-1, 1, -1, -1], dtype), a=a, b=b)


@pytest.mark.parametrize("dtype", ["i4", "i8", "u4", "u8"])
def test_means(dtype):
    low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    rows = [[high, high, high], [high, high - 7, 1], [low, low + 1, low], [low, high, 0], [1, 1, 0]]
    expected = np.array([int(Fraction(sum(row), 3)) for row in rows], dtype)
    body = "y = ReduceMean<axes = [1], keepdims = 0>(x)"
    assert_gives(body, expected, 13, x=np.array(rows, dtype))


def test_float_attributes_leave_the_digits():
    x, one = np.array([[BIG]]), np.array([[1]])
    assert_gives("y = Gemm<alpha = 2.0, beta = -1.0>(x, one, x)", x, x=x, one=one)
    assert_gives("y = Shrink<bias = 2.0>(x)", x - 2, x=x)
    body = """y = Resize<coordinate_transformation_mode = "tf_crop_and_resize",
        extrapolation_value = 7.0>(x, roi, , sizes)"""
    arrays = {"x": np.array([BIG, 1]), "roi": np.float32([0, 2]), "sizes": np.array([3])}
    assert_gives(body, np.array([BIG, 1, 7]), **arrays)


def test_a_range_with_long_steps():
    ends = {"a": np.array(0), "b": np.array(2 * BIG + 1), "c": np.array(BIG)}
    assert_gives("y = Range(a, b, c)", np.array([0, BIG, 2 * BIG]), **ends)


def test_a_zero_point_of_int32_comes_off_exactly():
    arrays = {"x": np.int32([2**30 + 1]), "s": np.float32(1), "z": np.int32(2**30)}
    assert_gives("y = DequantizeLinear(x, s, z)", np.float32([1]), **arrays)


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
@pytest.mark.parametrize("to", [2, 6, 7, 12, 13])
def test_casts_out_of_range_fold_as_they_run(dtype, to):
    x = np.array([-2.5, 300, -3e9, 1e30, np.inf, np.nan], dtype)
    np.testing.assert_array_equal(*results_both_ways(f"y = Cast<to = {to}>(x)", x=x), strict=True)
