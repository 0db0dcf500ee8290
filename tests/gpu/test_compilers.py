"""The vendors' own compilers take our code. No device is needed."""

import re
from functools import partial

import numpy as np
import pytest

import lanewise as lw
from lanewise.graph.selection import Suppress
from lanewise.ops.rules import apply
from lanewise.runtime.cache.gpu_kernels import gpu_kernel
from lanewise.runtime.gpu.probe import ProbeSpec, native_format
from lanewise.targets.gpu import gpu_target
from support import gpu_tools
from support.gpu_checks import BF16

X, W = np.zeros((2, 16, 16, 64), BF16), np.zeros((3, 3, 64, 64), BF16)
CALLS = {
    "map": lambda: lw.gelu.prepare(X.astype(np.float16)),
    "reduce": lambda: lw.sum.prepare(X, axis=-1),
    "lines": lambda: lw.jit(lambda x: lw.softmax(lw.layer_norm(x + x), 0)).prepare(X),
    "attention": lambda: lw.attention.prepare(X, X, X, causal=True),
    "conv": lambda: lw.conv.prepare(X, W, padding=1, post=lw.relu),
}


def modules(name, target, monkeypatch):
    if name == "probe":
        return [gpu_kernel(ProbeSpec(), gpu_target(target)).code]
    monkeypatch.setattr("lanewise.dispatch.gpu_call.BoundLaunches.load", lambda self: None)
    with lw.options(target=target):
        return [kernel.code for kernel in CALLS[name]()._kernels()]


@pytest.mark.parametrize("name", ["probe", *CALLS])
def test_intel_compiles_our_spirv_to_zebin(name, monkeypatch):
    for module in modules(name, "opencl", monkeypatch):
        gpu_tools.validate_spirv(module)
        for device in ("tgllp", "dg2", "pvc"):
            assert native_format(gpu_tools.zebin(module, device)) == "zebin"


@pytest.mark.parametrize("name", ["probe", *CALLS])
@pytest.mark.parametrize(
    ("target", "architectures"),
    [("cuda+sm_80", ["sm_80", "sm_90"]), ("cuda+sm_90", ["sm_90a"]), ("cuda+portable", ["sm_75"])],
)
def test_ptxas_takes_our_ptx_without_spills(name, target, architectures, monkeypatch):
    for module in modules(name, target, monkeypatch):
        for architecture in architectures:
            gpu_tools.assert_assembles_without_spills(module, architecture)


@pytest.mark.parametrize("rank", [2, 3])
def test_large_convolutions_do_not_spill(rank):
    x, w = np.zeros((64, *[16] * rank, 8), BF16), np.zeros((*[3] * rank, 8, 512), BF16)
    with lw.options(target="cuda+sm_80"):
        ptx = lw.conv.prepare(x, w, padding=1, post=lw.gelu).asm()
    for architecture in ("sm_80", "sm_90"):
        gpu_tools.assert_assembles_without_spills(ptx.encode(), architecture)


@pytest.mark.parametrize("orders", ["CF", "FC", "FF"])
def test_transposed_operands_do_not_spill(orders):
    a, b = (np.zeros((2048, 2048), BF16, order) for order in orders)
    with lw.options(target="cuda+sm_80"):
        kernels = lw.matmul.prepare(a, b)._kernels()  # two, where the sum is split
    for kernel in kernels:
        for architecture in ("sm_80", "sm_90"):
            gpu_tools.assert_assembles_without_spills(kernel.code, architecture)


def attention(batch, queries, depth, dtype=BF16, **options):
    q, k = (np.empty((batch, rows, depth), dtype) for rows in (queries, 1024))
    return lambda: lw.attention.prepare(q, k, k, **options)


LARGEST = {
    "a held line": lambda: lw.log_softmax.prepare(np.empty((2, 16384), BF16)),
    "a streamed line": lambda: lw.layer_norm.prepare(np.empty((400, 20000), np.float32)),
    "lines in parts": lambda: lw.group_norm.prepare(np.empty((2, 64, 64, 320), np.float16), 32),
    "a scan": lambda: lw.jit(np.cumsum).prepare(np.empty(1 << 20)),
    "tall fragments": attention(32, 1024, 128, causal=True),
    "masked fragments": attention(32, 1024, 64, mask=np.empty((1024, 1024), np.float32)),
    "wide fragments": attention(8, 4, 256, key_lengths=np.array(9)),
    "few queries": attention(8, 4, 128, np.float32),
    "masked tiles": attention(32, 1024, 128, np.float32, mask=np.empty((1024, 1024), np.float32)),
    "tiles": attention(32, 1024, 64, np.float32),
}


@pytest.mark.parametrize("name", LARGEST)
def test_the_largest_schedules_of_lines_and_attention_do_not_spill(name):
    with lw.options(target="cuda+sm_86"):
        kernels = LARGEST[name]()._kernels()
    for kernel in kernels:
        assert kernel.local_bytes <= kernel.target.l1_bytes
        for architecture in ("sm_80", "sm_90"):
            gpu_tools.assert_assembles_without_spills(kernel.code, architecture)


def test_a_byte_is_never_stored_from_a_register_that_holds_a_float():
    with lw.options(target="cuda+sm_80"):
        ptx = lw.saturating_cast.prepare(np.zeros(5, np.float32), np.uint8).asm()
    assert set(re.findall(r"st\.global\.b8\s+\[.*\], (%[a-z]+)", ptx)) == {"%rs"}


def test_a_cubin_is_recognised(monkeypatch):
    (module,) = modules("probe", "cuda+sm_80", monkeypatch)
    assert native_format(gpu_tools.cubin(module, "sm_80")) == "cubin"
    assert native_format(module) == "other"


def test_dense_arrays_move_in_sixteen_bytes_and_convert_in_pairs():
    with lw.options(target="cuda+sm_80"):
        ptx = lw.jit(lambda x: x * x + x).prepare(X).asm()
    assert "ld.global.v4.b32" in ptx and "st.global.v4.b32" in ptx
    assert "cvt.rn.bf16x2.f32" in ptx


def windows(x, w):
    """Pools, their gradients, resizing, and depthwise layers in both layouts."""
    pools = [partial(pool, window=3, stride=2, padding=1) for pool in (lw.max_pool, lw.avg_pool)]
    planes, filters = x.transpose(0, 3, 1, 2).copy(), w.transpose(3, 2, 0, 1)
    return (
        [(pool(x), lw.grad(lambda x, pool=pool: pool(x).sum())(x)) for pool in pools],
        lw.resize(x, (60, 60)),
        lw.conv(x, w, padding=3, groups=96, post=lw.gelu),
        lw.conv(x, w[:3, :3], stride=2, groups=96, post=lw.relu),
        lw.conv(planes, filters, groups=96, layout="channels_first"),
    )


def indexing(x, v, i):
    rows, sums, counts = x.copy(), x.copy(), np.cumsum(i[:9])
    rows[i[:4]] = 1
    np.add.at(sums, i, x[i])
    kept = apply(Suppress(), x[:, :4].astype(np.float32), counts, i[0], v[0].astype(np.float32))
    return rows, sums, np.argsort(v), np.sort(v), np.searchsorted(v, v), np.interp(v, v, v), kept


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (windows, (np.zeros((8, 56, 56, 96), BF16), np.zeros((7, 7, 1, 96), BF16))),
        (indexing, (np.zeros((99, 64), BF16), np.zeros(5000), np.zeros(5000, np.int64))),
    ],
)
def test_windows_and_indexing_do_not_spill(function, arguments):
    with lw.options(target="cuda+sm_80"):
        kernels = lw.jit(function).prepare(*arguments)._kernels()
    for kernel in kernels:
        for architecture in ("sm_80", "sm_90"):
            gpu_tools.assert_assembles_without_spills(kernel.code, architecture)
