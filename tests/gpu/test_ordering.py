"""Sorts, searches, and selections by masks and by overlap."""

from itertools import pairwise

import numpy as np
import pytest

import lanewise as lw
from lanewise.graph.selection import Suppress
from lanewise.kernels.gpu import sort_plan
from lanewise.ops.compaction import expanded, selected_positions, selected_rows
from lanewise.ops.rules import apply
from support.arrays import random_array, scrambled

SPECIAL = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0]


@pytest.fixture(autouse=True)
def _small_tiles(monkeypatch):
    monkeypatch.setattr(sort_plan, "TILE", 512)


def with_ties(rng, shape, dtype):
    x = random_array(rng, shape, dtype)
    x.flat[::3] = x.flat[0]
    if x.dtype.kind == "f":
        x.flat[1:13] = SPECIAL
    return scrambled(x, rng)


@pytest.mark.parametrize(
    ("shape", "axis", "dtype"),
    [((2, 1100), 1, "f4"), ((513,), 0, "f8"), ((5, 3, 41), 0, "u8"), ((20, 1), 1, "i2")],
)
def test_sorts_and_stable_orders(gpu, shape, axis, dtype):
    x = with_ties(np.random.default_rng(0), shape, dtype)
    values, order = lw.jit(lambda x: (np.sort(x, axis), np.argsort(x, axis)))(x)
    np.testing.assert_array_equal(values, np.sort(x, axis), strict=True)
    np.testing.assert_array_equal(order, np.argsort(x, axis, stable=True), strict=True)


def test_the_largest_values_and_a_median(nvidia):
    x = np.random.default_rng(0).integers(0, 99, (2, 301)).astype(np.float32)
    (values, order), median = lw.jit(lambda x: (lw.top_k(x, 2), np.median(x, 1)))(x)
    np.testing.assert_array_equal(order, np.argsort(-x, 1, stable=True)[:, :2])
    np.testing.assert_array_equal(values, np.sort(x)[:, :-3:-1])
    np.testing.assert_array_equal(median, np.median(x, 1))


@pytest.mark.parametrize(("side", "dtype"), [("left", "f4"), ("right", "u8")])
def test_searches(gpu, side, dtype):
    rng = np.random.default_rng(0)
    values = with_ties(rng, 150, dtype)
    table = scrambled(np.sort(values[:64]), rng)
    found = lw.jit(lambda table, values: np.searchsorted(table, values, side))(table, values)
    np.testing.assert_array_equal(found, np.searchsorted(table, values, side))


@pytest.mark.parametrize("count", [2, 9])
def test_interpolation(gpu, count):
    rng = np.random.default_rng(0)
    x, knots, heights = with_ties(rng, 50, "f8"), np.linspace(-1, 1, count), rng.random(count)
    found = lw.jit(lambda *given: np.interp(*given, left=7))(x, knots, heights)
    np.testing.assert_allclose(found, np.interp(x, knots, heights, left=7), rtol=1e-14)


def test_rows_that_a_mask_selects(gpu):
    rng = np.random.default_rng(0)
    x, mask = rng.random((40, 3), np.float32), rng.random(40) < 0.5
    count, expected = int(mask.sum()), x.copy()
    expected[mask] = -x[:count]

    @lw.jit
    def moves(x, mask):
        put = expanded(x, mask, -x[:count])
        return selected_rows(x, mask, count), selected_positions(mask, count), put

    for pair in zip(moves(x, mask), (x[mask], np.flatnonzero(mask), expected), strict=True):
        np.testing.assert_array_equal(*pair)
    with pytest.raises(ValueError, match=f"the values have {count} rows"):
        moves(x, mask | True)


def test_suppression_of_boxes(gpu):
    rng = np.random.default_rng(0)
    corners, starts, most = rng.integers(0, 60, (130, 2)), np.array([0, 0, 120, 130]), 70
    boxes = np.concatenate([corners, corners + 4], 1).astype(np.float32)
    expected = np.zeros(130, bool)
    for start, stop in pairwise(starts):
        for i in range(start, stop):
            kept = corners[start:i][expected[start:i]]
            shared = np.maximum(4 - abs(kept - corners[i]), 0).prod(1)
            expected[i] = len(kept) < most and not (shared / (32 - shared) > 0.125).any()
    assert expected[:120].sum() == most and not expected[:most].all()
    suppress = lw.jit(lambda *given: apply(Suppress(), *given))
    found = suppress(boxes, starts, np.array(most), np.array(0.125, np.float32))
    np.testing.assert_array_equal(found, expected)
