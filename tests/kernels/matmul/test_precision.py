"""Products under a lower `precision`, against f64 and the bounds of docs/numerics.md."""

import numpy as np
import pytest

import lanewise as lw
from lanewise.kernels.matmul import rounding
from support.arrays import scrambled
from support.emulation import emulated_targets
from support.products import BF16, reference_matmul
from support.targets import HOST, RUNNABLE

pytestmark = pytest.mark.usefixtures("split_small_work")

BLOCK = 512
# A target for each micro-kernel, and what `explain` must say of it.
WAYS = [
    ("avx2", "high", "int16"),
    ("avx2", "low", "8 by 7 bits"),
    ("avx512_vnni", "medium", "int16"),
    ("avx512_vnni", "low", "int8"),
    ("sse41", "high", "int16"),
    ("neon+dotprod", "low", "int8"),
    ("neon+dotprod+i8mm", "low", "int8"),
    ("neon+bf16", "medium", "bf16"),
]
MAIN_WAYS = WAYS[:4]


@pytest.fixture
def way(request, monkeypatch):
    """Runs a test on one of `WAYS`, also where the sizes are too small for rounding to pay."""
    target, precision, note = request.param
    monkeypatch.setattr(rounding, "_pays", lambda *_: True)
    with emulated_targets(), lw.options(target=target, precision=precision, impl="brgemm"):
        yield precision, note


def ways(chosen):
    return pytest.mark.parametrize("way", chosen, indirect=True, ids=lambda way: "-".join(way[:2]))


def most_change(x, precision):
    """By which rounding may move each element of these rows."""
    x, change = np.abs(x), np.empty_like(x)
    for start in range(0, x.shape[-1], BLOCK):
        block = x[..., start : start + BLOCK]
        largest, norm = block.max(-1, keepdims=True), np.linalg.norm(block, axis=-1, keepdims=True)
        fine = np.maximum(norm / 92_600, largest / 65_534)
        by_class = {"high": fine, "medium": np.maximum(fine, block / 256), "low": largest / 128}
        change[..., start : start + BLOCK] = by_class[precision]
    return change + 2.0**-150


def assert_within_bound(result, a, b, precision, flushes=False):
    a, b = a.astype(np.float64), b.astype(np.float64)
    floor = 2.0**-126 * flushes
    da, db = most_change(a, precision) + floor, most_change(b.mT, precision).mT + floor
    rounded = reference_matmul(abs(a) + da, abs(b) + db)
    allowed = rounded * (1 + 2.0**-19) - reference_matmul(abs(a), abs(b))
    allowed += a.shape[-1] * max(2.0**-136, floor)
    excess = abs(result.astype(np.float64) - reference_matmul(a, b)) - allowed
    assert (excess <= 0).all(), f"{(~(excess <= 0)).sum()} of {excess.size} elements are wrong"


def hard_rows(rng, shape, exponents):
    """Of any magnitude within these powers of two, with outlier channels, and some all zero."""
    x = rng.standard_normal(shape)
    x[..., rng.random(shape[-1]) < 0.01] *= 50
    x[..., rng.integers(shape[-1]) :] *= rng.choice([1, 1, 2.0**-20, 0])
    kind = rng.integers(0, 8, (*shape[:-1], 1))
    x = np.select([kind == 0, kind == 1, kind == 2], [0 * x, np.ones(shape), abs(x)], x)
    return (x / 256 * 2.0 ** rng.integers(*exponents, kind.shape)).astype(np.float32)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def relative_error(result, a, b):
    expected = reference_matmul(a, b)
    return np.linalg.norm(result - expected) / np.linalg.norm(expected)


@ways(WAYS)
def test_the_bound_holds_for_any_magnitude_and_depth(way):
    precision, note = way
    rng = np.random.default_rng(0)
    ranges = [(-8, 8), (-8, 8)], [(-145, -60), (60, 128)], [(60, 128), (-145, -60)]
    for depth, layout in [(501, "constant"), (4613, "constant"), (1027, "C"), (1027, "F")]:
        for left, right in (*ranges, [(-145, 55), (-145, 55)]):
            a, b = hard_rows(rng, (13, depth), left), hard_rows(rng, (37, depth), right).T
            weights = lw.constant(b) if layout == "constant" else np.asarray(b, order=layout)
            assert_within_bound(lw.matmul(a, weights), a, b, precision, flushes=note == "bf16")
        assert f'": {note}' in lw.matmul.explain(a, weights)


@ways(MAIN_WAYS)
def test_any_layout_batch_and_float_type(way):
    rng = np.random.default_rng(len(way[1]) + len(way[0]))
    for _ in range(5):
        rows, depth, columns = (int(rng.integers(1, most)) for most in (40, 1200, 100))
        a, b = (
            scrambled(hard_rows(rng, shape, (4, 8)).astype(rng.choice(["f4", "f4", "f2"])), rng)
            for shape in [(2, rows, depth), (int(rng.integers(1, 3)), depth, columns)]
        )
        out = scrambled(np.ones((2, rows, columns), np.float32), rng)
        lw.matmul(a, lw.constant(b) if rng.random() < 0.3 else b, out=out)
        assert_within_bound(out, a, b, way[0])
        assert relative_error(out, a, b) < (0.1 if way[0] == "low" else 1e-3)


@ways(MAIN_WAYS)
def test_the_largest_sums_do_not_overflow(way):
    """Parallel rows and columns reach the limit of Cauchy-Schwarz, or that of 16-bit pairs."""
    rng = np.random.default_rng(1)
    x = rng.choice(np.float32([-1, 1]), (40, 1024)) * (
        np.arange(1024) <= np.arange(40)[:, None] ** 2
    )
    x[:2] = [[1], [-1]]
    for weights in (lw.constant(x.T), x.T, x.T.copy()):
        y = lw.matmul(x, weights)
        assert_within_bound(y, x, x.T, way[0])
        np.testing.assert_allclose(np.diag(y), (x * x).sum(1), rtol=5e-4)


@ways(MAIN_WAYS)
@pytest.mark.parametrize("layout", ["constant", "C", "F"])
def test_a_nan_or_an_infinity_spoils_its_own_results_only(way, layout):
    def product(a, b):
        return lw.matmul(a, lw.constant(b) if layout == "constant" else np.asarray(b, order=layout))

    a, b = normal(13, 1027), normal(1027, 37, seed=1)
    a[5], b[:, 6] = 0, 0
    clean = product(a, b)
    assert not clean[5].any() and not clean[:, 6].any()
    a[1, 0], a[7, 600], a[12, -1] = b[0, 2], b[700, 16], b[-1, 36] = np.nan, np.inf, -np.inf
    is_spoilt = ~np.isfinite(a).all(1)[:, None] | ~np.isfinite(b).all(0)
    y = product(a, b)
    assert np.array_equal(~np.isfinite(y), is_spoilt)
    assert np.array_equal(y[~is_spoilt], clean[~is_spoilt])


@pytest.mark.parametrize("precision", ["high", "low"])
def test_bits_depend_neither_on_the_threads_nor_with_constant_weights_on_the_batch(precision):
    a, b = normal(200, 2300), normal(2300, 200, seed=1)
    constant, dynamic = lw.constant(b), lw.jit(lambda x: x @ constant, dynamic=True)
    with lw.options(precision=precision, threads=1):
        whole, plain = lw.matmul(a, constant), lw.matmul(a, b)
    with lw.options(precision=precision, threads=7):
        assert np.array_equal(lw.matmul(a, b), plain)
        for rows in (1, 19, 200):
            assert np.array_equal(lw.matmul(a[-rows:], constant), whole[-rows:])
            assert np.array_equal(dynamic(a[-rows:]), whole[-rows:])
        assert np.array_equal(lw.matmul(np.asfortranarray(a), constant), whole)


@pytest.mark.parametrize("target", RUNNABLE)
def test_typical_errors_and_the_constant_stays_exact(target):
    a, b = normal(24, 768), normal(768, 256, seed=1)
    weights = lw.constant(b)
    for precision, most in {"low": 2e-2, "medium": 2.5e-3, "high": 2.2e-4, "highest": 1e-6}.items():
        with lw.options(target=target, precision=precision):
            assert relative_error(lw.matmul(a, weights), a, b) < most
    assert np.array_equal(np.asarray(weights), b)


def test_constants_that_were_rounded_to_bf16_keep_their_values():
    a, b = normal(8, 256), normal(256, 256, seed=1)
    weights = lw.constant(b)
    with emulated_targets(), lw.options(target="neon+bf16", precision="medium"):
        assert 1e-3 < relative_error(lw.matmul(a, weights), a, b) < 3e-3
    assert np.array_equal(np.asarray(weights), b)


@ways(MAIN_WAYS[:2])
def test_flushed_denormals_count_as_zeros(way):
    a, b = normal(13, 501), normal(501, 37, seed=1)
    a[3] *= np.float32(1e-41)
    with lw.options(flush_denormals=True):
        y = lw.matmul(a, lw.constant(b))
    assert not y[3].any()
    assert_within_bound(np.delete(y, 3, 0), np.delete(a, 3, 0), b, way[0])


@pytest.mark.parametrize("types", [("f8", "f8"), ("f4", "f8"), ("u1", "i1"), ("c8", "c8")])
def test_other_types_ignore_it(types):
    a, b = ((abs(normal(256, 256, seed=n)) * 9).astype(dtype) for n, dtype in enumerate(types))
    with lw.options(precision="low"):
        permitted = lw.matmul(a, lw.constant(b))
    assert np.array_equal(permitted, lw.matmul(a, lw.constant(b)))


@pytest.mark.parametrize(
    ("target", "precision", "shape", "dtype", "runs"),
    [
        ("neon", "low", (256, 256), "f4", "highest"),
        ("avx512", "high", (256, 256), "f4", "highest"),
        ("neon+bf16", "high", (256, 256), "f4", "highest"),
        ("neon+bf16", "low", (256, 256), "f4", "medium"),
        ("avx512_bf16", "medium", (256, 256), "f4", "high"),
        ("avx512_bf16", "medium", (256, 256), BF16, "highest"),
        ("avx512_bf16", "low", (256, 256), BF16, "low"),
        ("avx512_vnni", "low", (8, 256), "f4", "highest"),
        ("avx512_vnni", "low", (256, 3), "f4", "highest"),
    ],
)
def test_the_better_precision_runs_where_the_lower_is_no_faster(
    target, precision, shape, dtype, runs
):
    a, b = np.ones((1, shape[0]), dtype), lw.constant(np.ones(shape, dtype))
    with lw.options(target=target, precision=precision):
        assert f'precision "{runs}"' in lw.matmul.explain(a, b)


def test_int8_weights_meet_bytes_under_low():
    a, codes = normal(24, 300), np.random.default_rng(0).integers(-128, 128, (300, 256), np.int8)
    scales = abs(normal(256, seed=1))
    weights = lw.quantized(lw.constant(codes), scales)
    with emulated_targets():
        for precision, (least, most) in {"high": (0, 1e-6), "low": (1e-3, 2e-2)}.items():
            with lw.options(target="avx512_vnni", precision=precision):
                assert least < relative_error(lw.matmul(a, weights), a, codes * scales) < most


@pytest.mark.parametrize("operation", ["matmul", "conv"])
def test_weights_with_a_zero_point_are_not_rounded(operation):
    """The error would follow the codes, and not the far smaller weights that they stand for."""
    a, steps = normal(24, 300), np.random.default_rng(0).integers(0, 9, (300, 256), np.int8)
    codes = steps + np.int8(-128)
    if operation == "conv":
        a, codes = a[None], codes[None]
    with emulated_targets(), lw.options(target="avx512_vnni", precision="low"):
        y = getattr(lw, operation)(a, lw.quantized(lw.constant(codes), 1.0, -128))
    assert relative_error(y, a, steps.astype(np.float32)) < 1e-4


def test_run_time_sizes_and_native_loops():
    def chain(x, weights):
        return lw.fori_loop(0, 2, lambda i, y: y @ weights[i].mT, x)

    dynamic = lw.jit(chain, dynamic=True)
    for rows, width in [(70, 200), (75, 210), (75, 610)]:
        x, weights = normal(2, rows, width), normal(2, 2, width, width, seed=1)
        with lw.options(precision="high"):
            y = dynamic(x, weights)
            assert np.array_equal(y, lw.jit(chain)(x, weights))
        assert relative_error(y, reference_matmul(x, weights[0].mT), weights[1].mT) < 4e-4


def test_a_block_inside_a_function_sets_it_for_its_own_products():
    a, b = normal(24, 256), normal(256, 256, seed=1)
    weights = lw.constant(b)

    @lw.jit
    def products(x):
        with lw.options(precision="highest"):
            exact = x @ weights
        with lw.options(precision="high"):
            close = x @ weights
        return exact, close, x @ weights

    with emulated_targets(), lw.options(target="avx512_vnni"):
        with lw.options(precision="low"):
            exact, close, rough = (relative_error(y, a, b) for y in products(a))
        usual = products(a)
    assert exact < 1e-6 < close < 3e-4 < rough < 2e-2
    assert np.array_equal(usual[0], usual[2]) and relative_error(usual[1], a, b) == close


def test_a_product_of_constants_is_exact():
    a, b = normal(256, 256), normal(256, 256, seed=1)
    left, right = lw.constant(a), lw.constant(b)
    with lw.options(precision="low", target=HOST):
        y = lw.jit(lambda x: x + left @ right)(np.zeros((256, 256), np.float32))
    assert relative_error(y, a, b) < 1e-6
