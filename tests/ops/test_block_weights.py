"""`quantized` with blocks, `quantize_weights`, `take` of such tables, and `precision`."""

import gc
import pickle
import tracemalloc

import numpy as np
import pytest

import lanewise as lw
from lanewise.base.counters import counters
from lanewise.runtime.memory import slabs
from support.block_weights import FORMATS, random_weights
from support.processes import run_python

rng = np.random.default_rng(0)


def close(result, expected):
    assert result.shape == expected.shape
    np.testing.assert_allclose(result, expected, rtol=0, atol=2e-6 * abs(expected).max())


@pytest.mark.parametrize("name", FORMATS)
def test_take_reads_rows_of_a_packed_table(name):
    w = random_weights(rng, name, 300, 37)
    ids = np.array([[36, 0, -1], [17, -37, 16]])
    close(lw.take(w.operand.T, ids), w.floats.T[ids])


@pytest.mark.parametrize("constant", [lw.constant, np.asarray])
def test_take_along_either_axis(constant):
    w = random_weights(rng, "q4_k", 300, 37, constant)
    ids = np.array([[5, -2, 33]], np.int8)
    for axis in (0, 1, None):
        close(lw.take(w.operand, ids, axis), np.take(w.floats, ids, axis))
    assert lw.take(w.operand, ids[:0], 1).shape == (300, 0, 3)
    for wrong in (37, -38):  # the first lies in the last panel's padding
        with pytest.raises(lw.IndexRangeError, match=str(wrong)):
            lw.take(w.operand, np.array([wrong]), 1)


def test_take_of_a_table_without_blocks():
    codes, scale = rng.integers(0, 256, (9, 6), np.uint8), rng.random((9, 1), np.float32)
    close(lw.take(lw.quantized(codes, scale, 3), [8, 1]), ((codes - 3.0) * scale)[[8, 1]])


def test_take_of_a_run_time_number_of_rows():
    w = random_weights(rng, "q4_0", 64, 37)
    rows = lw.jit(lambda ids, table: lw.take(table, ids), dynamic=True)
    table, before = w.operand.T, counters.traced
    for count in (3, 5, 30):
        close(rows(np.arange(count), table), w.floats.T[:count])
    assert counters.traced == before + 1


@pytest.mark.parametrize("name", ["q4_k", "uint4"])
def test_arrays_that_are_not_constant(name):
    w, x = random_weights(rng, name, 300, 7, np.asarray), rng.standard_normal((3, 300), np.float32)
    close(x @ w.operand, x @ w.floats)


def test_plain_arrays_are_referred_to_and_may_have_a_batch_and_any_block():
    codes, scale = rng.integers(-8, 8, (2, 10, 3), np.int8), rng.random((2, 4, 3), np.float32)
    w, x = lw.quantized(codes, scale, block=3, bits=4), rng.standard_normal((5, 10), np.float32)
    for _ in range(2):
        close(x @ w, x @ (codes * scale.repeat(3, 1)[:, :10]))
        scale *= 2


def test_other_operands_beside_packed_weights():
    w = random_weights(rng, "q5_1", 40, 21)
    x = rng.standard_normal((2, 3, 40))
    assert (x @ w.operand).dtype == np.float64
    close(x @ w.operand, x @ w.floats)
    columns = np.float32(x).transpose(0, 2, 1)
    close(w.operand.T @ columns, w.floats.T @ columns)
    close(w.operand.T @ columns[0, :, 0], w.floats.T @ columns[0, :, 0])
    close(columns[0, :21].T @ w.operand.T, columns[0, :21].T @ w.floats.T)
    codes = rng.integers(0, 256, (3, 40), np.uint8)
    close(lw.quantized(codes, 0.5, 9) @ w.operand, (codes - 9.0) / 2 @ w.floats)
    assert (np.ones((0, 40), np.float32) @ w.operand).shape == (0, 21)
    with pytest.raises(lw.ShapeError, match="of size 41"):
        np.ones(41, np.float32) @ w.operand


def test_parameters_that_broadcast_are_packed_for_each_column():
    codes, first = rng.integers(0, 16, (20, 128), np.uint8), rng.integers(1, 9, (1, 4), np.uint8)
    second, x = rng.random((20, 2), np.float32), rng.standard_normal(128, np.float32)
    for factors in (second[:1], second[:1, :1]):
        scale = lw.quantized(first, factors, block=2)
        w = lw.quantized(lw.constant(codes), scale, block=32, bits=4, offset=-1.5)
        scales = first * np.broadcast_to(factors, (1, 2)).repeat(2, 1)
        close(x @ w.T, x @ (codes * np.float64(scales.repeat(32, 1)) - 1.5).T)


def test_in_loops():
    w = random_weights(rng, "q8_0", 64, 64)
    operand, x = w.operand, rng.standard_normal((3, 64), np.float32)

    def unrolled(x):
        for _ in range(100):
            x = np.tanh(x @ operand / 300) + 1
        return x

    expected = np.float64(x)
    for _ in range(100):
        expected = np.tanh(expected @ w.floats / 300) + 1
    close(lw.jit(unrolled)(x), expected)
    close(lw.fori_loop(0, 100, lambda _, x: np.tanh(x @ operand / 300) + 1, x), expected)


def test_arrays_with_run_time_sizes():
    product = lw.jit(lambda x, w: x @ w, dynamic=True)
    for depth in (70, 96, 130):
        w = random_weights(rng, "q4_1", depth, 5, np.asarray)
        x = rng.standard_normal((3, depth), np.float32)
        close(product(x, w.operand), x @ w.floats)


def test_the_gradient_of_the_activations():
    w = random_weights(rng, "q6_k", 300, 21)
    operand, dy = w.operand, rng.standard_normal((3, 21), np.float32)
    close(lw.vjp(lambda x: x @ operand)(np.ones((3, 300), np.float32), dy), dy @ w.floats.T)


@pytest.mark.parametrize("name, bits", [("q4_0", 4.5), ("q4_k", 4.625), ("q6_k", 6.5625)])
def test_only_the_packed_form_is_kept(name, bits, monkeypatch):
    monkeypatch.setattr(slabs, "SHARED_SIZES", ())  # tracemalloc would count a whole slab
    random_weights(rng, name, 32, 16)
    tracemalloc.start()
    operand = random_weights(rng, name, 1024, 512).operand
    gc.collect()
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert operand.nbytes == 1024 * 512 * bits / 8 and kept < 1.1 * operand.nbytes


def test_weights_in_one_slab_do_not_overlap_and_free_it_in_the_end():
    gc.collect()
    tracemalloc.start()
    arrays = [slabs.bytes_for_weights(size) for size in [70_001, 8_000_003] * 5]
    for number, array in enumerate(arrays):
        array[[0, -1]] = number
    assert [array[[0, -1]].tolist() for array in arrays] == [[n, n] for n in range(10)]
    assert not any(array.ctypes.data % 64 for array in arrays)
    del arrays, array
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert kept < 70_000


def test_four_bits_without_blocks_are_packed_too():
    codes, scale = rng.integers(-8, 8, (250, 32), np.int8), rng.random(32, np.float32)
    w, x = lw.quantized(lw.constant(codes), scale, bits=4), rng.standard_normal(250, np.float32)
    assert w.nbytes < 0.55 * codes.size
    close(x @ w, x @ (codes * np.float64(scale)))


@pytest.mark.parametrize("name", ["q4_k", "q6_k", "int4", "q8_0"])
def test_a_pickle_holds_the_same_weights(name):
    operand = random_weights(rng, name, 300, 21).operand
    copy = pickle.loads(pickle.dumps(operand))
    assert copy.layout == operand.layout
    x = rng.standard_normal(300, np.float32)
    assert (x @ copy).tobytes() == (x @ operand).tobytes()


@pytest.mark.parametrize("bits, block, size", [(4, 32, 1), (8, 32, 1e-6), (5, 64, 1e9), (4, 7, 1)])
def test_quantize_weights_gives_each_the_nearest_code(bits, block, size):
    w = np.float32(rng.standard_normal((100, 19)) * size)
    w[:, 3] = 0
    kept = lw.take(lw.quantize_weights(w, bits=bits, block=block), np.arange(19), 1)
    padded = np.pad(abs(w), [(0, -100 % block), (0, 0)]).reshape(-1, block, 19)
    step = padded.max(1).repeat(block, 0)[:100] / 2 ** (bits - 1)
    is_beyond_the_last_code = abs(w) > (2 ** (bits - 1) - 1.5) * step
    assert (abs(kept - w) <= np.where(is_beyond_the_last_code, 1.5, 0.503) * step).all()


CODES, SCALES = np.full((64, 3), 9, np.uint8), np.ones((2, 3), np.float32)


@pytest.mark.parametrize(
    "make, error, words",
    [
        (lambda: lw.quantized(CODES, SCALES, block=16), lw.ShapeError, r"expected \(4, 3\)"),
        (lambda: lw.quantized(CODES, SCALES, block=0), lw.ArgumentError, "block is 0"),
        (lambda: lw.quantized(CODES, SCALES, block=32.0), lw.DTypeError, "block is 32.0"),
        (lambda: lw.quantized(CODES, SCALES, block=32, bits=3), lw.ArgumentError, "bits is 3"),
        (lambda: lw.quantized(CODES, 1.0, offset=CODES), lw.DTypeError, "offset is uint8"),
        (
            lambda: lw.quantized(lw.constant(CODES + 7), SCALES, block=32, bits=4),
            lw.ArgumentError,
            "values holds 16",
        ),
        (
            lambda: lw.quantized(lw.constant(CODES.view("i1")), SCALES, block=32, bits=4),
            lw.ArgumentError,
            "values holds 9; expected from -8 to 7",
        ),
        (
            lambda: lw.quantized(lw.constant(CODES), SCALES, 16, block=32, bits=4),
            lw.ArgumentError,
            "zero_point",
        ),
        (lambda: lw.quantize_weights(SCALES * np.inf), lw.ArgumentError, "infinity"),
        (lambda: lw.quantize_weights(SCALES[0]), lw.ShapeError, "a matrix"),
        (lambda: lw.quantize_weights(CODES), lw.DTypeError, "a float type"),
        (lambda: lw.configure(precision="lowest"), lw.ArgumentError, "'medium'"),
    ],
)
def test_errors_name_their_cause(make, error, words):
    with pytest.raises(error, match=words):
        make()


def test_only_the_lowest_precision_rounds_activations():
    w = lw.quantize_weights(rng.standard_normal((64, 16)))
    layer, x = lw.jit(lambda x: x @ w), rng.standard_normal(64, np.float32)
    exact = layer(x)
    for precision in ("high", "low", "medium", "highest") * 2:
        with lw.options(precision=precision):
            assert np.array_equal(layer(x), exact) == (precision != "low")


def test_the_environment_sets_the_precision():
    code = """
        import os
        os.environ["LANEWISE_PRECISION"] = "low"
        import lanewise as lw

        with lw.options() as options:
            print(options.precision)
    """
    assert run_python(code).strip() == "low"
