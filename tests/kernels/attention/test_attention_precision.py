"""Attention under a lower `precision`, against f64 and the bound of docs/operations.md."""

import numpy as np
import pytest

import lanewise as lw
from lanewise.kernels.attention import rounding_plan
from support.arrays import guarded, scrambled
from support.emulation import emulated_targets
from support.machines import on_any_threads

pytestmark = pytest.mark.usefixtures("split_small_work")

WAYS = [("avx2", "high"), ("avx2", "low"), ("avx512_vnni", "medium"), ("avx512_vnni", "low")]


@pytest.fixture
def way(request, monkeypatch):
    """Runs a test on one of `WAYS`, also where the sizes are too small for rounding to pay."""
    target, precision = request.param
    monkeypatch.setattr(rounding_plan, "_pays", lambda *_: True)
    with emulated_targets(), lw.options(target=target, precision=precision, impl="brgemm"):
        if "int16" not in lw.attention.explain(*normal(3, 40, 64)):
            pytest.skip("this CPU multiplies integers slowly")
        yield precision


def ways(chosen):
    return pytest.mark.parametrize("way", chosen, indirect=True, ids="-".join)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def most_change(x, precision):
    """By which rounding may move each element of these rows."""
    largest, norm = abs(x).max(-1, keepdims=True), np.linalg.norm(x, axis=-1, keepdims=True)
    fine = np.maximum(norm / 92_600, largest / 65_534)
    return np.broadcast_to(largest / 128 if precision == "low" else fine, x.shape)


def reference(q, k, v, precision, mask=None, causal=False):
    """The result, and how far from it a rounded one may lie."""
    q, k, v = (x.astype(np.float64) for x in (q, k, v))
    scale = q.shape[-1] ** -0.5
    scores = q @ k.mT * scale
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
    if causal:
        scores = np.where(np.tri(*scores.shape[-2:], dtype=bool), scores, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True, initial=-1e300))
    weights /= np.maximum(weights.sum(-1, keepdims=True), 1e-300)
    moved = (abs(q) + most_change(q, precision)) @ (abs(k) + most_change(k, precision)).mT
    moved = (moved * (1 + 2.0**-20) - abs(q) @ abs(k).mT) * scale
    most = np.where(scores > -np.inf, moved, 0).max(-1, keepdims=True)
    bound = (1.0021 * np.exp(2 * most) - 1) * (weights @ abs(v).max(-1, keepdims=True))
    return weights @ v, bound + k.shape[-2] * 2.0**-119


def assert_within_bound(result, *arguments, **options):
    expected, bound = reference(*arguments, **options)
    is_right = abs(result - expected) <= bound
    assert is_right.all(), f"{(~is_right).sum()} of {is_right.size} elements are wrong"


def hard_rows(rng, shape, exponents):
    """Of any magnitude within these powers of two, with outlier channels, and some all zero."""
    x = rng.standard_normal(shape)
    x[..., rng.random(shape[-1]) < 0.02] *= 50
    kind = rng.integers(0, 8, (*shape[:-1], 1))
    x = np.select([kind == 0, kind == 1, kind == 2], [0 * x, np.ones(shape), abs(x)], x)
    return (x / 256 * 2.0 ** rng.integers(*exponents, kind.shape)).astype(np.float32)


@ways([*WAYS, ("sse41", "high")])
def test_the_bound_holds_for_any_magnitude(way):
    rng = np.random.default_rng(0)
    for of_q, of_k, of_v in [
        [(0, 7), (0, 7), (-8, 8)],
        [(-90, -80), (85, 93), (-145, -100)],
        [(85, 93), (-145, -80), (-145, 120)],
    ]:
        q, k = hard_rows(rng, (2, 81, 53), of_q), hard_rows(rng, (2, 301, 53), of_k)
        v = hard_rows(rng, (2, 301, 21), of_v)
        assert_within_bound(lw.attention(guarded(q), guarded(k), guarded(v)), q, k, v, way)
    assert f'precision "{way.replace("medium", "high")}"' in lw.attention.explain(q, k, v)


@ways(WAYS[::3])
@pytest.mark.parametrize("seed", range(4))
def test_any_shapes_masks_and_layouts(way, seed):
    rng = np.random.default_rng([seed, len(way)])
    queries, keys = rng.choice([9, 37, 65, 140]), rng.choice([1, 3, 50, 129, 300])
    depth, value_depth = rng.choice([1, 5, 32, 49, 80], 2)
    shapes = [(2, queries, depth), (rng.integers(1, 3), keys, depth), (2, keys, value_depth)]
    arrays = [
        normal(*shape, seed=i).astype(rng.choice(["f4", "f2"])) for i, shape in enumerate(shapes)
    ]
    arrays[0] = arrays[0].astype(np.float32)
    allowed = rng.random((queries, keys)[rng.integers(2) :]) < 0.8
    options = {
        "mask": [None, allowed, np.where(allowed, normal(*allowed.shape), -np.inf)][seed % 3],
        "causal": seed >= 2,
    }
    result = lw.attention(*[scrambled(array, rng) for array in arrays], **options)
    assert_within_bound(result, *arrays, way, **options)
    expected, _ = reference(*arrays, way, **options)
    typical = 3e-2 if way == "low" else 4e-4
    assert np.linalg.norm(result - expected) <= typical * np.linalg.norm(expected)


@ways(WAYS[::2])
def test_no_integer_sum_overflows(way):
    """Equal weights on values that are all their row's largest give the largest sums."""
    q, k, v = np.ones((3, 256, 64), np.float32)
    np.testing.assert_allclose(lw.attention(q, k, -v), -v, rtol=1e-3)


@ways(WAYS[::3])
def test_a_masked_key_changes_no_bit(way):
    q, k, v = normal(3, 150, 64)
    mask = np.arange(150) % 3 > 0
    before = lw.attention(q, k, v, mask=mask)
    k[~mask], v[~mask] = np.nan, 1e37
    np.testing.assert_array_equal(lw.attention(q, k, v, mask=mask), before)
    assert not lw.attention(q, k, v, mask=np.zeros(150, bool)).any()


@ways(WAYS[::3])
@pytest.mark.parametrize("operand", range(3))
def test_what_is_not_finite_reaches_what_it_does_in_f32(way, operand):
    for value in (np.nan, np.inf, -np.inf):
        arrays = abs(normal(3, 150, 64))
        arrays[operand, 100, 7] = abs(value) if operand == 1 else value
        result = lw.attention(*arrays, causal=True)
        with lw.options(precision="highest"):
            exact = lw.attention(*arrays, causal=True)
        is_finite = np.isfinite(exact)
        if operand == 0:  # in f32, scores that are all -inf count as masked
            is_finite[100] = False
        np.testing.assert_array_equal(np.isfinite(result), is_finite)
        np.testing.assert_allclose(result[is_finite], exact[is_finite], atol=0.05)


@ways(WAYS[::3])
def test_bits_depend_on_no_thread_count_batch_or_run_time_size(way):
    q, k, v = normal(3, 3, 129, 64)
    result = on_any_threads(lambda: lw.attention(q, k, v, causal=True))
    dynamic = lw.jit(lambda q, k, v: lw.attention(q, k, v, causal=True), dynamic=True)
    np.testing.assert_array_equal(dynamic(q[1:], k[1:], v[1:]), result[1:])


def test_explain_says_which_precision_runs():
    def said(precision, queries, depth, dtype="f4", **options):
        q, k = np.ones((queries, depth), dtype), np.ones((256, depth), dtype)
        with lw.options(target="avx512_vnni", precision=precision):
            lines = lw.attention.explain(q, k, k, **options).splitlines()
        return [line.split('"')[1] for line in lines if line.strip().startswith("precision")]

    assert said("highest", 256, 64) == said("high", 256, 64, "f8") == []
    assert said("high", 256, 64) == said("low", 256, 32) == ["high"]
    assert said("low", 256, 64) == ["low"]
    assert said("high", 1, 64) == said("high", 16, 64) == said("high", 256, 8) == ["highest"]
    assert said("high", 256, 64, key_lengths=200) == ["highest"]
