"""Products with block-quantised weights, against f64."""

from dataclasses import replace

import numpy as np
import pytest

import lanewise as lw
from lanewise.base.counters import counters
from lanewise.kernels.gemm.blocks import block_gemm_for
from lanewise.kernels.matmul import blocks_plan
from support.arrays import guarded, scrambled
from support.block_weights import FORMATS, error_bound, random_weights
from support.emulation import emulated_targets
from support.machines import on_any_threads

PRECISIONS = ("highest", "low")
OTHERS = ("avx2", "sse41", "generic", "avx512", "neon", "neon+dotprod", "neon+i8mm", "sve_256+i8mm")


def assert_within_bound(result, x, w, precision):
    assert result.dtype == np.float32
    error = abs(result - np.float64(x) @ w.floats)
    assert (error <= error_bound(x, w, precision)).all()


def with_guarded_panels(operand):
    operand.panels.view.buffer._array = guarded(operand.panels.view.array())
    return operand


def check_product(rng, name, precision, extreme=False):
    depth, columns = (int(rng.choice([rng.integers(2, 700), 256, 64])) for _ in range(2))
    w = random_weights(rng, name, depth, columns, extreme=extreme)
    x = rng.standard_normal((rng.integers(2, 20), depth), np.float32)
    x *= np.float32(10 ** rng.uniform(-3, 3, depth))
    x[0], x[1] = 5, -5
    operand, x = with_guarded_panels(w.operand), scrambled(x, rng)
    with lw.options(precision=precision):
        y = on_any_threads(lambda: x @ operand, (1, 3))
        assert on_any_threads(lambda: x[-1] @ operand, (1, 3)).tobytes() == y[-1].tobytes()
    assert_within_bound(y, x, w, precision)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("name", FORMATS)
def test_each_format_is_within_the_bound_whatever_the_batch_and_threads(
    name, precision, split_small_work
):
    check_product(np.random.default_rng(list(f"{name}{precision}".encode())), name, precision)


@pytest.mark.parametrize("streams", [1, 2, 3])
def test_one_row_in_any_number_of_streams(streams, monkeypatch, split_small_work):
    def with_streams(*arguments):
        *kind, target = arguments
        costs = target.costs._replace(streams=streams)
        return block_gemm_for(*kind, replace(target, costs=costs))

    monkeypatch.setattr(blocks_plan, "block_gemm_for", with_streams)
    check_product(np.random.default_rng(streams), "q4_k", "low")
    w = lw.quantize_weights(np.ones((64, 100)), bits=4)
    with lw.options(precision="low"):
        assert f"1x{16 * streams} tiles" in lw.matmul.explain(np.ones((1, 64), "f"), w)


@pytest.mark.parametrize("target", OTHERS)
def test_other_targets_on_the_largest_codes(target):
    rng = np.random.default_rng(list(target.encode()))
    names = ["q8_0", "q6_k", "q4_0", "q5_k"][: {"avx2": 4, "neon": 1, "generic": 1}.get(target, 2)]
    with emulated_targets(), lw.options(target=target):
        for name in names:
            check_product(rng, name, "low", extreme=True)
        check_product(rng, rng.choice(list(FORMATS)), "highest")


@pytest.mark.parametrize("name", ["q4_0", "q4_k", "int4"])
def test_activations_that_are_bytes_already_lose_nothing(name):
    """The bound for 8 bits is wide enough to hide a small fault; this one is not."""
    rng = np.random.default_rng(1)
    w = random_weights(rng, name, 320, 40)
    x = np.float32(rng.integers(-127, 128, (9, 320)))
    x[:, ::32] = 127
    with lw.options(precision="low"):
        assert_within_bound(x @ w.operand, x, w, "highest")


@pytest.mark.core
@pytest.mark.parametrize("precision", PRECISIONS)
def test_codes_at_their_zero_points_give_exactly_zero(precision):
    rng = np.random.default_rng(6)
    zero_points, scales = rng.integers(0, 256, (3, 20), np.uint8), rng.random((3, 20), np.float32)
    codes = zero_points.repeat(32, 0)
    codes[40, 7] ^= 1
    w, x = lw.quantized(lw.constant(codes), scales, zero_points, block=32), 1 + rng.random((9, 96))
    with lw.options(precision=precision):
        assert np.argwhere(np.float32(x) @ w).tolist() == [[row, 7] for row in range(9)]


@pytest.mark.core
def test_the_usual_format_on_any_cpu():
    check_product(np.random.default_rng(7), "q4_k", "low")


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_ragged_last_block(precision):
    codes = np.broadcast_to(np.uint8([9, 10]), (40, 2))
    w = lw.quantized(lw.constant(codes), np.ones((2, 2), np.float32), 8, block=32, bits=4)
    with lw.options(precision=precision):
        np.testing.assert_allclose(guarded(np.ones((1, 40), np.float32)) @ w, [[40, 80]], 2e-7)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_block_whose_sum_overflows_f16(precision):
    one = np.ones((1, 1), np.float16)
    w = lw.quantized(lw.constant(np.zeros((32, 1), np.uint8)), one, block=32, bits=4, offset=one)
    with lw.options(precision=precision):
        assert (np.full(32, 4000, np.float16) @ w).tolist() == [128_000]


@pytest.mark.parametrize("precision", PRECISIONS)
def test_special_values_stay_in_their_rows(precision):
    rng = np.random.default_rng(2)
    w = random_weights(rng, "q4_0", 70, 20)
    x = rng.standard_normal((9, 70), np.float32)
    with lw.options(precision=precision):
        before = x @ w.operand
        x[1, 69], x[3, 0], x[4, 33], x[6], x[7] = np.nan, np.inf, -np.inf, 0, 1e-41
        y = x @ w.operand
    assert np.isnan(y[1]).all() and not np.isfinite(y[3:5]).any()
    assert not y[6].any() and (abs(y[7]) < 1e-36).all()
    assert y[[0, 2, 5, 8]].tobytes() == before[[0, 2, 5, 8]].tobytes()


def test_the_epilogue_is_fused():
    rng = np.random.default_rng(3)
    w = random_weights(rng, "q4_0", 96, 300)
    bias, residual = rng.standard_normal(300, np.float32), rng.standard_normal((2, 5, 300), "f")
    x, operand = rng.standard_normal((2, 5, 96), np.float32), w.operand
    layer = lw.jit(lambda x, r: np.tanh(x @ operand + bias) + r)
    for rows in (np.s_[:], np.s_[:1, :1]):
        assert len(layer.prepare(x[rows], residual[rows]).profile()) == 1
        expected = np.tanh(x[rows] @ w.floats + bias) + residual[rows]
        np.testing.assert_allclose(layer(x[rows], residual[rows]), expected, atol=2e-5)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_run_time_rows_share_kernels_and_bits(precision):
    rng = np.random.default_rng(4)
    operand = random_weights(rng, "q4_k", 300, 100).operand
    x = rng.standard_normal((300, 300), np.float32)
    layer = lw.jit(lambda x, w: x @ w, dynamic=True)
    with lw.options(precision=precision):
        expected = x @ operand
        layer(x[:5], operand)
        before = counters.traced, counters.compiled
        for rows in (2, 7, 8, 9, 33, 130, 299):
            assert layer(guarded(x[:rows]), operand).tobytes() == expected[:rows].tobytes()
    assert (counters.traced, counters.compiled) == before


@pytest.mark.parametrize(
    "target, instruction",
    [
        ("avx2", "vpmaddubsw"),
        ("avx2_vnni", "vpdpbusd"),
        ("avx512_vnni", "vpdpbusd"),
        ("neon+dotprod", "sdot"),
        ("neon+i8mm", "smmla"),
        ("sve_256", "sdot"),
        ("sve_512+i8mm", "smmla"),
    ],
)
def test_the_targets_dot_instruction_is_used(target, instruction):
    operand = random_weights(np.random.default_rng(5), "q4_1", 64, 64).operand
    with lw.options(target=target, precision="low"):
        text = lw.matmul.prepare(np.ones((8, 64), np.float32), operand).asm()
    assert instruction in text and "smull" not in text
