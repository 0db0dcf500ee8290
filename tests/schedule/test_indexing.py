"""Gathers, tables, channels and histograms, fused with the work around them, against NumPy."""

import os

import numpy as np
import pytest

import lanewise as lw
from lanewise.base.counters import counters
from support.differential import assert_like_numpy
from support.emulation import emulated_targets
from support.indexing_programs import Program
from support.targets import RUNNABLE

SEEDS = range(*map(int, os.environ.get("LANEWISE_TEST_SEEDS", "0:60").split(":")))
RNG = np.random.default_rng(0)
IMAGE = RNG.integers(0, 256, (40, 70, 3), np.uint8)
TABLE, UNIT = RNG.random(256, np.float32), RNG.random(3000, np.float32)
ROWS, COLUMNS = RNG.integers(0, 40, 30), RNG.integers(0, 70, 50)
PLACES = RNG.integers(0, 256, 3000)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_programs(seed, split_small_work):
    program, names = Program(np.random.default_rng(seed)), [*RUNNABLE[::-1], RUNNABLE[-1], "neon"]
    print(program.text, [(x.dtype, x.shape, x.strides) for x in program.arguments])
    with emulated_targets(), lw.options(target=names[seed % len(names)], threads=1 + seed % 3):
        assert_like_numpy(program.function, *program.arguments, dynamic=seed % 5 == 0)


def resized(img, y, x):
    return (img[y][:, x] * 0.5 + img[y[::-1]][:, x[::-1]] * 0.5).astype(np.uint8)


def recoloured(img):
    out = np.empty_like(img)
    out[..., 0], out[..., :0:-1] = img[..., 1] // 2, img[..., ::2]
    return out


FUSED = {
    "assigned channels": (recoloured, IMAGE),
    "gathers of gathers": (resized, IMAGE, ROWS, COLUMNS),
    "computed indices": (lambda t, x: t[(x * 255).astype(int)] + x, TABLE, UNIT),
    "a sparse sum": (lambda v, t, c: (v * t[c]).sum(), UNIT, TABLE, PLACES),
    "a bag of rows": (lambda a, y: a[y.reshape(5, 6)].sum(1), IMAGE, ROWS),
    "stacked arguments": (lambda x: np.stack([x, x[::-1], x * 2], -1), UNIT),
    "work on a stack": (lambda a: (a @ np.eye(3, dtype=np.float32) / 2).astype(np.uint8), IMAGE),
    "saturation": (lambda a: (a.max(-1) - a.min(-1)) / (a.sum(-1) + 1), IMAGE),
    "a histogram": (lambda x: np.bincount((x * 99).astype(np.uint8), minlength=256), UNIT),
}


@pytest.mark.parametrize("name", FUSED)
def test_it_takes_one_pass(name):
    function, *arguments = FUSED[name]
    assert_like_numpy(function, *arguments, rtol=1e-6)
    assert lw.jit(function).explain(*arguments).startswith("1 fused step ")


@pytest.mark.parametrize("target", RUNNABLE)
@pytest.mark.parametrize("length", [3, 3000])
def test_an_index_out_of_range_is_named(target, length):
    functions = [lambda t, i: t[i] + t[i - 1], lambda t, i: (t[i] * 2).sum(), lambda t, i: t[i]]
    with lw.options(target=target):
        for function in map(lw.jit, functions):
            for place, culprit in ((0, 256), (length // 2, -257), (-1, 2**32 + 5)):
                indices = PLACES[:length].copy()
                indices[place] = culprit
                with pytest.raises(IndexError, match=f"holds {culprit}, .* less than 256"):
                    function(TABLE, indices)


@pytest.mark.parametrize("value", [256, -257, 2.0**32, np.inf, np.nan])
def test_an_index_that_is_computed_from_floats_is_checked(value):
    x = UNIT.copy()
    x[100] = value
    with pytest.raises(IndexError, match="out of range"):
        lw.jit(lambda t, x: t[x.astype(int)])(TABLE, x)


def test_lanes_past_a_short_row_are_not_taken_for_indices():
    assert_like_numpy(lambda t, i: t[i - 1000], TABLE, PLACES[:3] + 1000)


@pytest.mark.parametrize(
    "function",
    [lambda a, y, x: a[y][x % 2], lambda a, y, x: a[y][:, x], lambda a, y, x: a[y][x % 2, x]],
)
def test_an_inner_gather_checks_the_indices_that_the_outer_one_skips(function):
    rows = ROWS.copy()
    rows[-1] = 40
    with pytest.raises(IndexError, match="holds 40"):
        lw.jit(function)(IMAGE, rows, COLUMNS)


def test_a_table_may_be_written_to_by_what_is_gathered_from_it():
    def permuted(x, order):
        for _ in range(40):
            x[:] = x[order] + x[order - 1] / 2
            x /= 2

    ours, theirs = TABLE.copy(), TABLE.copy()
    lw.jit(permuted)(ours, PLACES[:256])
    permuted(theirs, PLACES[:256])
    np.testing.assert_allclose(ours, theirs, rtol=1e-5)


def test_a_channel_of_an_argument_is_replaced_in_place():
    def mixed(img):
        img[..., 1] = img[::-1, :, 1] // 2 + img[..., 0] // 2
        img[..., 2] += img[..., 1]

    ours, theirs = IMAGE.copy(), IMAGE.copy()
    lw.jit(mixed)(ours)
    mixed(theirs)
    np.testing.assert_array_equal(ours, theirs)


def test_products_that_cancel_are_rounded_alike():
    difference = lw.jit(lambda t, i, j, x: t[i] * x - t[j] * x)(TABLE, PLACES, PLACES.copy(), UNIT)
    apart = lw.jit(lambda t, i, x: (y := t[i + 1 - 1] * x, y - x * t[i]))(TABLE, PLACES, UNIT)[1]
    assert not difference.any() and not apart.any()


def test_strict_floats_give_numpys_bits():
    with lw.options(strict_floats=True):
        assert_like_numpy(lambda t, i, x: t[i] * x + t[i - 1] * 0.3, TABLE, PLACES, UNIT)


def test_bits_do_not_depend_on_threads(split_small_work):
    weights, places = RNG.standard_normal(200_000), RNG.integers(0, 256, 200_000, np.uint8)
    found = set()
    for threads in (1, 2, 5):
        with lw.options(threads=threads):
            both = lw.jit(lambda w, i, t: (np.bincount(i, w, 256), (w * t[i]).sum()))
            found.add(b"".join(each.tobytes() for each in both(weights, places, TABLE)))
    assert len(found) == 1


def test_other_sizes_need_no_new_trace():
    functions = lambda t, i: t[i] + t[i - 1], lambda t, i: (t[i] > 0.5).sum()
    for function in (*functions, lambda t, i: np.bincount(i.astype(np.uint8), minlength=256)):
        compiled = lw.jit(function, dynamic=True)
        compiled(TABLE, PLACES)
        before = counters.traced
        for size, length in ((250, 2900), (100, 1500), (37, 11)):
            t, i = TABLE[:size], PLACES[:length] % size
            np.testing.assert_array_equal(compiled(t, i), function(t, i))
        assert counters.traced == before
