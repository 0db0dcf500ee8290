"""Sorts, partitions and searches, on each target and on data that is hard for a quicksort."""

import numpy as np
import pytest

import lanewise as lw
from lanewise.ir.interpreter import run_kernel
from lanewise.ir.types import I32
from lanewise.kernels.sort import quicksort
from lanewise.kernels.sort.kernel import SortSpec
from lanewise.targets.table import target_named
from support.arrays import guarded, scrambled
from support.differential import assert_like_numpy
from support.targets import HOST, RUNNABLE

TARGETS = list(dict.fromkeys([HOST, *[t for t in RUNNABLE if t in ("generic", "avx2")]]))
sort = lw.jit(lambda x, axis=-1: np.sort(x, axis))
argsort = lw.jit(lambda x, axis=-1: np.argsort(x, axis))


def patterns(rng, size, dtype):
    """A line of each kind."""
    dtype, ramp = np.dtype(dtype), np.arange(size)
    bits = np.frombuffer(rng.bytes(size * dtype.itemsize), dtype)
    extremes = [0, -0.0, np.inf, -np.inf, np.nan, -np.nan]
    if dtype.kind != "f":
        extremes = [0, 1] if dtype.kind == "b" else [0, np.iinfo(dtype).min, np.iinfo(dtype).max]
    close = (
        np.ones(size, dtype).view(f"u{dtype.itemsize}") + rng.integers(0, 99, size, "u1")
    ).view(dtype)
    close[:1] = 0
    shaped = [
        ramp,
        ramp[::-1],
        np.minimum(ramp, ramp[::-1]),
        ramp % 32,
        0 * ramp,
        rng.permutation(size),
    ]
    lines = [*[line.astype(dtype) for line in shaped], rng.choice(np.array(extremes, dtype), size)]
    return np.stack(lines if dtype.kind == "b" else [*lines, bits, close])


def assert_partitioned(found, x, ranks):
    expected = np.sort(x, kind="stable")
    np.testing.assert_array_equal(found[..., ranks], expected[..., ranks])
    for part, wanted in zip(
        *(np.split(y, sorted(ranks), -1) for y in (found, expected)), strict=True
    ):
        np.testing.assert_array_equal(np.sort(part, kind="stable"), wanted)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", ["f4", "i8"])
def test_every_short_length_and_some_long_ones(target, dtype):
    rng, each = np.random.default_rng(0), lw.jit(lambda x: np.sort(x), dynamic=True)
    with lw.options(target=target):
        for size in [*range(1, 140), 255, 256, 257, 1023, 1025, 5000]:
            x = guarded(patterns(rng, size, dtype))
            np.testing.assert_array_equal(each(x), np.sort(x, kind="stable"))


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "u2", "f2", "i4", "u4", "f4", "i8", "u8", "f8"])
def test_each_type(dtype, split_small_work):
    x = patterns(np.random.default_rng(1), 3001, dtype)
    order, ranks = np.argsort(x, kind="stable"), [7, 1500, 3000]
    function = lw.jit(
        lambda x: (np.sort(x), x.argsort(), np.partition(x, ranks), x.argpartition(ranks))
    )
    ordered, found, parted, places = function(x)
    np.testing.assert_array_equal(ordered, np.take_along_axis(x, order, -1), strict=True)
    np.testing.assert_array_equal(found, order, strict=True)
    assert_partitioned(parted, x, ranks)
    assert_partitioned(np.take_along_axis(x, places, -1), x, ranks)
    assert (np.sort(places) == np.arange(3001)).all()


@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize("dtype", ["f8", "i8", "f4"])
def test_one_long_vector(threads, dtype):
    with lw.options(threads=threads):
        for x in patterns(np.random.default_rng(2), 70_001, dtype):
            order = np.argsort(x, kind="stable")
            np.testing.assert_array_equal(sort(x), x[order])
            np.testing.assert_array_equal(argsort(x), order)


@pytest.mark.parametrize("axis", [0, 1, -1, None])
def test_any_axis_and_strides(axis):
    rng = np.random.default_rng(3)
    x = scrambled(rng.integers(0, 40, (37, 5, 20)).astype("f8"), rng)
    np.testing.assert_array_equal(sort(x, axis), np.sort(x, axis))
    np.testing.assert_array_equal(argsort(x, axis), np.argsort(x, axis, kind="stable"))


@pytest.mark.parametrize("depth", [0, 48])
def test_the_kernel_stays_within_its_arrays_whatever_its_pivots(depth, monkeypatch):
    monkeypatch.setattr(quicksort, "_SAMPLED_DEPTH", depth)
    x = np.random.default_rng(4).integers(-(2**31), 2**31, 301, np.int32)
    y, kernel = np.empty_like(x), SortSpec(I32).build(target_named("sse41"))
    arguments = {each.attr: y if each.type.is_pointer else 0 for each in kernel.parameters}
    arguments |= {"source": x, "length": len(x), "items": 1, "share": 1}
    run_kernel(kernel, arguments, scratch_bytes=x.nbytes)
    assert y.tolist() == sorted(x.tolist())


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", ["f4", "f8", "u8", "i2"])
def test_searches(target, dtype, split_small_work):
    def search(table, values):
        return np.searchsorted(table, values), table.searchsorted(values, "right")

    rng = np.random.default_rng(5)
    lines = patterns(rng, 301, dtype)
    with lw.options(target=target):
        for table in (lines[0, :1], lines[3], np.sort(lines, None)):
            assert_like_numpy(search, guarded(np.sort(table)), guarded(lines))


@pytest.mark.parametrize("dtype", ["u1", "f4", "f8", "i8"])
@pytest.mark.parametrize("k", [0, 5, 300])
def test_top_k(dtype, k):
    x = patterns(np.random.default_rng(6), 300, dtype)
    for largest in (True, False):
        sign = -1 if largest else 1
        keys = [[(sign * (v != v), sign * v if v == v else 0) for v in line] for line in x.tolist()]
        expected = np.array([sorted(range(300), key=line.__getitem__)[:k] for line in keys], int)
        values, indices = lw.top_k(x.T, k, 0, largest=largest)
        np.testing.assert_array_equal(indices.T, expected, strict=True)
        np.testing.assert_array_equal(values.T, np.take_along_axis(x, expected, 1), strict=True)


def test_top_k_of_ties_and_its_mistakes():
    assert [y.tolist() for y in lw.top_k(np.uint8([0, 7, 7, 3]), 2)] == [[7, 7], [1, 2]]
    for k, error in ((5, lw.ArgumentError), (-1, lw.ArgumentError), (1.5, lw.DTypeError)):
        with pytest.raises(error, match=f"k is {k}"):
            lw.top_k(np.ones(4), k)
