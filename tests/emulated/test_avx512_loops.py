"""The AVX-512 GEMM inner loops work on whole zmm registers, and keep their sums in them."""

import re

import numpy as np
import pytest

import lanewise as lw
from support.bochs import tuned_target
from support.products import BF16

MACHINES = [  # the target, its tuning, the operands' types, and the instruction that multiplies
    ("avx512", "skylake-avx512", "f4", "f4", "vfmadd231ps"),
    ("avx512_vnni", "icelake-server", "u1", "i1", "vpdpbusd"),
    ("avx512_bf16", "sapphirerapids", BF16, BF16, "vdpbf16ps"),
    ("avx512_bf16", "znver4", "i1", "i1", "vpdpbusd"),
    ("avx512_bf16", "znver5", BF16, BF16, "vdpbf16ps"),
]


def matmul(a, b):
    return lw.matmul.prepare(np.ones((96, 512), a), np.ones((512, 192), b))


def conv(x, w):
    x, w = np.ones((1, 28, 28, 128), x), np.ones((3, 3, 128, 128), w)
    return lw.conv.prepare(x, w, padding=1, algorithm="direct")


@pytest.mark.parametrize("prepare", [matmul, conv])
@pytest.mark.parametrize("name, tune, a, b, mnemonic", MACHINES)
def test_the_inner_loop(name, tune, a, b, mnemonic, prepare):
    with tuned_target(name, tune), lw.options(threads=1):
        text = prepare(a, b).asm()
    loops = re.findall(r"^(\.LBB\w+):.*\n((?:\t.*\n)*?\tj\w+\t\1)$", text, re.M)
    body = max((body for _, body in loops), key=lambda body: body.count(mnemonic))
    assert body.count(mnemonic) >= 24
    assert not re.search(r"%[xy]mm|\(%rsp", body)
