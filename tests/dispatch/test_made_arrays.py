"""Arrays that a jit function makes itself, and NumPy's conversions, against plain NumPy."""

import contextlib
import functools
import random
import warnings

import numpy as np
import pytest
from numpy import empty, float32

import lanewise as lw
from lanewise.base.counters import counters

X = np.random.default_rng(0).standard_normal((5, 4))
AT = np.array([3, 0, 3, 1])


def assert_like_numpy(function, *arguments, **options):
    fast = lw.jit(function, **options)
    for call in range(3):
        given = [each * (call + 1) if each.dtype.kind == "f" else each for each in arguments]
        want, traces = function(*[each.copy() for each in given]), counters.traced
        with warnings.catch_warnings(action="error"):
            got = fast(*given)
        assert call == 0 or counters.traced == traces
        for a, b in zip(*(x if type(x) is tuple else (x,) for x in (got, want)), strict=True):
            np.testing.assert_allclose(a, b, rtol=1e-6, strict=True)


MAKERS = {
    "zeros": lambda: np.zeros((5, 4)),
    "zeros in Fortran's order": lambda: np.zeros((5, 4), order="F"),
    "ones": lambda: np.ones(shape=(5, 4), dtype=np.float32),
    "full": lambda: np.full((5, 4), 7),
    "eye": lambda: np.eye(5, 4),
    "array": lambda: np.array([[1.0, 2, 3, 4]] * 5),
    "arithmetic": lambda: np.arange(20.0).reshape(5, 4) * 2,
    "a view": lambda: np.linspace(0, 1, 40).reshape(5, 8)[:, ::2],
    "meshgrid": lambda: np.meshgrid(np.arange(4.0), np.arange(5.0))[1],
    "a copy": lambda: np.tri(5, 4).copy(),
    "complex": lambda: np.zeros((5, 4), complex),
}


@pytest.mark.parametrize("maker", MAKERS)
def test_writes_into_any_array(maker):
    make = MAKERS[maker]

    def fill(x):
        y = make()
        row = y[1]
        y[0, 0] = 5
        y[1] = x[2]
        y[2:, 1] += x[2:, 0].astype(y.dtype)
        y[3, 3] = x[0, 0]
        return y, row

    assert_like_numpy(fill, X)


def uninitialised(x, at):
    a, b = empty((5, 4), float32), np.ndarray((4,), dtype=x.dtype)
    for i in range(5):
        a[i] = x[i] * i
    b[:] = x[0]
    return a, b


def aliased_sum(x, at):
    total = other = np.zeros(4)
    for row in x:
        total += row
    return other


def through_out(x, at):
    a, b, c = np.empty((5, 4)), np.empty(5), np.zeros(4)
    np.multiply(x, 2, out=a)
    x.sum(axis=1, out=b)
    np.add.at(c, at, x[0])
    return a, b, c


def in_containers(x, at):
    fields = {name: np.zeros(4) for name in "uv"}
    pair = (fields["u"], fields["v"])
    for each, row in zip(pair, x, strict=False):
        each[1:] = row[:-1]
    return np.stack([fields["u"], fields["v"]])


def _into(out, values):
    out[...] = values


def in_a_helper(x, at):
    out = np.zeros((2, 5, 4))
    for i, part in enumerate(out):
        _into(*(part, x), **{})
        part *= i + 2
    return out


def plain_tables(x, at):
    table, weights = np.arange(8.0) ** 2, np.ones((3, 5))
    return table[at], weights.dot(x), table[at[0]] * x, table.take(at)


def one_hot(x, at):
    y = np.zeros((4, 5))
    y[np.arange(4), at] = 1
    y[at[1]][2] = 9
    return y


def by_mask(x, at):
    y = np.zeros(x.shape)
    y[x > 0] = x[x > 0] ** 2
    y.fill(y.sum())
    return y


def conversions(x, at):
    same = np.asarray(x)
    same += 1
    return (
        x,
        np.array(x, np.float32),
        np.ascontiguousarray(x.T).reshape(-1),
        np.float32(x),
        x.dtype.type(at[0]) * np.int8(at),
        np.array([x[0, 0], 1, x.sum()]),
        np.array([[x[0], x[1]], [x[2], [1, 2, 3, 4]]], dtype="f4"),
        np.array(x[0], ndmin=3),
        np.full((2, 4), x[1]),
        np.concatenate([[x[0, 0]], x[1]]),
        x[0] + [x[1, 1], 0, 0, 2],
    )


def a_copy_is_no_alias(x, at):
    y, z = np.array(x), np.asarray(x, np.float32)
    y += 1
    z += 1
    return x, y, z


def extremes(x, at):
    return max(x[0, 0], x[1, 1], 0.0), min(abs(each) for each in x[0]), max(x, key=len), min(at)


class Scaler:
    def __init__(self):
        self.gain = 2

    def scaled(self, x):
        return np.asarray(x) * self.gain


class Doubler(Scaler):
    def scaled(self, x, *, shift=0):
        return super().scaled(x) + shift


def every_kind_of_call(x, at):
    y, options = np.zeros(*[(5, 4)], **{"dtype": float}), {"shift": 1}
    with np.errstate(all="ignore"), contextlib.suppress(KeyError):
        y[1:3] = Doubler().scaled(x[:2], **options)
        y[0] = {}["missing"]
    try:
        y[4] += [np.float64(value) for value in x[0]][::-1]
    finally:
        match at.shape:
            case (n,):
                y[3, :n] = -np.ones(n)[1:].sum() * sum(v for v in x[1])
    return y


def _zeros(n):
    return np.zeros(n)


def one_maker_for_tables_too(x, at):
    out, table = _zeros(4), _zeros(3)
    out[:] = x[0]
    table[1] = 2
    return out * (np.linalg.det(np.eye(3) + table) if table[1] > 1 else 0) + len(table.tolist())


@pytest.mark.core  # each Python has bytecode of its own
@pytest.mark.parametrize(
    "function",
    [
        *(uninitialised, aliased_sum, through_out, in_containers, in_a_helper, plain_tables),
        every_kind_of_call,
        *(one_hot, by_mask, conversions, a_copy_is_no_alias, extremes, one_maker_for_tables_too),
    ],
)
def test_like_numpy(function):
    assert_like_numpy(function, X, AT)


def test_an_array_that_is_kept_elsewhere_is_refused():
    kept = functools.cache(lambda: np.zeros(4))

    def write(x):
        kept()[:] = x
        return x

    with pytest.raises(lw.TraceError, match="fallback=True"):
        lw.jit(write)(X[0])
    assert not kept().any()
    with pytest.warns(lw.PerformanceWarning):
        lw.jit(write, fallback=True)(X[0])
    assert kept().tolist() == X[0].tolist()


def test_run_time_sizes():
    def differences(x):
        y = np.zeros(x.shape)
        y[1:] = x[1:] - x[:-1]
        return y * np.arange(len(x))

    fast = lw.jit(differences, dynamic=True)
    for call, n in enumerate(range(20, 30)):
        x, traces = np.arange(n) ** 2.0, counters.traced
        np.testing.assert_array_equal(fast(x), differences(x))
        assert call < 2 or counters.traced == traces


class Sampler:
    instances = 0

    def __init__(self):
        self.rng, self.calls, self.history = np.random.default_rng(1), 0, []
        self.scale = np.ones(2)

    def __call__(self, x):
        self.calls += 1
        self.history.append(self.calls)
        self.scale *= 2
        noise = self.rng.standard_normal(4) + np.random.rand() + random.random()
        a, b = np.zeros(4), np.empty(4)
        a[:] = x * noise
        b[:] = a * self.scale[0] + self.rng.random()
        return b


@pytest.mark.filterwarnings("ignore::lanewise.PerformanceWarning")
@pytest.mark.core
def test_side_effects_happen_once():
    outcomes = []
    for wrap in (lambda f: f, lw.jit):
        np.random.seed(2)
        random.seed(3)
        function = wrap(sampler := Sampler())
        outcomes.append([function(X[0]) for _ in range(3)])
        assert sampler.history == [1, 2, 3]
    np.testing.assert_allclose(*outcomes)


@pytest.mark.filterwarnings("ignore::lanewise.PerformanceWarning")
def test_an_iterator_is_not_read_twice():
    numbers = iter(range(1, 10))

    @lw.jit
    def scaled(x):
        y = np.zeros(4)
        y[:] = x * next(numbers)
        return y

    with pytest.raises(lw.TraceError, match="cannot be undone"):
        scaled(X[0])
