"""NumPy's functions that are decompositions give NumPy's shapes, types, values and errors."""

import ast
import re
import warnings

import numpy as np
import pytest

import lanewise as lw
from support.accuracy import sample, special_values
from support.differential import assert_like_numpy
from support.numpy_calls import CALLS, arrays, changed, function_of, put, windows

DTYPES = ["f8", "f4", "f2", "i8", "i1", "u1", "?"]
NAMES = [f"{i}-{line.partition('(')[0]}" for i, line in enumerate(CALLS)]
each_line = pytest.mark.parametrize("line", CALLS, ids=NAMES)


@pytest.fixture(autouse=True)
def _quiet_numpy():
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.filterwarnings("ignore", category=DeprecationWarning)
        warnings.filterwarnings("ignore", "Mean of|Degrees of|All-NaN", RuntimeWarning)
        warnings.filterwarnings("ignore", category=np.exceptions.ComplexWarning)
        yield


def leaves(value):
    is_nested = type(value) in (list, tuple)
    return [leaf for each in value for leaf in leaves(each)] if is_nested else [value]


def types_of(results):
    typed = [x if hasattr(x, "dtype") else np.asarray(x) for x in leaves(results)]
    return [(x.shape, x.dtype) for x in typed]


def traced_types(function, arguments):
    """Nothing is compiled."""

    class Traced(Exception):
        pass

    def stopped(*arguments):
        raise Traced(types_of(function(*arguments)))

    with pytest.raises(Traced) as caught:
        lw.jit(stopped)(*arguments)
    return caught.value.args[0]


def calls_in(line):
    return [ast.unparse(call) for call in ast.parse(line).body[0].value.elts]


def runs_in_numpy(call, made):
    names, function = function_of(call)
    try:
        function(*map(made.get, names))
    except (TypeError, ValueError, OverflowError):
        return False
    return True


def check_values(calls, *inputs, dynamic=False):
    names, function = function_of(", ".join(calls) + ",")
    compiled = lw.jit(lambda *arguments: leaves(function(*arguments)), dynamic=dynamic)
    for made in inputs:
        arguments = [made[name] for name in names]
        found = iter(compiled(*arguments))
        for call, results in zip(calls, function(*arguments), strict=True):
            for expected in map(np.asarray, leaves(results)):
                bound = 1e-5 if expected.dtype in ("f4", "c8") else 1e-13
                np.testing.assert_allclose(
                    next(found), expected, bound, bound, True, call, strict=True
                )


@each_line
def test_shapes_and_types(line):
    for call in calls_in(line):
        names, function = function_of(call)
        accepted = [dtype for dtype in DTYPES if runs_in_numpy(call, arrays(dtype))]
        assert accepted, call
        for dtype in DTYPES:
            arguments = [arrays(dtype)[name] for name in names]
            if dtype in accepted:
                expected = types_of(function(*arguments))
                assert traced_types(function, arguments) == expected, (call, dtype)
            else:
                with pytest.raises(lw.Error):
                    traced_types(function, arguments)


@each_line
def test_values(line):
    """In f64 where NumPy takes that, and otherwise in integers."""
    calls, floats = calls_in(line), arrays("f8")
    of_floats = [call for call in calls if runs_in_numpy(call, floats)]
    of_integers = [call for call in calls if call not in of_floats]
    for some, made in (of_floats, floats), (of_integers, arrays("i2")):
        if some:
            check_values(some, made)


def calls_with(*words):
    return [call for line in CALLS for call in calls_in(line) if any(w in call for w in words)]


@pytest.mark.parametrize("word", ["where=", "convolve", "insert", "cross", "unwrap", "trace"])
def test_integers_that_wrap(word):
    made = {name: x if name == "k" else x * np.int8(37) for name, x in arrays("i1").items()}
    exact = [call for call in calls_with(word) if not re.search(r"var|inf|mean|\(v\)|\.0", call)]
    check_values([call for call in exact if runs_in_numpy(call, made)], made)


@pytest.mark.parametrize(
    "word", ["diag", "windows", "cov", "convolve", "gradient", "delete", "insert", "einsum", "bits"]
)
def test_run_time_sizes(word):
    calls = [call for call in calls_with(word) if re.search(r"\b[tv]\b", call)]
    dtype = "i2" if word == "bits" else "f8"
    check_values(calls, *(arrays(dtype, longer) for longer in (0, 2, 30)), dynamic=True)


@pytest.mark.parametrize(
    "word", ["vdot", "vecdot", "correlate", "vector_norm", "nanmean", "np.var", "diagonal", "inner"]
)
def test_complex_numbers(word):
    check_values(calls_with(word), arrays("c16"))


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_the_parts_of_floats(dtype):
    x = sample(np.random.default_rng(0), "f4" if dtype == "f2" else dtype, 50).astype(dtype)
    x = np.append(x, special_values(dtype))
    assert_like_numpy(lambda x: (*np.frexp(x), np.spacing(x)), x)


@pytest.mark.parametrize("dtype", ["i1", "u4", "i8"])
def test_divisors_over_the_whole_range(dtype):
    info, rng = np.iinfo(dtype), np.random.default_rng(0)
    a, b = rng.integers(info.min, info.max, (2, 300), dtype, endpoint=True)
    a[:4], b[:4] = [info.min, 0, info.max, 0], [6, 0, info.max, 5]
    assert_like_numpy(lambda a, b: (np.gcd(a, b), np.lcm(a, b)), a, b)


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        ("np.nanargmax(n, 2)", ValueError, "only NaNs"),
        ("np.cov(m, aweights=-m[0] ** 2 - 1)", ValueError, "negative"),
        ("np.geomspace(s * 0, 1)", ValueError, "is 0"),
        ("np.max(x, where=k)", ValueError, "initial is None"),
        ("np.sum(x, where=m[0])", TypeError, "expected bools"),
        ("np.sum(w, where=k)", ValueError, "broadcasts to"),
        ("np.nanmax(e)", ValueError, "at least one element"),
        ("np.average(x, weights=w)", TypeError, "expected an axis"),
        ("np.diag(x)", ValueError, "one axis or two"),
        ("np.trace(m, 0, 1, 1)", ValueError, "at most once"),
        ("put(np.diag(m * 1), 0, 1)", ValueError, "read-only"),
        ("put(windows(v * 1, 2), 0, 1)", ValueError, "read-only"),
        ("windows(w, 4)", ValueError, "windows that fit"),
        ("np.delete(v, 11)", IndexError, "position 11"),
        ("np.insert(v, -12, 0)", IndexError, "position -12"),
        ("np.block([[m], m])", ValueError, "equal depth"),
        ("np.convolve(v, e[:, 0])", ValueError, "not empty"),
        ("np.gradient(x, edge_order=2)", ValueError, "more than 2"),
        ("np.cross(m, m)", ValueError, "2 or 3"),
        ("np.linalg.multi_dot([m, m[:1], m])", ValueError, "neighbours"),
        ("np.linalg.norm(v, 'fro')", ValueError, "a number"),
        ("np.einsum('ij,jk', m, m, dtype='f4')", TypeError, "'safe'"),
        ("np.copyto(m.astype(int), m)", TypeError, "'same_kind'"),
        ("np.std(v, ddof=1, correction=1)", ValueError, "only one"),
    ],
)
def test_what_numpy_refuses_is_refused(call, error, cause):
    names, function = function_of(call)
    arguments = [arrays("f8")[name] for name in names]
    with pytest.raises(error):
        function(*arguments)
    with pytest.raises(error, match=cause) as caught:
        lw.jit(function)(*arguments)
    assert isinstance(caught.value, lw.Error)


@pytest.mark.parametrize(
    "call",
    [
        "np.sum([w, w], axis=0), np.maximum.reduce([w, -w]), np.sqrt((s * s, 4))",
        "np.linalg.norm([s, s + 1]), np.dot(np.ones(2), [s, 1]), np.concatenate([w, [s]])",
        "np.r_[0, v.astype('f4'), 2.5], np.r_[1:3, w, [s]], np.c_[t, np.ones(7)], np.c_[w, w]",
        "np.from_dlpack(w)",
    ],
)
def test_calls_of_which_numpy_tells_nobody(call):
    names, function = function_of(call)
    assert_like_numpy(function, *map(arrays("f8").get, names), rtol=1e-15)


def test_weights_that_sum_to_zero_are_refused():
    with pytest.raises(lw.ArgumentError, match="sum to zero"):
        lw.jit(lambda w: np.average(w, weights=w))(np.array([1.0, -1]))


def test_views_follow_their_base_and_copies_do_not():
    def function(m):
        y = m * 2
        views = np.diag(y), windows(y, (2, 2)), np.rot90(y), np.hsplit(y, 2)[0]
        copies = np.delete(y, [], 0), np.resize(y, (4, 4)), np.block(y), y.flat[:], np.append(y, [])
        grids = np.meshgrid(y[0], y[1])
        y += 1
        put(grids[0], 0, 7)
        return *views, *copies, *grids, changed(y, lambda a: put(a.reshape(2, 8)[0], 0, 5))

    assert_like_numpy(function, arrays("f8")["m"])


def test_a_view_that_is_read_while_its_base_is_assigned_to():
    def function(m, v):
        m, v = m * 1, v * 1
        m[0] = np.diag(m[::-1]) + 1
        v[1:-1] = windows(v, 3).sum(1)
        np.fill_diagonal(m, np.diag(m)[::-1].copy())
        return m, v

    assert_like_numpy(function, *map(arrays("f8").get, "mv"))


def test_windows_and_diagonals_take_no_memory():
    def function(x, m):
        return windows(x, 1000).max(1), np.trace(m[1:, :-1])

    plan = lw.jit(function).prepare(np.ones(5000), np.ones((500, 500)))
    assert [row.title.split()[0] for row in plan.profile()] == ["max", "sum"]


def test_gradients_of_views():
    def function(m):
        return np.diagonal(m, 1, 1, 0) * windows(m, (2, 3)).sum((1, 2, 3))

    m = arrays("f8")["m"]
    steps = np.eye(16).reshape(16, 4, 4)  # central differences are exact for a quadratic
    expected = [(function(m + step) - function(m - step)).sum() / 2 for step in steps]
    np.testing.assert_allclose(lw.vjp(function)(m, np.ones(3)).ravel(), expected)
