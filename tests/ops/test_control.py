import numpy as np
import pytest

import lanewise as lw
from support.processes import run_python

F32 = np.float32
X = np.linspace(1, 9, 24, dtype=F32).reshape(4, 6)


@pytest.mark.core
def test_a_while_loop_runs_until_its_data_says_so():
    def newton(a, loop):
        return loop(
            lambda s: np.abs(s["x"] * s["x"] - a).max() > 1e-3,
            lambda s: {"x": (s["x"] + a / s["x"]) / 2, "rounds": s["rounds"] + 1},
            {"x": a, "rounds": 0},
        )

    def in_python(condition, body, state):
        while condition(state):
            state = body(state)
        return state

    compiled, counts = lw.jit(lambda a: newton(a, lw.while_loop)), set()
    compiled(X)
    before = lw.stats().compiled
    for a in (X, X * 100, np.ones_like(X)):
        found, expected = compiled(a), newton(a, in_python)
        np.testing.assert_allclose(found["x"], expected["x"], rtol=1e-6)
        assert found["rounds"] == expected["rounds"]
        counts.add(expected["rounds"])
    assert len(counts) == 3 and lw.stats().compiled == before


def test_a_recurrent_layer_with_packed_weights():
    rng = np.random.default_rng(0)
    xs, w = rng.standard_normal((50, 8, 32), F32), rng.standard_normal((32, 32), F32) / 6
    weights = lw.constant(w)

    @lw.jit
    def layer(xs):
        def step(t, state):
            h, outputs = state
            outputs[t] = h = np.tanh(h @ weights + xs[t])
            return h, outputs

        return lw.fori_loop(0, len(xs), step, (np.zeros_like(xs[0]), np.zeros_like(xs)))[1]

    h, expected = np.zeros((8, 32)), []
    for x in xs:
        expected.append(h := np.tanh(h @ w + x))
    np.testing.assert_allclose(layer(xs), expected, atol=1e-5)
    account = layer.prepare(xs).explain()
    assert "constant weights, packed once" in account and "go back" in account


@pytest.mark.parametrize("stop", [-3, 0, 1, 4])
def test_bounds_may_be_traced(stop):
    total = lw.jit(lambda x, n: lw.fori_loop(0, n, lambda i, s: s + x[i], 0.0))
    np.testing.assert_allclose(total(X, np.array(stop, np.int32)), X[: max(stop, 0)].sum(0), 1e-6)


def test_python_numbers_take_the_type_that_they_meet():
    def fibonacci(x):
        return lw.fori_loop(0, 5, lambda i, s: (s[1], s[0] + s[1] * x, s[2] + 1), (0, 1.0, 0))

    a, b, count = lw.jit(fibonacci)(np.ones((), F32))
    assert (a, b, count) == (5, 8, 5) and (a.dtype, b.dtype, count.dtype) == (F32, F32, np.int64)
    either = lw.jit(lambda x: lw.cond(x.sum() > 0, lambda: 0, lambda: x))
    np.testing.assert_array_equal(either(X), np.zeros_like(X), strict=True)
    np.testing.assert_array_equal(either(-X), -X, strict=True)


def test_they_work_outside_jit_and_leave_their_arguments_alone():
    def double_row(i, x):
        x[i] *= 2
        return x

    x = X.copy()
    np.testing.assert_array_equal(lw.fori_loop(1, 3, double_row, x), X * [[1], [2], [2], [1]])
    np.testing.assert_array_equal(x, X)
    assert lw.cond(np.array(False), np.min, np.max, X) == 9


def test_captured_arrays_and_floats_stay_fresh():
    gain, offset = X.copy(), [0.25]
    for make in (lambda: 0.25, lambda: offset[0]):  # the second is traced on each call
        function = lw.jit(
            lambda x, k, make=make: lw.fori_loop(0, 2, lambda i, s: s * gain * k + make(), x)
        )
        for k in (1.5, 2.5, 3.5):
            gain[...] += 1
            offset[0] += 1
            expected = (X * gain * k + make()) * gain * k + make()
            np.testing.assert_allclose(function(X, k), expected, rtol=1e-6)


def test_only_the_branch_that_is_taken_runs():
    row = lw.jit(lambda x, i: lw.cond(i < len(x), lambda: x[i], lambda: x[0] * 0))
    np.testing.assert_array_equal(row(X, np.array(2)), X[2])
    np.testing.assert_array_equal(row(X, np.array(99)), np.zeros(6))
    with pytest.raises(lw.IndexRangeError, match="holds -99"):
        row(X, np.array(-99))


def test_a_decomposition_inside_a_loop():
    x = np.linspace(0, 1, 300_000, dtype=F32)
    expected = x.astype(np.float64)
    for _ in range(2):
        expected = np.exp(expected) / np.exp(expected).sum() * 1e5
    found = lw.fori_loop(0, 2, lambda i, s: lw.softmax(s) * 1e5, x)
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_a_profile_sums_the_rounds():
    def seconds(rounds):
        primitive = lw.fori_loop.prepare(0, np.array(rounds), lambda i, s: np.sin(s), X)
        return [row.seconds for row in primitive.profile(1) if "sin" in row.title]

    assert seconds(0) == [0] and seconds(3)[0] > 0


@pytest.mark.parametrize("body", ["s", "s + 1"])
def test_ctrl_c_ends_an_endless_loop(body):
    code = f"""
        import signal, threading
        import numpy as np
        import lanewise as lw
        from support.systems import press_ctrl_c

        signal.signal(signal.SIGINT, signal.default_int_handler)
        endless = lw.while_loop.prepare(lambda s: True, lambda s: {body}, np.ones(3))
        try:
            threading.Timer(0.3, press_ctrl_c).start()
            endless.run()
        except KeyboardInterrupt:
            print(lw.sum(np.ones(3)))
    """
    assert run_python(code) == "3.0"


def changes_an_outer_array(x):
    y = x * 2

    def body(i, s):
        y[0] = 1
        return s

    return lw.fori_loop(0, 2, body, x)


def lets_a_value_escape(x):
    seen = []
    lw.fori_loop(0, 2, lambda i, s: seen.append(s + 1) or s, x)
    return seen[0] * 2


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: lw.fori_loop(0, 2, lambda i, s: s[0], x), lw.ShapeError, r"float32\[6\] where"),
        (lambda x: lw.fori_loop(0, 2, lambda i, s: s * i, x), lw.DTypeError, "returns float64"),
        (lambda x: lw.fori_loop(0, 2, lambda i, s: (s, s), x), lw.DTypeError, "not nested as"),
        (lambda x: lw.fori_loop(0, 2, lambda i, s: None, x), lw.DTypeError, "not nested as"),
        (lambda x: lw.fori_loop(0, 2, lambda s: s, x), lw.DTypeError, "body was given 2"),
        (lambda x: lw.fori_loop(0, 2.5, lambda i, s: s, x), lw.DTypeError, "stop is float64"),
        (lambda x: lw.fori_loop(0, 2, 7, x), lw.DTypeError, "body is of type int"),
        (lambda x: lw.while_loop(lambda s: s > 0, np.sin, x), lw.ShapeError, "use np.any"),
        (lambda x: lw.cond(x[0, 0], np.sum, np.sin, x), lw.ShapeError, "a branch returns"),
        (lambda x: lw.cond(x[0, 0], np.modf, np.sin, x), lw.DTypeError, "not nested alike"),
        (changes_an_outer_array, lw.TraceError, "cannot change an array from outside"),
        (lets_a_value_escape, lw.TraceError, "another call, loop or branch"),
    ],
)
def test_mistakes_name_their_cause(function, error, message):
    with pytest.raises(error, match=message):
        lw.jit(function)(X)
