import math
import warnings

import ml_dtypes
import numpy as np
import pytest

import lanewise as lw
from support.arrays import guarded, random_array, scrambled
from support.machines import LENGTHS, far_apart, on_any_threads, some_machine

pytestmark = pytest.mark.usefixtures("split_small_work")

DTYPES = ["f4", "f4", "f4", "f8", "f2", ml_dtypes.bfloat16, "u1", "i1", "i2", "u2", "i4", "u8", "?"]


def random_case(rng):
    shape = rng.choice([1, 2, 3, 5, 16, 37, 130, 700, 40_000], rng.integers(0, 5))
    while shape.prod(dtype=float) > 200_000:
        shape[shape.argmax()] //= 3
    axes = tuple(int(axis) for axis in np.flatnonzero(rng.random(len(shape)) < 0.5))
    x = random_array(rng, tuple(shape), DTYPES[rng.integers(len(DTYPES))])
    return scrambled(x, rng), None if rng.random() < 0.15 else axes


@pytest.mark.parametrize("seed", range(64))
def test_any_axes_and_layout_match_numpy(seed):
    rng = np.random.default_rng(seed)
    (x, axis), keepdims = random_case(rng), bool(rng.integers(2))
    name = str(rng.choice(["sum", "sum", "mean", "min", "max"]))
    with some_machine(seed):
        result = on_any_threads(lambda: getattr(lw, name)(x, axis, keepdims))
    reference, is_float = getattr(np, name), x.dtype.kind in "fV"
    expected = reference(x.astype(np.float64) if is_float else x, axis, keepdims=keepdims)
    assert result.shape == expected.shape
    assert result.dtype == (x.dtype if is_float else expected.dtype)
    if name in ("min", "max") or expected.dtype.kind != "f":
        np.testing.assert_array_equal(result.astype(expected.dtype), expected)
    else:
        magnitude = reference(np.abs(x.astype(np.float64)), axis, keepdims=keepdims)
        bound = 4 * float(ml_dtypes.finfo(result.dtype).eps) * magnitude + 1e-7 * (x.itemsize == 2)
        slack = 1 if x.itemsize < 8 else 20  # for the reference's own error
        assert (np.abs(result.astype(np.float64) - expected) <= slack * bound).all()


@pytest.mark.parametrize("sizes", LENGTHS)
@pytest.mark.parametrize(("name", "dtype"), [("sum", np.uint8), ("max", np.float32)])
def test_lengths_up_to_65_stay_inside_the_array(name, dtype, sizes):
    for size in sizes:
        x = guarded((np.arange(size) - 70).astype(dtype))
        assert getattr(lw, name)(x) == getattr(np, name)(x)


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((1 << 24,), 0), ((1 << 20, 16), 0), ((1 << 21, 3), 0), ((300, 2, 9000), (0, 2))],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_long_sums_lose_no_accuracy_along_any_axis(shape, axis, dtype):
    x = np.full(shape, 0.1, dtype)
    result = on_any_threads(lambda: lw.sum(x, axis), (1, 2))
    exact = float(dtype(0.1)) * (x.size // result.size)
    np.testing.assert_allclose(result, exact, rtol=3 * np.finfo(dtype).eps)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("name", ["sum", "mean", "min", "max"])
def test_nan_and_infinities_follow_numpy_in_every_position(name, axis):
    x = np.ones((70, 2100), np.float32)
    for line in range(64):
        x[line, line * 33] = [np.nan, np.inf, -np.inf, 3e38][line % 4]
    x[1, -1], x[3, -1], x[69, -1] = -np.inf, 3e38, np.nan
    x = x if axis else x.T.copy()
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(
            getattr(lw, name)(x, axis), getattr(np, name)(x, axis), rtol=1e-6
        )


@pytest.mark.parametrize(
    ("name", "dtype", "shape"),
    [
        ("sum", np.int8, (17_003, 5)),
        ("sum", np.float32, (2, 8192, 3)),
        ("max", np.float16, (2, 3, 9001, 2)),
        ("min", np.int32, (4127, 7)),
    ],
)
def test_many_short_rows_count_as_one(name, dtype, shape):
    x = guarded(np.random.default_rng(0).integers(-99, 99, shape).astype(dtype))
    x[..., -1, 0], x[..., 0, -1] = 100, -100
    function = lw.jit(lambda x: getattr(np, name)(-x, -2) + 1)
    np.testing.assert_array_equal(
        on_any_threads(lambda: function(x)), getattr(np, name)(-x, -2) + 1
    )


@pytest.mark.parametrize("axis", [None, (1, 2), 2])
def test_three_channels_of_four(axis):
    x = guarded(random_array(np.random.default_rng(0), (2, 5003, 4), np.uint8))[..., 1:]
    np.testing.assert_array_equal(on_any_threads(lambda: lw.sum(x, axis)), x.sum(axis))


def test_what_feeds_a_reduction_is_fused_into_it():
    rng = np.random.default_rng(0)
    a, b = (guarded(random_array(rng, (33, 1001), np.uint8)) for _ in range(2))

    def difference(a, b):
        return np.abs(a.astype(np.int16) - b).sum()

    assert lw.jit(difference)(a, b) == difference(a, b)
    assert lw.jit(difference)(a[:, :5], b[0, :5]) == difference(a[:, :5], b[0, :5])
    assert lw.sum(lw.absd(np.full(128, 3, np.uint8), np.ones(128, np.uint8))) == 256

    def spread(x, centre):
        return np.sqrt(((x - centre) ** 2 + 1).mean(axis=0)) * centre

    x, centre = random_array(rng, (500, 45), np.float32), random_array(rng, 45, np.float32)
    np.testing.assert_allclose(lw.jit(spread)(x, centre), spread(x, centre), rtol=1e-5)


@pytest.mark.parametrize(
    ("source", "dtype"), [("i1", "i1"), ("u1", "f4"), ("f4", "f8"), ("f4", "i4"), ("i2", "?")]
)
@pytest.mark.parametrize("name", ["sum", "mean"])
def test_dtype_is_the_type_that_is_summed_in(name, source, dtype):
    x = (np.random.default_rng(0).random((70, 9)) * 100).astype(source)
    result, expected = getattr(lw, name)(x, 0, dtype=dtype), getattr(np, name)(x, 0, dtype=dtype)
    assert result.dtype == expected.dtype
    np.testing.assert_allclose(result, expected, rtol=1e-6)


def test_small_integers_do_not_wrap_on_the_way():
    for dtype, value in [(np.uint8, 255), (np.int8, -128), (np.uint16, 65535), (np.int16, -32768)]:
        x = np.full((70_000, 33), value, dtype)
        assert lw.sum(x) == value * x.size
        assert (lw.sum(x, 0) == value * len(x)).all()


def test_empty_axes():
    x = np.empty((0, 5), np.float32)
    np.testing.assert_array_equal(lw.sum(x, 0, out=np.full(5, np.nan, np.float32)), np.zeros(5))
    assert lw.sum(x, 1).shape == lw.max(x, 1).shape == (0,)
    with warnings.catch_warnings(action="ignore"):
        assert math.isnan(lw.mean(x))
    with pytest.raises(lw.Error, match=r"x has the shape \(0, 5\)"):
        lw.max(x, 0)


@pytest.mark.parametrize("axis", [2, -3, (0, 0), 1.0])
def test_a_bad_axis_is_named(axis):
    with pytest.raises(lw.Error, match="axis is"):
        lw.sum(np.ones((2, 3)), axis)


@pytest.mark.parametrize("axis", [0, 1, None])
def test_offsets_beyond_32_bits(axis):
    x = random_array(np.random.default_rng(0), (4, 100), np.int32)
    np.testing.assert_array_equal(lw.sum(far_apart(x), axis), x.sum(axis))


def test_out_may_overlap_the_input():
    x = random_array(np.random.default_rng(0), (40, 40), np.int64) >> 8
    expected = x.sum(1)
    np.testing.assert_array_equal(lw.sum(x, 1, out=x[-1]), expected)


@pytest.mark.parametrize(("dtype", "length"), [("f4", 9), ("f4", 50), ("f8", 21), ("f2", 40)])
def test_extremes_of_many_short_rows(dtype, length):
    x = np.random.default_rng(0).standard_normal((1111, length)).astype(dtype)
    x[np.arange(0, 1111, 7), np.arange(0, 1111, 7) % length] = np.nan
    np.testing.assert_array_equal(lw.max(guarded(x), 1), x.max(1))
    np.testing.assert_array_equal(lw.min(guarded(x), 1), x.min(1))


@pytest.mark.parametrize(
    "total",
    [
        lambda x: (x / x.shape[1]).sum(1),
        lambda x: (np.tanh(x) * (1 / x.size)).sum(),
        lambda x: (x * x.shape[0] + x.shape[1]).sum(0),
    ],
)
def test_a_run_time_size_among_the_terms_changes_no_bit(total):
    x = np.random.default_rng(0).standard_normal((70, 1000), np.float32)
    fixed = lw.jit(lambda x: total(x))(x)  # another function, or the two would share a plan
    np.testing.assert_array_equal(lw.jit(total, dynamic=True)(x), fixed)
    np.testing.assert_allclose(fixed, total(x.astype(np.float64)), 1e-5, 1e-6)
