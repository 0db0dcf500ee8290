import numpy as np
import pytest

import lanewise as lw
from support.arrays import guarded, random_array, scrambled
from support.layers import FLOATS, assert_close, check_with_any_post, wide
from support.machines import some_machine

pytestmark = pytest.mark.usefixtures("split_small_work")


def attention(q, k, v, lengths, mask=None, causal=False):
    """Query by query, on slices that leave the other keys out."""
    batch, (queries, depth) = q.shape[:-2], q.shape[-2:]
    k, v = (np.broadcast_to(wide(x), batch + x.shape[-2:]) for x in (k, v))
    if mask is not None and mask.dtype == bool:
        mask = np.where(mask, 0, -np.inf)
    mask = np.broadcast_to(0.0 if mask is None else wide(mask), (*batch, queries, k.shape[-2]))
    result = np.zeros((*batch, queries, v.shape[-1]))
    for *place, query in np.ndindex(*batch, queries):
        length = int(np.broadcast_to(lengths, batch)[*place])
        seen = slice(max(length - (queries - 1 - query) * causal, 0))
        scores = k[*place, seen] @ wide(q[*place, query]) / depth**0.5 + mask[*place, query, seen]
        if np.isfinite(scores).any():
            weights = np.exp(scores - scores.max())
            result[*place, query] = weights / weights.sum() @ v[*place, seen]
    return result


def cache(queries, keys, heads=3, depth=32):
    rng = np.random.default_rng(0)
    q = random_array(rng, (2, heads, queries, depth), np.float32)
    return q, *(random_array(rng, (2, 1, keys, depth), np.float16) for _ in "kv")


@pytest.mark.core
def test_keys_past_the_length_are_not_read():
    q, k, v = np.zeros((1, 1), "f"), np.ones((4, 1), "f"), np.array([[1], [2], [3], [99]], "f")
    k[3] = np.nan
    assert lw.attention(q, k, v, causal=True, key_lengths=3).tolist() == [[2]]


@pytest.mark.parametrize("seed", range(20))
def test_any_shapes_lengths_masks_and_layouts(seed):
    rng = np.random.default_rng(seed)
    queries, keys = rng.choice([1, 1, 2, 5, 37, 140]), rng.choice([1, 8, 50, 129, 300, 700])
    depth, value_depth = rng.choice([1, 5, 16, 41, 64, 80], 2)
    batch, dtype = tuple(rng.integers(1, 5, rng.integers(3))), FLOATS[rng.integers(len(FLOATS))]

    def thinned(shape):
        return [size if rng.random() < 0.5 else 1 for size in shape]

    shared = thinned(batch)
    shapes = (*batch, queries, depth), (*shared, keys, depth), (*shared, keys, value_depth)
    q, k, v = (random_array(rng, shape, dtype) for shape in shapes)
    lengths = np.array(rng.integers(keys + 1, size=thinned(batch)), rng.choice(["i8", "u2", "i4"]))
    k[..., lengths.max() :, :] = v[..., lengths.max() :, :] = np.nan
    arrays, causal = [q, k, v, lengths], bool(seed % 3)
    if rng.random() < 0.5:
        shape = thinned((*batch, queries, keys))
        allowed, bias = rng.random(shape) < 0.8, rng.standard_normal(shape)
        arrays.append(allowed if seed % 2 else np.where(allowed, bias, -np.inf).astype(dtype))

    def function(q, k, v, lengths, mask=None):
        return lw.attention(q, k, v, mask=mask, causal=causal, key_lengths=lengths)

    expected = attention(*arrays, causal=causal)
    arrays = [scrambled(array, rng) for array in arrays]
    with some_machine(seed):
        check_with_any_post(rng, function, arrays, expected, dtype, roundings=16)


@pytest.mark.parametrize("seed", range(3))
def test_bits_depend_on_neither_threads_nor_batch_nor_capacity(seed):
    q, k, v = cache(300, 700, heads=[3, 7, 1][seed])
    attend = lw.jit(lambda q, k, v, n: lw.attention(q, k, v, causal=True, key_lengths=n))
    with some_machine(seed):
        whole = attend(q, guarded(k[:, :, :300]), guarded(v[:, :, :300]), np.array(300))
        for threads in (1, 2, 5):
            with lw.options(threads=threads):
                for count in (1, 2, 20):
                    for stop in (20, 128, 129, 300):
                        part = attend(q[:, :, stop - count : stop], k, v, np.array(stop))
                        np.testing.assert_array_equal(part, whole[:, :, stop - count : stop])
    assert_close(whole, attention(q, k[:, :, :300], v[:, :, :300], 300, causal=True), 16)


def test_threads_divide_the_keys_of_one_group():
    q, k, v = (x[0] for x in cache(1, 2048))
    with lw.options(threads=4):
        call = lw.attention.prepare(q, k, v, key_lengths=np.array(1500))
    assert "for 3 rows" in call.explain()
    assert "on 4 threads" in call.explain()
    assert_close(call.run(), attention(q, k, v, 1500), 16)


def test_a_cache_is_updated_in_place_under_run_time_sizes():
    q, keys, values = cache(200, 200)

    @lw.jit(dynamic=True)
    def step(q, new, store, positions):
        store[:, :, :, positions] = new
        return lw.attention(q, store[0], store[1], causal=True, key_lengths=positions[-1] + 1)

    new, store = np.stack([keys, values]), np.full((2, 2, 1, 256, 32), np.nan, np.float16)
    cuts = [slice(*ends) for ends in [(0, 150), (150, 151), (151, 154), (154, 200)]]
    parts = [step(q[:, :, cut], new[..., cut, :], store, np.arange(200)[cut]) for cut in cuts]
    expected = lw.attention(q, keys, values, causal=True, key_lengths=200)
    np.testing.assert_array_equal(np.concatenate(parts, 2), expected)


def test_the_gradient_leaves_out_the_keys_past_the_length():
    q, k, v = (x.astype(np.float64) for x in cache(3, 9, depth=4))
    k[:, :, 7:] = v[:, :, 7:] = np.nan
    got = lw.vjp(lambda q: lw.attention(q, k, v, causal=True, key_lengths=7))(q, np.ones_like(q))
    step = np.zeros_like(q)
    step[1, 2, 1, 3] = 1e-6
    above, below = (attention(q + each, k, v, 7, causal=True).sum() for each in (step, -step))
    assert got[1, 2, 1, 3] == pytest.approx((above - below) / 2e-6, abs=1e-7)


@pytest.mark.parametrize("queries", [1, 20])
@pytest.mark.parametrize(
    ("lengths", "message"),
    [
        (301, "key_lengths has an entry out of range"),
        ([[5], [-1]], "key_lengths has an entry out of range"),
        (2.0, "key_lengths has the element type float64"),
        ([1, 2], r"key_lengths has the shape \(2,\)"),
    ],
)
def test_bad_lengths_are_named(queries, lengths, message):
    with pytest.raises(lw.Error, match=message):
        lw.attention(*cache(queries, 300), key_lengths=np.array(lengths))
