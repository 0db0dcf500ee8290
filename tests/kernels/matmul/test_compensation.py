"""The ways of multiplying bytes whose sums need a compensation term, which must be exact."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

import lanewise as lw
from lanewise.dispatch import cache
from lanewise.kernels.gemm.crossed_pairs import CrossedPairs
from lanewise.kernels.matmul import micro_kernel, tiled_plan
from support.arrays import guarded, scrambled
from support.emulation import emulated_targets

pytestmark = pytest.mark.usefixtures("split_small_work")

PAIRS = list(itertools.product(["u1", "i1"], repeat=2))
# An odd element and an odd group; several chunks; several column blocks.
SHAPES = [(49, 37, 43), (50, 2051, 33), (48, 600, 1100)]


@pytest.fixture
def chosen(monkeypatch):
    """The micro-kernels of this test's plans. Appending True first makes multiplies slow."""
    found = []

    def choose(product, settings):
        target = replace(settings.target, multiplies_slowly=found[:1] == [True])
        found.append(micro_kernel.choose_gemm(product, replace(settings, target=target)))
        return found[-1]

    monkeypatch.setattr(tiled_plan, "choose_gemm", choose)
    with emulated_targets():
        yield found
    cache.clear()


def check_extremes(shape, pair, constant):
    rng = np.random.default_rng(shape)

    def extremes(size, dtype):
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        return rng.choice(np.array([low, low, high, high, 1, 77], dtype), size)

    a, b = extremes(shape[:2], pair[0]), extremes(shape[1:], pair[1])
    a[0], b[:, 0] = a.max(), b.min()
    expected = a.astype("f8") @ b.astype("f8")
    operands = (guarded(a), lw.constant(b)) if constant else (scrambled(a, rng), scrambled(b, rng))
    with lw.options(threads=3):
        np.testing.assert_array_equal(lw.matmul(*operands), expected)


@pytest.mark.parametrize("slow", [False, True])
@pytest.mark.parametrize("pair", PAIRS, ids="-".join)
def test_crossed_pairs_and_plain_ones(chosen, pair, slow):
    chosen.append(slow)
    for turn, shape in enumerate(SHAPES if slow else SHAPES[:1], PAIRS.index(pair)):
        with lw.options(target="sse41" if turn % 3 == 2 else "avx2"):
            check_extremes(shape, pair, constant=turn % 2 == 0)
        assert isinstance(chosen[-1], CrossedPairs) == slow


@pytest.mark.parametrize(
    "target, pair",
    [("avx2_vnni", ("u1", "u1")), ("avx512_vnni", ("i1", "i1")), ("neon+dotprod", ("u1", "i1"))],
)
def test_a_flipped_sign_is_corrected_once_for_all_rows(chosen, target, pair):
    for turn, shape in enumerate(SHAPES):
        with lw.options(target=target):
            check_extremes(shape, pair, constant=turn != 1)
        assert chosen[-1].flips_left and chosen[-1].caller_compensates
