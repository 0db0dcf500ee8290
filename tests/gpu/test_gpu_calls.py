"""Calls that repeat, write to their arguments, change their sizes, or need values in Python."""

import numpy as np
import pytest

import lanewise as lw
from lanewise.base.counters import counters
from lanewise.dispatch.resolver import Resolver
from lanewise.ops.checks import require
from lanewise.runtime.gpu.resident import Resident, to_device

X = np.arange(-12, 12, dtype=np.float32).reshape(2, 3, 4)


def fetched(array):
    return array.to_host() if type(array) is Resident else array


def test_a_guard_follows_other_arrays_and_declines_those_that_differ(gpu, monkeypatch):
    def centred(x, scale):
        return x * scale - x.max()

    function, long = lw.jit(centred), np.arange(17, dtype=np.float32)
    rows = to_device(long)
    function(rows[:8], 1.0), function(rows[:8], 1.0)
    with monkeypatch.context() as patch:
        patch.delattr(Resolver, "_resolve")
        for part, scale in [(slice(8, 16), 2.0), (slice(4, 12), -1.0)]:
            found = function(rows[part], scale).to_host()
            np.testing.assert_array_equal(found, centred(long[part], scale))
    for x in (rows[1:9], rows[:16:2], long[:8]):
        np.testing.assert_array_equal(fetched(function(x, 3.0)), centred(fetched(x), 3))


def append(keys, values, new):
    require(new > -100, "new is too small")
    keys[1:] = keys[:-1] + new
    values += 1
    return keys.sum(0), values


@pytest.mark.parametrize("place", [np.copy, to_device])
def test_writes_to_arguments(gpu, place):
    function, cache, expected = lw.jit(append), place(X), X.copy()
    keys, values = cache[:, 0], cache[:, 1]  # whose extents meet
    for _ in range(3):
        total, same = function(keys, values, X[0, 0])
        expected[1:, 0] = expected[:-1, 0] + X[0, 0]
        expected[:, 1] += 1
        np.testing.assert_array_equal(fetched(total), expected[:, 0].sum(0))
        assert same is values
    with pytest.raises(lw.ArgumentError, match="too small"):
        function(keys, values, X[0, 0] * 100)
    with pytest.raises(lw.UnsupportedError, match="writes to values, which overlaps keys"):
        function(keys, cache[::-1, 0], X[0, 0])
    np.testing.assert_array_equal(fetched(cache), expected)


def test_changing_sizes_share_their_kernels(gpu):
    function = lw.jit(lambda x: np.tanh(x) * 2 - x.max(), dynamic=True)
    for count, size in enumerate(range(33, 63, 2)):
        x = np.linspace(-1, 1, size, dtype=np.float32)
        np.testing.assert_allclose(function(x), np.tanh(x) * 2 - 1, atol=1e-6)
        if not count:
            kernels = counters.compiled + counters.loaded
    assert counters.compiled + counters.loaded == kernels


def halved(x, kept):
    y = x * 2
    while y.max() > 6:
        y = y / 2
    kept.append(y + 1)
    return y - float(y.min()), y[0] + np.polyfit(y[0, 0], y[0, 1], 1)[0].astype(x.dtype)


@pytest.mark.filterwarnings("ignore::lanewise.PerformanceWarning")
@pytest.mark.parametrize("place", [np.copy, to_device])
def test_values_that_python_needs(gpu, place, monkeypatch):
    monkeypatch.delattr("lanewise.dispatch.compiled.Executable")  # no kernel runs on the CPU
    function = lw.jit(halved, fallback=True)
    for x in (X, X / 2, X, X):
        given, kept, wanted = place(x), [], []
        pairs = zip(function(given, kept), halved(x, wanted), strict=True)
        for found, expected in [*pairs, (*kept, *wanted)]:
            assert type(found) is type(given)
            np.testing.assert_allclose(fetched(found), expected, rtol=1e-6)
    outs = place(X), place(X[0])
    assert function(X, [], out=outs) == outs
    np.testing.assert_allclose(fetched(outs[1]), halved(X, [])[1], rtol=1e-6)


@pytest.mark.filterwarnings("ignore::lanewise.PerformanceWarning")
def test_a_size_that_depends_on_the_data(gpu):
    def function(x):
        return x[: np.sum(x < 0)].sum(keepdims=True)

    compiled, flat = lw.jit(function, fallback=True), X.ravel()
    for x in (flat, flat + 3, flat):
        np.testing.assert_array_equal(compiled(to_device(x)).to_host(), function(x))


def test_nothing_runs_as_plain_python(interpreter):
    def function(x):
        for _ in range(100):  # so many small pieces that NumPy is faster
            x = x + 1 if x.max() > 0 else x - 1
        return x

    compiled = lw.jit(function, fallback=True)
    with lw.options(target="host"), pytest.warns(lw.PerformanceWarning, match="plain Python"):
        compiled(X)
    with pytest.raises(lw.UnsupportedError, match="needs the contents"):
        compiled(X)


def test_many_arrays_are_divided_among_kernels_that_can_take_them(interpreter):
    xs = [np.full(3, n, np.float32) for n in range(270)]
    assert lw.jit(lambda xs: sum(xs))(xs).tolist() == [135 * 269] * 3
    multiples = lw.jit(lambda x: [x * n for n in range(270)])(xs[1])
    np.testing.assert_array_equal(multiples, xs)
    assert max(kernel.parameter_bytes for kernel in interpreter.device.launched) <= 1024


@pytest.mark.filterwarnings("ignore::lanewise.PerformanceWarning")
def test_any_object_can_be_passed_to_plain_python_on_the_cpu():
    class Settings:
        def __getattr__(self, name):
            return None

    function = lw.jit(lambda x, settings: np.array(sorted(x.tolist())), fallback=True)
    for _ in range(3):
        assert function(np.array([2.0, 1.0]), Settings()).tolist() == [1, 2]
