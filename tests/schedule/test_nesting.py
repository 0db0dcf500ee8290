"""Nested reductions: their results against NumPy's, and what they do not store."""

import os
import re

import numpy as np
import pytest

import lanewise as lw
from lanewise.base.counters import counters
from lanewise.dispatch import cache
from lanewise.ops.tensor import elementwise
from lanewise.schedule.nesting import choice, limits
from support.arrays import guarded, scrambled
from support.emulation import emulated_targets
from support.nested_programs import PROGRAMS, RandomProgram, inputs_of, squared_distances
from support.targets import RUNNABLE

pytestmark = pytest.mark.filterwarnings("error::lanewise.FallbackWarning")
SEEDS = sorted({*range(int(os.environ.get("LANEWISE_TEST_SEEDS", "40"))), 273, 319})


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
    sizes = [dict(n=37, m=70, d=3, r=77, w=50), dict(n=130, m=21, d=19, r=41, w=17)][number % 2]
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


def temporary_bytes(function, *inputs):
    with lw.options(threads=1):
        text = lw.jit(function).prepare(*inputs).explain()
    assert "from constants" not in text
    found = re.search(r"temporaries: ([\d,]+)", text)
    return int(found[1].replace(",", "")) if found else 0


@pytest.mark.parametrize(
    "name", ["nearest", "log_likelihood", "mean_shift", "gravity_by_coordinates", "lennard_jones"]
)
def test_pairs_are_never_stored(name):
    function, shapes = PROGRAMS[name]
    inputs = inputs_of(shapes, n=100_000, m=10_000 if "m3" in shapes else 1000, d=3)
    assert temporary_bytes(function, *inputs) < 2 << 20


def test_a_small_program_keeps_its_steps():
    function, shapes = PROGRAMS["row_moments"]
    assert not nests(function, *inputs_of(shapes, r=100, w=100))


@pytest.mark.parametrize("width", [3, 7, 200])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
def test_positions_are_the_first_of_ties_and_of_nans(width, dtype, nest_anything):
    def positions(x, y):
        return (x + y).argmin(1), (x + y).argmax(1), (x[:, None] + y).min(1).argmax(1)

    x = np.random.default_rng(0).integers(0, 3, (45, width)).astype(dtype)
    if dtype == np.int64:
        x[0], x[1] = np.iinfo(dtype).max, np.iinfo(dtype).min
    else:
        x[0], x[1], x[2, -1], x[3, 1:], x[4, ::2] = np.inf, -np.inf, np.nan, np.nan, np.nan
    y = np.zeros((45, width), dtype)
    assert nests(positions, x, y)
    assert_same_bits(lw.jit(positions)(x, y), positions(x, y))


@pytest.mark.parametrize("special", [1.0, -1.0, np.nan])
def test_the_position_in_a_whole_table(special):
    def positions(x, y):
        table = x[:, None] * y
        return table.argmin(), table.argmax()

    x, y = np.random.default_rng(0).integers(1, 4, (2, 300)) * 1.0
    x[[77, 200]] = special
    assert temporary_bytes(positions, x, y) < 100_000
    assert_same_bits(lw.jit(positions)(x, y), positions(x, y))


@pytest.mark.parametrize("width", [255, 256, 258, 70_000])
@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int16])
def test_sums_of_small_integers_do_not_overflow(width, dtype, nest_anything):
    def extremes(x, y):
        return np.maximum(x[:, None], y).sum(2).max(1), (x[:, None] >= y).sum(2).min(1)

    x, y = np.full((2, 5, width), np.iinfo(dtype).min, dtype)
    x[::2] = np.iinfo(dtype).max
    assert nests(extremes, x, y)
    assert_same_bits(lw.jit(extremes)(x, y), extremes(x, y))


def test_distances_in_few_dimensions_have_numpys_bits_and_ties():
    x, y = np.random.default_rng(0).integers(0, 9, (2, 300, 3)) * 0.1
    function, _ = PROGRAMS["nearest"]
    assert nests(function, x, y)
    assert_same_bits(lw.jit(function)(x, y), function(x, y))


@pytest.mark.parametrize("shape", [(256, 20_000), (1_000_000, 5)])
def test_long_sums_stay_accurate(shape):
    def sums(x, y):
        return x.sum(1), x.sum(0), (x * y).sum(), x.max(1)

    x = np.full(shape, 0.1, np.float32)
    assert nests(sums, x, x)
    for got, want in zip(lw.jit(sums)(x, x), sums(np.float64(x), np.float64(x)), strict=True):
        np.testing.assert_allclose(got, want, 8 * np.finfo(np.float32).eps)


def test_infinities_survive_a_long_sum(nest_anything):
    def sums(x, y):
        return np.maximum(x[:, None], y).sum(2).sum(1)

    x, y = np.ones((20, 2)), np.ones((500, 2))
    x[0, 0], x[1, 1], x[2] = np.inf, np.nan, 1e306
    with np.errstate(over="ignore"):
        assert nests(sums, x, y)
        np.testing.assert_array_equal(lw.jit(sums)(x, y), sums(x, y))


def test_strict_floats_round_each_step(nest_anything):
    def best(x, y):
        return (x[:, None] * y + x[:, None] / 3).sum(2).max(1)

    x, y = inputs_of(("nd", "md"), np.float32, n=40, m=30, d=3)
    with lw.options(strict_floats=True):
        assert nests(best, x, y)
        assert_same_bits(lw.jit(best)(x, y), best(x, y))


def test_equal_products_cancel(nest_anything):
    def differences(x, y, a, b):
        largest = (x[:, None] * y).max(2).max(1)
        inside = (x[:, None] * y - a[:, None] * b).max(2).max(1)
        return inside, largest[::-1] - a[::-1, 0] * b[0, 0]

    x, y = inputs_of(("nd", "md"), n=40, m=30, d=6)
    x[:, 0], y[0, 0] = x[:, 0] + 2, 2.1
    inputs = x, y, x.copy(), y.copy()
    assert nests(differences, *inputs)
    assert not np.any(lw.jit(differences)(*inputs))


@pytest.mark.parametrize("is_native", [False, True])
def test_nests_in_loops(is_native, nest_anything):
    forces, shapes = PROGRAMS["gravity"]

    def in_python(pos, mass):
        pos = pos.copy()
        for step in range(40):
            pos += 1e-5 * step * forces(pos, mass)
        return pos

    def native(pos, mass):
        return lw.fori_loop(0, 40, lambda step, pos: pos + 1e-5 * step * forces(pos, mass), pos)

    inputs, function = inputs_of(shapes, m=33), native if is_native else in_python
    assert 1 <= nests(function, *inputs) <= 3
    np.testing.assert_allclose(lw.jit(function)(*inputs), in_python(*inputs), 1e-11)


def test_a_result_may_overwrite_an_argument(nest_anything):
    forces, shapes = PROGRAMS["gravity"]

    def move(pos, mass):
        pos += forces(pos, mass)

    pos, mass = inputs_of(shapes, m=150)
    want, again = forces(pos, mass), pos.copy()
    moved = pos + want
    lw.jit(forces)(again, mass, out=again)
    lw.jit(move)(pos, mass)
    np.testing.assert_allclose(again, want, 0, 1e-10)
    np.testing.assert_allclose(pos, moved, 0, 1e-10)


def test_the_gradient_of_a_sum_over_pairs():
    def energy(x, y):
        return np.exp(-squared_distances(x, y)).sum(1)

    x, y, g = inputs_of(("nd", "md", "n"), n=3000, m=400, d=3)
    d = x[:, None] - y
    terms = -2 * d * (g[:, None] * np.exp(-(d * d).sum(2)))[..., None]
    assert temporary_bytes(lw.vjp(energy), x, y, g) < 2 << 20
    dx, dy = lw.vjp(energy)(x, y, g)
    np.testing.assert_allclose(dx, terms.sum(1), 0, 1e-10)
    np.testing.assert_allclose(dy, -terms.sum(0), 0, 1e-10)


def test_one_trace_serves_all_large_sizes():
    function = lw.jit(lambda x, y: squared_distances(x, y).argmin(1), dynamic=True)
    before = counters.traced
    for n, m, d in [(300, 50, 3), (1001, 77, 2), (777, 20, 40), (4000, 5, 9)]:
        x, y = inputs_of(("nd", "md"), n=n, m=m, d=d)
        np.testing.assert_array_equal(function(x, y), squared_distances(x, y).argmin(1))
    assert counters.traced == before + 1


@pytest.mark.parametrize("target", ["neon", "sve_256"])
@pytest.mark.parametrize("name", ["nearest", "hamming_nearest", "lennard_jones", "logistic_step"])
def test_the_plans_for_arm(name, target, nest_anything):
    function, shapes = PROGRAMS[name]
    inputs = inputs_of(shapes, n=130, m=21, d=19, r=41, w=17)
    with emulated_targets(), lw.options(target=target):
        got = lw.jit(function)(*inputs)
    for a, b in zip(got, function(*inputs), strict=True):
        np.testing.assert_allclose(a, b, 0, 1e-12 * np.abs(b).max(), strict=True)


def test_a_nest_in_a_rolled_loop_beside_a_growing_part_of_a_constant():
    def drift(x, y):
        ramp, total = np.zeros_like(y, shape=(50,)) + np.arange(50) / 100, x[:, 0]
        for i in range(40):
            nearest = squared_distances(x + total[:, None] / 100, y).min(1)
            total = total / 2 + nearest + np.tanh(ramp)[: i + 2].sum()
        return total

    x, y = inputs_of(("nd", "md"), n=300, m=200, d=8)
    text = lw.jit(drift).explain(x, y)
    assert "nest" in text and "rounds" in text
    np.testing.assert_allclose(lw.jit(drift)(x, y), drift(x, y), 1e-12)


@pytest.mark.parametrize("dtype", ["u1", "i8"])
def test_a_count_past_the_range_of_int16_does_not_wrap(dtype):
    x, y = np.ones((40, 40_000), np.float32), np.zeros((64, 40_000), np.float32)
    count = lw.jit(lambda x, y: elementwise("promote", x[:, None] > y, dtype=dtype).sum(-1))
    prepared = count.prepare(x, y)
    assert prepared.impl.startswith("sweeps")
    assert (prepared(x, y) == 40_000).all()
