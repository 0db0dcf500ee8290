"""Reading and writing at indices."""

import numpy as np
import pytest

import lanewise as lw
from lanewise.dispatch import cache
from lanewise.kernels.gpu import scatter_plan, sort_plan
from lanewise.runtime.gpu.resident import to_device
from support.arrays import random_array, scrambled
from support.gpu_checks import BF16
from support.numpy_calls import changed, put


def assert_like_numpy(function, *arguments):
    found, expected = lw.jit(function)(*arguments), function(*arguments)
    for pair in zip(found, expected, strict=True):
        np.testing.assert_array_equal(*pair, strict=True)


def test_take_with_any_axis_and_strides(gpu):
    for seed in gpu.trials(5):
        rng = np.random.default_rng([seed, len(gpu.name)])
        shape, dtype = (
            rng.choice([1, 3, 8, 16], rng.integers(1, 4)),
            ["f4", BF16, "i1", "i8"][seed % 4],
        )
        axis, x = int(rng.integers(len(shape))), scrambled(random_array(rng, shape, dtype), rng)
        indices = rng.integers(-shape[axis], shape[axis], rng.integers(1, 6, rng.integers(3)))
        indices = scrambled(np.asarray(indices, rng.choice(["i1", "i4", "i8"])), rng)
        other = random_array(rng, np.take(x, indices, axis).shape, dtype)
        assert_like_numpy(
            lambda x, i, y, a=axis: [np.maximum(np.take(x, i, a), y)], x, indices, other
        )


def test_gathers_along_several_axes(gpu):
    rng = np.random.default_rng(0)
    x, i, j = rng.random((5, 6, 8), "f4"), rng.integers(-5, 5, (3, 1)), rng.integers(0, 6, 4, "u2")
    along = rng.integers(0, 6, (5, 7, 8))
    gathers = lambda x, i, j, k: [x[i, j], x[i, :, j], np.take_along_axis(x, k, 1)]  # noqa: E731
    assert_like_numpy(gathers, x, i, j, along)


def test_rows_move_in_sixteen_bytes_and_known_indices_are_not_checked():
    table, indices = np.zeros((100, 64), BF16), np.zeros(7, np.int32)
    with lw.options(target="cuda+sm_80"):
        rows = lw.take.prepare(table, indices)
        assert "ld.global.v4" in rows.asm() and "checks its indices" in rows.explain()
        for known in (
            lw.take.prepare(table, lw.constant(indices)),
            lw.top_k.prepare(table, 3),
            lw.jit(lambda x, i: np.take(x, i, 0, mode="clip")).prepare(table, indices),
        ):
            assert "are in range" in known.explain() and "checks its" not in known.explain()


@pytest.mark.parametrize("count", [3, 50])
@pytest.mark.parametrize("culprit", [5, -6, 2**40])
def test_an_index_out_of_range_is_reported(gpu, count, culprit):
    """The interpreter faults on any access outside the array."""
    x, indices = np.zeros((5, 8), np.float32), np.arange(count) % 5
    indices[1] = culprit
    for function in (lambda x, i: x[i], lambda x, i: changed(x, lambda y: np.add.at(y, i, 1))):
        with pytest.raises(IndexError, match=f"holds {culprit}, .* at least -5 and less than 5"):
            lw.jit(function)(x, indices)
        assert_like_numpy(lambda *given, f=function: [f(*given)], x, np.arange(count) % 5)


@pytest.mark.parametrize("columns", [2, 0])
def test_constant_and_unsigned_indices_are_checked_even_for_an_empty_result(nvidia, columns):
    x = np.zeros((5, columns), np.float32)
    assert lw.take(x, np.array([0, 4])).shape == (2, columns)
    with pytest.raises(IndexError, match="holds 5,"):
        lw.take(x, lw.constant(np.array([0, 5])))
    with pytest.raises(IndexError, match=f"holds {2**64 - 1},"):
        lw.take(x, np.array([0, 2**64 - 1], np.uint64))


SCATTERS = {
    "rows": lambda y, i, v: put(y, i, v),
    "sums": lambda y, i, v: np.add.at(y, i, v),
    "columns": lambda y, i, v: np.maximum.at(y[1:5].T, (i, slice(None)), v[:, :4]),
    "pairs": lambda y, i, v: np.subtract.at(
        y, (i[:, None], i[::-1, None] // 2 + i[:3] // 2), v[:, :3]
    ),
    "along": lambda y, i, v: np.put_along_axis(y, (i[:, None] + i[:8]) % 7, v, 0),
}


@pytest.mark.parametrize(
    ("name", "method"),
    [("rows", "in_turn"), ("columns", "in_turn"), *[(name, "sorted") for name in SCATTERS]],
)
def test_scatters_take_equal_indices_in_order(gpu, name, method, monkeypatch):
    """Sums have NumPy's very bits."""
    monkeypatch.setattr(sort_plan, "TILE", 512)
    monkeypatch.setattr(scatter_plan, "MOST_TURNS", 1000 if method == "in_turn" else 0)
    cache.clear()
    rng = np.random.default_rng(0)
    count = 600 if (name, method) == ("sums", "sorted") else 20
    x, i, v = rng.random((7, 8), "f4"), rng.integers(-7, 7, count), rng.random((count, 8), "f4")
    function = lambda x, i, v: [changed(x, lambda y: SCATTERS[name](y, i, v))]  # noqa: E731
    assert_like_numpy(function, x, i, v)
    assert f"{method}:" in lw.jit(function).prepare(x, i, v).explain()


def test_counts_by_bin(gpu):
    rng = np.random.default_rng(0)
    x, weights = rng.integers(0, 9, 1001, np.uint8), rng.integers(-9, 9, 1001) / 4
    counts = lambda x, w: [np.bincount(x, minlength=256), np.bincount(x, w, 256)]  # noqa: E731
    assert_like_numpy(counts, x, weights)


def test_device_arrays_that_no_vector_can_start_on(nvidia):
    """The interpreter faults on an access that is not aligned."""
    rng = np.random.default_rng(0)
    whole, i = rng.integers(0, 9, (3, 5, 10)).astype(np.float32), np.array([2, 0, 2])
    function = lambda x, i: [x[i], changed(x, lambda y: np.add.at(y, i, x))]  # noqa: E731
    for part in (np.s_[:, :4, 1:9], np.s_[:, ::2, :8], np.s_[:, :1, :8]):
        x, on_device = whole[part], to_device(whole)[part]
        for found, expected in zip(lw.jit(function)(on_device, i), function(x, i), strict=True):
            np.testing.assert_array_equal(found.to_host(), expected)
        pooled = lw.max_pool(on_device, 2, stride=1, padding=[(1, 0)]).to_host()
        np.testing.assert_array_equal(pooled, np.maximum(x, np.insert(x[:, :-1], 0, 0, axis=1)))
