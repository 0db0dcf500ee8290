"""Sizes that depend on data, and `fallback`, against plain NumPy."""

import math
import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lanewise as lw
from lanewise.base.counters import counters

pytestmark = pytest.mark.filterwarnings("ignore::lanewise.PerformanceWarning")


def draw(seed, shape=(40, 6)):
    return np.random.default_rng(seed).standard_normal(shape)


def assert_same(got, want):
    assert (got is None) == (want is None)
    for a, b in zip(*(x if type(x) is tuple else (x,) for x in (got, want)), strict=True):
        if b is not None:
            np.testing.assert_allclose(a, b, rtol=1e-9, atol=1e-12, strict=True)


def traces_of(function, inputs, **options):
    """Checks each call, and gives how often it was traced."""
    fast, counts = lw.jit(function, **options), []
    for x in inputs:
        ours, theirs, before = x.copy("K"), x.copy("K"), counters.traced
        got = fast(ours)
        counts.append(counters.traced - before)
        assert_same(got, function(theirs))
        assert_same(ours, theirs)
    return counts


def clip_in_place(x):
    x[x < 0] = 0
    x[x > 1] *= -2
    x[x[:, 0] > 0.5, 1:3] += np.array([1.0, 2.0])


def where_by_masks(x):
    y, alive = np.zeros_like(x), np.abs(x) < 1
    y[alive] = np.sqrt(1 - x[alive] ** 2) + np.clip(x[alive], 0, 0.5).astype(np.float32)
    return y


def reductions(x):
    rows = x[x[:, 0] > 0]
    chosen = x[x > 0]
    return chosen.sum(), chosen.mean(), rows.mean(axis=0), rows.mean(), (chosen > 3).any()


@pytest.mark.parametrize("function", [clip_in_place, where_by_masks, reductions])
def test_masks_that_need_no_size_stay_one_native_call(function):
    assert traces_of(function, map(draw, range(4)))[1:] == [0] * 3
    assert "in one native call" in lw.jit(function).explain(draw(0)).splitlines()[0]


def selected(x):
    return x[x > 0], x[x[:, 0] > 0] @ x.T, x[:, x[0] > -1]


def statistics(x):
    chosen = x[x > 0.5]
    return chosen.max(), chosen.std(), chosen[1:] - chosen[:-1], chosen.sum() / chosen.size


def spread(x):
    mask = x > 0
    x[mask] = np.cumsum(x[mask])[::-1]


def twice(x):
    first = x[x > -1]
    second = (first - first.mean())[first < 1]
    return second * 2.5, x[0]


def across_arrays(x):
    mask = x[:, 0] > 0
    return np.stack([x[mask, 1], x[mask, 2], x[:, 3][mask]], axis=1)


@pytest.mark.parametrize("function", [selected, statistics, spread, twice, across_arrays])
def test_a_new_count_is_not_traced_again(function):
    assert sum(traces_of(function, map(draw, range(30)))[10:]) <= 2


@pytest.mark.parametrize("dynamic", [False, True])
def test_counts_of_none_one_and_all(dynamic):
    def doubled(x):
        return x[x > 0] * 2

    inputs = [np.arange(6.0) - cut for cut in (5, 4, 2, -1, 4, 5, 3)] + [np.ones(9), np.ones(0)]
    traces_of(doubled, inputs, dynamic=dynamic)


def test_python_may_branch_on_a_count():
    def summary(x):
        chosen = x[x > 1]
        if len(chosen) == 0:
            return x[0]
        return chosen[:3] if chosen.shape[0] > 5 else chosen / chosen.size

    counts = traces_of(summary, [draw(seed, 30) * (seed % 4) for seed in range(60)])
    assert sum(counts) <= 5


def test_too_few_values_for_a_mask_write_nothing():
    def assign(x, values):
        x[x > 0] = values

    x = np.array([1.0, -1, 2, 3])
    for _ in range(2):
        with pytest.raises(ValueError, match=r"shape|broadcast"):
            lw.jit(assign)(x, np.zeros(2))
    assert x.tolist() == [1, -1, 2, 3]


def solved(x):
    gram = x.T @ x + np.eye(6)
    w = np.linalg.solve(gram, x[0]) @ np.linalg.inv(gram * 2)
    u, s, vt = np.linalg.svd(x, full_matrices=False)
    x[0] = w
    return (u * s) @ vt, np.fft.irfft(np.fft.rfft(x, axis=0) * 2, axis=0), np.linalg.det(gram) + 1


def converges(x):
    guess, steps = np.ones_like(x), 0
    while np.abs(guess * guess - np.abs(x)).max() > 1e-3:
        guess, steps = (guess + np.abs(x) / guess) / 2, steps + 1
    return guess, steps


def branches(x):
    if x[0, 0] > 0 and not x[0, 1] > 0:
        x *= 2
    return x[: int(x[1, 0] > 0) + 1]


@pytest.mark.parametrize("function", [solved, converges, branches])
def test_fallback_follows_earlier_traces(function):
    with pytest.raises(lw.TraceError, match=r"fallback=True(.|\n)*test_pieces.py"):
        lw.jit(function)(draw(0))
    assert not any(traces_of(function, [draw(seed % 12) for seed in range(24)], fallback=True)[12:])
    assert "native calls, with Python between" in lw.jit(function, fallback=True).explain(draw(0))


def reads_floats(x):
    scale = float(np.abs(x).max())
    return x / scale + x.sum().item(), np.array(sorted(x[0].tolist())), len(f"{x[0, 0]:.3f}")


def catches(x):
    try:
        return np.linalg.cholesky(x.T @ x - 25 * np.eye(6))
    except np.linalg.LinAlgError:
        return x[:6]


def catches_an_index(x):
    try:
        row = x[(x[0, 0] * 50).astype(int)]
    except IndexError:
        row = x[0]
    return row if row[0] > 0 else -row


def uses_scipy(x):
    from scipy import linalg

    return linalg.expm(x[:6] * 0.1) @ x.T


def writes_flat(x):
    y = x * 2
    y.flat[::7] = 1
    return y


def element_by_element(x):
    for i in range(len(x)):
        for j in range(6):
            if x[i, j] > 0:
                x[i, j] = 0


def views_from_numpy(x):
    y = x + 1
    view = np.lib.stride_tricks.as_strided(y, (3,), (8,))
    y += 1
    return view * 1


def slices_by_values(x):
    start = (np.abs(x[0, 0]) * 3).astype(int)
    return x[start : start + 4].sum(0)


def applies_a_function(x):
    return np.apply_along_axis(lambda row: row @ x[0], 1, x)


@pytest.mark.parametrize(
    "function",
    [
        *(reads_floats, catches, catches_an_index, uses_scipy, writes_flat, element_by_element),
        *(views_from_numpy, slices_by_values, applies_a_function),
    ],
)
def test_fallback_is_always_right(function):
    traces_of(function, map(draw, range(8)), fallback=True)


def test_fallback_takes_what_jit_cannot():
    words = np.array(["a", "bb"])
    assert lw.jit(lambda w: np.strings.str_len(w) * 2, fallback=True)(words).tolist() == [2, 4]
    assert (
        lw.jit(lambda x: ("big" if x.sum() > 1 else "small", x), fallback=True)(np.ones(2))[0]
        == "big"
    )
    with pytest.raises(ValueError, match="broadcast"):
        lw.jit(lambda x: x + x[1:], fallback=True)(np.ones(3))


def test_a_refusal_that_numpy_wraps_names_its_cure():
    with pytest.raises(lw.TraceError, match=r"(?s)fallback=True.*np\.fromiter"):
        lw.jit(lambda x: np.fromiter((v * 2 for v in x), float))(np.ones(3))


def test_floats_stay_run_time_values():
    fast = lw.jit(lambda x, a: x * (a + 1) if (x * a).sum() > 0 else x / a, fallback=True)
    x = np.ones(3)
    for call, a in enumerate([1.0, -1.0, 2.0, -2.0, 3.0]):
        before = counters.traced
        assert_same(fast(x, a), fast.function(x, a))
        assert call < 2 or counters.traced == before


def normalizes(x):
    norm = math.sqrt((x * x).sum())
    return x.astype(np.float32) / max(norm, 15.5), norm * math.exp(-abs(x[0, 0].item()))


def settles(x):
    y, error = np.abs(x) + 1, math.inf
    while error > 1e-3 and not math.isnan(error):
        y, old = np.sqrt(y), y
        error = float(np.abs(y - old).max())
    return y, error


def counts_by_floats(x):
    rows, is_high = math.ceil(abs(float(x[0, 0]))), (x.mean() > 0).item()
    return x[: rows + int(float(x[1, 1]) ** 2) + x[:2, 0].argmax().item()] * is_high


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("function", [normalizes, settles, counts_by_floats])
def test_floats_from_arrays_are_run_time_values(function, dynamic):
    inputs = [draw(seed % 6) * (1 + seed * 1e-9) for seed in range(12)]
    fast = lw.jit(function, fallback=True, dynamic=dynamic)
    assert not any(traces_of(function, inputs, fallback=True, dynamic=dynamic)[6:])
    assert "each call" not in fast.explain(inputs[0])


def formats_a_float(x):
    return x * len(f"{float(x[0, 0]) * 2:g}") * round(float(x[0, 1]) + 1, 1)


def makes_a_table(x):
    return np.array([float(x[0, 0]), math.cos(x[0, 1])])[:, None] * x[:2]


def leaves_the_domain(x):
    try:
        return x * math.log(x[0, 0]) / float(x[0, 1] > 0)
    except (ValueError, ZeroDivisionError):
        return x


def becomes_complex(x):
    return x * float(x[0, 0]) ** 0.5


def compares_in_a_loop(x):
    first = float(x[0, 0])
    return lw.fori_loop(0, 2, lambda i, y: y + 1 if first > 0 else y * first, x)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "function",
    [formats_a_float, makes_a_table, leaves_the_domain, becomes_complex, compares_in_a_loop],
)
def test_floats_from_arrays_are_never_stale(function):
    traces_of(function, map(draw, range(8)), fallback=True)


def test_an_index_error_reaches_the_function():
    def pick(x):
        try:
            return x[x[:, 0].astype(int)]
        except IndexError:
            return x

    traces_of(pick, [draw(0), draw(1), draw(2), draw(3) * 100, draw(4)], fallback=True)


def test_floating_point_errors_reach_the_function():
    def logarithm(x):
        try:
            with np.errstate(invalid="raise"):
                return np.log(x)
        except FloatingPointError:
            return x

    traces_of(logarithm, [np.abs(draw(0)), draw(1)], fallback=True)


def by_differences(function, x):
    steps = np.eye(x.size).reshape(-1, *x.shape) * 1e-6
    return np.reshape([function(x + h) - function(x - h) for h in steps], x.shape) / 2e-6


def highest_positive(x):
    y = np.tanh(x * 2) ** 2
    return y[x > 0].max() + (y * x).sum()


def weighs_by_counts(x):
    y = np.exp(x) * x
    kept = y[x > -0.5] * 2
    return kept[1:].var() + np.sin(y).sum() / len(kept[kept < 1]) + kept[0]


@pytest.mark.parametrize("function", [highest_positive, weighs_by_counts])
def test_gradients_pass_through_pieces(function):
    gradient = lw.vjp(function)
    for x in (draw(seed, 12) for seed in range(4)):
        np.testing.assert_allclose(gradient(x, 1.0), by_differences(function, x), atol=1e-6)


@pytest.mark.parametrize("scale", [float, lambda s: s.tolist(), lambda s: np.fft.fft(s[None]).real])
def test_gradients_are_not_lost_in_python(scale):
    def function(x):
        y = np.exp(x)
        return (y * scale(y.sum())).sum() if y[0] > 0 else x.sum()

    x = draw(0, 4)
    with pytest.raises(lw.TraceError):
        lw.jit(lambda x: lw.vjp(function)(x, 1.0), fallback=True)(x)


def test_writes_wait_for_the_checks():
    @lw.jit(fallback=True)
    def count(a, b):
        while a[0] < 3:
            b += 1
            a[1:] = 0 * b[1:]

    z = np.zeros(4)
    count(z[:3], z[:3])
    assert z.tolist() == [3, 0, 0, 0]
    frozen = np.zeros(3)
    frozen.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        count(np.zeros(3), frozen)


def test_each_cause_warns_once():
    def function(x):
        return np.linalg.inv(x) if x.sum() > 0 else x

    fast = lw.jit(function, fallback=True)
    with warnings.catch_warnings(record=True, action="always") as caught:
        for _ in range(3):
            fast(np.eye(2))
    assert [each.category for each in caught] == [lw.PerformanceWarning] * 2
    assert "np.linalg.inv" in str(caught[1].message)


def test_prepare_out_pickle_and_threads():
    fast, x = pickle.loads(pickle.dumps(lw.jit(converges, fallback=True))), draw(0)
    prepared = fast.prepare(x)
    assert_same(prepared.run(), converges(x))
    assert_same(prepared(x * 9), converges(x * 9))
    assert prepared.code_size > 0
    outs = np.empty_like(x), np.empty((), int)
    assert fast(x, out=outs)[0] is outs[0]
    assert_same(outs, converges(x))
    inputs, fast = list(map(draw, range(16))), lw.jit(twice)
    with ThreadPoolExecutor(4) as pool:
        for got, x in zip(pool.map(fast, inputs), inputs, strict=True):
            assert_same(got, twice(x))


def test_a_prepared_call_in_pieces_keeps_its_target():
    x = draw(0)
    with lw.options(target="host"):
        prepared = lw.jit(converges, fallback=True).prepare(x)
    before = counters.traced
    with lw.options(target="neon"):
        assert_same(prepared.run(), converges(x))
    assert counters.traced == before


def test_numpy_writes_into_out_when_all_arguments_are_keywords():
    def quantiles(x):
        out = np.zeros(x.shape[1])
        np.nanquantile(a=x, q=0.3, method="hazen", axis=0, out=out)
        return out + 1

    x = draw(0)
    assert "plain Python" not in lw.jit(quantiles, fallback=True).explain(x)
    assert_same(lw.jit(quantiles, fallback=True)(x), quantiles(x))


def test_memory_does_not_grow_with_the_steps():
    import tracemalloc

    def relax(x):
        while x[1:-1].max() > 1e-12:
            x = x[::-1] * 0.5
        return x

    fast, x = lw.jit(relax, fallback=True), np.ones(1 << 17)
    fast(x * 1e-11)
    for _ in range(2):
        tracemalloc.start()
        assert_same(fast(x), relax(x))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 10 * x.nbytes


@pytest.mark.parametrize("function", [selected, spread, twice, converges, branches])
def test_new_lengths_beside_new_counts(function):
    inputs = [draw(seed % 3, (6, 30 + seed)).T for seed in range(40)]
    inputs += [np.ascontiguousarray(each) for each in inputs]
    counts = traces_of(function, inputs, dynamic=True, fallback=True)
    assert sum(counts[20:40]) + sum(counts[60:]) <= 6


def test_a_guard_notices_all_that_may_change():
    def function(x, other, scale):
        chosen = x[x > 0]
        return chosen * scale + len(other) if len(chosen) > 2 else (chosen, x)

    fast, x = lw.jit(function), np.arange(-2.0, 6)
    calls = [(x, x, 2.0)] * 4 + [
        (x, x[1:], 2.0),
        (x - 4, x, 2.0),
        (x + 1, x, 3.0),
        (x[::-1], x, 2.0),
    ]
    for arguments in calls * 3:
        assert_same(fast(*arguments), function(*arguments))
