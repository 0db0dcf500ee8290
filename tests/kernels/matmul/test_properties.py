"""Seeded problems of every shape, layout, type and thread count, against NumPy in f64."""

import itertools

import numpy as np
import pytest

import lanewise as lw
from support.arrays import guarded, random_array, scrambled
from support.emulation import emulated_targets
from support.products import BF16, assert_product_close, random_sizes, reference_matmul
from support.targets import HOST, RUNNABLE

pytestmark = pytest.mark.usefixtures("split_small_work")

FLOATS = [("f4", "f4"), ("f8", "f8"), ("f4", "f8"), ("f8", "f2")]
HALVES = [(BF16, BF16), ("f2", "f2"), ("f4", BF16), ("f4", "f2"), (BF16, "f2")]
BYTES = list(itertools.product(["u1", "i1"], repeat=2))
MIXED = [("f4", "i1"), (BF16, "u1"), ("i1", "f4")]
ALL_PAIRS = FLOATS + HALVES + BYTES + MIXED
WIDER = ["avx2_vnni", "avx512", "avx512_vnni", "avx512_bf16"]


def _name(pair):
    return "-".join(np.dtype(dtype).name for dtype in pair)


def check_random_problem(rng, pair, constant=None):
    rows, depth, columns = random_sizes(rng)
    batch = [int(size) for size in rng.integers(1, 4, rng.choice([0, 0, 1, 2]))]
    a_batch, b_batch = ([n if rng.random() < 0.7 else 1 for n in batch] for _ in "ab")
    a = scrambled(random_array(rng, (*a_batch, rows, depth), pair[0]), rng)
    b = scrambled(random_array(rng, (*b_batch, depth, columns), pair[1]), rng)
    expected = reference_matmul(a, b)
    weights = lw.constant(b) if (rng.random() < 0.5 if constant is None else constant) else b
    dtype = "i4" if a.dtype.kind in "iu" and b.dtype.kind in "iu" else "f4"
    dtype = "f8" if np.float64 in (a.dtype, b.dtype) else dtype
    out = scrambled(np.ones(expected.shape, dtype), rng)
    with lw.options(threads=int(rng.integers(1, 8))):
        assert lw.matmul(a, weights, out=out) is out
    assert_product_close(out, expected, a, b)


@pytest.mark.parametrize("target", RUNNABLE)
@pytest.mark.parametrize("pair", ALL_PAIRS, ids=_name)
def test_every_type_on_every_target_of_the_host(pair, target):
    rng = np.random.default_rng([ALL_PAIRS.index(pair), RUNNABLE.index(target)])
    with lw.options(target=target):
        for constant in (False, True):
            check_random_problem(rng, pair, constant)


@pytest.mark.parametrize("target", [name for name in WIDER if name not in RUNNABLE])
@pytest.mark.parametrize("pair", [("f4", "f4"), (BF16, BF16), *BYTES], ids=_name)
def test_the_plans_of_wider_targets(pair, target):
    rng = np.random.default_rng([ALL_PAIRS.index(pair), WIDER.index(target)])
    with emulated_targets(), lw.options(target=target):
        check_random_problem(rng, pair)


@pytest.mark.parametrize("seed", range(10))
def test_f32_shapes_and_strides(seed):
    rng = np.random.default_rng(seed)
    for _ in range(8):
        check_random_problem(rng, ("f4", "f4"))


@pytest.mark.core
@pytest.mark.parametrize("pair", [("f4", "f4"), ("f8", "f8"), (BF16, BF16), *BYTES], ids=_name)
def test_tiles_with_tails_at_guard_pages(pair):
    rng = np.random.default_rng(1)
    a = guarded(random_array(rng, (13, 37), pair[0]))
    b = guarded(random_array(rng, (37, 21), pair[1]))
    with lw.options(threads=3):
        result = lw.matmul(a, b if pair[1] in ("f4", "u1") else lw.constant(b))
    assert_product_close(result, reference_matmul(a, b), a, b)


@pytest.mark.parametrize("rank", [0, 1, 2, 3])
@pytest.mark.parametrize("constant", [False, True])
def test_every_broadcast_pattern_up_to_rank_5(rank, constant):
    """Each batch axis is in both operands, in one or in neither, and leading 1s may be absent."""
    rng = np.random.default_rng(rank)
    patterns = itertools.product([(1, 1), (1, 0), (0, 1), (0, 0)], repeat=rank)
    for number, pattern in enumerate(patterns):
        shapes = []
        for side, matrix in enumerate([(7, 5), (5, 19)]):
            batch = [n if has[side] else 1 for n, has in zip((2, 3, 4), pattern, strict=False)]
            while batch[:1] == [1] and rng.random() < 0.5:
                batch.pop(0)
            shapes.append((*batch, *matrix))
        a, b = (guarded(random_array(rng, shape, "f4")) for shape in shapes)
        weights = lw.constant(b) if constant else b
        for threads in {1, 2, number % 5 + 3}:
            with lw.options(threads=threads):
                assert_product_close(lw.matmul(a, weights), reference_matmul(a, b), a, b)


@pytest.mark.parametrize("seed", range(16))
def test_post_arguments_of_any_broadcast_shape(seed):
    rng = np.random.default_rng(seed)
    rows, depth, columns = random_sizes(rng)
    a = random_array(rng, (2, 3, rows, depth), "f4")
    b = random_array(rng, (3, depth, columns) if seed % 2 else (depth, columns), "f4")
    full = (2, 3, rows, columns)
    bias, gate = (
        scrambled(random_array(rng, [n if rng.random() < 0.5 else 1 for n in full], dtype), rng)
        for dtype in ("f4", bool)
    )
    with lw.options(threads=int(rng.integers(1, 8))):
        result = lw.matmul(
            a,
            lw.constant(b) if seed % 4 < 2 else b,
            bias=bias,
            post=lambda z, g: np.where(g, np.tanh(z), z),
            post_args=(gate,),
        )
    z = reference_matmul(a, b) + bias
    assert result.flags.c_contiguous
    assert_product_close(result, np.where(gate, np.tanh(z), z), a, b)


@pytest.mark.parametrize(
    "rows, depth, columns, layout",
    [
        (300, 1500, 700, "plain"),
        (300, 1500, 700, "constant"),
        (1100, 1030, 70, "transposed"),
        (3, 700, 2100, "plain"),
        (11, 700, 2100, "plain"),
        (2, 2100, 2100, "constant"),
        (5, 300, 1100, "transposed"),
        (1500, 9000, 3, "constant"),
        (2100, 300, 1, "transposed"),
        (5, 70_000, 9, "plain"),
    ],
)
def test_problems_of_several_blocks_give_the_same_bits_on_any_threads(rows, depth, columns, layout):
    rng = np.random.default_rng(rows)
    a, b = random_array(rng, (rows, depth), "f4"), random_array(rng, (depth, columns), "f4")
    if layout == "transposed":
        a, b = (guarded(x.T).T if rows > 8 or x is b else x for x in (a, b))
    weights = lw.constant(b) if layout == "constant" else b
    results = []
    for threads in (1, 2, 7):
        with lw.options(threads=threads, target=HOST):
            results.append(lw.matmul(a, weights))
    assert_product_close(results[0], reference_matmul(a, b), a, b)
    assert all(np.array_equal(result, results[0]) for result in results)


def _stepped(array, step):
    """The same values, `step` elements apart along each row, ending at a guard page."""
    wide = np.repeat(array[:, :: np.sign(step)], abs(step), axis=1)
    return guarded(wide[:, : wide.shape[1] - abs(step) + 1])[:, ::step]


@pytest.mark.parametrize("step", [-1, 2, 3, 4, 5])
@pytest.mark.parametrize("pair", [("f4", "f4"), ("f4", "f2"), ("u1", "i1")], ids=_name)
def test_operands_with_a_step_between_their_columns(pair, step):
    """Streamed in place, streamed and packed, packed, and as dot products."""
    rng = np.random.default_rng(step + 1)
    shapes = [(2, 130, 1088), (3, 130, 1091), (30, 70, 50), (70, 131, 2)]
    for rows, depth, columns in shapes if pair[1] == "f4" else shapes[step % 2 :: 2]:
        a = _stepped(random_array(rng, (rows, depth), pair[0]), step)
        b = _stepped(random_array(rng, (depth, columns), pair[1]), step)
        assert_product_close(lw.matmul(a, b), reference_matmul(a, b), a, b)


@pytest.mark.parametrize("target, columns", [("avx2", 24), ("avx2", 19), ("avx512_vnni", 75)])
@pytest.mark.parametrize("pair", [("f4", "f4"), ("i1", "i1")], ids=_name)
def test_a_tile_one_vector_wider_than_a_panel(pair, target, columns):
    rng = np.random.default_rng(columns)
    a, b = (guarded(random_array(rng, s, pair[0])) for s in [(53, 1100), (1100, columns)])
    with emulated_targets(), lw.options(target=target):
        for weights in (b, lw.constant(b)):
            assert_product_close(lw.matmul(a, weights), reference_matmul(a, b), a, b)


@pytest.mark.core
def test_bytes_with_many_rows_and_columns():
    rng = np.random.default_rng(2)
    a, b = guarded(random_array(rng, (49, 37), "u1")), random_array(rng, (37, 193), "i1")
    np.testing.assert_array_equal(lw.matmul(a, lw.constant(b)), reference_matmul(a, b))


@pytest.mark.parametrize("target", ["neon+dotprod+i8mm+bf16", "sve_256+dotprod+i8mm+bf16"])
@pytest.mark.parametrize("pair", [(BF16, BF16), ("u1", "i1")], ids=_name)
def test_rows_packed_in_pairs_have_the_bits_of_rows_alone(pair, target):
    rng = np.random.default_rng(3)
    depth = 8301 if target.startswith("neon") else 45  # several chunks, and one
    a = guarded(random_array(rng, (27, depth), pair[0]))
    b = random_array(rng, (depth, 200), pair[1])
    weights, dtype = lw.constant(b), "f4" if pair[0] == BF16 else "i4"
    with emulated_targets(), lw.options(target=target, threads=3):
        product = lw.matmul.prepare(a, weights, dtype=dtype)
        result = product.run()
        np.testing.assert_array_equal(result[20:], lw.matmul(a[20:], weights, dtype=dtype))
    assert "left operand: packed" in product.explain()
    assert_product_close(result, reference_matmul(a, b), a, b)
