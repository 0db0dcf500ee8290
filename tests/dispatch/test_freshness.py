"""A call never gives a stale result. Each case runs often enough to reach the generated guard."""

import enum
import functools
import gc
import math
import random
import sys
import tracemalloc
import types
import weakref
from collections import deque, namedtuple
from typing import NamedTuple

import numpy as np
import pytest

import lanewise as lw
from lanewise.dispatch import cache

X = np.linspace(1, 2, 5, dtype=np.float32)
RETRACED = "traced again on each call"
ALPHA = 1.0
THIS = sys.modules.setdefault(__name__, types.ModuleType(__name__))


def set_global(value):
    globals()["ALPHA"] = value


def scaled(x):
    return x * ALPHA


def by_global():
    return scaled, set_global


def by_helper():
    return lambda x: (lambda: scaled(x))(), set_global


def by_closure():
    alpha = 1.0

    def change(value):
        nonlocal alpha
        alpha = value

    return lambda x: x * alpha, change


def by_default():
    def function(x, alpha=1.0):
        return x * alpha

    return function, lambda value: setattr(function, "__defaults__", (value,))


def by_keyword_default():
    def function(x, *, alpha=1.0):
        return x * alpha

    return function, lambda value: function.__kwdefaults__.update(alpha=value)


def by_module_attribute():
    config = types.ModuleType("config")
    config.model = types.SimpleNamespace(alpha=1.0)
    return lambda x: x * config.model.alpha, lambda value: setattr(config.model, "alpha", value)


class Layer:
    alpha = 1.0

    def __call__(self, x):
        return self.apply(x)

    def apply(self, x):
        return x * self.gain

    @property
    def gain(self):
        return self.alpha


def by_method():
    layer = Layer()
    return layer.apply, lambda value: setattr(layer, "alpha", value)


def by_callable_object():
    layer = Layer()
    return layer, lambda value: setattr(layer, "alpha", value)


def by_partial():
    function = functools.partial(lambda x, alpha: x * alpha, alpha=1.0)
    return function, lambda value: function.keywords.update(alpha=value)


def by_nested_jit():
    inner = lw.jit(scaled)
    return lambda x: inner(x), set_global


def by_named_tuple():
    pair = namedtuple("pair", "gain offset")
    return lambda x: x * ALPHA.gain + ALPHA[1], lambda value: set_global(pair(value, 0))


class Scaler(NamedTuple):
    offset: int

    def __call__(self, x):
        return x * ALPHA + self.offset


def by_named_tuple_that_is_called():
    scaler = Scaler(0)
    return lambda x: scaler(x), set_global


class Mode(enum.Enum):
    ON = 1

    def apply(self, x):
        return x * ALPHA


def by_method_of_an_enum():
    return lambda x, mode=Mode.ON: mode.apply(x), set_global


def by_plain_enum_and_named_tuple():
    switch, pair = enum.Enum("switch", "on off"), NamedTuple("pair", [("offset", int)])
    return lambda x, s=(switch.on, pair(0)): x * ALPHA * s[0].value + s[1].offset, set_global  # noqa: B008


def by_array_contents():
    gain = np.ones(1, np.float32)
    return lambda x: x * gain[None].T[0], gain.fill


def by_rebound_array():
    return scaled, lambda value: set_global(np.full(5, value, np.float32))


def by_rebound_constant():
    return scaled, lambda value: set_global(lw.constant(np.full(5, value, np.float32)))


def by_float_arithmetic():
    return lambda x: x * ((2 * ALPHA + 2) / 2 - 1), set_global


def by_dict():
    state = {"alpha": 1.0}
    return lambda x: x * state["alpha"], lambda value: state.update(alpha=value)


def by_deque():
    state = deque([1.0])
    return lambda x: x * state[-1], state.append


def by_object_that_escapes():
    layer = Layer()
    return lambda x: Layer.apply(layer, x), lambda value: setattr(layer, "alpha", value)


def by_concrete_array():
    gain = np.ones(3)
    return lambda x: x * float(np.median(gain)), gain.fill


def by_caught_refusal():
    gain = np.ones(())

    def function(x):
        try:
            return x * float(gain)
        except TypeError:
            return x

    return function, gain.fill


def by_function_attribute():
    def helper(x):
        return x * helper.alpha

    return helper, lambda value: setattr(helper, "alpha", value)


def by_recursion():
    def function(x, depth=2):
        return function(x, depth - 1) if depth else x * ALPHA

    return function, set_global


def by_import():
    def function(x):
        import sys

        return x * sys.modules[__name__].imported_alpha

    return function, lambda value: setattr(THIS, "imported_alpha", value)


CHECKED = [
    by_global, by_helper, by_closure, by_default, by_keyword_default, by_module_attribute,
    by_method, by_callable_object, by_partial, by_nested_jit, by_named_tuple, by_array_contents,
    by_rebound_array, by_rebound_constant, by_float_arithmetic, by_named_tuple_that_is_called,
    by_plain_enum_and_named_tuple, by_dict, by_object_that_escapes, by_recursion,
]  # fmt: skip
RETRACING = [
    by_deque, by_concrete_array, by_caught_refusal, by_function_attribute, by_import,
    by_method_of_an_enum,
]  # fmt: skip


@pytest.mark.parametrize("as_post", [False, True])
@pytest.mark.parametrize("case", CHECKED + RETRACING)
def test_a_change_is_seen_and_compiles_nothing(case, as_post):
    function, change = case()
    identity = np.eye(5, dtype=np.float32)
    compiled, arguments, keywords = lw.jit(function), (X,), {}
    if as_post:
        compiled, arguments, keywords = lw.matmul, (X, identity), {"post": function}
    kernels = None
    for alpha in (1.25, 1.25, 1.25, 2.75, 3.125, 1.25):
        change(alpha)
        np.testing.assert_allclose(compiled(*arguments, **keywords), X * alpha, rtol=1e-6)
        kernels = kernels or lw.stats()[:2]
    assert lw.stats()[:2] == kernels
    explained = compiled.prepare(*arguments, **keywords).explain()
    assert (RETRACED in explained) == (case in RETRACING)


@pytest.mark.core
def test_a_lambda_made_for_each_call_is_traced_once():
    ones = np.ones((2, 2), np.float32)
    for alpha in (1.0, 2.0, 3.0, 4.0):
        result = lw.matmul(ones, ones, post=lambda z: z * alpha)  # noqa: B023
        np.testing.assert_array_equal(result, np.full((2, 2), 2 * alpha))
        entries = set(cache._entries) if alpha == 1 else entries  # noqa: F821
    assert set(cache._entries) == entries


@pytest.mark.parametrize(
    ("function", "values"),
    [
        (lambda x: x * ALPHA, [1, 2, True, 2.5, np.float64(3), np.int8(4), X, X[:1]]),
        (lambda x: x + 1 if ALPHA > 0 else x - 1, [1.0, -1.0, 2.0]),
        (lambda x: x * math.copysign(1, ALPHA), [0.0, -0.0, math.nan]),
        (lambda x: x * int(ALPHA * 2), [1.0, 2.5]),
        (lambda x: ALPHA(x), [np.negative, lw.square, lambda x: x + 1, abs]),
        (lambda x: x[ALPHA], [slice(2), slice(1, None, 2), 3]),
        (lambda x: x + ALPHA if isinstance(ALPHA, np.ndarray) else x, [X, None, 2.0]),
        (lambda x: x * ALPHA if isinstance(ALPHA, float) else x, [X, 2.0]),
        (lambda x: x.astype(ALPHA), [np.int32, "f8", np.dtype("u1")]),
    ],
)
def test_what_is_compiled_in_is_checked(function, values):
    compiled = lw.jit(function)
    for value in values + values:
        set_global(value)
        for _ in range(3):
            np.testing.assert_array_equal(compiled(X), function(X), strict=True)


def test_each_float_that_a_branch_needs_joins_the_key():
    def function(x, a, b):
        return x if a > 0 else x * int(b)

    compiled = lw.jit(function)
    for a, b in [(1.0, 2.0), (-1.0, 2.0), (-1.0, 3.0), (1.0, 3.0)] * 3:
        np.testing.assert_array_equal(compiled(X, a, b), function(X, a, b))


@pytest.mark.parametrize("values", [(0.0, 2.0), (2.0, 0.0)])
def test_an_error_of_float_arithmetic_that_the_function_catches(values):
    def function(x, divisor):
        try:
            return x * (1 / divisor)
        except ZeroDivisionError:
            return -x

    compiled = lw.jit(lambda x, divisor, order: function(x, divisor))
    for divisor in values * 3:
        np.testing.assert_array_equal(compiled(X, divisor, str(values)), function(X, divisor))


def test_a_name_that_comes_to_shadow_a_builtin_is_seen():
    namespace = {}
    exec("def function(x): return abs(x)", namespace)
    compiled = lw.jit(namespace["function"])
    for _ in range(3):
        np.testing.assert_array_equal(compiled(X), X)
    namespace["abs"] = np.negative
    np.testing.assert_array_equal(compiled(X), -X)


def test_functions_keep_their_identity():
    compiled = lw.jit(lambda x, f: -x if f is scaled else x)
    set_global(1.0)
    for _ in range(3):
        np.testing.assert_array_equal(compiled(X, scaled), -X)
    np.testing.assert_array_equal(compiled(X, lambda x: x), X)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + np.random.rand(5),
        lambda x: x + random.random(),
        lambda x, xp=np: x + xp.random.rand(5),
    ],
)
def test_random_numbers_are_drawn_on_each_call(function):
    compiled = lw.jit(function)
    assert len({compiled(X).tobytes() for _ in range(4)}) == 4


def test_side_effects_happen_on_each_call():
    count, total = 0, np.zeros(5, np.float32)

    def counting(x):
        nonlocal count
        count += 1
        return x * count

    def accumulating(x):
        np.add(total, 1, out=total)
        return x * total

    for function in map(lw.jit, (counting, accumulating)):
        assert [function(X)[0] for _ in range(4)] == [1, 2, 3, 4]


def test_jit_decorates_methods():
    class Model:
        def __init__(self, gain):
            self.gain = gain

        @lw.jit
        def forward(self, x):
            return x * self.gain

    for gain in (2.0, 3.0, 4.0, X):
        np.testing.assert_array_equal(Model(gain).forward(X), X * gain)
    assert RETRACED not in Model(2.0).forward.prepare(X).explain()


def test_a_primitive_keeps_the_floats_and_arrays_that_it_was_prepared_with():
    set_global(2.0)
    primitive = lw.jit(scaled).prepare(X)
    set_global(3.0)
    np.testing.assert_array_equal(primitive.run(), 2 * X)
    np.testing.assert_array_equal(primitive(X + 1), 2 * (X + 1))


@pytest.mark.parametrize("retraced", [False, True])
def test_the_caches_keep_neither_arrays_nor_constants_alive(retraced):
    def use():
        x, captured = np.ones((2, 8), np.float32), np.ones(8, np.float32)
        weights, state = lw.constant(np.ones((8, 8), np.float32)), deque([1])
        function = (
            (lambda x: (x @ weights)[::-1] + captured * state[0])
            if retraced
            else (lambda x: (x @ weights)[::-1] + captured)
        )
        for _ in range(4):
            lw.matmul(x, weights, bias=captured)
            lw.jit(function)(x, out=np.empty_like(x))
        return [weakref.ref(each) for each in (x, captured, weights, weights.view.buffer)]

    use()  # whatever is imported on the way keeps frames, and so arrays, until a collection
    gc.collect()
    gc.disable()
    try:
        assert [reference() for reference in use()] == [None] * 4
    finally:
        gc.enable()


def test_the_cache_is_bounded_and_an_evicted_call_still_works(monkeypatch):
    monkeypatch.setattr(cache, "MOST_ENTRIES", 8)
    cache.clear()
    x = np.arange(200, dtype=np.float32)
    for size in [*range(150, 180), 150]:
        for _ in range(3):
            np.testing.assert_array_equal(lw.square(x[:size]), x[:size] ** 2)
        assert len(cache._entries) <= 8


def test_a_call_in_steady_use_outlasts_a_stream_of_others(monkeypatch):
    monkeypatch.setattr(cache, "MOST_ENTRIES", 8)
    cache.clear()
    x = np.arange(200, dtype=np.float32)
    root, square = lw.jit(lambda x: np.sqrt(x)), lw.jit(lambda x: x * x)
    root(x)
    (steady,) = cache._entries.values()
    for size in range(150, 180):
        root(x)
        square(x[:size])
    assert steady in cache._entries.values()


def test_a_named_tuple_with_a_private_method_is_still_an_argument():
    class Layer(NamedTuple):
        w: np.ndarray

        def _norm(self):
            return self.w.sum()

    primitive = lw.jit(lambda x, layer: x * layer.w).prepare(X, Layer(X))
    np.testing.assert_array_equal(primitive(X, Layer(X + 1)), X * (X + 1))


def test_captured_windows_are_watched_without_being_spelled_out():
    signal, settings = np.arange(200_000, dtype=np.float32), deque([0])
    frames = np.lib.stride_tricks.sliding_window_view(signal, 512)

    @lw.jit
    def pick(indices):
        picked = lw.take(frames, indices)
        signal[-1] += settings[0]
        return picked

    indices = np.array([1, 5])
    np.testing.assert_array_equal(pick(indices), frames[indices])
    tracemalloc.start()
    pick(indices)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * signal.nbytes
    settings[0] = 1
    with pytest.raises(lw.TraceError):
        pick(indices)
