"""Inputs of the kinds that broke other libraries, and matmul's promises."""

import numpy as np
import pytest

import lanewise as lw
from support.arrays import guarded, random_array
from support.products import BF16, assert_product_close, reference_matmul
from support.systems import sparse_memory
from support.targets import RUNNABLE


def ones(*shape, dtype="f4"):
    return np.ones(shape, dtype)


@pytest.mark.core
@pytest.mark.usefixtures("split_small_work")
def test_broadcast_batch_on_one_to_seven_threads():
    a, b = guarded(ones(2, 1, 40, 20)), guarded(ones(1, 1, 20, 40))
    for threads in range(1, 8):
        with lw.options(threads=threads):
            np.testing.assert_array_equal(lw.matmul(a, b), np.full((2, 1, 40, 40), 20))


@pytest.mark.parametrize("keep", [False, True])
def test_post_with_a_condition_of_one_element(keep):
    rng = np.random.default_rng(0)
    a, b = random_array(rng, (1, 16, 32, 256), "f4"), random_array(rng, (1, 16, 256, 33), "f4")
    result = lw.matmul(a, b, post=lambda y, c: np.where(c, y, 0), post_args=(np.array([keep]),))
    assert_product_close(result, reference_matmul(a, b) * keep, a, b)


@pytest.mark.parametrize(
    "a_shape, b_shape",
    [
        ((0, 2), (2,)),
        ((0, 2, 3), (1, 3, 4)),
        ((3, 2), (2, 0)),
        ((0,), (0,)),
        ((40,), (40,)),
        ((5,), (5, 7)),
        ((7, 5), (5,)),
        ((5,), (2, 3, 5, 7)),
        ((2, 3, 7, 5), (5,)),
    ],
)
@pytest.mark.parametrize("wrap", [np.asarray, lw.constant])
def test_vectors_and_empty_sizes_are_as_numpys(a_shape, b_shape, wrap):
    rng = np.random.default_rng(0)
    a, b = random_array(rng, a_shape, "f4"), random_array(rng, b_shape, "f4")
    result = lw.matmul(a, wrap(b))
    assert result.dtype == np.float32
    assert_product_close(np.asarray(result), np.asarray(reference_matmul(a, b)), a, b)


@pytest.mark.parametrize("wrap", [np.asarray, lw.constant])
@pytest.mark.parametrize("dtype", ["f4", "f2", "i1"])
def test_an_empty_sum_gives_post_of_bias(wrap, dtype):
    bias, out = np.array([-1, 0, 2, 3], "f4"), np.full((4, 4), np.nan, "f4")
    lw.matmul(
        ones(4, 0, dtype=dtype), wrap(ones(0, 4, dtype=dtype)), bias=bias, post=lw.relu, out=out
    )
    np.testing.assert_array_equal(out, [[0, 0, 2, 3]] * 4)


@pytest.mark.parametrize("written", ["a", "b", "residual"])
def test_out_may_be_an_input(written):
    rng = np.random.default_rng(0)
    arrays = {name: random_array(rng, (70, 70), "f4") for name in ("a", "b", "residual")}
    a, b, residual = (array.copy() for array in arrays.values())
    out = arrays[written]
    lw.matmul(arrays["a"], arrays["b"], post=np.add, post_args=(arrays["residual"],), out=out)
    assert_product_close(out, reference_matmul(a, b) + residual, a, b)


@pytest.mark.parametrize("target", RUNNABLE)
def test_nothing_is_touched_past_the_end(target):
    rng = np.random.default_rng(0)
    sizes = [(3, 5, 7), *((1, n, 1) for n in range(1, 66)), *((7, n, n) for n in range(1, 66, 16))]
    with lw.options(target=target):
        for rows, depth, columns in sizes:
            a = guarded(random_array(rng, (rows, depth), "f4"))
            b = guarded(random_array(rng, (depth, columns), "f4"))
            out = lw.matmul(a, b, out=guarded(ones(rows, columns)))
            assert_product_close(out, reference_matmul(a, b), a, b)


def test_rows_more_than_two_gigabytes_apart():
    memory = sparse_memory(8 << 30)
    a, b, out = (
        np.ndarray(shape, "f4", memory, offset, (2**31 + 4096, 4))
        for shape, offset in [((4, 4), 0), ((4, 40), 512), ((4, 40), 1024)]
    )
    rng = np.random.default_rng(0)
    a[...], b[...] = random_array(rng, a.shape, "f4"), random_array(rng, b.shape, "f4")
    lw.matmul(a, b, out=out)
    assert_product_close(out, reference_matmul(a, b), a, b)


def test_special_values_pass_through_post():
    values = np.array([[np.nan], [np.inf], [-np.inf], [3e38], [-3]], "f4")
    gelu, relu = (lw.matmul(values, ones(1, 19), post=post) for post in (lw.gelu, lw.relu))
    np.testing.assert_array_equal(gelu[:4].T, np.array([[np.nan, np.inf, 0, 3e38]] * 19, "f4"))
    np.testing.assert_array_equal(relu.T, np.array([[np.nan, np.inf, 0, 3e38, 0]] * 19, "f4"))


@pytest.mark.parametrize("dtype", ["f4", BF16])
def test_a_nan_reaches_only_its_row_and_column(dtype):
    a, b = ones(9, 33, dtype=dtype), ones(33, 21, dtype=dtype)
    a[4, 0], b[32, 20] = np.nan, np.inf
    expected = np.full((9, 21), 33.0)
    expected[:, 20], expected[4] = np.inf, np.nan
    np.testing.assert_array_equal(lw.matmul(a, b).astype("f8"), expected)


@pytest.mark.parametrize("depth, columns", [(512, 64), (1500, 37), (512, 3)])
def test_a_rows_bits_do_not_depend_on_its_batch(depth, columns):
    rng = np.random.default_rng(0)
    x = random_array(rng, (64, depth), "f4")
    weights = lw.constant(random_array(rng, (depth, columns), "f4"))
    whole = lw.matmul(x, weights, post=lw.gelu)
    for rows in (slice(0, 1), slice(5, 8), slice(40, 49)):
        np.testing.assert_array_equal(lw.matmul(x[rows], weights, post=lw.gelu), whole[rows])
    np.testing.assert_array_equal(lw.matmul(np.asfortranarray(x), weights, post=lw.gelu), whole)


def test_post_is_never_stale():
    for alpha in (1, 2, 1.0, 2.5):
        result = lw.matmul(ones(2, 3), ones(3, 4), post=lambda z: z * alpha)  # noqa: B023
        np.testing.assert_array_equal(result, np.full((2, 4), 3 * alpha))


def test_a_constant_is_a_snapshot_and_survives_packing():
    rng = np.random.default_rng(0)
    w, x = random_array(rng, (40, 24), "f4"), random_array(rng, (9, 40), "f4")
    original, weights = w.copy(), lw.constant(w)
    w[...] = 0
    y = x @ weights
    assert_product_close(y, reference_matmul(x, original), x, original)
    assert_product_close(y @ weights.T, reference_matmul(y, original.T), y, original.T)
    assert_product_close(weights @ y.T, reference_matmul(original, y.T), original, y.T)


def test_a_long_sum_does_not_stall():
    """In one f32 accumulator, adding 1 has no effect after 2**24."""
    depth = 2**24 + 2**22
    a, b = np.broadcast_to(np.float32(1), (1, depth)), np.broadcast_to(np.float32(1), (depth, 9))
    np.testing.assert_array_equal(lw.matmul(a, b), np.full((1, 9), depth))


@pytest.mark.parametrize("wrap", [np.asarray, lw.constant])
def test_a_thousand_row_counts_share_a_few_kernels(wrap):
    rng = np.random.default_rng(0)
    x, w = random_array(rng, (1000, 96), "f4"), random_array(rng, (96, 136), "f4")
    expected, weights, before = reference_matmul(x, w), wrap(w), lw.stats()
    for rows in range(1, 1001):
        assert abs(lw.matmul(x[:rows], weights) - expected[:rows]).max() < 1e-3
    after = lw.stats()
    assert after.compiled + after.loaded - before.compiled - before.loaded <= 16


@pytest.mark.parametrize(
    "a, b, options, error, words",
    [
        (ones(2, 3), ones(4, 5), {}, ValueError, r"\(2, 3\).*\(4, 5\).*3.*4"),
        (ones(2, 2, 3), ones(3, 3, 5), {}, ValueError, r"batch.*\(2,\).*\(3,\)"),
        (ones(), ones(3), {}, ValueError, "a has no axis"),
        (ones(2, 3), ones(3, 5), {"bias": ones(4)}, ValueError, r"bias.*\(4,\).*\(2, 5\)"),
        (ones(2, 3), ones(3, 5), {"bias": ones(3, 2, 5)}, ValueError, r"bias.*\(3, 2, 5\)"),
        (ones(2, 3), ones(3, 5, dtype=object), {}, TypeError, "object"),
        (ones(2, 3, dtype="i4"), ones(3, 5, dtype="i4"), {"bias": 1}, TypeError, "a is int32"),
        (ones(2, 3), ones(3, 5, dtype=bool), {"post": abs}, TypeError, "b is bool"),
        (ones(2, 3), ones(3, 6), {}, ValueError, r"out.*\(2, 5\).*\(2, 6\)"),
        (ones(2, 3), ones(3, 5), {"dtype": "f8"}, TypeError, "float64"),
        (ones(2, 3), ones(3, 5), {"post": "relu"}, TypeError, "post.*str"),
        (ones(2, 3), ones(3, 5), {"post_args": (ones(5),)}, ValueError, "post_args.*without"),
        (ones(2, 3), ones(3, 5), {"post": lambda z: z if z > 0 else -z}, TypeError, "where"),
        (ones(2, 3), ones(3, 5), {"post": lambda z: None}, TypeError, "post returned"),
        (ones(2, 3), ones(3, 5), {"post": lambda z: z.T}, ValueError, r"post returned.*\(5, 2\)"),
        (
            *(ones(2, 3), ones(3, 5), {"post": np.add, "post_args": (ones(3),)}),
            *(ValueError, r"post_args\[0\].*\(3,\)"),
        ),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(a, b, options, error, words):
    out = np.full((2, 5), 7, "f4")
    with pytest.raises(error, match=words) as caught:
        lw.matmul(a, b, out=out, **options)
    assert isinstance(caught.value, lw.Error)
    assert (out == 7).all()


def test_a_read_only_out_is_refused():
    out = ones(2, 5)
    out.flags.writeable = False
    with pytest.raises(lw.Error, match="read-only"):
        lw.matmul(ones(2, 3), ones(3, 5), out=out)
    assert (out == 1).all()
