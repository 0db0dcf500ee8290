"""Complex numbers under jit, against NumPy running the very same function."""

import cmath
import itertools
import warnings

import numpy as np
import pytest

import lanewise as lw
from lanewise.base.counters import counters
from lanewise.graph.complex import FUNCTIONS
from lanewise.kernels.table import TABLE as TABLE_OF_KERNELS
from support.processes import run_python

TYPES = [np.complex64, np.complex128]
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning:test", "ignore:.*encountered in")


def numbers(shape, dtype=np.complex128, seed=0):
    real, imag = np.random.default_rng(seed).standard_normal((2, *np.atleast_1d(shape).astype(int)))
    return np.asarray(real + 1j * imag).astype(dtype)


def grid(values, dtype):
    return np.array([complex(a, b) for a in values for b in values], dtype)


def errors(got, want):
    """In units of the last place of the larger part. Infinities and NaNs must be the same."""
    got, want = np.asarray(got), np.asarray(want)
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    if want.dtype.kind not in "fc":
        return np.where(got == want, 0, np.inf)
    info, pairs = np.finfo(want.dtype), [(got.real, want.real), (got.imag, want.imag)]
    size = np.maximum(*[np.where(np.isinf(w), 1, np.nan_to_num(abs(w))) for _, w in pairs])
    gaps = [np.where((g == w) | np.isnan(g) & np.isnan(w), 0, abs(g - w)) for g, w in pairs]
    return np.nan_to_num(np.maximum(*gaps) / np.maximum(size, info.tiny) / info.eps, nan=np.inf)


def check(function, *arguments, **options):
    """Sums may cancel, so the error is measured against the largest element."""
    want, got = function(*arguments), lw.jit(function, **options)(*arguments)
    for w, g in zip(*[x if type(x) is tuple else (x,) for x in (want, got)], strict=True):
        w = np.asarray(w)
        assert (g.shape, g.dtype) == (w.shape, w.dtype)
        bound = 200 * np.finfo(w.dtype).eps * abs(w).max(initial=1) if w.dtype.kind in "fc" else 0
        np.testing.assert_allclose(g, w, rtol=0, atol=bound)


UFUNCS = [getattr(np, name) for name in sorted(FUNCTIONS - {"where", "round"})]
UNARY = [f for f in UFUNCS if f.nin == 1]
BINARY = [f for f in UFUNCS if f.nin == 2]


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("function", UNARY, ids=lambda f: f.__name__)
def test_functions_of_one_number_also_on_their_branch_cuts(function, dtype):
    values = [0.0, 1e-20, 1e-4, 0.3, 0.99, 1, 1.01, 2, 7, 40]
    z = np.concatenate([grid([*values, *np.negative(values)], dtype), numbers(301, dtype)])
    if function is np.log1p:  # NumPy's rounds 1 + z, and then its size
        z = z[abs(abs(1 + z) - 1) > 0.3]
    got, want = lw.jit(lambda z: function(z))(z), function(z)
    bad = errors(got, want) > (40 if function is np.exp2 else 8)
    assert not bad.any(), (z[bad][:5], got[bad][:5], want[bad][:5])


SPECIAL = [0.0, -0.0, 1, -2, np.inf, -np.inf, np.nan]
EXACT_AT_INFINITY = "sqrt log absolute sign isnan isinf isfinite square conjugate reciprocal tanh"


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("function", UNARY, ids=lambda f: f.__name__)
def test_infinities_and_nans(function, dtype):
    z = grid(SPECIAL, dtype)
    got, want = lw.jit(lambda z: function(z))(z), function(z)
    bad = errors(got, want) > 8
    if function.__name__ not in EXACT_AT_INFINITY.split():  # a NaN may then be in either part
        bad &= ~((np.isnan(want) | np.isnan(z)) & np.isnan(got))
    assert not bad.any(), (z[bad], got[bad], want[bad])


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("function", BINARY, ids=lambda f: f.__name__)
def test_functions_of_two_numbers(function, dtype):
    is_power = "power" in function.__name__
    z = np.append(grid([0, 1, -2] if is_power else SPECIAL, dtype), numbers(20, dtype))
    got, want = lw.jit(lambda z, w: function(z, w))(z[:, None], z), function(z[:, None], z)
    bad = np.argwhere(errors(got, want) > (30 if is_power else 4))[:5]
    assert not len(bad), [(z[i], z[j], got[i, j], want[i, j]) for i, j in bad]


@pytest.mark.parametrize("dtype", TYPES)
def test_nothing_overflows_or_vanishes_without_need(dtype):
    def function(z, w):
        return (
            z / w,
            abs(z),
            np.sqrt(z),
            np.log(z),
            np.arctanh(z),
            np.arcsin(z),
            np.tanh(z.real + 1j),
        )

    info = np.finfo(dtype)
    z = grid([info.max / 3, -info.max / 5, info.tiny * 7, 1], dtype)
    for got, want in zip(lw.jit(function)(z, z.conj()), function(z, z.conj()), strict=True):
        assert errors(got, want).max() <= 8


def test_whole_powers_are_exact_and_products_go_in_order():
    z = grid([0, 1, -2, 3], complex)
    for function in (lambda z: (z**0, z**1, z**2, z**3.0, z**7), lambda z: (np.power(z, 12),)):
        np.testing.assert_array_equal(lw.jit(function)(z), function(z))
    check(lambda z: (z**-1, z**-3, z**0.5, z**2.5, z**1j, 2**z, z**100), z[1:])
    check(lambda z: (z.prod(), z.cumprod()), np.array([1e-200, 1e200j, 1e200, 1e-200j] * 2))


def test_running_products_for_a_device_without_their_kernel(monkeypatch):
    monkeypatch.delitem(TABLE_OF_KERNELS, ("complex_product", "cpu"))
    check(lambda z: (z.cumprod(0), z.prod(1)), numbers((5, 7)))


def long_dots(z, w):
    return z @ w, np.vdot(z, w), np.dot(z, w.conj()), np.vdot(z, z), np.dot(z[::-2], w[::2])


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("dtype", TYPES)
def test_long_dot_products(dtype, dynamic):
    fast = lw.jit(long_dots, dynamic=dynamic)
    for length in (4096, 8192 + 37, 70_001):
        # Whole numbers, so that each order of the sums is exact.
        z, w = (numbers(length, dtype, seed).round() for seed in (0, 1))
        assert np.array_equal(fast(z, w), long_dots(z, w))
    assert "part_products" in fast.explain(z, w)


def test_long_dot_products_for_a_device_without_their_kernel(monkeypatch):
    monkeypatch.delitem(TABLE_OF_KERNELS, ("part_products", "cpu"))
    check(lambda z, w: long_dots(z, w), numbers(5001), numbers(5001, seed=1))


def test_an_infinite_tap_gives_what_the_terms_add_up_to():
    z, taps = numbers(6), np.array([1, np.inf, 2j])
    want = [sum(map(np.multiply, z[i : i + 3], taps[::-1])) for i in range(4)]
    assert np.array_equal(lw.jit(lambda z, taps: np.convolve(z, taps, "valid"))(z, taps), want)


OTHERS = [2, 1.5, 1j, True, np.complex64(2j), np.complex128(1 + 2j), np.float64(3), np.int8(2)]


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i8", "f2", "f4", "f8", "c8", "c16"])
def test_promotion_and_conversion(dtype):
    x = np.arange(5).astype(dtype)

    def function(x, z, *others):
        return x + z, x * 1j, x.astype("c8"), np.where(x, z, 2j), *[z * c + x * c for c in others]

    check(function, x, numbers(5, "c8"), *OTHERS)
    check(lambda x: tuple(x * 1j + c for c in OTHERS), x)


def updated(z, w):
    y = z.copy()
    real, imag = y.real, y.imag
    y[1:3, ::2] = w[0, ::2] * 2
    real += 1
    imag[0] = w.real[1]
    y[-1] *= 1j
    y[2].real = 7
    y.T[1] = 3
    y.view(y.real.dtype)[3, 1] = 5
    return y, real, imag


def looped(z, w):
    def body(i, state):
        a, b = state
        b[i] = a[0] * w[i]
        return a * 0.5j + b, b

    def branch(test):
        return lw.cond(test, lambda a: a + w, lambda a: a[::-1], z)

    a, b = z, w.copy()
    if type(z) is np.ndarray and lw.graph.nodes.active_graph() is None:
        for i in range(3):
            a, b = body(i, (a, b))
        return a, b, z + w, z[::-1]
    return *lw.fori_loop(0, 3, body, (a, b)), branch(z[0, 0] != 0), branch(z[0, 0] == 0)


def placed(z, w):
    np.place(z, w.real > 0, w[0])
    return z


TABLE = numbers((4, 6), seed=3)
PICKS = np.array([3, 0, -1, 0])
PROGRAMS = {
    "views": lambda z, w: (z.T, z[::-1, 1::2], z.reshape(3, 8), z.T.ravel(), z[1, 2], z[:0] * w[0]),
    "computed views": lambda z, w: ((z * w).T, (z + w)[1:, None], np.broadcast_to(-z[0], z.shape)),
    "joins": lambda z, w: (np.stack([z, z * w], -1), np.vstack([z.real, w]), np.roll(-z, 2, 1)),
    "copies": lambda z, w: (np.tile(z, 2), np.pad(z, 1), np.pad(w, 2, "wrap"), np.triu(z)),
    "made": lambda z, w: (np.zeros_like(z), np.full_like(z.real, 2 - 1j, complex), z * TABLE),
    "picks": lambda z, w: (z[PICKS], (z * w)[:, PICKS], np.take(z, PICKS)),
    "parts": lambda z, w: (z.real, np.imag(z), z.real.imag, z.real + 1j * w.imag[0], z.conj()),
    "angles": lambda z, w: (np.angle(z), np.angle(z, True), np.angle(z.real), np.isreal(z.real)),
    "bits": lambda z, w: (z.copy().view(z.real.dtype), z.real.copy().view(z.dtype)),
    "sums": lambda z, w: (z.sum(), z.sum(0), (z * w).sum(1, keepdims=True), z[:0].sum(0)),
    "means": lambda z, w: (z.mean(), z.mean(0), z.real.sum(dtype="c16"), z.real.mean(dtype="c8")),
    "scans": lambda z, w: (z.cumsum(), z.cumsum(0), z.cumprod(1), z.prod(0), z.prod(), np.diff(z)),
    "spreads": lambda z, w: (z.var(), z.std(0, ddof=1), np.linalg.norm(z), np.linalg.norm(z, 1, 0)),
    "truths": lambda z, w: (
        z.any(),
        (z - z.real).all(0),
        np.isclose(z, z + 1e-5 * w),
        z.astype("?"),
    ),
    "rounding": lambda z, w: (z.round(), np.round(z, 1), np.nan_to_num(z)),
    "products": lambda z, w: (z @ w.T, z.T[:5] @ w[:, :2], z @ w[0], z[:, 0] @ w, z[0] @ w[1]),
    "mixed products": lambda z, w: (z.real @ w.T, z @ w.imag.T, z @ TABLE.T, z[:, :0] @ w[:0]),
    "batches": lambda z, w: (z.reshape(2, 4, 3) @ w[:3, :2], z[:2, :3] @ w.reshape(2, 3, 4)),
    "contractions": lambda z, w: (np.vecdot(z, w), np.dot(z, w.T), np.outer(z, w)),
    "einsum": lambda z, w: (np.einsum("ij,kj,kl->il", z, w, z.conj()), np.tensordot(z, w)),
    "selections": lambda z, w: (z[w.real > 0], z[w.real > 0].mean(), np.cov(z)),
    "gathers": lambda z, w: (
        z[PICKS, PICKS],
        np.take_along_axis(z, np.argsort(abs(w)), 1),
        np.choose((z.real > 0) * 1, [z, w]),
    ),
    "not zero": lambda z, w: (
        np.compress(w[0].real > 0, z, 1),
        np.extract(w.round(), z),
        np.argwhere(z.round()),
        np.flatnonzero(1j * z.imag.round()),
        *np.where(1j * z.imag.round()),
        placed(z.copy(), w),
    ),
    "updates": updated,
    "control": looped,
}


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("dtype", TYPES)
def test_programs(name, dtype):
    z, w = numbers((4, 6), dtype), numbers((4, 6), dtype, 1)
    check(PROGRAMS[name], z, np.asfortranarray(w) if dtype is np.complex64 else w)


@pytest.mark.parametrize(
    "name", ["computed views", "sums", "means", "scans", "products", "updates"]
)
def test_run_time_sizes(name):
    function = lw.jit(PROGRAMS[name], dynamic=True)
    for shape in [(7, 6), (9, 6), (11, 8)]:
        z, w = numbers(shape), numbers(shape, seed=1)
        for got, want in zip(function(z, w), PROGRAMS[name](z, w), strict=True):
            np.testing.assert_allclose(got, want, atol=1e3 * np.finfo(got.dtype).eps)


@pytest.mark.parametrize("dtype", TYPES)
def test_interleaved_stores_at_every_length_and_alignment(dtype):
    function = lw.jit(lambda z, c: (z * z + c, abs(z) <= 2))
    for length, start in itertools.product([1, 2, 3, 7, 8, 17, 33, 1031], range(3)):
        z, memory = numbers(length, dtype), np.zeros(2 * length + 40, np.finfo(dtype).dtype)
        out = memory[start : start + 2 * length].view(dtype)
        _, inside = function(z, z[::-1], out=(out, np.empty(length, bool)))
        assert abs(out - (z * z + z[::-1])).max() < 1e-5 and (inside == (abs(z) <= 2)).all()
        assert not memory[:start].any() and not memory[start + 2 * length :].any()
    z = numbers(1000, dtype)
    assert len(function.prepare(z, z).profile()) == 1
    assert "interleaved in registers" in function.prepare(z, z).explain()


def test_out_may_be_an_argument_or_strided_or_of_the_other_byte_order():
    function, z = lw.jit(lambda z: z * z[::-1]), numbers(50)
    want, swapped = z * z[::-1], z.dtype.newbyteorder()
    np.testing.assert_allclose(function(z.astype(swapped)), want)
    for out in (np.empty(100, complex)[::-2], np.empty(50, swapped), z):
        assert function(z, out=out) is out
        np.testing.assert_allclose(out, want)


def scaled(z, w):
    z *= w


def parts_written(z, w):
    z.real = z.imag[::-1]
    z.imag[1:] += w.real[1:]
    return z.sum()


def shifted(z, w):
    z[1:] = z[:-1] * 1j
    np.add.at(z, (PICKS, PICKS), w[0, :4])
    np.subtract.at(w, PICKS, 1)
    z[...] = z[::-1, ::-1] * z


def swapped(z, w):
    old = z.copy()
    z[...] = w.conj() * z.imag
    w[...] = old * w[::-1]


def masked(z, w):
    z[abs(w) < 1] = z[abs(w) < 1] ** 2 + w[abs(w) < 1]
    w.T[0, :5] = z[z.real > 0][:5]
    np.put(z, PICKS, w[1, :4])


def stepped(z, w):
    for _ in range(60):
        z[1:-1] += 0.1j * (z[2:] + z[:-2] - 2 * z[1:-1])
        w *= np.exp(0.01j * abs(z))


@pytest.mark.parametrize("function", [scaled, parts_written, shifted, swapped, masked, stepped])
@pytest.mark.parametrize("dtype", ["c8", "c16", np.dtype("c16").newbyteorder()], ids=str)
@pytest.mark.parametrize("dynamic", [False, True])
def test_writes_to_arguments(function, dtype, dynamic):
    got, want = ([numbers((37, 19), dtype), numbers((19, 37), dtype, 1).T] for _ in range(2))
    lw.jit(function, dynamic=dynamic)(*got)
    function(*want)
    np.testing.assert_allclose(got, want, atol=1e-4)


def test_a_product_in_place_takes_one_pass():
    assert len(lw.jit(scaled).prepare(numbers(99), numbers(99)).profile()) == 1


@pytest.mark.filterwarnings("ignore::lanewise.PerformanceWarning")
def test_arrays_that_the_function_makes_and_pieces():
    def function(x, steps):
        z = np.zeros(len(x), complex)
        z[1:] = x[1:] * np.exp(2j * np.pi * np.arange(len(x) - 1) / len(x))
        for _ in range(steps):
            z = np.fft.ifft(np.fft.fft(z) * np.array([1j, x[0]]).sum()) * np.complex64(0.5j)
            if abs(z).max() > 100:
                break
        return z, np.sort(z)

    check(function, numbers(16).real, 3, fallback=True)


def test_new_complex_numbers_need_no_new_trace():
    def function(z, c, dt):
        return z * z + c.conjugate() * c.real + np.exp(-1j * dt) * abs(c), np.exp(1j * dt * z)

    compiled, z = lw.jit(function), numbers(9, "c8")
    compiled(z, 1j, 0.5)
    traced = counters.traced
    for c, dt in [(2 + 1j, 0.1), (-3j, 0.2), (0j, 0.3), (4 - 1j, 0.4)]:
        for got, want in zip(compiled(z, c, dt), function(z, c, dt), strict=True):
            assert got.dtype == want.dtype and np.allclose(got, want, atol=1e-5)
    assert counters.traced == traced


def test_a_complex_number_whose_value_is_taken_is_part_of_the_key():
    function = lw.jit(lambda x, c: x * cmath.sqrt(c))
    for _, zero in itertools.product(range(3), [0.0, -0.0]):
        assert function(np.ones(1), complex(-4, zero)) == cmath.sqrt(complex(-4, zero))


def test_dropping_the_imaginary_part_warns_as_in_numpy():
    with pytest.warns(np.exceptions.ComplexWarning) as caught:
        assert lw.jit(lambda z: z.astype(int))(np.array([2.5 + 1j])) == 2
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    "function",
    [
        lw.softmax,
        lw.relu,
        lw.layer_norm,
        np.max,
        np.argmax,
        np.floor,
        lambda z: z // 2,
        lambda z: np.clip(z, 0, 1),
        lambda z: z.real.copy().__iadd__(z),
        lambda z: z.real.copy().__setitem__(0, 1j),
        lambda z: lw.vjp(lambda x: abs(x * 1j))(z.real, 1.0),
    ],
)
def test_what_is_for_reals_says_so(function):
    with warnings.catch_warnings(action="error"), pytest.raises(lw.Error, match="complex"):
        lw.jit(lambda z: function(z))(numbers(4))


def test_a_program_of_reals_does_not_import_the_rewrite():
    code = """
        import sys
        import numpy as np
        import lanewise as lw

        lw.jit(lambda x: np.angle(x).real + x.sum())(np.ones(3))
        print(*sys.modules)
    """
    assert [name for name in run_python(code).split() if "ops.complex." in name] == []
