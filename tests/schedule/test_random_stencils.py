"""Random stencils, in tiles of any size, against NumPy running the very same function."""

import os

import numpy as np
import pytest

import lanewise as lw
from lanewise.dispatch import cache
from lanewise.kernels.stencil import tiles
from lanewise.ops import windows
from lanewise.schedule.tiling import candidates, gain, pipeline
from support.arrays import guarded, scrambled
from support.stencil_programs import random_program

FIRST, COUNT = map(int, os.environ.get("LANEWISE_TEST_STENCILS", "0:40").split(":"))
SEEDS = range(FIRST, FIRST + COUNT)


@pytest.fixture
def tile_everything(monkeypatch, split_small_work):
    """Gives a function that sets how many tiles there are along each axis, about."""
    monkeypatch.setattr(candidates, "LEAST_ELEMENTS", 2)
    monkeypatch.setattr(windows, "_LEAST_WINDOWS", 2)
    monkeypatch.setattr(pipeline, "_UNCUT_ROW", 12)
    monkeypatch.setattr(pipeline, "_UNCUT_PLANES", 3)
    for test in ("saves_traffic", "is_faster"):
        monkeypatch.setattr(gain.GainEstimate, test, lambda *arguments: True)

    def cut_into(count):
        def time(self, counts):
            return 100 + sum(abs(each - count) for each in counts)

        monkeypatch.setattr(tiles._TileModel, "time", time)
        cache.clear()

    return cut_into


def random_shape(rng, rank):
    shape = rng.choice([1, 2, 3, 5, 8, 13, 21], rank).tolist()
    shape[-1] = int(rng.choice([shape[-1], 3, 40, 70, 150]))
    return shape


def fields(rng, shape, dtype):
    return [(rng.random(shape) * 20).astype(dtype) for _ in range(2)]


def outcome(function, arrays, place=np.copy):
    x, y = map(place, arrays)
    return [np.array(each) for each in (*function(x, y), x, y)]


def assert_same(found, expected):
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_array_equal(a, b, strict=True)


@pytest.mark.parametrize("seed", SEEDS)
def test_integers_equal_numpys(seed, tile_everything):
    rng = np.random.default_rng([1, seed])
    rank = int(rng.choice([1, 2, 2, 2, 3, 3, 4]))
    program = random_program(rng, rank)
    arrays = fields(rng, random_shape(rng, rank), rng.choice(["u1", "i2", "i4", "i8"]))
    tile_everything(int(rng.choice([1, 2, 4, 8])))
    expected, compiled = outcome(program, arrays), lw.jit(program)
    assert_same(outcome(compiled, arrays, guarded), expected)
    assert_same(outcome(compiled, arrays, lambda a: guarded(a, at_end=False)), expected)
    if seed % 4 == 0:
        assert_same(outcome(compiled, arrays, lambda a: scrambled(a, rng)), expected)


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_the_bits_of_floats_depend_on_neither_tiles_nor_threads(seed, tile_everything):
    rng = np.random.default_rng([2, seed])
    rank = int(rng.choice([1, 2, 2, 3]))
    program = random_program(rng, rank)
    dtype = rng.choice(["f2", "f4", "f8"])
    arrays = fields(rng, random_shape(rng, rank), dtype)
    with lw.options(skip_impl="stencil"):
        untiled = outcome(lw.jit(program), arrays)
    for count, threads in ((1, 1), (4, 3)):
        tile_everything(count)
        with lw.options(threads=threads):
            assert_same(outcome(lw.jit(program), arrays), untiled)
    if seed % 4 == 0:
        with lw.options(strict_floats=True), np.errstate(all="ignore"):
            assert_same(outcome(lw.jit(program), arrays), outcome(program, arrays))


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_run_time_sizes(seed, tile_everything):
    rng = np.random.default_rng([3, seed])
    rank = int(rng.choice([1, 2, 2, 3]))
    program = random_program(rng, rank)
    tile_everything(int(rng.choice([1, 2, 4])))
    compiled = lw.jit(program, dynamic=True)
    for _ in range(4):
        arrays = fields(rng, rng.integers(2, 24, rank) + 40 * rng.integers(0, 2, rank), "i4")
        assert_same(outcome(compiled, arrays, guarded), outcome(program, arrays))
