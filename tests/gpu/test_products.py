import numpy as np
import pytest

import lanewise as lw
from lanewise.dispatch import cache
from lanewise.kernels.gpu.product_plan import METHODS
from support import gpu_tools
from support.arrays import random_array, scrambled
from support.convolution import conv_reference
from support.gpu_checks import BF16, FLOATS, assert_close, f64

SCHEDULES = [
    pytest.param(method, schedule, id=f"{method.name}-{schedule.rows}x{schedule.columns}")
    for method in METHODS
    for schedule in method.schedules
]


@pytest.fixture
def only(monkeypatch):
    """Leaves an implementation just one of its schedules."""

    def keep(method, schedule):
        monkeypatch.setattr(method, "schedules", [schedule])
        cache.clear()
        return lw.options(impl=method.name)

    yield keep
    cache.clear()


def gated(z, gate):
    return np.maximum(z, 0) * gate


@pytest.mark.parametrize("dtype", FLOATS)
def test_matmul_with_any_strides_batch_bias_and_post(gpu, dtype):
    rng = np.random.default_rng(np.dtype(dtype).num)
    for _ in gpu.trials(2):
        rows, depth, columns = rng.choice([1, 5, 16, 40, 67], 3)
        batch = rng.integers(1, 3, rng.integers(0, 3))
        shapes = [
            (*(rng.choice([1, n]) for n in batch), *m) for m in ((rows, depth), (depth, columns))
        ]
        a, b = (scrambled(random_array(rng, shape, dtype), rng) for shape in shapes)
        bias, gate = random_array(rng, columns, dtype), random_array(rng, (rows, 1), dtype)
        expected = gated(f64(a) @ f64(b) + f64(bias), f64(gate))
        out = scrambled(np.zeros(expected.shape, dtype), rng)
        lw.matmul(a, b, bias=bias, post=gated, post_args=(gate,), out=out)
        assert_close(out, expected, dtype, scale=depth)


@pytest.mark.parametrize(("method", "schedule"), SCHEDULES)
def test_every_schedule(nvidia, only, method, schedule):
    """With ragged tiles, and more rounds than the ring has stages."""
    rng = np.random.default_rng(schedule.columns)
    dtype, depth = (np.float32, 19) if method.feature is None else (BF16, 328)
    if method.feature and method.feature not in nvidia.device.target.features:
        pytest.skip("this GPU lacks these matrix units")
    rows, columns = (schedule.rows - 8, max(schedule.columns - 8, 3))
    if nvidia.name == "cuda":
        rows, columns = 9 * schedule.rows + rows, 2 * schedule.columns + columns
    orders = ["CC", "FF", "CF", "FC"][
        : 4 if nvidia.name == "cuda" else 2 if schedule.rows == 64 else 1
    ]
    for order in orders:
        a = np.array(random_array(rng, (rows, depth), dtype), order=order[0])
        b = np.array(random_array(rng, (depth, columns), dtype), order=order[1])
        with only(method, schedule):
            primitive = lw.matmul.prepare(a, b, dtype=np.float32)
        assert primitive.impl.startswith(method.name) and str(schedule) in primitive.explain()
        assert_close(primitive.run(), f64(a) @ f64(b), np.float32)


@pytest.mark.parametrize(("method", "schedule"), SCHEDULES)
def test_ptxas_takes_every_schedule_without_spills(only, method, schedule):
    dtype = np.float32 if method.feature is None else BF16
    a, bias = np.zeros((512, 512), dtype), np.zeros(512, dtype)
    architecture = "sm_90" if method.name == "wgmma" else "sm_80"
    with only(method, schedule), lw.options(target=f"cuda+{architecture}"):
        ptx = lw.matmul.prepare(a, a, bias=bias, post=lw.gelu).asm()
    mnemonic = {"wgmma": "wgmma.mma_async", "mma_sync": "mma.sync", "tiled": "fma.rn.f32"}[
        method.name
    ]
    assert mnemonic in ptx
    for name in ["sm_90a"] if method.name == "wgmma" else ["sm_80", "sm_90"]:
        gpu_tools.assert_assembles_without_spills(ptx.encode(), name)


@pytest.mark.parametrize(
    ("target", "dtype", "impl"),
    [
        ("cuda+sm_80", BF16, "mma_sync"),
        ("cuda+sm_89", np.float16, "mma_sync"),
        ("cuda+sm_90", BF16, "wgmma"),
        ("cuda+sm_90", np.float32, "tiled"),
        ("cuda+portable", BF16, "tiled"),
        ("opencl", np.float16, "tiled"),
    ],
)
def test_sixteen_bit_floats_get_the_tensor_cores(target, dtype, impl):
    a = np.zeros((64, 64), dtype)
    with lw.options(target=target):
        assert lw.matmul.prepare(a, a).impl == f"{impl}:{target}"


def test_other_element_types(gpu):
    rng = np.random.default_rng(1)
    a, b = np.full((1, 2), 255, np.uint8), np.full((2, 1), 127, np.int8)
    assert lw.matmul(a, b).tolist() == [[64770]]
    a, b = random_array(rng, (9, 3), np.float64), random_array(rng, (3, 4), np.float16)
    assert_close(lw.matmul(a, b), a @ f64(b), np.float64, scale=20)


def test_an_empty_sum_gives_the_bias(gpu):
    a, b, bias = np.ones((4, 0), BF16), np.ones((0, 4), BF16), np.array([-1, 0, 1, 2], BF16)
    out = lw.matmul(a, b, bias=bias, post=lw.relu, out=np.full((4, 4), np.nan, BF16))
    assert out.tolist() == [[0, 0, 1, 2]] * 4


def test_a_row_does_not_depend_on_its_batch(nvidia):
    rng = np.random.default_rng(2)
    x = random_array(rng, (20000 if nvidia.name == "cuda" else 70, 96), BF16)
    weights = lw.constant(random_array(rng, (96, 256 if nvidia.name == "cuda" else 24), BF16))
    whole, alone = (lw.matmul(rows, weights, dtype=np.float32) for rows in (x, x[:1]))
    np.testing.assert_array_equal(whole[:1], alone)


@pytest.mark.parametrize("dtype", FLOATS)
def test_convolution_with_any_geometry(gpu, dtype):
    rng = np.random.default_rng(np.dtype(dtype).num + 1)
    for _ in gpu.trials(2):
        rank, groups = rng.integers(1, 4), int(rng.choice([1, 1, 2]))
        inner, outer = rng.choice([1, 3, 8, 20], 2)
        kernel, stride, dilation = (rng.integers(1, most, rank).tolist() for most in (4, 3, 3))
        padding = [tuple(pair) for pair in rng.integers(0, 3, (rank, 2)).tolist()]
        sizes = [
            (k - 1) * d + int(rng.integers(1, 9 // rank))
            for k, d in zip(kernel, dilation, strict=True)
        ]
        x = random_array(rng, (rng.integers(1, 3), *sizes, groups * inner), dtype)
        w = random_array(rng, (*kernel, inner, groups * outer), dtype)
        bias = random_array(rng, groups * outer, dtype)
        expected = np.maximum(
            conv_reference(x, w, stride, padding, dilation, groups) + f64(bias), 0
        )
        layout = str(rng.choice(["channels_last", "channels_first"]))
        if layout == "channels_first":
            x, expected = np.moveaxis(x, -1, 1), np.moveaxis(expected, -1, 1)
            w = np.moveaxis(w, (-1, -2), (0, 1))
        geometry = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
        x, w = scrambled(x, rng), scrambled(w, rng)
        result = lw.conv(x, w, bias=bias, post=lw.relu, layout=layout, **geometry)
        assert_close(result, expected, dtype, scale=w.size / (groups * outer))


@pytest.mark.parametrize("impl", ["implicit_wgmma", "implicit_mma_sync"])
@pytest.mark.parametrize("channels", [3, 16])
def test_convolution_on_the_tensor_cores(nvidia, impl, channels):
    if impl == "implicit_wgmma" and nvidia.device.architecture != "sm_90":
        pytest.skip("this GPU lacks these matrix units")
    rng = np.random.default_rng(channels)
    x = random_array(rng, (64 if nvidia.name == "cuda" else 1, 9, 14, channels), np.float16)
    w = random_array(rng, (3, 3, channels, 24), np.float16)
    with lw.options(impl=impl):
        result = lw.conv(x, lw.constant(w), padding=1, stride=(1, 2))
    assert_close(result, conv_reference(x, w, (1, 2), [(1, 1)] * 2, (1, 1)), np.float16)
