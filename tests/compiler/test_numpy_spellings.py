"""Plain NumPy code reaches the special instructions, and gives NumPy's results."""

import re

import ml_dtypes
import numpy as np
import pytest

import lanewise as lw
from lanewise.targets.host import runs_here
from lanewise.targets.table import target_named
from support.emulation import emulated_targets
from support.lanes import awkward
from support.targets import RUNNABLE

u8, i8, u16, i16, i32, i64 = np.uint8, np.int8, np.uint16, np.int16, np.int32, np.int64
f32 = np.float32


def q15(a, b):
    return np.clip((a.astype(i32) * b + 16384) >> 15, -32768, 32767).astype(i16)


def blend(a, b):
    return ((a.astype(u16) * 77 + b.astype(u16) * 178 + 127) // 255).astype(u8)


def case(mnemonic, dtypes, function, target="avx2"):
    return pytest.param(mnemonic, dtypes, function, target, id=f"{mnemonic}-{target}")


CASES = [
    case("paddusb", (u8, u8), lambda a, b: np.minimum(a.astype(i32) + b, 255).astype(u8)),
    case("psubusb", (u8, u8), lambda a, b: np.clip(a.astype(i16) - b, 0, 255).astype(u8), "sse41"),
    case("paddsw", (i16, i16), lambda a, b: (a.astype(i64) + b).clip(-32768, 32767).astype(i16)),
    case("pavgb", (u8, u8), lambda a, b: ((a.astype(int) + b + 1) // 2).astype(u8)),
    case("pavgw", (u16, u16), lambda a, b: ((a.astype(i32) + b + 1) >> 1).astype(u16), "avx512"),
    case("psubusb", (u8, u8), lambda a, b: np.abs(a.astype(i16) - b).astype(u8)),
    case("psubusw", (u16, u16), lambda a, b: np.where(a > b, a - b, b - a)),
    case("psadbw", (u8, u8), lambda a, b: np.abs(a.astype(i16) - b).sum()),
    case("psadbw", (u8, u8), lambda a, b: np.abs(a.astype(int) - b).sum(), "avx512"),
    case("psadbw", (u8,), lambda a: a.sum(), "sse41"),
    case("packuswb", (i16,), lambda a: np.clip(a, 0, 255).astype(u8)),
    case("packssdw", (i32,), lambda a: np.clip(a, -32768, 32767).astype(i16)),
    case("pmulhw", (i16, i16), lambda a, b: ((a.astype(i32) * b) >> 16).astype(i16)),
    case("pmulhuw", (u8, u8), blend),
    case("pmulhuw", (i16,), lambda a: a.astype(i64) // 7 % 10),
    case("pmulhrsw", (i16, i16), q15),
    case("pmulhrsw", (i16, i16), lambda a, b: ((a.astype(i32) * b + 16384) >> 15).astype(i16)),
    case("pmaddwd", (i16, i16), lambda a, b: (a.astype(i32) * b).sum()),
    case("pmaddwd", (u8, i8), lambda a, b: (a.astype(i32) * b).sum()),
    case("pmaddwd", (u8, u8), lambda a, b: ((a.astype(i32) - b) ** 2).sum()),
    case("pmaddwd", (i16,), lambda a: a.sum()),
    case("pabsw", (i16,), np.abs),
    case("vpdpbusd", (u8, i8), lambda a, b: (a.astype(i32) * b).sum(), "avx512_vnni"),
    case("vpdpbusd", (u8, i8), lambda a, b: (a.astype(i32) * b).sum(dtype=i32), "avx2_vnni"),
    case("vpdpwssd", (i16, i16), lambda a, b: (a.astype(i32) * b).sum(dtype=i32), "avx512_vnni"),
    case("roundps", (f32,), np.floor, "sse41"),
    case("vcvtps2ph", (f32,), lambda a: a.astype(np.float16)),
    case("vcvtneps2bf16", (f32,), lambda a: a.astype(ml_dtypes.bfloat16), "avx512_bf16"),
]


@pytest.mark.parametrize(("mnemonic", "dtypes", "function", "target"), CASES)
def test_the_rule_fires(mnemonic, dtypes, function, target):
    rng = np.random.default_rng(0)
    arrays = [awkward(rng, dtype, 1003) for dtype in dtypes]
    with lw.options(target=target):
        primitive = lw.jit(function).prepare(*arrays)
        assert mnemonic.removesuffix("ps") in primitive.explain()
        assert re.search(rf"\sv?{mnemonic}\s", primitive.asm())
        if runs_here(target_named(target)):
            result = primitive.run()
        else:
            with emulated_targets():
                result = lw.jit(function)(*arrays)
    with np.errstate(all="ignore"):
        expected = function(*arrays)
        assert result.dtype == expected.dtype
        if result.dtype == ml_dtypes.bfloat16:
            result, expected = result.astype(f32), expected.astype(f32)
    np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("target", RUNNABLE)
def test_rewrites_that_broke_other_compilers(target):
    lowest, i = np.full(100, -32768, i16), np.arange(256, dtype=u16)
    v = (i & 1) ^ (i >> 1)
    with lw.options(target=target):
        assert (
            lw.jit(lambda a, b: lw.absd(a, b).sum())(np.full(128, 3, u8), np.ones(128, u8)) == 256
        )
        assert lw.jit(q15)(lowest, lowest).tolist() == [32767] * 100
        assert lw.absd(v[0::2], v[1::2]).tolist() == [1] * 128
        assert lw.jit(lambda a, b: (a.astype(i32) * b).sum())(lowest, lowest) == 100 << 30


@pytest.mark.parametrize(
    ("mnemonic", "dtypes", "target"),
    [
        ("vpmaddwd", (u8, i8), "avx512"),
        ("vpdpbusd", (u8, i8), "avx2_vnni"),
        ("vpdpbusd", (i8, i8), "avx512_vnni"),
        ("vdpbf16ps", (ml_dtypes.bfloat16,) * 2, "avx512_bf16"),
        ("vfmadd231ps", (f32, f32), "avx2"),
    ],
)
def test_a_matmuls_inner_loop_has_its_instruction_and_stays_in_registers(mnemonic, dtypes, target):
    a, b = (np.ones((240, 240), dtype) for dtype in dtypes)
    with lw.options(target=target):
        text = lw.matmul.prepare(a, lw.constant(b)).asm()
    loops = re.findall(r"^(\.LBB\w+):\n((?:\t.*\n)*?)\tj\w+\t\1\n", text, re.MULTILINE)
    busiest = max((body for _, body in loops), key=lambda body: body.count(mnemonic))
    assert busiest.count(mnemonic) >= 10
    spills = re.findall(r"\(%rsp\).*%[yz]mm|%[yz]mm.*\(%rsp\)", busiest)
    assert not spills
