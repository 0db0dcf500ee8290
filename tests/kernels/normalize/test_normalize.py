import numpy as np
import pytest

import lanewise as lw
from lanewise.kernels.table import LONGEST_LINE
from support.arrays import guarded, random_array, scrambled
from support.layers import FLOATS, assert_close, check_with_any_post, wide
from support.machines import LENGTHS, far_apart, some_machine

pytestmark = pytest.mark.usefixtures("split_small_work")


def log_softmax(x, axis=-1):
    gaps = x - x.max(axis, keepdims=True)
    return gaps - np.log(np.exp(gaps).sum(axis, keepdims=True))


def softmax(x, axis=-1):
    return np.exp(log_softmax(x, axis))


def rms_norm(x, scale=1, eps=1e-5):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps) * scale


def layer_norm(x, scale=1, shift=0, eps=1e-5):
    return rms_norm(x - x.mean(-1, keepdims=True), scale, eps) + shift


def random_input(rng):
    shape = rng.choice([1, 2, 3, 7, 16, 33, 100, 384, 3000], rng.integers(1, 5))
    while shape.prod(dtype=float) > 60_000:
        shape[shape.argmax()] //= 3
    dtype = FLOATS[rng.integers(len(FLOATS))]
    return scrambled((3 * rng.standard_normal(shape)).astype(dtype), rng)


@pytest.mark.parametrize("seed", range(28))
def test_softmax_along_any_axis(seed):
    rng = np.random.default_rng(seed)
    x, reference = random_input(rng), [softmax, log_softmax][rng.integers(2)]
    axis, function = int(rng.integers(-x.ndim, x.ndim)), getattr(lw, reference.__name__)
    with some_machine(seed):
        check_with_any_post(
            rng, lambda x: function(x, axis), [x], reference(wide(x), axis), x.dtype
        )


@pytest.mark.parametrize("seed", range(24))
def test_norms_on_any_layout(seed):
    rng = np.random.default_rng(100 + seed)
    x, reference = random_input(rng), [layer_norm, rms_norm][rng.integers(2)]
    count = rng.integers(3 if reference is layer_norm else 2)
    arrays = [x, *(scrambled(random_array(rng, x.shape[-1], x.dtype), rng) for _ in range(count))]
    function, expected = getattr(lw, reference.__name__), reference(*map(wide, arrays), eps=0.1)
    with some_machine(seed):
        check_with_any_post(rng, lambda *a: function(*a, eps=0.1), arrays, expected, x.dtype)


@pytest.mark.parametrize("sizes", LENGTHS)
@pytest.mark.parametrize("reference", [softmax, layer_norm])
def test_lengths_up_to_65_stay_inside_the_arrays(reference, sizes):
    rng = np.random.default_rng(0)
    for size in sizes:
        x = guarded(random_array(rng, (2, size), np.float32))
        out = getattr(lw, reference.__name__)(x, out=guarded(np.empty_like(x)))
        assert_close(out, reference(wide(x)))


@pytest.mark.parametrize("repeats", [1, 20])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_softmax_of_special_values(dtype, repeats):
    inf, nan = np.inf, np.nan
    x = np.array(
        [[-1e30, -1e30], [-inf, 0], [3e38, -3e38], [-inf, -inf], [nan, 1], [1, inf]], dtype
    )
    expected = np.array([[0.5, 0.5], [0, 1], [1, 0], [nan, nan], [nan, nan], [nan, nan]])
    result = lw.softmax(np.tile(x, repeats))
    np.testing.assert_array_equal(result, np.tile(expected / repeats, repeats).astype(dtype))
    assert lw.log_softmax(np.tile(x, repeats))[1, 0] == -inf


def test_small_probabilities_are_accurate():
    x = -np.arange(0, 85, 1 / 64, dtype=np.float32)[:, None] * np.float32([0, 1])
    np.testing.assert_allclose(lw.softmax(x), softmax(wide(x)), rtol=7e-7 * 8)
    np.testing.assert_allclose(lw.softmax(x[:640]), softmax(wide(x[:640])), rtol=7e-7)


@pytest.mark.parametrize("size", [3, 50, LONGEST_LINE + 1])
def test_a_log_probability_near_zero_keeps_its_digits(size):
    x = np.full(size, -40, np.float32)
    x[1] = 0
    np.testing.assert_allclose(lw.log_softmax(x)[1], -(size - 1) * np.exp(-40), rtol=1e-6)
    x[2] = np.inf
    assert np.isnan(lw.log_softmax(x)).all()


def test_layer_norm_of_a_large_mean():
    result = lw.layer_norm(np.float32([40000, 40001, 40002, 40003]))
    np.testing.assert_allclose(result, [-1.3416, -0.4472, 0.4472, 1.3416], atol=1e-4)
    for size, value in [(256, 1234), (383, 1234.567), (7, 0.1), (5000, -9e9)]:
        assert not lw.layer_norm(np.full((3, size), value, np.float32)).any()


@pytest.mark.parametrize("reference", [softmax, log_softmax, layer_norm, rms_norm])
@pytest.mark.parametrize("size", [LONGEST_LINE, LONGEST_LINE + 3])
def test_very_long_lines(reference, size):
    x = random_array(np.random.default_rng(0), (2, size), np.float32) + 1
    assert_close(getattr(lw, reference.__name__)(x), reference(wide(x)))


@pytest.mark.parametrize("seed", range(8))
def test_threads_share_a_long_line_and_keep_its_bits(seed):
    rng = np.random.default_rng(seed)
    reference = [softmax, log_softmax, layer_norm, rms_norm][seed % 4]
    dtype, shape = (
        FLOATS[2 + seed // 2],
        (*rng.integers(1, 3, seed % 3), rng.integers(16_384, 70_000)),
    )
    x = (3 * rng.standard_normal(shape) + 1).astype(dtype)
    x = guarded(x[..., ::-1])[..., ::-1] if seed == 5 else guarded(x)
    function = getattr(lw, reference.__name__)
    with some_machine(seed + seed // 4):
        check_with_any_post(rng, lambda x: function(x), [x], reference(wide(x)), x.dtype)


@pytest.mark.parametrize(("reference", "dtype"), [(softmax, np.float16), (layer_norm, np.float32)])
def test_long_lines_across_the_order_of_memory(reference, dtype):
    rng, function = np.random.default_rng(1), getattr(lw, reference.__name__)
    x = guarded(random_array(rng, (2, 16_401, 9), dtype)).mT
    assert "transposed into a copy" in function.prepare(x).explain()
    check_with_any_post(rng, lambda x: function(x), [x], reference(wide(x)), x.dtype)


def test_special_values_in_one_piece_of_a_shared_line():
    x = np.zeros((3, 20_000), np.float32)
    x[0, :15_000], x[1, -1], x[2, 9_000] = -np.inf, np.nan, 200
    expected = softmax(wide(x))
    with lw.options(threads=8):
        assert "in pieces and 3 passes" in lw.softmax.prepare(x).explain()
        np.testing.assert_allclose(lw.softmax(x, out=x), expected, rtol=1e-6, atol=1e-37)


@pytest.mark.parametrize("axis", [0, 1])
def test_offsets_beyond_32_bits(axis):
    x = random_array(np.random.default_rng(0), (4, 100), np.float32)
    np.testing.assert_array_equal(lw.softmax(far_apart(x), axis), lw.softmax(x, axis))


def test_in_place_and_empty():
    x = random_array(np.random.default_rng(0), (9, 50), np.float32)
    expected = layer_norm(wide(x))
    assert_close(lw.layer_norm(x, out=x), expected)
    assert lw.softmax(np.empty((3, 0), np.float32)).shape == (3, 0)


def test_a_new_eps_is_used():
    x = random_array(np.random.default_rng(0), (3, 50), np.float32)
    for eps in (1e-5, 0.3, 2):
        assert_close(lw.rms_norm(x, eps=eps), rms_norm(wide(x), eps=eps))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: lw.softmax(x.astype(np.int32)), "x has the element type int32"),
        (lambda x: lw.softmax(x, 2), "axis is 2"),
        (lambda x: lw.softmax(x, (0, 1)), r"axis is \(0, 1\)"),
        (lambda x: lw.layer_norm(x[0, 0]), r"x has the shape \(\)"),
        (lambda x: lw.layer_norm(x, x[:, 0]), r"scale has the shape \(2,\)"),
        (lambda x: lw.layer_norm(x, shift=x[None]), r"shift has the shape \(1, 2, 3\)"),
        (lambda x: lw.rms_norm(x, eps=x), r"eps has the shape \(2, 3\)"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(lw.Error, match=message):
        call(np.ones((2, 3), np.float32))
