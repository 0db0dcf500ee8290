import numpy as np
import pytest

import lanewise as lw
from lanewise.base.counters import counters
from lanewise.kernels.attention import backward_plan
from lanewise.ops.attention_backward import attention_backward, attention_logsumexp
from support.arrays import random_array, scrambled
from support.layers import FLOATS, wide
from support.machines import some_machine

pytestmark = pytest.mark.usefixtures("split_small_work")


def gradients(dy, q, k, v, mask=None, scale=0.2, causal=False):
    """By the chain rule, with all the scores."""
    dy, q, k, v = map(wide, (dy, q, k, v))
    scores = q @ k.mT * scale
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + wide(mask)
    if causal:
        scores = np.where(np.tri(*scores.shape[-2:], dtype=bool), scores, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True, initial=-1e300))
    weights /= np.maximum(weights.sum(-1, keepdims=True), 1e-300)
    slopes = weights * (dy @ v.mT - (dy * (weights @ v)).sum(-1, keepdims=True)) * scale
    found = slopes @ k, slopes.mT @ q, weights.mT @ dy
    return [
        each.sum(tuple(i for i, n in enumerate(x.shape[:-2]) if n == 1), keepdims=True)
        for each, x in zip(found, (q, k, v), strict=True)
    ]


def assert_all_close(found, expected):
    for each, wanted in zip(found, expected, strict=True):
        tolerance = 200 * np.finfo(each.dtype).eps * max(abs(wanted).max(), 1)
        np.testing.assert_allclose(wide(each), wanted, rtol=0, atol=tolerance, strict=True)


@pytest.mark.parametrize("seed", range(12))
def test_any_shapes_masks_and_layouts(seed):
    rng = np.random.default_rng(seed)
    queries, keys = rng.choice([1, 5, 37, 64, 140, 450]), rng.choice([1, 3, 50, 129, 300])
    depth, value_depth = rng.choice([1, 5, 16, 41, 64, 80], 2)
    batch, dtype = rng.integers(1, 5, rng.integers(3)), FLOATS[rng.integers(len(FLOATS))]

    def thinned(shape):
        return [size if rng.random() < 0.7 else 1 for size in shape]

    shapes = [(*batch, queries, value_depth), (*batch, queries, depth)]
    shapes += [(*thinned(batch), keys, each) for each in (depth, value_depth)]
    arrays = [random_array(rng, shape, dtype) for shape in shapes]
    if rng.random() < 0.7:
        shape = thinned((*batch, queries, keys))[rng.integers(len(batch) + 2) :]
        allowed, bias = rng.random(shape) < 0.8, rng.standard_normal(shape)
        arrays.append(allowed if seed % 2 else np.where(allowed, bias, -np.inf).astype(dtype))
    causal = bool(rng.random() < 0.4)

    def function(dy, q, k, v, mask=None):
        return attention_backward(dy, q, k, v, mask=mask, scale=0.2, causal=causal)

    with some_machine(seed):
        found = lw.jit(function)(*[scrambled(each, rng) for each in arrays])
    assert_all_close(found, gradients(*arrays, causal=causal))


def causal_backward(*arrays):
    return attention_backward(*arrays, scale=0.2, causal=True)


@pytest.mark.parametrize("heads", [6, 9])
def test_long_work_is_done_in_rounds_with_the_same_bits_on_any_threads(heads, monkeypatch):
    monkeypatch.setattr(backward_plan, "MOST_WORK_PER_TASK", 1)
    arrays = np.random.default_rng(0).standard_normal((4, heads, 500, 8), np.float32)
    results = []
    for threads in (1, 3):
        with lw.options(threads=threads):
            results.append(lw.jit(causal_backward)(*arrays))
    np.testing.assert_array_equal(*results)
    assert_all_close(results[0], gradients(*arrays, causal=True))


def test_run_time_sizes_share_a_trace_and_keep_the_bits():
    traces = []
    dynamic = lw.jit(causal_backward, dynamic=True)
    for batch, length in ((3, 70), (5, 41), (2, 333)):
        arrays = np.random.default_rng(0).standard_normal((4, batch, length, 8), np.float32)
        before = counters.traced
        found = dynamic(*arrays)
        traces.append(counters.traced - before)
        np.testing.assert_array_equal(found, lw.jit(causal_backward)(*arrays))
    assert traces[1:] == [0, 0]


def test_the_gradient_never_holds_all_the_scores():
    x = np.zeros((8192, 16), np.float32)
    primitive = lw.vjp(lambda q, k, v: lw.attention(q, k, v, causal=True)).prepare(x, x, x, x)
    assert "attention_backward" in primitive.explain()
    assert "8192, 8192" not in primitive.explain()


@pytest.mark.parametrize("shape", [(0, 3, 4), (2, 0, 4), (2, 3, 0)])
def test_empty_operands(shape):
    q, k = np.ones((shape[0], 2, shape[2])), np.ones(shape)
    dq, dk, dv = lw.jit(attention_backward)(q, q, k, k)
    assert (dq.shape, dk.shape, dv.shape) == (q.shape, shape, shape) and not dq.any()


def test_logsumexp():
    q, k = np.random.default_rng(0).standard_normal((2, 3, 5, 4))
    found = lw.jit(lambda q, k: attention_logsumexp(q, k, causal=True))(q, k)
    np.testing.assert_allclose(found, np.log((np.exp(q @ k.mT / 2) * np.tri(5)).sum(-1)))
