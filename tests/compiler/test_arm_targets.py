"""What AArch64 hosts are taken to have, and code that must hold on them."""

import ml_dtypes
import numpy as np
import pytest

import lanewise as lw
from lanewise.runtime.system import macos
from lanewise.runtime.system.linux import hwcap_features
from lanewise.targets import arm
from lanewise.targets.host import best_name, host_target

N1, SVE = 1 << 1 | 1 << 10 | 1 << 20, 1 << 22
NEON_MATRIX, SVE_MATRIX = 1 << 13 | 1 << 14, 1 << 9 | 1 << 12


def on_linux(*reported):
    return arm.usable_features(hwcap_features(*reported))


@pytest.mark.parametrize(
    "hwcap, hwcap2, sve_bytes, name",
    [
        (1 << 1, 0, 0, "neon"),
        (N1, 0, 0, "neon+dotprod+fp16"),
        (N1 | SVE, NEON_MATRIX | SVE_MATRIX, 32, "sve_256+dotprod+i8mm+bf16"),
        (1 << 1 | 1 << 10 | SVE, 0, 64, "sve_512"),
        (N1 | SVE, NEON_MATRIX, 16, "sve_128+dotprod"),
        (N1 | SVE, NEON_MATRIX | SVE_MATRIX, 48, "neon+dotprod+i8mm+bf16+fp16"),
        (0, 0, 0, "generic"),
    ],
)
def test_linux_capabilities(hwcap, hwcap2, sve_bytes, name):
    assert best_name("aarch64", on_linux(hwcap, hwcap2, sve_bytes)) == name


def test_macos_capabilities(monkeypatch):
    present = {"hw.optional.arm.FEAT_DotProd", "hw.optional.arm.FEAT_FP16"}
    monkeypatch.setattr(macos, "_sysctl", lambda name: int(name in present))
    monkeypatch.setattr(arm, "system", macos.MacOS())
    assert best_name("aarch64", arm.host_features()) == "neon+dotprod+fp16"


@pytest.mark.parametrize("has_lse", [False, True])
def test_atomics_are_detected_and_change_no_name(has_lse, monkeypatch):
    monkeypatch.setattr(
        macos, "_sysctl", lambda name: has_lse and name == "hw.optional.arm.FEAT_LSE"
    )
    monkeypatch.setattr(arm, "system", macos.MacOS())
    for features in (on_linux(1 << 1 | has_lse << 8, 0, 0), arm.host_features()):
        assert ("lse" in features) == has_lse
        assert best_name("aarch64", features) == "neon"


@pytest.mark.core
def test_another_sve_length_is_planned_and_not_run():
    other = "sve_512" if host_target().vector_bits == 256 else "sve_256"
    with lw.options(target=other):
        primitive = lw.relu.prepare(np.ones(40, np.float32))
    assert "z0" in primitive.asm()
    with pytest.raises(lw.UnsupportedError, match=other):
        primitive.run()


@pytest.mark.parametrize("target", ["sve_128", "sve_256", "sve_256+i8mm+bf16"])
@pytest.mark.parametrize(
    "x_shape, w_shape, options",
    [
        ((2, 1000, 1000, 64), (3, 3, 64, 64), {"padding": 128, "dilation": 128}),
        ((1, 1000, 1000, 1000), (2, 2, 1000, 1000), {"padding": [(0, 1), (0, 1)]}),
        ((2, 4096, 64), (511, 64, 64), {"padding": 255}),
    ],
)
def test_large_padding_stays_within_the_code_budget(x_shape, w_shape, options, target):
    x, w = (np.empty(shape, ml_dtypes.bfloat16) for shape in (x_shape, w_shape))
    with lw.options(target=target):
        primitive = lw.conv.prepare(x, w, post=lambda z: lw.gelu(lw.gelu_tanh(z)), **options)
    assert 0 < primitive.code_size < 64 << 10


@pytest.mark.core
def test_padding_and_dilation_of_128():
    rng = np.random.default_rng(0)
    x = rng.integers(-3, 4, (1, 131, 133, 4)).astype(ml_dtypes.bfloat16)
    w = rng.integers(-3, 4, (3, 3, 4, 5)).astype(ml_dtypes.bfloat16)
    result = lw.conv(x, w, padding=128, dilation=128, post=lw.gelu_tanh, dtype=np.float32)
    padded = np.pad(x.astype(np.float64), [(0, 0), (128, 128), (128, 128), (0, 0)])
    z = sum(
        np.einsum("nhwc,co->nhwo", padded[:, 128 * i :, 128 * j :][:, :131, :133], tap)
        for (i, j), tap in zip(np.ndindex(3, 3), w.reshape(9, 4, 5).astype(np.float64), strict=True)
    )
    expected = 0.5 * z * (1 + np.tanh(np.sqrt(2 / np.pi) * (z + 0.044715 * z**3)))
    np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-6)
