"""Kernels work with a micro-kernel, and with a weight format, that they have never seen."""

import itertools
from dataclasses import dataclass

import numpy as np
import pytest

import lanewise as lw
from lanewise.dispatch import cache
from lanewise.ir import ops
from lanewise.ir.expr import broadcast, index
from lanewise.ir.types import F32, I8, stored_type
from lanewise.kernels.attention import plan as attention_plan
from lanewise.kernels.conv import direct_plan, pixels_plan
from lanewise.kernels.gemm import Accumulator, Gemm, choice, formats
from lanewise.kernels.matmul import micro_kernel
from lanewise.runtime.cache.fingerprint import key_of
from lanewise.targets.table import target_named
from support.convolution import conv_reference
from support.emulation import emulated_targets
from support.products import BF16


@dataclass(frozen=True)
class SumsInMemory(Gemm):
    """Its accumulator is one pointer, to sums that lie column by column."""

    def most_rows(self, vectors):
        return 6

    def _place(self, sums, row, vector):
        column_bytes = sums.rows * self.sum_type.bytes
        offset = vector * self.lanes * column_bytes + row * self.sum_type.bytes
        return sums.state[0] + offset, column_bytes

    def _get(self, b, sums, row, vector):
        at, stride = self._place(sums, row, vector)
        return b.load(self.sum_vector, at, stride=stride)

    def _put(self, b, sums, row, vector, value):
        at, stride = self._place(sums, row, vector)
        b.store(at, value, stride=stride)

    def start_from(self, b, tile):
        rows, vectors = len(tile), len(tile[0])
        sums = Accumulator(rows, vectors, [b.allocate(rows * vectors * self.sum_vector.bytes)])
        for row, vector in np.ndindex(rows, vectors):
            self._put(b, sums, row, vector, tile[row][vector])
        return sums

    def accumulate(self, b, sums, rows, vectors, groups, **how):
        left_step = index(how.get("left_step", self.left_step))
        right_step = index(how.get("right_step", self.panel_step))
        with b.range(index(groups)) as group:
            for vector, at in enumerate(vectors):
                count = how.get("last_count") if vector == len(vectors) - 1 else None
                right = self.load_weights(b, at + group * right_step, self.lanes, count)
                for row, start in enumerate(rows):
                    left = broadcast(b.load(self.left, start + group * left_step), self.lanes)
                    self._put(b, sums, row, vector, self._get(b, sums, row, vector) + left * right)
        return sums

    def read(self, b, sums):
        return [[self._get(b, sums, r, v) for v in range(sums.vectors)] for r in range(sums.rows)]


@dataclass(frozen=True)
class Nibbles:
    """Two weights of -8 to 7 in a byte."""

    def encode(self, panels):
        return panels[..., 0::2, :] & 15 | panels[..., 1::2, :] << 4

    def decode(self, b, at, vector, count, step):
        pairs = b.load(I8.with_lanes(vector.lanes // 2), at)
        return ops.cast(ops.interleave([pairs << 4 >> 4, pairs >> 4]), vector.element)


def forget_choices():
    choice.gemm_for.cache_clear()
    cache.clear()


@pytest.fixture
def in_memory(monkeypatch):
    def gemm_for(*arguments):
        usual = choice.gemm_for(*arguments)
        return SumsInMemory(usual.weights, usual.sum_type, 1, usual.lanes, 2, usual.registers)

    for planner in (micro_kernel, pixels_plan, attention_plan):
        monkeypatch.setattr(planner, "gemm_for", gemm_for)
    forget_choices()
    yield
    forget_choices()


@pytest.fixture
def nibbles(monkeypatch):
    row = formats.WeightFormat(I8, block=2, block_bytes=1, codec=Nibbles(), activations=F32)
    monkeypatch.setitem(formats.FORMATS, (I8, F32), row)
    forget_choices()
    yield row
    forget_choices()


def whole_numbers(dtype, *shape):
    """So small that sums of their products are exact in any order."""
    return np.random.default_rng(shape).integers(-8, 8, shape).astype(dtype)


def spec_of(primitive):
    return [kernel.spec for kernel in primitive._kernels() if hasattr(kernel.spec, "gemm")][-1]


@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.parametrize("shape", [(17, 40, 53), (7, 2100, 35)], ids=["short", "chunked"])
def test_matmul_with_sums_in_memory(in_memory, shape, constant):
    a, b = whole_numbers("f4", *shape[:2]), whole_numbers("f4", *shape[1:])
    product = lw.matmul.prepare(a, lw.constant(b) if constant else b)
    assert isinstance(spec_of(product).gemm, SumsInMemory)
    np.testing.assert_array_equal(product.run(), a.astype("i8") @ b.astype("i8"))


@pytest.mark.parametrize(
    ("impl", "size", "channels"), [("direct", 12, 5), ("direct", 30, 130), ("by_taps", 3, 64)]
)
def test_convolution_with_sums_in_memory(in_memory, impl, size, channels):
    x, w = whole_numbers("f4", 2, size, size, channels), whole_numbers("f4", 3, 3, channels, 37)
    with lw.options(impl=impl):
        conv = lw.conv.prepare(x, lw.constant(w), padding=1)
    spec = spec_of(conv)
    assert isinstance(spec.gemm, SumsInMemory)
    assert impl == "by_taps" or spec.chunked == (channels == 130)
    np.testing.assert_array_equal(conv.run(), conv_reference(x, w, (1, 1), [(1, 1)] * 2, (1, 1)))


def test_attention_with_sums_in_memory(in_memory):
    q, k, v = np.random.default_rng(0).standard_normal((3, 2, 45, 16), np.float32)
    attention = lw.attention.prepare(q, k, v)
    assert isinstance(spec_of(attention).gemm, SumsInMemory)
    weights = np.exp(np.einsum("hqd,hkd->hqk", q, k, dtype="f8") / 4)
    expected = np.einsum("hqk,hkd->hqd", weights / weights.sum(-1, keepdims=True), v)
    np.testing.assert_allclose(attention.run(), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("target", "dtype"), [("neon+i8mm", "i1"), ("neon+bf16", BF16), ("avx2_vnni", "i1")]
)
@pytest.mark.parametrize("rows", [3, 4])
def test_a_convolution_resumes_its_sums_in_the_units_own_order(monkeypatch, target, dtype, rows):
    monkeypatch.setattr(direct_plan, "_CHUNK_GROUPS", 16)
    monkeypatch.setattr(pixels_plan.Matrices, "best_height", lambda self, gemm: rows)
    x, w = whole_numbers(dtype, 1, 6, 7, 64), whole_numbers(dtype, 3, 3, 64, 40)
    with emulated_targets(), lw.options(target=target, impl="direct"):
        conv = lw.conv.prepare(x, lw.constant(w), dtype="f4")
        assert spec_of(conv).chunked
        np.testing.assert_array_equal(
            conv.run(), conv_reference(x, w, (1, 1), [(0, 0)] * 2, (1, 1))
        )


@pytest.mark.parametrize("depth", [33, 2100])
@pytest.mark.parametrize("rows", [3, 60], ids=["decoded in registers", "decoded by blocks"])
def test_matmul_with_half_a_byte_for_each_weight(nibbles, rows, depth):
    a, b = whole_numbers("f4", rows, depth), whole_numbers("i1", depth, 150)
    weights = lw.constant(b)
    product = lw.matmul.prepare(a, weights)
    spec = spec_of(product)
    assert (spec.gemm.weights if rows == 3 else spec.decodes_right) == nibbles
    np.testing.assert_array_equal(product.run(), a.astype("i8") @ b.astype("i8"))
    np.testing.assert_array_equal(np.asarray(weights), b)


def test_the_kernel_cache_tells_all_formats_apart_without_building_a_kernel():
    rows = [*formats.FORMATS.values(), formats.SMALL_INT8]
    assert len({key_of(row) for row in rows}) == len(rows)


@pytest.mark.parametrize("target", ["sse41", "avx2_vnni", "avx512_bf16", "neon", "neon+i8mm+bf16"])
def test_any_two_operand_types_have_a_format(target):
    types = [stored_type(np.dtype(each)) for each in ("f8", "f4", "f2", BF16, "i1", "u1")]
    for left, right in itertools.product(types, repeat=2):
        assert choice.gemm_for(left, right, target_named(target)).weights.element is right
