import numpy as np
import pytest

import lanewise as lw
from support.arrays import guarded, random_array, scrambled
from support.emulation import emulated_targets
from support.layers import FLOATS, assert_close, check_with_any_post, wide
from support.machines import far_apart, some_machine

pytestmark = pytest.mark.usefixtures("split_small_work")


def attention(q, k, v, mask=None, scale=None, causal=False):
    scores = wide(q) @ wide(k).mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + wide(mask)
    if causal:
        scores = np.where(np.tri(*scores.shape[-2:], dtype=bool), scores, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True, initial=-1e300))
    return weights / np.maximum(weights.sum(-1, keepdims=True), 1e-300) @ wide(v)


def operands(queries, keys, depth=16, batch=()):
    rng = np.random.default_rng(0)
    shapes = [(*batch, rows, depth) for rows in (queries, keys, keys)]
    return [guarded(random_array(rng, shape, np.float32)) for shape in shapes]


@pytest.mark.parametrize("seed", range(32))
def test_any_shapes_masks_and_layouts(seed):
    rng = np.random.default_rng(seed)
    queries, keys = rng.choice([1, 2, 5, 16, 37, 140, 300]), rng.choice([1, 3, 8, 50, 129, 300])
    depth, value_depth = rng.choice([1, 5, 16, 32, 41, 80], 2)
    batch, dtype = rng.integers(1, 4, rng.integers(3)), FLOATS[rng.integers(len(FLOATS))]

    def thinned(shape):
        return [size if rng.random() < 0.7 else 1 for size in shape]

    shapes = [(*batch, queries, depth), (*thinned(batch), keys, depth)]
    shapes.append((*thinned(batch), keys, value_depth))
    arrays = [random_array(rng, shape, dtype) for shape in shapes]
    if rng.random() < 0.7:
        shape = thinned((*batch, queries, keys))[rng.integers(len(batch) + 2) :]
        allowed, bias = rng.random(shape) < 0.8, rng.standard_normal(shape)
        arrays.append(
            allowed if rng.integers(2) else np.where(allowed, bias, -np.inf).astype(dtype)
        )
    causal, scale = bool(rng.random() < 0.4), None if rng.integers(2) else 0.11

    def function(q, k, v, mask=None):
        return lw.attention(q, k, v, mask=mask, scale=scale, causal=causal)

    expected = attention(*arrays, scale=scale, causal=causal)
    arrays = [scrambled(array, rng) for array in arrays]
    with some_machine(seed):
        check_with_any_post(rng, function, arrays, expected, dtype, roundings=16)


@pytest.mark.core
@pytest.mark.parametrize("queries", [1, 21])
def test_a_query_that_attends_to_nothing_gives_zeros(queries):
    q, k, v = operands(queries, 19)
    mask = np.ones((queries, 19), bool)
    mask[0] = False
    result = lw.attention(q, k, v, mask=guarded(mask))
    assert not result[0].any()
    assert_close(result, attention(q, k, v, mask))


@pytest.mark.parametrize("queries", [1, 21])
def test_special_values(queries):
    q, k, v = operands(queries, 700)
    late = np.arange(700) > 600  # whole blocks of keys are masked before the first that is not
    assert_close(lw.attention(q, k, v, mask=late), attention(q, k, v, late))
    lowest = np.full(700, np.finfo(np.float32).min)
    assert_close(lw.attention(q, k, v, mask=lowest), np.tile(wide(v).mean(0), (queries, 1)), 40)
    np.testing.assert_array_equal(lw.attention(q, k, v, scale=1e20), v[(q @ k.T).argmax(1)])
    assert not lw.attention(q, k[:0], v[:0]).any()
    q[0, 3] = np.nan
    assert np.isnan(lw.attention(q, k, v)).all(1).tolist() == [True] + [False] * (queries - 1)


def test_heads_are_read_and_written_where_they_lie():
    def heads(x):
        return x.reshape(2, 50, 4, 8).transpose(0, 2, 1, 3)

    def block(q, k, v, attend=lw.attention):
        return attend(heads(q), heads(k), heads(v)).transpose(0, 2, 1, 3).reshape(2, 50, 32)

    arrays = operands(50, 50, 32, (2,))
    assert_close(lw.jit(block)(*arrays), block(*arrays, attention))
    assert lw.attention(*map(heads, arrays)).transpose(0, 2, 1, 3).flags.c_contiguous


def test_offsets_beyond_32_bits():
    arrays = operands(4, 4)
    np.testing.assert_array_equal(lw.attention(*map(far_apart, arrays)), lw.attention(*arrays))


@pytest.mark.parametrize("seed", range(4))
def test_threads_share_the_keys_of_few_queries(seed):
    rng = np.random.default_rng(seed)
    keys, value_depth, dtype = (
        [512, 1100, 20_011, 2049][seed],
        [41, 16, 5, 80][seed],
        FLOATS[2 + seed],
    )
    shapes = [(seed + 1, 1 + seed // 3, 24), (keys, 24), (seed + 1, keys, value_depth)]
    arrays = [scrambled(random_array(rng, shape, dtype), rng) for shape in shapes]
    arrays.append(rng.random((seed + 1, 1, keys)) < 0.8)
    arrays[3][1:2] = False

    def function(q, k, v, mask):
        return lw.attention(q, k, v, mask=mask)

    with some_machine(seed):
        assert "pieces of" in lw.jit(function).prepare(*arrays).explain()
        check_with_any_post(rng, function, arrays, attention(*arrays), dtype, roundings=16)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: lw.attention(x[0, 0], x, x), r"q has the shape \(4,\)"),
        (lambda x: lw.attention(x, x[..., :3], x), r"k has the shape \(2, 5, 3\)"),
        (lambda x: lw.attention(x, x, x[:, :2]), r"v has the shape \(2, 2, 4\)"),
        (lambda x: lw.attention(x, x[[0, 0, 0]], x), "leading axes that broadcast"),
        (lambda x: lw.attention(x, x, x, mask=x), r"mask has the shape \(2, 5, 4\)"),
        (lambda x: lw.attention(x, x, x, mask=np.ones(5, int)), "mask has the element type int64"),
        (lambda x: lw.attention(x, x.astype(int), x), "k has the element type int64"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(lw.Error, match=message):
        call(np.ones((2, 5, 4), np.float32))


@pytest.mark.parametrize("mask_shape", [None, (5, 40), (2, 1, 5, 40), (6, 1, 40), (2, 6, 5, 40)])
@pytest.mark.parametrize("repeats_values", [True, False])
@pytest.mark.parametrize(
    "repeated",
    [
        lambda x: np.repeat(x, 3, axis=1),
        lambda x: np.broadcast_to(x[:, :, None], (2, 2, 3, 40, 16)).reshape(2, 6, 40, 16),
    ],
)
def test_repeated_heads_are_not_copied(repeated, repeats_values, mask_shape):
    rng = np.random.default_rng(0)
    q, k = (random_array(rng, shape, np.float32) for shape in ((2, 6, 5, 16), (2, 2, 40, 16)))
    v = random_array(rng, (2, 2 if repeats_values else 6, 40, 16), np.float32)
    mask = None if mask_shape is None else rng.random(mask_shape) < 0.8

    def function(attend, q, k, v, mask):
        return attend(q, repeated(k), repeated(v) if repeats_values else v, mask=mask)

    call = lw.jit(lambda *arrays: function(lw.attention, *arrays)).prepare(q, k, v, mask)
    np.testing.assert_allclose(call.run(), function(attention, q, k, v, mask), atol=1e-5)
    assert [row.title.split()[0] for row in call.profile(1)] == ["attention"]


def test_tiled_heads_are_not_taken_for_repeated_ones():
    q, k, v = operands(5, 40, batch=(2, 6))

    def function(attend, q, k, v):
        return attend(q, np.tile(k[:, :2], (1, 3, 1, 1)), np.tile(v[:, :2], (1, 3, 1, 1)))

    got = lw.jit(lambda *arrays: function(lw.attention, *arrays))(q, k, v)
    np.testing.assert_allclose(got, function(attention, q, k, v), atol=1e-5)


@pytest.mark.parametrize("target", ["avx2", "avx512"])
def test_a_last_panel_of_one_vector_has_the_bits_of_a_whole_one(target):
    q, k, v = operands(80, 70, 24, (2,))
    mask, queries = (
        np.random.default_rng(0).random((80, 70)) < 0.7,
        {"avx2": 19, "avx512": 67}[target],
    )
    with emulated_targets(), lw.options(target=target, threads=1):
        few = lw.attention.prepare(q[:, :queries], k, v, mask=mask[:queries], causal=True)
        whole = lw.attention(q, k, v, mask=mask, causal=True)
        assert "last panel" in few.explain()
        np.testing.assert_array_equal(few.run(), whole[:, :queries])
    assert_close(whole, attention(q, k, v, mask, causal=True))
