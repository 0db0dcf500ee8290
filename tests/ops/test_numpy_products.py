"""Products of any numeric types, and the order of an einsum."""

import itertools

import numpy as np
import pytest

import lanewise as lw
from lanewise.ops.contraction_order import cheapest_order
from support.differential import assert_like_numpy
from support.targets import RUNNABLE


def operand(dtype, shape, seed=0):
    """Integers take their whole range, so that sums wrap."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    return (
        rng.random(shape) < 0.15 if dtype.kind == "b" else rng.integers(0, 4, shape).astype(dtype)
    )


@pytest.mark.parametrize(
    "types",
    [
        "i4,i4",
        "i8,i8",
        "u8,u8",
        "?,?",
        "i2,u1",
        "u2,i2",
        "u4,i4",
        "?,u1",
        "?,i8",
        "?,f2",
        "i2,f4",
        "f4,i4",
        "u1,f8",
    ],
)
def test_types(types):
    a, b = (operand(dtype, (21, 21), seed) for seed, dtype in enumerate(types.split(",")))
    bound = 1e-6 if "f" in types else 0
    assert_like_numpy(lambda a, b: (a @ b, a @ b[0], a[0, :3] @ b[:3]), a, b, rtol=bound)


@pytest.mark.parametrize("dtype", ["i4", "i8"])
@pytest.mark.parametrize(
    ("left", "right"),
    [((70, 1100), (1100, 50)), ((2, 1, 5, 9), (3, 9, 33)), ((9000,), (9000,)), ((3, 0), (0, 2))],
)
def test_shapes_and_layouts(dtype, left, right):
    a, b = operand(dtype, left), operand(dtype, right, 1)
    assert_like_numpy(lambda a, b: a @ b, a, b)
    assert_like_numpy(lambda a, b: a @ b, np.asfortranarray(a), np.asfortranarray(b))
    np.testing.assert_array_equal(a @ lw.constant(b), a @ b, strict=True)


@pytest.mark.parametrize("target", RUNNABLE)
def test_each_target(target):
    a, b = operand("i8", (20, 70)), operand("i8", (70, 37), 1)
    with lw.options(target=target):
        assert_like_numpy(lambda a, b: (a @ b, a.astype("i4") @ b.astype("i4"), a @ a[0]), a, b)


@pytest.mark.parametrize("types", ["u1,f8", "f4,f4", "u1,i8", "?,i2", "f2,f2"])
def test_many_short_rows(types):
    left, right = types.split(",")
    a, b = operand(left, (3, 400, 12)), operand(right, (12, 4), 1)

    def function(a, b):
        return a[..., :3] @ b[:3, :3], a[..., :5] @ b[:5, 0], a @ b[:, 1]

    assert_like_numpy(function, a, b)
    assert not any("matmul" in row.title for row in lw.jit(function).prepare(a, b).profile())


def test_the_bits_of_a_short_row_do_not_depend_on_the_batch():
    a, weights = np.random.default_rng(0).standard_normal((2, 2000, 4))
    for b in lw.constant(weights[:4, :3]), lw.constant(weights[0]):
        np.testing.assert_array_equal((a @ b)[:100], a[:100] @ b)


def test_run_time_sizes():
    f = lw.jit(lambda a, b: (a @ b, a.astype(float) @ b[:, 0]), dynamic=True)
    for rows, depth in (5, 3), (9, 3), (9, 40), (10, 41):
        a, b = operand("i2", (rows, depth)), operand("i4", (depth, 7))
        np.testing.assert_array_equal(f(a, b)[0], a @ b, strict=True)
        np.testing.assert_array_equal(f(a, b)[1], a.astype(float) @ b[:, 0], strict=True)


def test_only_the_operator_widens_two_bytes():
    a = operand("u1", (5, 5))
    wide, narrow = lw.jit(lambda a: (a @ a, np.dot(a, a)))(a)
    np.testing.assert_array_equal(wide, a.astype("i4") @ a, strict=True)
    np.testing.assert_array_equal(narrow, a @ a, strict=True)


def test_other_spellings():
    def function(a, img):
        powers = [np.linalg.matrix_power(a, n) for n in (0, 1, 6)]
        return *powers, np.matmul(a, a, dtype="f8"), img @ [0.25, 0.5, 0.125], [1, 2, 3] @ a

    assert_like_numpy(function, operand("i2", (2, 3, 3)), operand("u1", (4, 9, 3)))


@pytest.mark.skipif(not hasattr(np, "matvec"), reason="needs NumPy 2.2")
def test_stacks_of_matrices_and_vectors():
    def function(a, v):
        return np.matvec(a, v), np.matvec(a, v[0]), np.vecmat(v, a)

    assert_like_numpy(function, operand("i1", (2, 3, 3)), operand("i1", (2, 3)))


def test_an_einsum_takes_the_cheapest_order():
    a, b, c = (operand("f8", (150, 150), seed) for seed in range(3))
    f = lw.jit(lambda a, b, c: np.einsum("ij,kl,jk->il", a, b, c))
    assert [row.title for row in f.prepare(a, b, c).profile()] == ["matmul float64[150, 150]"] * 2
    np.testing.assert_array_equal(f(a, b, c), a @ c @ b)


def test_the_order_of_a_chain():
    chain = list(itertools.pairwise("abcd"))
    assert cheapest_order(chain, "ad", dict(a=9, b=9, c=9, d=9)) == ((0, 1), 2)
    assert cheapest_order(chain, "ad", dict(a=90, b=90, c=90, d=2)) == (0, (1, 2))


@pytest.mark.parametrize("count", [3, 5, 7, 10])
def test_random_einsums(count):
    rng = np.random.default_rng(count)
    sizes = dict(zip("abcdefg", rng.integers(1, 4, 7), strict=True))
    terms = ["".join(rng.choice(list(sizes), rng.integers(0, 4))) for _ in range(count)]
    subscripts = f"{','.join(terms)}->{''.join(sorted(set(''.join(terms)))[::-3])}"
    arrays = [operand("i8", [sizes[k] for k in term], i) for i, term in enumerate(terms)]
    assert_like_numpy(lambda *arrays: np.einsum(subscripts, *arrays), *arrays)
