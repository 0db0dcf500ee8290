"""Convolution at a lower `precision`: the bounds of docs/convolution.md, against f64."""

from contextlib import nullcontext

import ml_dtypes
import numpy as np
import pytest

import lanewise as lw
from lanewise.kernels.conv import parts, rounded_plan
from lanewise.kernels.conv.winograd import plan as winograd_plan
from lanewise.kernels.gemm.precision import rounding_gemms
from lanewise.targets.table import target_named
from support.arrays import guarded, scrambled
from support.convolution import backward_data_reference, conv_reference
from support.emulation import emulated_targets
from support.targets import RUNNABLE

pytestmark = [
    pytest.mark.filterwarnings("error::lanewise.base.errors.FallbackWarning"),
    pytest.mark.usefixtures("split_small_work"),  # which also forgets the plans
]
BOUNDS = {"high": 5e-4, "medium": 4e-3, "low": 8e-3}
TYPICAL = {"high": 4.5e-4, "medium": 3e-3, "low": 2.5e-2}  # relative RMS, on Gaussian data
WINOGRAD_GROWTH = 177
ROUNDING = [name for name in RUNNABLE if rounding_gemms("high", target_named(name))]
GAINING = "avx512_vnni"  # whose integer rates, and so the choices of the cost model, suit any host
needs_int16 = pytest.mark.skipif(not ROUNDING, reason="no target here multiplies int16 fast")


@pytest.fixture
def always(monkeypatch):
    """Rounds wherever it can, whether or not that is faster."""
    monkeypatch.setattr(rounded_plan, "_LEAST_GAIN", 0)


def plain(rank=2, stride=1, padding=1, groups=1):
    each = {"stride": stride, "padding": (padding, padding), "dilation": 1}
    return {name: [value] * rank for name, value in each.items()} | {"groups": groups}


def normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def run(x, w, geometry, precision, target=None, threads=2, **options):
    """The result, and the implementation's name."""
    target = target or ROUNDING[-1]
    with (
        nullcontext() if target in RUNNABLE else emulated_targets(),
        lw.options(precision=precision, target=target, threads=threads),
    ):
        primitive = lw.conv.prepare(x, w, dtype=np.float32, **geometry, **options)
        return primitive.run(), primitive.impl.partition(":")[0]


def draw(rng, is_winograd):
    rank, groups = rng.choice([1, 2, 2, 2, 3]), rng.choice([1, 1, 2])
    kernel = [*rng.choice([1, 2, 3, 3], rank - 1), rng.choice([2, 3, 3, 5, 7])]
    stride = [1] * rank if is_winograd else rng.choice([1, 1, 2, 3], rank).tolist()
    dilation, padding = rng.choice([1, 1, 2], rank), rng.choice([0, 1, 1, 4], (rank, 2))
    image = np.maximum((np.array(kernel) - 1) * dilation + 1 - padding.sum(1), 1)
    image += rng.integers([90, 11, 4][rank - 1], size=rank)
    inputs, outputs = rng.choice([16, 35, 64, 130, 600]), rng.choice([9, 32, 70])
    geometry = {"stride": stride, "padding": padding.tolist(), "dilation": dilation.tolist()}
    x = normal(rng, rng.integers(1, 3), *image, groups * inputs)
    return x, normal(rng, *kernel, inputs, groups * outputs), geometry | {"groups": int(groups)}


def made_hard(rng, x, w, kind):
    if kind == "magnitudes":
        x = x * 10 ** rng.uniform(-15, 15, (*x.shape[:-1], 1))
        w = w * 10 ** rng.uniform(-15, 15, w.shape[-1])
    elif kind == "outliers":
        x = x * np.where(rng.random(x.shape[-1]) < 0.05, 1000, 1)
    elif kind == "zeros":
        x, w = x * (rng.random((*x.shape[:-1], 1)) < 0.3), w * (rng.random(w.shape[-1]) < 0.7)
    elif kind == "denormals":
        x, w = x * 1e-41, w * 1e20
    elif kind == "equal":  # every sum of integers is as large as it can be
        x, w = np.full_like(x, 3), np.full_like(w, -0.7)
    return x.astype(np.float32), w.astype(np.float32)


def direct_bound(x, w, geometry):
    """`max(abs(x)) * sum(abs(w)) + sum(abs(x)) * max(abs(w))`, added up over the taps."""
    x, w = abs(x.astype(float)), abs(w.astype(float))
    by_group = x.reshape(*x.shape[:-1], geometry["groups"], -1)
    pairs = (
        (by_group.max(-1), w.sum(-2, keepdims=True)),
        (by_group.sum(-1), w.max(-2)[..., None, :]),
    )
    return sum(conv_reference(a, b, **geometry) for a, b in pairs)


KINDS = ["gaussian", "magnitudes", "outliers", "zeros", "denormals", "equal"]


def check_direct(seed, precision, target):
    rng, kind = np.random.default_rng(seed), KINDS[seed % len(KINDS)]
    x, w, geometry = draw(rng, is_winograd=False)
    x, w = made_hard(rng, x, w, kind)
    operands = (scrambled(x, rng), guarded(w)) if seed % 5 < 2 else (guarded(x), lw.constant(w))
    threads = int(rng.choice([1, 3, 24]))
    y, impl = run(*operands, geometry, precision, target, threads, algorithm="direct")
    exact = conv_reference(x, w, **geometry)
    assert impl == "rounded"
    assert np.all(abs(y - exact) <= BOUNDS[precision] * direct_bound(x, w, geometry))
    if kind == "gaussian":
        assert np.linalg.norm(y - exact) <= TYPICAL[precision] * np.linalg.norm(exact)


@needs_int16
@pytest.mark.parametrize("precision", ["high", "low"])
@pytest.mark.parametrize("seed", range(12))
def test_the_bound_of_direct_convolution(seed, precision, always):
    check_direct(seed, precision, ROUNDING[seed // 2 % len(ROUNDING)])


@pytest.mark.parametrize(
    ("target", "precision"),
    [
        ("neon+dotprod", "low"),
        ("neon+i8mm", "low"),
        ("neon+bf16", "medium"),
        ("avx512_vnni", "high"),
    ],
)
@pytest.mark.parametrize("seed", [0, 2])
def test_other_dot_units(seed, target, precision, always):
    check_direct(seed, precision, target)


@needs_int16
@pytest.mark.parametrize("seed", range(18))
def test_the_bound_of_winograd(seed, always, monkeypatch):
    rng, kind = np.random.default_rng(seed), KINDS[seed % len(KINDS)]
    x, w, geometry = draw(rng, is_winograd=True)
    x, w = made_hard(rng, x, w, kind)
    if seed % 4 == 1:  # the weights a panel at a time
        monkeypatch.setattr(winograd_plan, "room", lambda conv: 1)
    operands = (scrambled(x, rng), guarded(w)) if seed % 5 < 2 else (guarded(x), lw.constant(w))
    target, threads = ROUNDING[seed // 2 % len(ROUNDING)], int(rng.choice([1, 3, 24]))
    y, impl = run(*operands, geometry, "high", target, threads, algorithm="winograd")
    exact, taps = conv_reference(x, w, **geometry), abs(w).reshape(-1, w.shape[-1])
    assert impl == "winograd_rounded"
    largest = float(abs(x).max()) * taps.max(0).astype(float)
    assert np.all(abs(y - exact) <= WINOGRAD_GROWTH * BOUNDS["high"] * 2 * len(taps) * largest)
    if kind in ("gaussian", "outliers", "equal"):
        assert np.linalg.norm(y - exact) <= 2 * TYPICAL["high"] * np.linalg.norm(exact)


@pytest.mark.parametrize("precision", ["high", "medium", "low"])
@pytest.mark.parametrize(
    ("size", "channels", "kernel", "stride"),
    [(28, 128, 3, 1), (14, 256, 3, 1), (28, 128, 3, 2), (14, 128, 5, 1), (14, 512, 1, 2)],
)
def test_layers_that_gain_have_their_classes_error(precision, size, channels, kernel, stride):
    rng, geometry = np.random.default_rng(size), plain(2, stride, kernel // 2)
    x, w = normal(rng, 1, size, size, channels), normal(rng, kernel, kernel, channels, channels)
    y, impl = run(x, lw.constant(w), geometry, precision, GAINING)
    exact = conv_reference(x, w, **geometry)
    assert impl.endswith("rounded")
    assert 1e-5 < np.linalg.norm(y - exact) / np.linalg.norm(exact) < TYPICAL[precision]


@needs_int16
@pytest.mark.parametrize("precision", ["high", "low"])
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_value_that_is_not_finite_reaches_only_its_own_results(precision, bad, always):
    rng, geometry = np.random.default_rng(0), plain(groups=2)
    x, w = normal(rng, 2, 6, 7, 600), normal(rng, 3, 3, 300, 40)
    clean, _ = run(x, w, geometry, precision, algorithm="direct")
    x[1, 2, 3, 590], w[1, 1, 7, 4] = bad, bad
    y, impl = run(x, w, geometry, precision, algorithm="direct")
    touched = np.zeros(y.shape, bool)
    touched[1, 1:4, 2:5, 20:] = touched[..., 4] = True
    assert impl == "rounded"
    np.testing.assert_array_equal(np.isfinite(y), ~touched)
    np.testing.assert_array_equal(y[~touched], clean[~touched])


@needs_int16
def test_winograd_keeps_a_nan_within_its_tiles(always):
    rng = np.random.default_rng(0)
    x, w = normal(rng, 2, 20, 20, 64), normal(rng, 3, 3, 64, 32)
    x[0, 1, 1, 5] = np.nan
    y, impl = run(x, w, plain(), "high", algorithm="winograd")
    assert impl == "winograd_rounded" and np.isnan(y[0, :3, :3]).all()
    y[0, :4, :4] = 0
    assert np.isfinite(y).all()


@needs_int16
@pytest.mark.parametrize("precision", ["high", "low"])
@pytest.mark.parametrize("algorithm", ["auto", "direct"])
def test_bits_depend_on_neither_the_batch_nor_the_threads(
    precision, algorithm, always, monkeypatch
):
    rng = np.random.default_rng(0)
    x, w = normal(rng, 3, 14, 14, 192), lw.constant(normal(rng, 3, 3, 192, 130))
    alone, impl = run(x[1:2], w, plain(), precision, threads=1, algorithm=algorithm)
    assert impl.endswith("rounded")
    monkeypatch.setattr(parts, "room", lambda conv: 1 << 15)
    for threads in (2, 24):
        y, _ = run(x, w, plain(), precision, threads=threads, algorithm=algorithm)
        np.testing.assert_array_equal(y[1:2], alone)


@needs_int16
@pytest.mark.parametrize("stride", [1, 2])
def test_run_time_sizes_give_the_same_bits(stride, always):
    rng = np.random.default_rng(0)
    w = lw.constant(normal(rng, 3, 3, 128, 128))
    layer = lw.jit(lambda x: lw.conv(x, w, padding=1, stride=stride), dynamic=True)
    for shape in [(1, 26, 30), (2, 31, 27), (3, 9, 8)]:
        x = normal(rng, *shape, 128)
        with lw.options(precision="high", target=ROUNDING[-1]):
            y = layer(x)
        np.testing.assert_array_equal(y, run(x, w, plain(2, stride), "high")[0])


@needs_int16
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("algorithm", ["winograd", "direct"])
def test_half_floats_with_channels_first_and_a_post_op(dtype, algorithm, always):
    rng = np.random.default_rng(0)
    x, w, bias = normal(rng, 1, 9, 20, 37), normal(rng, 3, 3, 37, 24), normal(rng, 24)
    x, w = x.astype(dtype), w.astype(dtype)
    planes, taps = guarded(x.transpose(0, 3, 1, 2)), guarded(w.transpose(3, 2, 0, 1))
    options = {"layout": "channels_first", "bias": bias, "post": lw.relu, "algorithm": algorithm}
    y, impl = run(planes, taps, plain(), "high", ROUNDING[0], **options)
    exact = np.maximum(conv_reference(x, w, **plain()) + bias, 0).transpose(0, 3, 1, 2)
    assert impl.endswith("rounded")
    assert np.linalg.norm(y - exact) <= TYPICAL["high"] * np.linalg.norm(exact)


@needs_int16
def test_the_transposed_convolution(always):
    rng, geometry = np.random.default_rng(0), plain(stride=2)
    dy, w, shape = normal(rng, 1, 8, 8, 96), normal(rng, 4, 4, 40, 96), (1, 16, 16, 40)
    with lw.options(precision="high", target=ROUNDING[-1]):
        dx = lw.conv_backward_data(dy, lw.constant(w), shape, **geometry)
    exact = backward_data_reference(dy, w, shape, **geometry)
    assert 1e-5 < np.linalg.norm(dx - exact) / np.linalg.norm(exact) < TYPICAL["high"]


@pytest.mark.parametrize(
    ("inputs", "outputs", "groups", "dtype"),
    [(64, 64, 64, "f4"), (3, 32, 1, "f4"), (16, 16, 1, "f4"), (128, 128, 1, "f8")],
)
def test_where_rounding_gains_nothing_the_default_runs(inputs, outputs, groups, dtype):
    rng = np.random.default_rng(0)
    x = normal(rng, 1, 28, 28, inputs).astype(dtype)
    w = lw.constant(normal(rng, 3, 3, inputs // groups, outputs).astype(dtype))
    with lw.options(precision="low"):
        primitive = lw.conv.prepare(x, w, padding=1, groups=groups)
    np.testing.assert_array_equal(primitive.run(), lw.conv(x, w, padding=1, groups=groups))
    assert ('precision "highest"' in primitive.explain()) == (dtype == "f4")


def test_explain_names_the_class_that_runs():
    x, w = np.ones((1, 7, 7, 256), np.float32), lw.constant(np.ones((3, 3, 256, 256), np.float32))
    for precision in ("high", "low"):
        with lw.options(precision=precision, target=GAINING):
            assert f'precision "{precision}"' in lw.conv.explain(x, w, padding=1)
