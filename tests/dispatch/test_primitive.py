"""What `prepare` returns."""

import gc

import numpy as np
import pytest

import lanewise as lw
from support.targets import HOST, RUNNABLE

A = np.arange(12, dtype=np.float32).reshape(3, 4)
W = np.arange(20, dtype=np.float32).reshape(4, 5) % 3
BIAS = np.ones(5, np.float32)


def scale(z, factor):
    return z * factor


@pytest.mark.core
def test_run_reads_the_same_arrays_and_returns_the_same_output():
    a = A.copy()
    primitive = lw.matmul.prepare(a, lw.constant(W), bias=BIAS.copy())
    gc.collect()
    out = primitive.run()
    np.testing.assert_array_equal(out, A @ W + BIAS)
    a += 1
    assert primitive.run() is out
    np.testing.assert_array_equal(out, (A + 1) @ W + BIAS)


def test_a_call_takes_other_arrays_and_floats():
    primitive = lw.matmul.prepare(A, W, bias=BIAS, post=scale, post_args=(2.0,))
    first = primitive(A + 1, W)
    second = primitive(A, b=W + 1, bias=2 * BIAS, post=scale, post_args=(3.0,))
    np.testing.assert_array_equal(first, ((A + 1) @ W + BIAS) * 2)
    np.testing.assert_array_equal(second, (A @ (W + 1) + 2 * BIAS) * 3)
    out = np.empty_like(first)
    assert primitive(A, W, out=out) is out
    np.testing.assert_array_equal(out, primitive.run())


def test_a_call_allocates_even_if_it_was_prepared_with_a_strided_out():
    primitive = lw.square.prepare(A, out=np.empty((3, 8), np.float32)[:, ::2])
    result = primitive(A + 1)
    assert result.flags.c_contiguous
    np.testing.assert_array_equal(result, (A + 1) ** 2)


@pytest.mark.parametrize(
    ("changes", "error", "cause"),
    [
        ({"a": A[:2]}, lw.ShapeError, r"a has the shape \(2, 4\); expected \(3, 4\)"),
        ({"a": A.astype(np.float64)}, lw.DTypeError, "a has the element type float64"),
        ({"a": np.asfortranarray(A)}, lw.ShapeError, "a has the strides"),
        ({"a": None}, lw.ArgumentError, "a is None"),
        ({"b": lw.constant(W)}, lw.ArgumentError, "only arrays and floats may differ"),
        ({"post": lw.tanh}, lw.ArgumentError, "post is"),
        ({"bias": BIAS}, lw.ArgumentError, "bias is given"),
        ({"out": np.empty((5, 3), np.float32)}, lw.ShapeError, "out has the shape"),
        ({"out": np.empty((5, 3), np.float32).T}, lw.ShapeError, "out has the strides"),
    ],
)
def test_a_call_is_checked(changes, error, cause):
    primitive = lw.matmul.prepare(A, lw.constant(W), post=lw.relu)
    with pytest.raises(error, match=cause):
        primitive(**{"a": A, **changes})


def test_a_float_that_was_compiled_in_cannot_change():
    primitive = lw.jit(lambda x, k: x * int(k)).prepare(A, 2.0)
    np.testing.assert_array_equal(primitive(A, 2.0), 2 * A)
    with pytest.raises(lw.ArgumentError, match="prepare the call again"):
        primitive(A, 3.0)


def test_options_are_fixed_by_prepare():
    with lw.options(target="generic"):
        primitive = lw.square.prepare(A)
    np.testing.assert_array_equal(primitive(A), A * A)
    assert primitive.impl == "map:generic"


def test_insight():
    weights = lw.constant(np.ones((64, 64), np.float32))
    x = np.ones((32, 64), np.float32)
    primitive = lw.jit(lambda x: lw.softmax(lw.gelu(x @ weights))).prepare(x)
    assert primitive.impl == f"brgemm:{HOST}"
    assert primitive.code_size > lw.softmax.prepare(x).code_size > 0
    assert "ret" in primitive.asm()
    explained = primitive.explain()
    for part in ("2 fused steps", "1. matmul float32[32, 64] + gelu", "2. softmax", "thread"):
        assert part in explained
    product, softmax = primitive.profile()
    assert (product.flops, product.bytes) == (2 * 32 * 64 * 64, 4 * (2 * 32 * 64 + 64 * 64))
    assert product.seconds > 0 < softmax.seconds


def test_any_target_can_be_prepared_and_only_ours_run():
    foreign = next(name for name in ("avx512_bf16", "neon") if name not in RUNNABLE)
    with lw.options(target=foreign):
        primitive = lw.square.prepare(A)
        assert primitive.impl == f"map:{foreign}"
        assert "mul" in primitive.asm()
        for run in (primitive.run, lambda: primitive(A), lambda: lw.square(A)):
            with pytest.raises(lw.UnsupportedError, match=foreign):
                run()
