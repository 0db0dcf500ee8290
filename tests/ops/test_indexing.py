"""Random subscripts with index arrays, and NumPy's functions that read and write at indices."""

import numpy as np
import pytest

import lanewise as lw
from lanewise.ops.compaction import expanded, selected_count, selected_rows
from support.arrays import random_array, scrambled
from support.differential import assert_like_numpy
from support.targets import RUNNABLE

DTYPES = [np.float32, np.int64, np.float64, np.uint8]


def random_subscript(rng, shape):
    """Index arrays, and a function from them to the key."""
    common = tuple(rng.choice([1, 3, 19, 0], rng.integers(0, 3), p=[0.2, 0.3, 0.45, 0.05]).tolist())
    arrays, entries = [], []
    for size in shape:
        kind = rng.choice(
            ["array", "list", "int", "slice", "whole", "mask"], p=[0.4, 0.1, 0.15, 0.15, 0.15, 0.05]
        )
        own = tuple(
            n if rng.random() < 0.7 else 1 for n in common[rng.integers(len(common) + 1) // 2 :]
        )
        if kind == "array":
            dtype = rng.choice(["int64", "int16", "uint8"])
            arrays.append(np.asarray(rng.integers(-size * (dtype != "uint8"), size, own, dtype)))
            at = len(arrays) - 1
            entries.append(lambda given, at=at: given[at])
            continue
        entry = {
            "list": rng.integers(-size, size, own).tolist(),
            "int": int(rng.integers(-size, size)),
            "slice": slice(*rng.choice([None, 1, -1], 2), rng.choice([None, 2, -1])),
            "whole": slice(None),
            "mask": rng.permutation(size) < (common[-1] if common and common[-1] <= size else 1),
        }[kind]
        entries.append(lambda given, entry=entry: entry)
    if rng.random() < 0.3:
        start, stop = sorted(rng.integers(len(entries) + 1, size=2))
        entries[start : min(stop, start + 1)] = [lambda given: ...]
    for extra in (None, None, True):
        if rng.random() < 0.15:
            entries.insert(rng.integers(len(entries) + 1), lambda given, extra=extra: extra)
    return arrays, lambda given: tuple(entry(given) for entry in entries)


def random_cases(seed):
    rng = np.random.default_rng(seed)
    for _ in range(6):
        shape = tuple(rng.choice([1, 3, 4, 19], rng.integers(1, 5)).tolist())
        x = scrambled(rng.integers(0, 50, shape).astype(DTYPES[seed % 4]), rng)
        arrays, key = random_subscript(rng, shape)
        picked = x[key(arrays)].shape
        spread = tuple(n if rng.random() < 0.8 else 1 for n in picked)
        yield x, np.asarray(rng.integers(0, 50, spread)).astype(x.dtype), arrays, key


@pytest.mark.parametrize("seed", range(8))
def test_random_subscripts(seed, split_small_work):
    for x, values, arrays, key in random_cases(seed):
        ufunc = [np.add, np.maximum, np.subtract][seed % 3]

        def function(x, values, *arrays, key=key, ufunc=ufunc):
            assigned, updated, combined = x.copy(), x.copy(), x.copy()
            assigned[key(arrays)] = values
            updated[key(arrays)] += values
            ufunc.at(combined, key(arrays), values)
            return x[key(arrays)], assigned, updated, combined

        assert_like_numpy(function, x, values, *arrays, dynamic=seed % 4 == 3)


def changed(change):
    def function(x, *others):
        y = x.copy()
        assert change(y, *others) is None
        return y

    return function


X = np.arange(24.0).reshape(4, 6) ** 1.5
ROWS, COLUMNS = np.array([3, 0, -1, 3]), np.array([5, 5, -6, 5])
CALLS = {
    "ix_": lambda x, i, j: (x[np.ix_(i, j)], x[np.ix_([True, False, True, False], j)]),
    "sequences": lambda x, i, j: (x[:, (1, 2)], x[range(2), [j[0], j[2]]], x[[]], x[False]),
    "parted by no axes": lambda x, i, j: x[None][:, i, ..., j],
    "scalars": lambda x, i, j: (x[i[0], j[2]], x[i[0], j], x[1:, j[0]]),
    "take": lambda x, i, j: [np.take(x, 3 * j, 1, mode=m) for m in ("wrap", "clip")],
    "take bools": lambda x, i, j: x.take(i > 0),
    "along": lambda x, i, j: [
        np.take_along_axis(x, j[:, None], 1),
        np.take_along_axis(x, i[:, None], 0),
        np.take_along_axis(x[:1], np.stack([i, j]), -1),
        np.take_along_axis(x, j, None),
    ],
    "put along": changed(lambda x, i, j: np.put_along_axis(x, np.stack([i, j], 1), [1, 2], 1)),
    "put along one row": changed(
        lambda x, i, j: np.put_along_axis(x[:1], j[:, None], i[:, None], 1)
    ),
    "put": changed(lambda x, i, j: np.put(x.T, j + i, [1.5, 2, 3])),
    "put clip": changed(lambda x, i, j: x.put(9 * j, i, mode="clip")),
    "choose": lambda x, i, j: [
        np.choose(i % 3, [x[:, :1], 7, j]),
        np.choose(j, x[:, :4], mode="wrap"),
        j.choose([i, 2.5], mode="clip"),
    ],
    "negative.at": changed(lambda x, i, j: np.negative.at(x, (i, j))),
    "multiply.at on slices": changed(lambda x, i, j: np.multiply.at(x, np.s_[1:, ::2], 3)),
    "at with other types": lambda x, i, j: [
        changed(lambda y: np.add.at(y, i, 0.6))(x.astype(dtype))
        for dtype in (np.int32, np.float16, np.float32, bool)
    ],
    "a view at traced integers": changed(lambda x, i, j: x[None][i[1], i[0]].__setitem__(j, -1)),
}


@pytest.mark.parametrize("name", CALLS)
def test_calls(name):
    for dynamic in (False, True):
        assert_like_numpy(CALLS[name], X, ROWS, COLUMNS, dynamic=dynamic)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i, j: x[i, j],
        lambda x, i, j: x[:, :, None][i, j, :0],
        changed(lambda x, i, j: x.__setitem__((i, j), 0)),
        changed(lambda x, i, j: np.add.at(x, (i, j), 1)),
        lambda x, i, j: np.take_along_axis(x[:2], j[:, None], 1),
    ],
)
@pytest.mark.parametrize("column", [6, -7])
def test_each_axis_is_checked_on_its_own(function, column):
    with pytest.raises(IndexError, match=f"holds {column}.*less than 6"):
        lw.jit(function)(X, np.array([1, 2]), np.array([0, column]))


@pytest.mark.parametrize("target", [RUNNABLE[0], RUNNABLE[-1]])
@pytest.mark.parametrize("dtype", ["i1", "u8"])
def test_a_bad_index_among_many_writes_nothing_outside(target, dtype):
    def scatter(x, i, j):
        x[i, j] = 1

    around, rows = np.zeros((6, 8)), np.arange(21) % 4
    with lw.options(target=target):
        for place in (0, 13, 20):
            columns = np.where(np.arange(21) == place, 6, 5).astype(dtype)
            for function in (scatter, lambda x, i, j: x[i, j]):
                with pytest.raises(IndexError, match=r"holds 6.*less than 6"):
                    lw.jit(function)(around[1:-1, 1:-1], rows, columns)
    around[1:-1, 1:-1] = 0
    assert not around.any()


@pytest.mark.parametrize(
    ("function", "error", "cause"),
    [
        (lambda x, i: x[i, i[:3]], IndexError, "broadcast"),
        (lambda x, i: x[x[0]], IndexError, "float64"),
        (lambda x, i: x[i, i, i], IndexError, "at most 2 axes"),
        (lambda x, i: x[np.ones(3, bool)], IndexError, "mask"),
        (lambda x, i: x[:0][i, i], IndexError, "size 0"),
        (lambda x, i: np.choose(i, [1, 2, 3, 4]), ValueError, "out of range"),
        (lambda x, i: np.take(x, i, mode="fold"), ValueError, "mode"),
        (changed(lambda x, i: x.__setitem__((i, i), x[0])), ValueError, "broadcasts"),
        (changed(lambda x, i: np.add.at(x, i)), ValueError, "operand"),
    ],
)
def test_mistakes(function, error, cause):
    with pytest.raises(error):
        function(X, ROWS)
    with pytest.raises(error, match=cause):
        lw.jit(function)(X, ROWS)


@pytest.mark.parametrize("shape", [(5,), (3001,), (2100, 3), (70, 2, 40)])
@pytest.mark.parametrize("dynamic", [False, True])
def test_compacted_and_expanded(shape, dynamic, split_small_work):
    rng = np.random.default_rng(shape[0])
    pack = lw.jit(
        lambda x, mask: (selected_rows(x, mask, x.shape[0]), selected_count(mask)), dynamic=dynamic
    )
    unpack = lw.jit(lambda x, mask, values: expanded(x, mask, values), dynamic=dynamic)
    x = scrambled(random_array(rng, shape, np.int16 if dynamic else np.float64), rng)
    masks = [scrambled(rng.random(len(x)) < share, rng) for share in (0, 0.5, 0.95)]
    for mask in [*masks, np.broadcast_to(True, len(x))]:
        rows, count = pack(x, mask)
        assert rows.shape == shape and count == mask.sum()
        np.testing.assert_array_equal(rows[:count], x[mask])
        expected = x.copy()
        expected[mask] = x[::-1][:count]
        np.testing.assert_array_equal(unpack(x, mask, x[::-1]), expected)
    with pytest.raises(ValueError, match="have 2 rows"):
        unpack(x, mask, x[:2])
