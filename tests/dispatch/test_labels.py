"""pandas and xarray objects and PIL's images, against the very same function without jit."""

import warnings

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from PIL import Image, ImageOps
from scipy import special

import lanewise as lw
from lanewise.base.counters import counters
from support.processes import run_python

pytestmark = pytest.mark.filterwarnings(
    "error::lanewise.PerformanceWarning", "ignore:.*encountered in", "ignore:(All-NaN|Mean of|Deg)"
)


def values(shape, seed, dtype=float):
    made = np.random.default_rng(seed).uniform(1, 9, shape).astype(dtype)
    if made.dtype.kind == "f":
        made.flat[seed % 2 + 1 :: 5] = np.nan
    return made


def tables(seed):
    """Each seed gives other values and other labels."""
    index = pd.Index(np.array([4, 0, 2, 1, 3, 5]) * (seed + 1), name=f"row{seed}")
    matrix = pd.DataFrame(values((6, 3), seed), index, ["a", "b", f"c{seed}"])
    mixed = {"a": values(6, seed, "f4"), "b": values(6, seed + 2, int), "c": values(6, seed + 3)}
    return {
        "s": pd.Series(values(6, seed), index, name=f"s{seed}"),
        "t": pd.Series(values(6, seed + 1, "f4"), index.copy(), name="t"),
        "n": pd.Series(values(6, seed, int), index),
        "df": matrix,
        "mixed": pd.DataFrame(mixed, index),
        "people": pd.DataFrame({**mixed, "name": list("uvwxyz")}, index),
        "x": values(6, seed + 4),
        "k": 1.5 + seed,
    }


def cubes(seed):
    coords = {"y": np.arange(3) * 10.0, "x": np.arange(3) + seed, "z": ("x", values(3, seed, int))}
    u = xr.DataArray(values((3, 3), seed), coords, ("y", "x"), "u", {"units": seed, "by": "me"})
    u.encoding["scale_factor"] = 2
    times = {"time": pd.date_range(f"200{seed}", periods=4), "x": coords["x"]}
    return {
        "u": u,
        "v": u.T.copy(data=values((3, 3), seed + 1, "f4")).rename("v").assign_attrs(units="m"),
        "w": xr.DataArray(values((4, 3), seed, "i2"), times, ("time", "x")),
        "x": values(3, seed + 4),
        "k": 1.5 + seed,
    }


def assert_same(got, want):
    if isinstance(want, tuple | list):
        for pair in zip(got, want, strict=True):
            assert_same(*pair)
    elif isinstance(want, pd.Series):
        pd.testing.assert_series_equal(got, want, check_index_type=True)
    elif isinstance(want, pd.DataFrame):
        pd.testing.assert_frame_equal(got, want)
    elif isinstance(want, xr.DataArray):
        assert_same(got.values, want.values)
        xr.testing.assert_identical(got.copy(data=want.values), want)
        assert got.encoding == want.encoding
    else:
        assert type(got) is np.ndarray or type(got) is type(want)
        np.testing.assert_allclose(np.asarray(got), np.asarray(want), 1e-5, 1e-6, strict=True)


def function_of(source, names):
    used = [name for name in names if name in compile(source, "", "eval").co_names]
    space = {"np": np, "lw": lw, "special": special, "pd": pd, "xr": xr}
    return eval(f"lambda {', '.join(used)}: ({source})", space), used


def check(source, make, traces=True, **options):
    function, names = function_of(source, make(0))
    compiled = lw.jit(function, **options)
    for seed in range(4):
        before, given = counters.traced, make(seed)
        assert_same(compiled(*map(given.get, names)), function(*map(make(seed).get, names)))
        assert not traces or seed == 0 or counters.traced == before


PANDAS = """
s * 2 + t, -s, abs(t), k / s, s ** k, x - s, s - x, s > t, (s > 3) & (t < 5), ~(s > 3), -(n > 3)
n // 2, n % 3, n / n, n + n, n & 3, s // t, t * np.float64(2), t - s.mean(), s * s, s * 1j
np.exp(s), np.maximum(s, t), np.add(x, s)
np.hypot(s, x * 2), special.erf(t), np.log(df), np.sqrt(mixed)
s.sum(), s.mean(), s.std(), s.var(ddof=0), t.min(), t.max(), s.prod(), s.count(), t.mean(), t.std()
n.sum(), n.mean(), n.std(), (n > 3).sum(), (n > 3).mean(), (s > 3).any(), s.sum(skipna=False)
np.sum(s), np.mean(s), np.std(s), np.max(df)
np.mean(df), np.sum(df, 0), np.cumsum(s), np.round(s, 1)
(s * np.nan).sum(), (s * np.nan).mean(), (s * np.nan).min(), s[:1].std(), s[:2].var()
df.sum(), df.mean(axis=1), df.std(), df.max(axis="columns"), df.count(), (df > 3).all()
mixed.sum(), mixed.mean(axis=1), mixed.min(), mixed.std(), mixed.count(axis=1)
(df - df.mean()) / df.std(), df.sub(s, axis=0), df.div(df.sum(axis=1), axis="index"), df * x[:3]
mixed * 2, mixed - mixed.mean(), mixed.mul(t, axis=0)
mixed > 3, mixed + mixed.values, df.mean() - df
df["a"] * df.b, df[["b", "a"]], df.loc[:, "a":"b"]
mixed.c + 1, people.a * people.b, df.T, df.a + df.a
df.iloc[1], df.iloc[1:, 0], df.iloc[2, 1]
df[1:3], mixed.iloc[::2, 1:], people.head(2), mixed.iloc[0]
s[0], s.iloc[0], s[1:], s.iloc[::-1], s.loc[0], s.tail(2), df.loc[0], df.loc[0, "b"], s.loc[0:]
s.values[1:] - s.values[:-1], s.to_numpy().mean()
df.values.sum(0), mixed.to_numpy("f4"), x * s.size
s.shift(), n.shift(-2), df.shift(9), s.diff(), n.diff(), mixed.diff(2), s.pct_change(), df.cumsum()
s.fillna(0), t.fillna(1), s.fillna(s.mean())
s.isna(), mixed.notna(), s.where(s > 3), n.mask(n > 3, 0)
s.clip(2, 5), s.clip(5, k), n.clip(upper=4)
df.clip(lower=k), np.clip(s, 2, 5), df.where(df > 3, -df)
s.astype("f4"), n.astype(float), mixed.round(1), s.rename("z"), s.copy(), s.pipe(np.sin), s.abs()
people.assign(d=people.a * 2, e=lambda p: p.d + 1, a=1), df.assign(z=x), people.copy()
df @ x[:3], df @ df.mean().rename("m"), df.T @ df
s @ t, df.dot(np.ones((3, 2))), np.dot(df, x[:3]), s @ df
np.where(s > 3, s, t), np.where(x > 3, s, 0), np.stack([s, t])
np.diff(s), np.zeros_like(df), np.sort(s)
np.roll(s, 1), np.outer(s, t), np.isclose(s, t), np.concatenate([x, s]), np.tile(n, 2), np.median(n)
np.asarray(s) * 2, np.array(mixed, 'f4'), np.array([s, t]), s.values[s.values > 3], s.median()
lw.relu(s - 3), lw.maximum(s, t), lw.softmax(df), lw.matmul(df, x[:3]), lw.gelu(mixed), lw.sum(s)
x * len(df) * df.shape[1] * ("a" in df) * isinstance(s, pd.Series)
"""
XARRAY = """
u + v, v - u, u * w, w * k, k - u, -u, abs(v), u > v, u * x, x * u, w // 2, v * np.float64(2), u * u
np.exp(u), np.maximum(u, v), np.add(x, u), special.erf(v), (u > 3) & (v < 5), ~(u > 3), u * 1j
u.sum(), u.mean("x"), v.std("y"), u.var(["x", "y"], ddof=1), w.max("time"), w.mean("x"), u.min("y")
u.count("x"), u.prod("y"), (u > 3).any("x"), u.sum("x", skipna=False), np.mean(u), np.sum(u, axis=0)
u - u.mean("y"), (v - v.mean()) / v.std()
u.mean("x", keep_attrs=False) * w.sum("time"), v * u.max()
u[0], u[1:, ::-1], u[..., 1], u.isel(x=1), u.isel(y=slice(1), x=0, drop=True), u[1] - u[0] + u[1]
u.sel(y=10), u.sel(y=slice(5, 20)), u.sel(y=12, method="nearest")
u.T, w.transpose("x", ...), u[0, 0]
u.values + v.values, u.data.mean(), x * u.sizes["x"]
u.copy(data=v.values), u.rename("p"), u.rename(x="q")
u.where(v > 3), w.where(w > 3), u.where(u > 3, v)
u.fillna(0), u.fillna(v), u.clip(2, 5), u.isnull()
u.round(1), w.astype("f4"), u.shift(x=1)
w.shift(time=-1), u.diff("x"), w.diff("time", 2), u.cumsum("y")
u * np.cos(np.deg2rad(u.y)), u["x"] * 2, u[:, 1:].z + 0, w.x * w
np.where(u > 3, u, v), np.stack([u, v]), np.zeros_like(u)
lw.relu(u - 3), lw.maximum(u, v), lw.softmax(u)
"""


@pytest.mark.parametrize("source", PANDAS.strip().splitlines(), ids=lambda s: s[:30])
def test_pandas(source):
    check(source, tables, traces="pd." not in source)


@pytest.mark.parametrize("source", XARRAY.strip().splitlines(), ids=lambda s: s[:30])
def test_xarray(source):
    check(source, cubes)


def test_with_fallback_numpy_runs_on_the_values():
    def function(df, u):
        scale = np.linalg.inv(df.fillna(1).values[:3]).sum()
        return df * scale if u.values[0, 0] > 0 else -df

    compiled = lw.jit(function, fallback=True)
    for seed in range(3):
        with warnings.catch_warnings(action="ignore", category=lw.PerformanceWarning):
            got = compiled(tables(seed)["df"], cubes(seed)["u"])
        assert_same(got, function(tables(seed)["df"], cubes(seed)["u"]))


def test_a_function_that_runs_again_changes_its_state_once():
    calls, rng = [], np.random.default_rng(0)

    def function(s):
        calls.append(rng.random())
        return s.rolling(2).sum() * calls[-1]

    with pytest.warns(lw.PerformanceWarning):
        lw.jit(function)(tables(0)["s"])
    assert calls == [np.random.default_rng(0).random()]


def test_type_gives_the_class_itself():
    with warnings.catch_warnings(action="ignore", category=lw.PerformanceWarning):
        check("x * (type(df) is pd.DataFrame)", tables, traces=False)


def test_explain():
    s = tables(0)["s"]
    assert "exp" in lw.jit(lambda s: np.exp(s) * s).explain(s)
    assert "'rolling' of a Series" in lw.jit(lambda s: s.rolling(2).sum()).explain(s)


def test_sizes_may_vary():
    function = lw.jit(lambda df, u: ((df - df.mean())[1:], u - u.mean("x")), dynamic=True)
    for rows in (5, 7, 9, 11):
        df, u = pd.DataFrame(values((rows, 3), 0)), xr.DataArray(values(rows + 20, 1), dims="x")
        before = counters.traced
        assert_same(function(df, u), function.function(df, u))
    assert counters.traced == before


IN_PYTHON = """
s.rolling(2).mean()
s[s > 3]
df.groupby(n > 3).sum()
pd.Series(np.where(s > 3, 1, 0), index=s.index)
pd.DataFrame({"p": s, "q": t})
n // (n - n)
n.where(n > 3)
t.fillna(0.1)
(n > 3) & n
people.name.str.len() * 2
s.add(t, fill_value=0)
x * hasattr(s, "rolling") * (not hasattr(s, "nothing"))
x * (1 if s.max() > 3 else 2)
"""


@pytest.mark.parametrize("source", IN_PYTHON.strip().splitlines())
def test_what_cannot_be_traced_runs_as_plain_python(source):
    with pytest.warns(lw.PerformanceWarning, match="runs as plain Python") as caught:
        check(source, tables, traces=False)
    assert len(caught) == 1


@pytest.mark.parametrize(
    "given",
    [
        pd.Series([1, None], dtype="Int64"),
        pd.DataFrame({"a": [1, 2]}, dtype="Int64"),
        pd.Series(pd.to_timedelta([1, 2])),
        pd.Series([1.0]).set_flags(allows_duplicate_labels=False),
        xr.DataArray(np.array([1, 2], "m8[ns]")),
    ],
)
def test_values_that_are_no_plain_numbers(given):
    with pytest.warns(lw.PerformanceWarning):
        got = lw.jit(function_of("x * 2", "x")[0])(given)
    assert got.equals(given * 2)


@pytest.mark.parametrize(
    ("source", "make", "spoilt"),
    [
        ("s + t", tables, lambda given: {"t": given["t"][::-1]}),
        ("(s + t).values.sum()", tables, lambda given: {"t": given["t"].sort_index()}),
        ("df.T @ s", tables, lambda given: {"s": given["s"].reset_index(drop=True)}),
        ("lw.maximum(s, t)", tables, lambda given: {"t": given["t"][::-1]}),
        ("u * v", cubes, lambda given: {"v": given["v"].assign_coords(y=[1, 2, 3])}),
        ("u.where(v > 1).values", cubes, lambda given: {"v": given["v"][::-1]}),
    ],
)
def test_labels_that_do_not_align_are_an_error(source, make, spoilt):
    function, names = function_of(source, given := make(0))
    compiled, others = lw.jit(function), given | spoilt(given)
    for _ in range(3):
        assert_same(compiled(*map(given.get, names)), function(*map(given.get, names)))
        with pytest.raises(lw.ShapeError, match="labels that do not align"):
            compiled(*map(others.get, names))


@pytest.mark.parametrize("source", ["s[1:] - s[:-1]", "df - s", "df + mixed"])
def test_labels_that_never_align(source):
    with pytest.raises(lw.ShapeError, match="labels that do not align"):
        check(source, tables)


def test_labels_are_checked_before_anything_is_written():
    def function(total, s, t):
        try:
            total += (s + t).values
        except ValueError:
            total += 100

    compiled, total, s = lw.jit(function), np.zeros(2), pd.Series([1.0, 2.0])
    compiled(total, s, s + 1)
    with pytest.raises(lw.ShapeError):
        compiled(total, s, s[::-1].copy())
    assert total.tolist() == [3, 5]


def test_a_label_is_looked_up_on_each_call():
    function = lw.jit(lambda df, s: df["a"] * s[0] * len(s.name))
    for columns, index, name in [
        ("ab", [0, 1], "p"),
        ("ba", [0, 1], "p"),
        ("ab", [1, 0], "pq"),
    ] * 3:
        df, s = (
            pd.DataFrame([[1.0, 2.0]], columns=list(columns)),
            pd.Series([3, 5], index, name=name),
        )
        assert_same(function(df, s), function.function(df, s))
    with pytest.raises(KeyError):
        function(df.rename(columns=str.upper), s)


def changes(df, u, total):
    table = df.copy()
    table["a"] += 1
    table["z"] = table.a * 2
    u *= 2
    u.values[0] = 0
    total[:] = table.values.sum(1)
    return {"table": table}


def test_changes_in_place():
    def arguments():
        return tables(0)["df"], cubes(0)["u"], np.zeros(6)

    got, want = arguments(), arguments()
    assert_same(lw.jit(changes)(*got)["table"], changes(*want)["table"])
    assert_same(got, want)


def test_a_change_to_a_pandas_argument_is_pandas_own():
    def function(df, s):
        df["z"] = df.a * 2
        s += 1

    got, want = ([tables(0)[name] for name in ("df", "s")] for _ in range(2))
    with pytest.warns(lw.PerformanceWarning):
        lw.jit(function)(*got)
    function(*want)
    assert_same(got, want)
    with pytest.raises(ValueError, match="read-only"):
        lw.jit(lambda s: s.values.__setitem__(0, 1))(got[1])


def test_results_share_nothing_with_the_arguments():
    s = tables(0)["s"]
    result = lw.jit(lambda s: s)(s)
    result.index.name, result.iloc[0] = "other", -1
    assert_same(s, tables(0)["s"])


def test_nesting_keywords_and_out():
    s, t = tables(0)["s"], tables(0)["t"]
    function = lw.jit(lambda both, *, by: {"sum": both["p"][0] + by, "same": by is both["q"]})
    assert_same(function({"p": [s], "q": t}, by=t)["sum"], s + t)
    assert function({"p": [s], "q": t}, by=t)["same"]
    assert not function({"p": [s], "q": t.copy()}, by=t)["same"]
    out = np.empty(6)
    assert lw.jit(lambda s: s * 2)(s, out=out) is out and lw.relu(-s, out=out[::-1]) is not None
    assert_same(out, np.maximum(-s.values[::-1], 0))


def test_operations_keep_the_labels_of_elements():
    df, u = tables(0)["df"], cubes(0)["u"]
    assert_same(lw.relu(df - 3), np.maximum(df - 3, 0))
    assert_same(lw.maximum(u, u.T), u.drop_encoding())
    assert_same(lw.softmax(u), u.copy(data=special.softmax(u.values, -1)).drop_encoding())
    assert_same(lw.matmul(df, df.T), df.values @ df.values.T)
    with pytest.raises(lw.DTypeError, match="text"):
        lw.relu(tables(0)["people"])
    with pytest.raises(lw.ShapeError, match="shape"):
        lw.matmul(df, df)


def picture(seed=0):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (4, 6, 3), np.uint8))


@pytest.mark.parametrize(
    "function",
    [
        lambda image: np.mean(image, axis=2) / np.prod(image.size),
        lambda image: np.asarray(image)[::-1] @ np.array([0.3, 0.6, 0.1]),
        lambda image: np.sqrt(image) * image.width * (image.mode == "RGB"),
        lambda image: lw.relu(image) * (not isinstance(image, np.ndarray)),
    ],
)
def test_images(function):
    compiled = lw.jit(function)
    for seed in range(3):
        np.testing.assert_allclose(compiled(picture(seed)), function(picture(seed)), 2e-3)


def test_an_image_may_be_used_as_an_array_or_with_its_own_methods():
    def as_array(image):
        return image.transpose(1, 0, 2).astype(float).sum() / image.size

    def as_image(image):
        return np.asarray(ImageOps.mirror(image.convert("L"))) // 2

    for _ in range(3):
        assert_same(lw.jit(as_array)(picture()), as_array(np.asarray(picture())))
        with warnings.catch_warnings(action="ignore", category=lw.PerformanceWarning):
            assert_same(lw.jit(as_image)(picture()), as_image(picture()))


def test_plain_arrays_import_none_of_this():
    code = """
        import sys
        import numpy as np
        import lanewise as lw

        lw.jit(lambda x, y: lw.relu(x) + y[0])(np.ones(3), [1.0])
        print(*sys.modules)
    """
    unwanted = "pandas", "xarray", "PIL", "lanewise.ops.labels.", "lanewise.dispatch.labelled"
    assert [name for name in run_python(code).split() if name.startswith(unwanted)] == []


def test_a_column_that_is_passed_on_is_the_results_own():
    people = tables(0)["people"]
    result = lw.jit(lambda df: df.assign(d=df.a * 2))(people)
    result.iloc[0] = [-1, -1, -1, "other", -1]
    assert_same(people, tables(0)["people"])
