import numpy as np
import pytest

import lanewise as lw
from lanewise.kernels.gpu import attention_plan
from lanewise.ops.attention import attend
from support.arrays import random_array, scrambled
from support.gpu_checks import BF16, FLOATS, assert_close, f64


def reference(q, k, v, mask=None, scale=None, causal=False, key_lengths=None):
    q, k, v = f64(q), f64(k), f64(v)
    keys, queries = np.arange(k.shape[-2]), np.arange(q.shape[-2])[:, None]
    visible = keys <= queries if causal else True
    if key_lengths is not None:
        lengths = np.asarray(key_lengths, np.int64)[..., None, None]
        visible = keys < lengths - (queries[::-1] if causal else 0)
        v = np.where(keys[:, None] < lengths, v, 0)
    scores = q @ k.mT * (scale or q.shape[-1] ** -0.5)
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + f64(mask)
    scores = np.where(visible, scores, -np.inf)
    weights = np.exp(scores - np.maximum(scores.max(-1, keepdims=True), -1e300))
    return weights / np.maximum(weights.sum(-1, keepdims=True), 1e-300) @ v


def random_case(rng, queries, dtypes, widths=(1, 8, 20, 40)):
    dtype, batch, heads = rng.choice(dtypes), rng.choice([1, 2]), rng.choice([1, 2])
    keys, (depth, columns) = rng.choice([1, 30, 70, 131]), rng.choice(widths, 2)
    shared = (batch, rng.choice([1, heads]), keys)
    shapes = (batch, heads, queries, depth), (*shared, depth), (*shared, columns)
    q, k, v = (scrambled(random_array(rng, shape, dtype), rng) for shape in shapes)
    options = {"causal": rng.random() < 0.5, "scale": rng.choice([None, -0.3])}
    if rng.random() < 0.6:
        shape = [size if rng.random() < 0.7 else 1 for size in (batch, heads, queries, keys)]
        options["mask"] = scrambled(random_array(rng, shape, rng.choice([bool, dtype])), rng)
    if rng.random() < 0.4:
        options["key_lengths"] = rng.integers(0, keys + 1, (batch, 1), rng.choice(["u1", "i8"]))
        for i, (length,) in enumerate(options["key_lengths"]):
            k[i, :, length:] = v[i, :, length:] = np.nan
    return (q, k, v), options


def check(name, arrays, options):
    with lw.options(impl=name):
        found = lw.attention(*arrays, **options)
    dtype = arrays[0].dtype
    # The matrix units round each weight to the operands' type.
    scale = 3 + (name == "mma_sync") * (2000 if dtype == BF16 else 250)
    assert_close(found, reference(*arrays, **options), dtype, scale)


@pytest.fixture(params=["whole", "in pieces"])
def rng(request, monkeypatch):
    monkeypatch.setattr(attention_plan, "LEAST_PIECE", 1000 if request.param == "whole" else 15)
    return np.random.default_rng(len(request.param))


@pytest.mark.parametrize(("name", "queries"), [("few", [1, 3]), ("tiled", [2, 19, 45])])
def test_every_option_type_and_stride(gpu, name, queries, rng):
    for _ in gpu.trials(1 + (name == "few")):
        check(name, *random_case(rng, rng.choice(queries), [*FLOATS, np.float64]))


def test_the_matrix_units(nvidia, rng):
    for _ in nvidia.trials(3):
        check("mma_sync", *random_case(rng, rng.choice([9, 20, 70]), [np.float16, BF16]))


@pytest.mark.parametrize(("name", "dtype"), [("mma_sync", np.float16), ("tiled", np.float32)])
def test_the_tallest_tiles(nvidia, name, dtype, monkeypatch):
    monkeypatch.setattr(attention_plan, "ENOUGH_WARPS", 1)
    rng = np.random.default_rng(0)
    q, k, v = (random_array(rng, (rows, 24), dtype) for rows in (120, 100, 100))
    check(name, (q, k, v), {"mask": random_array(rng, (120, 100), dtype)})


def test_wide_heads_of_mixed_types_with_an_epilogue(gpu):
    rng = np.random.default_rng(1)
    q, k, v = (random_array(rng, (3, 270), dtype) for dtype in FLOATS)
    primitive = lw.jit(lambda q, k, v: np.tanh(lw.attention(q, k, v) + q)).prepare(q, k, v)
    assert primitive.explain().startswith("1 fused step")
    assert_close(primitive.run(), np.tanh(reference(q, k, v) + q), np.float32, 3)


def test_two_masks_and_queries_whose_weights_are_nan(gpu, rng):
    """As ONNX and PyTorch record them. The float mask's entry replaces a dropped score."""
    q, k, v = (random_array(rng, (rows, 8), np.float16) for rows in (4, 60, 60))
    kept, bias = rng.random((4, 60)) < 0.5, np.zeros((4, 60), np.float32)
    bias[~kept], kept[0], bias[0] = np.finfo(np.float32).min, False, np.finfo(np.float32).min
    q[1, 0], bias[2, 50], bias[3] = np.nan, np.inf, -np.inf
    found = lw.jit(lambda *x: attend(*x[:3], x[3:], None, clears_nans=True))(q, k, v, kept, bias)
    expected = reference(q, k, v, kept)
    expected[0], expected[1:4] = f64(v).mean(0), 0
    assert_close(found, expected, np.float16, 250)


def test_a_key_length_out_of_range_is_reported(gpu):
    x = np.ones((5, 8), np.float16)
    for length in (-1, 6, 2**32):
        with pytest.raises(ValueError, match="key_lengths has an entry out of range"):
            lw.attention(x[:1], x, x, key_lengths=np.array(length))


def test_no_keys_and_no_depth(nvidia):
    x = np.ones((3, 4), np.float32)
    np.testing.assert_array_equal(lw.attention(x, x[:0], x[:0]), 0 * x)
    np.testing.assert_allclose(lw.attention(x[:, :0], x[:, :0], x), x, 1e-6)
