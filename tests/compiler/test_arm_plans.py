"""Whole operations as they are planned for AArch64: LLVM compiles them, and their IR runs here."""

import numpy as np
import pytest

import lanewise as lw
from support.arrays import guarded, random_array
from support.convolution import conv_reference
from support.emulation import emulated_targets
from support.products import BF16, assert_product_close, reference_matmul

pytestmark = pytest.mark.filterwarnings("error::lanewise.base.errors.FallbackWarning")

each_unit = pytest.mark.parametrize(
    "target, types, mnemonic",
    [
        ("neon", ("f8", "f8"), "fmla"),
        ("neon", ("u1", "i1"), "smlal"),
        ("neon+dotprod", ("u1", "i1"), "sdot"),
        ("neon+i8mm", ("i1", "u1"), "dot"),
        ("sve_128+i8mm", ("u1", "u1"), "ummla"),
        ("sve_128+bf16", (BF16, BF16), "bfmmla"),
        ("sve_256+i8mm", ("u1", "i1"), "usmmla"),
        ("sve_512", ("i1", "i1"), "sdot"),
    ],
)


@each_unit
def test_matmul(target, types, mnemonic):
    rng = np.random.default_rng(0)
    a = guarded(random_array(rng, (11, 139), types[0]))
    b = guarded(random_array(rng, (53, 139), types[1])).T
    with emulated_targets(), lw.options(target=target):
        primitive = lw.matmul.prepare(a, b)
        assert mnemonic in primitive.asm()
        assert_product_close(primitive.run(), reference_matmul(a, b), a, b)


@each_unit
def test_convolution(target, types, mnemonic):
    rng = np.random.default_rng(0)
    x = guarded(random_array(rng, (1, 7, 9, 21), types[0]))
    w = random_array(rng, (3, 2, 21, 29), types[1])
    geometry = {"stride": [1, 2], "padding": [(1, 2), (1, 0)], "dilation": [1, 1], "groups": 1}
    expected = conv_reference(x, w, **geometry)
    with emulated_targets(), lw.options(target=target):
        primitive = lw.conv.prepare(x, lw.constant(w), algorithm="direct", dtype="f8", **geometry)
        assert mnemonic in primitive.asm()
        tolerance = 0 if x.dtype.kind in "iu" else 1e-5 * abs(expected).max()
        assert abs(primitive.run() - expected).max() <= tolerance
