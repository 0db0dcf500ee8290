"""What can be traced gives NumPy's values, shapes and types; what cannot says so."""

import copy
import math

import ml_dtypes
import numpy as np
import pytest

import lanewise as lw

X = (np.arange(24, dtype=np.float32).reshape(2, 3, 4) * 7 % 11 - 5) / 2


def check(function, *arguments):
    with np.errstate(all="ignore"):
        expected = function(*arguments)
    results = lw.jit(function)(*arguments)
    if not isinstance(expected, tuple | list):
        expected, results = [expected], [results]
    for result, value in zip(results, expected, strict=True):
        value = np.asarray(value)
        assert (result.shape, result.dtype) == (value.shape, value.dtype)
        if value.dtype.kind == "f":
            np.testing.assert_allclose(result, value, rtol=8 * np.finfo(value.dtype).eps, atol=1e-6)
        else:
            np.testing.assert_array_equal(result, value)


CALLS = {
    "indexing": lambda x: (x[1], x[..., ::-2], x[:, None, -1, 1:], x[0, 1, 2], x[:, 3:], x[()]),
    "take": lambda x: (x[:, [2, 0]], x[np.array([[1], [0]])], np.take(x, [5, -1])),
    "iteration": lambda x: [row.T for row in x],
    "axes": lambda x: (np.moveaxis(x, 0, -1), x.swapaxes(0, 2), x.mT, np.transpose(x, (1, 0, 2))),
    "ranks": lambda x: (np.expand_dims(x, (0, 2)), x[:1].squeeze(), x.ravel(), x.T.flatten()),
    "joins": lambda x: (np.hstack([x, x]), np.vstack([x, 2 * x]), np.stack([x, x > 0], -1)),
    "flat join": lambda x: np.concatenate([x, np.ones(2, np.float32)], axis=None),
    "split": lambda x: [*np.split(x, 2, -1), *np.array_split(x, 2, 1), *np.split(x, [1, 9], 2)],
    "repeats": lambda x: (np.tile(x, (2, 1, 1, 2)), np.repeat(x, 2, 1), x.repeat(2)),
    "shifts": lambda x: (np.roll(x, 1, 2), np.roll(x, -5), np.flip(x, 1), np.diff(x, 2)),
    "pad": lambda x: np.pad(x, ((0, 0), (1, 2), (3, 0)), constant_values=((0, 0), (1, 2), (3, 4))),
    "pad modes": lambda x: [
        np.pad(x[0], ((1, 2), (7, 9)), mode) for mode in ("edge", "reflect", "symmetric", "wrap")
    ],
    "reductions": lambda x: (x.sum(), np.mean(x, (0, 2)), x.max(1, keepdims=True), np.amin(x, -1)),
    "ufunc methods": lambda x: (np.add.reduce(x), np.multiply.outer(x[0, 0], x[1, 1])),
    "truth": lambda x: ((x > 2).any(0), np.all(x > -2, 2), np.count_nonzero(x, 1), x[:0].all()),
    "positions": lambda x: (x.argmax(1), np.argmin(x), np.where(x > 2, np.nan, x).argmin(-1)),
    "moments": lambda x: (x.var(-1), np.std(x, ddof=1), np.linalg.norm(x, axis=1, keepdims=True)),
    "products": lambda x: (x[0].dot(x[1].T), np.outer(x[0, 0], x[1]), np.matmul(x, x.mT)),
    "einsum": lambda x: (
        np.einsum("bij,bkj->bik", x, x),
        np.einsum("...j,kj", x, x[0]),
        np.einsum("bij->jb", x),
        np.einsum("bij,ij,b->ib", x, x[0], x[:, 0, 0]),
        np.tensordot(x, x, ([0, 2], [0, 2])),
        np.tensordot(x, x, np.int64(3)),
    ),
    "diagonals": lambda x: (
        np.einsum("bii->bi", x[..., :3]),
        np.einsum("iji", x[..., :2]),
        np.einsum("iii,bji->bj", x[:, :2, :2], x[..., :2]),
        np.einsum("bii,...i", (40 * x[..., :3]).astype("i1"), (40 * x.mT).astype("i1")),
    ),
    "triangles": lambda x: (np.tril(x), np.triu(x, 1)),
    "clip": lambda x: (np.clip(x, -1, 1.5), x.clip(min=0), np.clip(x, None, x[0])),
    "round": lambda x: (np.round(x), np.round(x / 3, 2), *divmod(x, 2), *np.modf(x)),
    "specials": lambda x: (np.nan_to_num(x / x * (1 / x)), np.isclose(x, 1), np.isposinf(1 / x)),
    "select": lambda x: np.select([x > 1, x < -1], [x, -x], 7),
    "fills": lambda x: (np.zeros_like(x), np.full_like(x, 3, np.int8) + 1, np.ones_like(x) * x),
    "bits": lambda x: (x.view(np.uint32) >> 23, np.add(x, x, dtype=np.float64), x + [1, 2, 3, 4]),  # noqa: RUF005
    "plain results": lambda x: (x, x, np.arange(3), 2.5, np.broadcast_to(x[0, 0], (2, 4))),
}


@pytest.mark.parametrize("name", CALLS)
def test_calls_match_numpy(name):
    check(CALLS[name], X)


@pytest.mark.core
def test_python_numbers_are_weak():
    check(lambda x: x**3 * 0.5, np.arange(10, dtype=np.float32))
    check(lambda x, k: (x * k, x + 200), np.arange(10, dtype=np.uint8), 0.5)


@pytest.mark.parametrize(
    ("left", "right"),
    [("u1", "i1"), ("i2", "f2"), ("i4", "f4"), ("u8", "i8"), ("?", "?"), ("?", "i1"), ("f2", "f8")],
)
def test_promotion_is_numpys(left, right):
    a, b = np.array([0, 1, 100, 7]).astype(left), np.array([3, -2, 100, 1]).astype(right)
    check(lambda a, b: (a + b, a * b, a / b, a < b, np.where(a, a, b), a * 2, a * 2.5), a, b)


def test_numpy_scalars_are_strong_and_python_floats_are_not():
    check(lambda x, k: (x * k, x * np.sqrt(k), x * np.float32(k), x * (1 - k) / 3), X, 0.3)
    check(lambda x, k: x * k, X, np.float64(0.3))
    check(lambda x, k: x * k, X.astype(np.float16), np.float32(0.3))
    check(lambda x, k: x + k, np.arange(4, dtype=np.int8), np.int64(1000))


def test_integers_out_of_range():
    x = np.array([0, 5, 255], np.uint8)
    check(lambda x: (x < 300, x == -1, -1 < x, x / 300, x >= 256), x)  # noqa: SIM300
    for clip in (lw.clip, lw.jit(np.clip)):
        for low, high in [(-5, 1000), (-5, None), (None, 1000)]:
            np.testing.assert_array_equal(clip(x, low, high), x, strict=True)
        assert clip(x, -5, 4).tolist() == [0, 4, 4]
    with pytest.raises(OverflowError, match="300 is out of bounds for uint8") as caught:
        lw.jit(lambda x: x + 300)(x)
    assert isinstance(caught.value, lw.Error)
    with pytest.raises(lw.ArgumentError, match="exponent is -1"):
        lw.jit(lambda x: x**-1)(x)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_16_bit_floats_are_rounded_once(dtype):
    rng = np.random.default_rng(0)
    x, row = (rng.uniform(1, 2, shape).astype(dtype) for shape in ((5, 40), 40))
    result = lw.jit(lambda x, row: (x + 1000) / (row / 0.1) - 50)(x, row)
    wide = (x.astype(np.float32) + 1000) / (row.astype(np.float32) / np.float32(0.1)) - 50
    np.testing.assert_array_equal(result, wide.astype(dtype), strict=True)
    assert lw.jit(lambda x: x == 0.1)(np.full(3, 0.1, dtype)).all()


def changed_in_place(x):
    y = x * 2
    alias, row = y, y[1]
    y += 1
    row *= 3
    y[0, :, 1:3] -= x[1, :, :2]
    y[y < -6] = 0
    y.T[0] = 5
    np.maximum(y, -2, out=y)
    total = np.zeros(4, np.float64)
    total += y[0, 0]
    copied = y.copy()
    copied /= 4
    return y, alias, row, total, copied


def test_changes_in_place_reach_aliases_and_views():
    check(changed_in_place, X)


ALIASES = {
    "einsum": lambda y: np.einsum("ijk->kji", y),
    "einsum with a sum": lambda y: np.einsum("ijk->ij", y),
    "conj": lambda y: y.conj(),
    "real": lambda y: y.real,
    "an array of rank 0": lambda y: y[0, 1, 2, ...],
    "a scalar": lambda y: y[0, 1, 2],
    "clip without bounds": lambda y: np.clip(y, None, None),
}


@pytest.mark.parametrize("name", ALIASES)
def test_what_is_a_view_in_numpy_is_one_in_a_trace(name):
    def function(x):
        y = x * 2
        other = ALIASES[name](y)
        other += 1
        return y

    check(function, X)


def test_an_array_of_rank_0_changes_in_place():
    def function(x):
        total = alias = np.zeros_like(x, shape=())
        alias += x.astype(np.float64).sum()
        return total, alias

    check(function, X)


def test_a_broadcast_view_never_lags_behind_its_base():
    def function(x):
        y = x * 2
        spread, _ = np.broadcast_arrays(y, x)
        y += 1
        return spread

    with pytest.raises(lw.TraceError, match="base was changed in place"):
        lw.jit(function)(X)


def test_a_traced_float_goes_where_a_float_does():
    check(lambda x, k: (np.isclose(x, k), x * divmod(7, k)[1], x * copy.deepcopy(k)), X, 1.5)


def test_a_change_in_place_keeps_the_type():
    def narrow(x, wide):
        y = x + 0
        y += wide
        return y

    check(narrow, X, X.astype(np.float64))
    with pytest.raises(lw.DTypeError, match="same kind"):
        lw.jit(narrow)(X.astype(np.int32), X)


def branches(x):
    if x.sum() > 0:
        return x
    return -x


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (branches, r"Python `if`(.|\n)*np\.where(.|\n)*if x\.sum\(\) > 0"),
        (lambda x: np.add(x, x, order="F"), r"np\.add with order= cannot"),
        (lambda x: np.pad(x, 1, stat_length=1), r"np\.pad cannot be traced with these arguments"),
        (lambda x: np.linalg.inv(x), r"np\.linalg\.inv cannot"),
        (lambda x: np.divide.accumulate(x), r"np\.divide\.accumulate cannot"),
        (lambda x: x.tobytes(), "'tobytes' cannot"),
        (lambda x: math.exp(x[0, 0, 0]), "`math`"),
        (lambda x: max(x, 0), r"np\.maximum"),
    ],
)
def test_what_cannot_be_traced_is_named_with_the_users_line(function, cause):
    with pytest.raises(lw.TraceError, match=cause) as caught:
        lw.jit(function)(X)
    assert f"{__file__}:" in str(caught.value)


@pytest.mark.parametrize(
    ("function", "error", "cause"),
    [
        (lambda x: x + x[0, :, 0], lw.ShapeError, r"\(2, 3, 4\) \(x\) and \(3,\)"),
        (lambda x: x.reshape(5, -1), lw.ShapeError, "24 elements"),
        (lambda x: x.transpose(0, 0, 1), lw.ShapeError, "at most once"),
        (lambda x: x[2], lw.IndexRangeError, "axis 0 is 2"),
        (lambda x: x[0, 0, 0, 0], lw.IndexRangeError, "at most 3"),
        (lambda x: np.concatenate([x, x.T]), lw.ShapeError, "only along axis 0"),
        (lambda x: np.split(x, 2, 1), lw.ShapeError, "multiple of 2"),
        (lambda x: np.broadcast_to(x, ()), lw.ShapeError, "broadcasts to"),
        (lambda x: np.einsum("bij,bjk->bik", x, x), lw.ShapeError, "'j'"),
        (lambda x: np.einsum("bii", x), lw.ShapeError, "'i' has the sizes 3 and 4"),
        (lambda x: np.einsum("bij->bb", x), lw.ArgumentError, "repeated index"),
        (lambda x: np.einsum("...j->j", x), lw.ShapeError, "do not fit"),
        (lambda x: np.vecdot(x, x[..., :2]), lw.ShapeError, "shape"),
        (lambda x: x & x, lw.DTypeError, "expected integers"),
        (lambda x: np.floor(x * 1j), lw.DTypeError, "complex"),
        (lambda x: x.astype(str), lw.DTypeError, "dtype has the element type"),
        (lambda x: None, lw.TraceError, "returned None"),
    ],
)
def test_mistakes_raise_our_errors(function, error, cause):
    with pytest.raises(error, match=cause):
        lw.jit(function)(X)


def test_a_traced_value_that_escapes_is_refused():
    def fails(x):
        raise KeyError(x)

    with pytest.raises(KeyError) as caught:
        lw.jit(fails)(X)
    kept = caught.value.args
    with pytest.raises(lw.TraceError, match="after the function"):
        kept[0] + 1
    with pytest.raises(lw.TraceError, match="another call"):
        lw.jit(lambda x: x + kept[0])(X)


def test_2000_operations_need_no_recursion():
    def long(x):
        y = x
        for i in range(1000):
            y = (y ^ i) + x
        return y

    check(long, np.arange(20, dtype=np.int32))


def test_long_chains_of_views_need_no_recursion():
    def long(x):
        for _ in range(700):
            x = x.T[::-1]
        return x

    check(long, X)


def test_too_many_operations_are_refused_before_any_compile(monkeypatch):
    monkeypatch.setattr("lanewise.graph.nodes.MOST_TRACED", 50_000)

    def endless(x):
        while True:
            x = x + 1

    before = lw.stats().compiled
    with pytest.raises(lw.UnsupportedError, match="more than 50,000 operations"):
        lw.jit(endless)(X)
    assert lw.stats().compiled == before


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        (lambda x: np.zeros_like(x.sum()), 0),
        (lambda x: np.zeros_like(x.astype("i4").sum()), 0),
        (lambda x: x[0, 0, 0, ...], X[0, 0, 0]),
    ],
)
def test_a_value_that_cannot_change_in_place_is_rebound(start, expected):
    def add(x):
        y = start(x)
        y += x
        return y

    np.testing.assert_array_equal(lw.jit(add)(X), expected + X)


def test_vecdot_broadcasts_a_summed_axis_of_one():
    result = lw.jit(lambda x: np.vecdot(x, x[..., :1]))(X)
    np.testing.assert_allclose(result, (X * X[..., :1]).sum(-1), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("k", [2**31 - 1, -(2**31), 2**63 - 1, -(2**63), 10**30, 1, -1])
def test_a_triangle_far_from_the_diagonal(k):
    x, near = np.arange(1.0, 13).reshape(3, 4), max(min(k, 9), -9)
    both = lw.jit(lambda x, k: (np.tril(x, k), np.triu(x, k)))
    for given in [k, np.array(k)] if abs(k) <= 2**63 else [k]:
        np.testing.assert_array_equal(both(x, given), (np.tril(x, near), np.triu(x, near)))


@pytest.mark.parametrize("k", [None, "a"])
def test_a_diagonal_that_is_no_number_is_refused(k):
    with pytest.raises(lw.DTypeError, match=f"tril is a {type(k).__name__}"):
        lw.jit(lambda x: np.tril(x, k))(np.ones((3, 3)))
