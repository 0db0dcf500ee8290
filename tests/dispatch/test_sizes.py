"""Sizes as run-time values: `jit(dynamic=True)` and the operations."""

import gc
import itertools
import math
import numbers
import os
import pickle
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lanewise as lw
from lanewise.base.counters import counters
from lanewise.dispatch import cache
from lanewise.graph.nodes import Node
from support.arrays import guarded, scrambled
from support.sized_programs import PROGRAMS
from support.targets import RUNNABLE

ROUNDS = int(os.environ.get("LANEWISE_TEST_SIZES", "10"))


def assert_same_bits(got, wanted, note=""):
    pairs = zip(got, wanted, strict=True) if isinstance(wanted, tuple) else [(got, wanted)]
    for ours, theirs in pairs:
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), note
        assert ours.tobytes() == theirs.tobytes(), note


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_bound_plan_gives_the_bits_of_the_plan_for_that_size_alone(name):
    program, rng = PROGRAMS[name], np.random.default_rng([ROUNDS, zlib.crc32(name.encode())])
    dynamic, alone = lw.jit(program.function, dynamic=True), lw.jit(program.function)
    target, threads = str(rng.choice(RUNNABLE)), [int(n) for n in rng.choice([1, 2, 3, 8], 2)]
    for _ in range(ROUNDS):
        sizes = program.sizes(rng)
        arrays = program.arrays(rng, sizes)
        if rng.random() < 0.15:
            arrays = [scrambled(array, rng) for array in arrays]
        with lw.options(target=target, threads=threads[0]):
            got = dynamic(*arrays)
        with lw.options(target=target, threads=threads[1]):
            wanted = alone.prepare(*arrays).run()
        assert_same_bits(got, wanted, f"{sizes} on {target} with {threads}")


def work():
    return counters.traced, counters.planned, counters.compiled


def floats(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


@pytest.mark.core
def test_a_new_size_in_a_known_bucket_is_only_bound():
    w = floats(48, 40)
    f = lw.jit(lambda x: np.tanh(x @ w).mean(0) * len(x), dynamic=True)
    for rows in (300, 301):
        f(floats(rows, 48))
    traced, busy = counters.traced, 0
    for rows in range(302, 340):
        x, before = floats(rows, 48), work()
        np.testing.assert_allclose(f(x), np.tanh(x @ w).sum(0), atol=1e-3)
        busy += work() != before
    assert counters.traced == traced
    assert busy <= 2  # on some targets, the size at which a second thread pays lies in this range


def test_a_convolution_of_bytes_plans_for_many_images_at_once():
    program, rng = PROGRAMS["grouped_int8"], np.random.default_rng(0)
    f, before = lw.jit(program.function, dynamic=True), counters.planned
    for sizes in itertools.product([2], range(70, 78), range(70, 78)):
        f(*program.arrays(rng, sizes))
    assert counters.planned - before <= 8


K3, W = lw.constant(floats(3, 3, 8, 16)), lw.constant(floats(64, 32))
OPERATIONS = {
    "matmul": lambda n: (lw.matmul, floats(n, 64), W),
    "plain matmul": lambda n: (lw.matmul, floats(n, 64), floats(64, 32)),
    "conv": lambda n: (lw.conv, floats(1, 30, n, 8), K3),
    "softmax": lambda n: (lw.softmax, floats(n, 50)),
    "sum": lambda n: (lw.sum, floats(n, 50), 1),
    "gelu": lambda n: (lw.gelu, floats(4, n)),
    "max_pool": lambda n: (lw.max_pool, floats(1, 8, n, 16), 2),
    "attention": lambda n: (lw.attention, floats(2, 1, 16), floats(2, n, 16), floats(2, n, 16)),
    "a slice": lambda n: (lw.layer_norm, floats(3, n + n % 3, 64)[:, :n]),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_an_operation_learns_which_sizes_vary(name):
    cache.clear()
    for n in range(330, 336):
        operation, *arguments = OPERATIONS[name](n)
        operation(*arguments)
    before, results = work(), {}
    for n in range(336, 350):
        operation, *arguments = OPERATIONS[name](n)
        results[n] = operation(*arguments)
    assert work() == before
    for n in (337, 349):
        operation, *arguments = OPERATIONS[name](n)
        assert_same_bits(results[n], operation.prepare(*arguments).run())


def test_a_shape_that_an_operation_keeps_getting_has_its_own_plan():
    weights, x = lw.constant(floats(16, 16)), floats(77, 16)
    lw.matmul(x[:70], weights)
    first, before = lw.matmul(x, weights), counters.traced
    for _ in range(100):
        assert_same_bits(lw.matmul(x, weights), first)
    assert counters.traced == before + 1


USES = {
    "length": lambda x: x / len(x),
    "loop": lambda x: sum(x[i] for i in range(x.shape[0])),
    "dict": lambda x: x * {5: 2.0, 7: 3.0}.get(x.shape[0], 1.0),
    "set": lambda x: x * len({x.shape[0], x.shape[1]}),
    "shape as key": lambda x: x + {(5, 6): 1}.get(x.shape, 0),
    "branch": lambda x: x + 1 if x.shape[0] > x.shape[1] else x.T,
    "parity": lambda x: x[1:] if x.shape[0] & 1 else x[:-1],
    "text": lambda x: x * len(f"{x.shape}{x.size:x}"),
    "root": lambda x: x * x.shape[1] ** -0.5 + math.sqrt(x.size),
    "strong": lambda x: x / np.prod(x.shape) + np.float32(x.shape[0]),
    "types": lambda x: x + (type(x.size) is int) + 2 * isinstance(x.shape[0], numbers.Integral),
    "arange": lambda x: x * np.arange(x.shape[1], dtype=np.float32) + np.ones(x.shape, "f"),
    "power": lambda x: x ** (x.shape[0] % 3),
    "halves": lambda x: x[: len(x) // 2].sum(0) - x[len(x) // 2 :, ::-1].sum(0),
    "last": lambda x: x[x.shape[0] - 1, -x.shape[1] // 2],
    "lists": lambda x: x * len([0] * x.shape[0]) * (1, 2, 3)[x.shape[1] % 3],
    "range of a byte": lambda x: (x > 0).astype(np.uint8) * 200 < x.size * 5,
    "with a float": lambda x, alpha=0.3: x * (alpha * x.shape[0]),
    "returned": lambda x: x.size - 1,
    "reshaped": lambda x: x.reshape(-1, len(x)).T @ x.reshape(x.shape[1], -1),
    "split": lambda x: np.array_split(x, 3, 1)[1],
    "weak in NumPy": lambda x: x.sum() * np.where([True, False], np.ones(2, "f"), len(x)),
    "weak float": lambda x: x.sum() * np.where([True, False], np.ones(2, "f"), 1 / len(x)),
    "result type": lambda x: x.astype(np.result_type(np.float16, x.size)).astype("f") * 0,
    "attributes": lambda x: x * getattr(x.shape[0], "value", x.shape[0]) + hasattr(x.size, "low"),
    "beyond a word": lambda x: (x > 0).astype("u8") + (2**63 + x.size),
    "rounded float": lambda x: x[: math.ceil(len(x) / 2), : int(x.shape[1] * 0.7)],
    "int or float": lambda x: (x > 0).astype("i4") * 2 ** (len(x) - 7),
    "caught errors": lambda x: x * (_or_one(lambda: 1 / (len(x) - 7)) + _root_or_one(len(x) - 7)),
    "broadcast weights": lambda x: x @ np.full_like(x, 2, shape=(x.shape[1], len(x))),
    "broadcast taps": lambda x: _box_sums(x, np.ones_like(x, shape=(len(x), 1, 1, x.shape[1]))),
}


def _or_one(function):
    try:
        return function()
    except (ZeroDivisionError, ValueError):
        return 1.0


def _root_or_one(n):
    return _or_one(lambda: math.sqrt(n))


def _box_sums(x, taps):
    return lw.conv(x[None, :, :, None], taps)


@pytest.mark.parametrize("name", USES)
def test_python_may_do_anything_with_a_size(name):
    f = lw.jit(USES[name], dynamic=True)
    for shape in [(5, 6), (7, 6), (6, 6), (9, 4), (5, 6), (12, 9), (1, 3), (7, 7), (2, 2)]:
        x = floats(*shape)
        np.testing.assert_allclose(f(x), USES[name](x), rtol=1e-5, atol=1e-5, strict=True)


FLOATS = {
    "inverse": lambda x, a: x * (1 / len(x)) - x.shape[1] / len(x),
    "powers": lambda x, a: x * len(x) ** -0.5 + 0.99 ** len(x) + (len(x) + 0.5) // 2,
    "NumPy": lambda x, a: x / np.sqrt(len(x)) + np.float32(3) / len(x),
    "math": lambda x, a: x * math.sqrt(2 / len(x)) + math.log(len(x), 3),
    "with an argument": lambda x, a: x * (a / len(x)) + len(x) * a + a,
    "integers": lambda x, a: (x > 0) * (len(x) / 3),
    "fills": lambda x, a: np.pad(x, ((len(x) // 8, 0), (0, 1)), constant_values=(a, 1 / len(x))),
}


@pytest.mark.parametrize("kind", [float, np.float32])
@pytest.mark.parametrize("name", FLOATS)
def test_floats_that_come_from_sizes_need_no_new_trace(name, kind):
    function, before = FLOATS[name], counters.traced
    f = lw.jit(function, dynamic=True)
    for rows in range(20, 40):
        x, a = floats(rows, 5), kind(rows / 7)
        wanted = function(x, a)
        with lw.options(strict_floats=True):
            assert_same_bits(f(x, a), wanted)
            assert_same_bits(f(x, a, out=np.empty_like(wanted)), wanted)
    assert counters.traced == before + 2


def test_an_exponent_from_a_size_gives_the_bits_of_a_known_one():
    def roots(x):
        return x ** (1 / len(x)), x ** np.sqrt(len(x)), x ** (np.float32(6) / len(x))

    dynamic, alone = lw.jit(roots, dynamic=True), lw.jit(roots)
    for rows in (5, 2, 4, 3):
        x = np.abs(floats(rows, 300))
        x[0, :2] = -0.0, -np.inf
        assert_same_bits(dynamic(x), alone(x))


def test_a_float_argument_stays_weak_in_numpys_functions():
    def masked(x, a):
        return x * np.where([True, False], np.ones(2, "f"), a)

    for a in (0.3, 0.7):
        assert_same_bits(lw.jit(masked)(floats(2), a), masked(floats(2), a))


def test_sizes_that_disagree_get_the_usual_error_and_harm_nothing():
    f = lw.jit(lambda x, y: x @ y, dynamic=True)
    f(floats(40, 30), floats(30, 32))
    for depth in range(20, 28):
        with pytest.raises(lw.ShapeError, match=rf"\(40, 30\) and b has shape \({depth}, 32\)"):
            f(floats(40, 30), floats(depth, 32))
    before = counters.traced
    x, y = floats(41, 29), floats(29, 32)
    np.testing.assert_allclose(f(x, y), x @ y, atol=1e-4)
    assert counters.traced == before


def test_an_index_out_of_range_names_the_size_of_this_call():
    f = lw.jit(lambda x, i: x[i], dynamic=True)
    for size in (10, 11, 12):
        assert f(floats(size, 4), np.array([1, 2])).shape == (2, 4)
        with pytest.raises(lw.IndexRangeError, match=f"holds 99, .* less than {size},"):
            f(floats(size, 4), np.array([1, 99]))


def test_a_result_too_large_for_memory_is_an_error():
    f = lw.jit(lambda x: x[:, None, None] + x[:, None] + x, dynamic=True)
    assert f(np.ones(3)).shape == (3, 3, 3)
    for size in (1 << 17, 1 << 22):  # whose bytes a word can count, and cannot
        with pytest.raises(lw.OutOfMemoryError, match="out of memory"):
            f(np.ones(size))
    assert f(np.ones(4)).sum() == 192


def test_out_may_be_apart_in_place_or_overlapping():
    f = lw.jit(lambda x: x[::-1] + 1, dynamic=True)
    for size in range(5, 12):
        x, out = floats(size + 1), guarded(np.zeros(size, np.float32))
        wanted = x[:-1][::-1] + 1
        assert f(x[:-1], out=out) is out
        np.testing.assert_array_equal(out, wanted)
        for place in (slice(None, -1), slice(1, None)):
            y = x.copy()
            np.testing.assert_array_equal(f(y[:-1], out=y[place]), wanted)
        with pytest.raises(lw.ShapeError, match="out has the shape"):
            f(x, out=out)


def test_floats_stay_run_time_values_or_decide_the_trace():
    f = lw.jit(lambda x, a, b: x * a if b > 0 else x - a, dynamic=True)
    for size, a, b in itertools.product((4, 9, 5), (1.5, -2.0), (1.0, -1.0)):
        x = floats(size)
        np.testing.assert_array_equal(f(x, a, b), x * a if b > 0 else x - a)


def test_threads_bind_and_plan_side_by_side():
    f = lw.jit(lambda x: lw.softmax(x @ W), dynamic=True)
    inputs = [floats(n, 64) for n in np.random.default_rng(0).integers(1, 400, 300)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(f, inputs))
    for x, got in zip(inputs, results, strict=True):
        scores = np.exp(x.astype(float) @ np.asarray(W))
        np.testing.assert_allclose(got, scores / scores.sum(1, keepdims=True), atol=1e-5)


@lw.jit(dynamic=True)
def centred(x):
    return x - x.mean()


class Scaler:
    @lw.jit(dynamic=True)
    def doubled(self, x):
        return x * 2


def test_every_spelling_stays_dynamic():
    others = lw.jit(lw.jit()(np.negative), dynamic=True), lw.jit(np.negative, dynamic=True)
    for f in (centred, Scaler().doubled, *others, *pickle.loads(pickle.dumps((centred, *others)))):
        f(floats(100))
        before = counters.traced
        assert f(floats(101)).shape == (101,) and counters.traced == before
    with pytest.raises(lw.DTypeError, match="dynamic is 'yes'"):
        lw.jit(np.negative, dynamic="yes")


def test_the_cache_is_bounded_by_memory_and_keeps_no_trace(monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 20_000)
    cache.clear()
    gc.collect()
    nodes = sum(type(each) is Node for each in gc.get_objects())
    plain, dynamic = (lw.jit(lambda x: lw.softmax(x * 3) + 1, dynamic=d) for d in (False, True))
    for size in range(100, 160):
        assert_same_bits(dynamic(floats(size)), plain(floats(size)))
        assert sum(entry.nbytes for entry in cache._entries.values()) <= 20_000
    gc.collect()
    assert 1 < len(cache._entries) < 30
    assert sum(type(each) is Node for each in gc.get_objects()) == nodes


def test_a_plain_jit_of_the_same_function_does_not_stand_in_for_the_dynamic_one():
    """Or a first call would serve no other size, and tests would compare a plan with itself."""

    def function(x):
        return x * 3 + 11

    lw.jit(function)(np.ones(5))
    dynamic = lw.jit(function, dynamic=True)
    dynamic(np.ones(5))
    before = counters.traced
    assert dynamic(np.ones(6)).tolist() == [14] * 6
    assert counters.traced == before
