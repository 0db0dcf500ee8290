"""Products of element-wise work, and sums by label: neither stores or reads more than it must."""

import numpy as np
import pytest

import lanewise as lw
from support.arrays import guarded
from support.targets import RUNNABLE

pytestmark = pytest.mark.filterwarnings("error::lanewise.FallbackWarning")


def explained(function, *inputs):
    return lw.jit(function).prepare(*inputs).explain()


def small_integers(*shapes, dtype=np.float32):
    """Sums of their products are exact in any order."""
    rng = np.random.default_rng(0)
    return [guarded(rng.integers(-3, 4, shape).astype(dtype)) for shape in shapes]


WEIGHTS = small_integers((83, 37))[0]
CONSTANT = lw.constant(WEIGHTS)
PRODUCTS = {
    "centred": (lambda x, mean, w: (x - mean) @ w, (9001, 83), (83,), (83, 37)),
    "negated, and deep": (lambda x, w: -x @ w + 1, (301, 2500), (2500, 70)),
    "scaled rows": (
        lambda x, s, w: np.maximum((x * s + 1) @ w, 0),
        (5000, 131),
        (5000, 1),
        (131, 9),
    ),
    "transposed": (lambda x, v: 2 * x.T @ v, (20_011, 45), (20_011, 21)),
    "on the right": (lambda w, x: w @ np.abs(x), (50, 300), (300, 2003)),
    "on the right, for few rows": (lambda w, x: w @ np.abs(x), (5, 300), (300, 2003)),
    "on the right, transposed": (lambda w, x, y: w @ (x - y).T, (40, 70), (9001, 70), (9001, 70)),
    "both": (lambda x, y: (x + 1) @ (y - 1), (40, 30_001), (30_001, 35)),
    "one operand twice": (lambda x, mean: (x - mean).T @ (x - mean), (30_001, 33), (33,)),
    "batches": (lambda x, w: (x * x) @ w, (3, 3001, 70), (3, 70, 20)),
    "a shared right operand": (lambda x, w: (x * x) @ w, (3, 3001, 70), (70, 20)),
    "constant weights": (lambda x: (x - 1) @ CONSTANT, (9001, 83)),
}


@pytest.mark.parametrize("name", PRODUCTS)
def test_operands_are_computed_block_by_block(name):
    function, *shapes = PRODUCTS[name]
    inputs, number = small_integers(*shapes), list(PRODUCTS).index(name)
    want = (inputs[0] - 1) @ WEIGHTS if name == "constant weights" else function(*inputs)
    with lw.options(target=RUNNABLE[-1 - number % min(len(RUNNABLE), 3)], threads=2):
        text = explained(function, *inputs)
        assert text.startswith("1 fused step") and "computed block by block" in text
        for dynamic in (False, True):
            np.testing.assert_array_equal(
                lw.jit(function, dynamic=dynamic)(*inputs), want, strict=True
            )


@pytest.mark.parametrize("options", [{}, {"strict_floats": True}, {"precision": "medium"}])
def test_a_computed_operand_has_the_bits_of_a_stored_one(options):
    rng = np.random.default_rng(0)
    x, w = rng.standard_normal((9001, 83), np.float32), rng.standard_normal((83, 40), np.float32)
    with lw.options(**options):
        want = lw.matmul(lw.jit(lambda x: x * x + 0.1)(x), w)
        assert lw.jit(lambda x, w: (x * x + 0.1) @ w)(x, w).tobytes() == want.tobytes()


@pytest.mark.parametrize(
    ("layout", "reason"),
    [(np.s_[:, ::2], "no long and dense rows"), (np.s_[:3000, :100], "the cache holds it")],
)
def test_explain_says_why_an_operand_is_stored(layout, reason):
    x, w = small_integers((9000, 200), (100, 30))
    x = x.astype(np.int8) if "cache" in reason else x

    def product(x, w):
        return np.abs(x) @ w

    assert reason in explained(product, x[layout], w)
    np.testing.assert_array_equal(lw.jit(product)(x[layout], w), product(x[layout], w))


@pytest.mark.parametrize(
    ("shape", "row", "dtype"),
    [
        ((5003,), (16,), np.float64),
        ((5003,), (11,), np.float32),
        ((40_000,), (), np.float64),
        ((70, 90), (3,), np.uint8),
        ((3,), (2, 5), np.int32),
    ],
)
@pytest.mark.parametrize("dynamic", [False, True])
def test_sums_by_label(shape, row, dtype, dynamic, split_small_work):
    def statistics(x, labels):
        masks = [labels == k for k in (-2, 0, 1, 2, 4, 5)]
        return (
            np.array([x[mask].sum(0) for mask in masks]),
            np.array([x[mask].sum() for mask in masks]),
            np.array([mask.sum() for mask in masks]),
        )

    rng = np.random.default_rng(0)
    labels = guarded(rng.integers(-4, 8, shape).astype(np.int8 if row else np.int64))
    (x,) = small_integers(shape + row, dtype=dtype)
    if x.dtype.kind == "f":
        x[labels == 3], x[labels == 4] = np.nan, np.inf
    assert explained(statistics, x, labels).count(". group_sums") == 2
    got = lw.jit(statistics, dynamic=dynamic)(x, labels)
    for a, b in zip(got, statistics(x, labels), strict=True):
        np.testing.assert_array_equal(a, b, strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_means_by_label_are_accurate_on_any_threads(dtype):
    def means(x, labels):
        return np.array([x[labels == k].mean(0) for k in range(5)])

    x, labels = np.full((1_000_000, 2), 0.1, dtype), np.arange(1_000_000) % 4
    with lw.options(threads=1):
        got = lw.jit(means)(x, labels)
    with lw.options(threads=3):
        assert lw.jit(means)(x, labels).tobytes() == got.tobytes()
    np.testing.assert_allclose(got[:4], x[:4], 4 * np.finfo(dtype).eps)
    assert np.isnan(got[4]).all()
