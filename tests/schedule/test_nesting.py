"""Nested reductions: their results against NumPy's, and what they do not store."""

import math
import os
import re

import numpy as np
import pytest

import lanewise as lw
from lanewise.dispatch import cache
from lanewise.schedule.nesting import choice, limits
from support.arrays import guarded, scrambled
from support.nested_programs import PROGRAMS, RandomProgram, inputs_of, squared_distances
from support.targets import RUNNABLE

pytestmark = pytest.mark.filterwarnings("error::lanewise.FallbackWarning")
SEEDS = range(*map(int, os.environ.get("LANEWISE_TEST_SEEDS", "0 60").split()))


@pytest.fixture
def nest_anything(monkeypatch):
    for name, value in {
        "LEAST_ROWS": 4,
        "MANY_ROWS": 4,
        "LEAST_PAIRS": 1,
        "LEAST_STORED": 1,
    }.items():
        monkeypatch.setattr(limits, name, value)
    cache.clear()
    yield
    cache.clear()


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def titles(function, *inputs):
    return [row.title for row in lw.jit(function).prepare(*inputs).profile()]


def nests(function, *inputs):
    return sum(title.startswith("nest") for title in titles(function, *inputs))


def assert_same_bits(got, want):
    for a, b in zip(as_tuple(got), as_tuple(want), strict=True):
        assert a.dtype == b.dtype and np.asarray(a).tobytes() == np.asarray(b).tobytes()


@pytest.mark.parametrize("seed", SEEDS)
def test_random_programs(seed, nest_anything, split_small_work, monkeypatch):
    rng = np.random.default_rng(seed)
    if seed % 2:  # also the clusters that would be slow
        monkeypatch.setattr(choice, "_streams_well", lambda *_: True)
        monkeypatch.setattr(choice, "_gains_alone", lambda *_: True)
    options = {
        "i": [4, 5, 17, 67, 300],
        "j": [1, 6, 17, 40, 131],
        "k": [2, 7, 17, 70],
        "c": [2, 3, 5],
    }
    sizes = {axis: int(rng.choice(each)) for axis, each in options.items()}
    program = RandomProgram(rng, sizes, rng.choice(["f8", "f8", "f4", "f4", "i8", "i4", "i2"]))
    inputs = [scrambled(array, rng) for array in program.inputs]
    with np.errstate(invalid="ignore"):
        want = program(*program.inputs)
    with lw.options(target=str(rng.choice(RUNNABLE)), threads=int(rng.integers(1, 4))):
        got = lw.jit(lambda *arrays: program(*arrays), dynamic=seed % 5 == 0)(*inputs)
    for a, b in zip(got, want, strict=True):
        np.testing.assert_array_equal(a, b, strict=True)


@pytest.mark.parametrize("name", PROGRAMS)
def test_programs(name, nest_anything, split_small_work):
    function, shapes = PROGRAMS[name]
    number = list(PROGRAMS).index(name)
    sizes = [dict(n=37, m=70, d=3, r=77, w=50), dict(n=130, m=21, d=19, r=41, w=9)][number % 2]
    dtype, tolerance = [(np.float64, 1e-12), (np.float32, 1e-4)][number % 3 == 0]
    inputs = [guarded(array) for array in inputs_of(shapes, dtype, **sizes)]
    with lw.options(target=RUNNABLE[-1 - number % min(len(RUNNABLE), 4)]):
        assert nests(function, *inputs)
        with lw.options(threads=1):
            got = lw.jit(function)(*inputs)
        with lw.options(threads=3):
            assert_same_bits(lw.jit(function)(*inputs), got)
        assert_same_bits(lw.jit(function, dynamic=True)(*inputs), got)
    for a, b in zip(as_tuple(got), as_tuple(function(*inputs)), strict=True):
        np.testing.assert_allclose(a, b, 0, tolerance * np.abs(b).max(), strict=True)
