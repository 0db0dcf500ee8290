"""Gathers, scatters, sorts, searches and counts on a million elements, beside NumPy."""

from collections.abc import Iterator
from functools import partial

import numpy as np

import lanewise as lw
from benchmarks.runner.cases import UNCOMPARED, Race, Tolerance, calling

N = 1_000_000
rng = np.random.default_rng(0)
x, table = rng.standard_normal(N), np.sort(rng.standard_normal(1000))
matrix, rows, columns = x.reshape(1000, 1000), *rng.integers(0, 1000, (2, N))
anywhere, words = rng.integers(0, N, N), (x * 1e4).astype(np.int16)


def assigned(y, key, values):
    y = y.copy()
    y[key] = values
    return y


def added(y, key, values):
    y = y.copy()
    np.add.at(y, key, values)
    return y


CASES = {
    "gather": (lambda x, i: x[i], x, anywhere),
    "gather, short table": (lambda x, i: x[i], table, rows),
    "gather, two indices": (lambda x, i, j: x[i, j], matrix, rows, columns),
    "gather, rows of 3": (lambda x, i: x[i], x[:3000].reshape(-1, 3), rows),
    "gather, columns": (lambda x, j: x[:, j], matrix, rows[:1000]),
    "gather, along an axis": (np.take_along_axis, matrix, rows.reshape(1000, 1000), 1),
    "scatter": (assigned, x, anywhere, x),
    "scatter, two indices": (assigned, matrix, (rows, columns), x),
    "scatter, rows": (assigned, matrix, rows[:1000], matrix),
    "scatter, add.at": (added, table, rows, x),
    "scatter, add.at of rows": (added, np.zeros((1000, 4)), rows[: N // 4], x.reshape(-1, 4)),
    **{f"sort {t}": (np.sort, (x * 1e6).astype(t)) for t in ("float32", "float64", "int64")},
    "sort int16": (np.sort, words),
    "sort uint8": (np.sort, words.astype(np.uint8)),
    "sort, few values": (np.sort, rows % 10),
    "sort, sorted": (np.sort, np.sort(x)),
    "sort, rows of 1000": (np.sort, matrix),
    "sort, rows of 50": (np.sort, x.reshape(-1, 50)),
    "sort, columns": (np.sort, matrix, 0),
    "argsort float32": (np.argsort, x.astype(np.float32)),
    "argsort float64": (np.argsort, x),
    "argsort, few values": (np.argsort, rows),
    "argsort, sorted": (np.argsort, np.sort(x)),
    "argsort, rows of 50": (np.argsort, x.reshape(-1, 50)),
    "partition": (np.partition, x, N // 2),
    "partition int16": (np.partition, words, N // 2),
    "argpartition float32": (np.argpartition, matrix.astype(np.float32), 10),
    "argpartition float64": (np.argpartition, x, 10),
    "median": (np.median, x),
    "median of 9": (np.median, x[: N // 9 * 9].reshape(9, -1), 0),
    "percentile": (lambda x: np.percentile(x, [5, 25, 75, 95]), x),
    "searchsorted": (np.searchsorted, table, x),
    "searchsorted, in order": (np.searchsorted, table, np.sort(x)),
    "interp": (np.interp, x, table, table**2),
    "interp, in order": (np.interp, np.sort(x), table, table**2),
    "isin": (np.isin, anywhere, rows[:500]),
    "bincount": (np.bincount, rows),
    "bincount, weights": (np.bincount, rows, x),
    "histogram": (np.histogram, x, 100),
    "histogram, edges": (np.histogram, x, table),
    "histogram2d": (np.histogram2d, x, x[::-1], 50),
    "nonzero": (lambda x: np.nonzero(x > 0), x),
    "nonzero, two axes": (lambda x: np.nonzero(x > 0), matrix),
    "unique": (np.unique, rows),
    "unique, inverse": (lambda x: np.unique(x, return_inverse=True), anywhere),
    "repeat": (np.repeat, x, rows % 3),
    "cumsum": (np.cumsum, x),
    "cumsum, rows": (np.cumsum, matrix, 1),
}


def races() -> Iterator[Race]:
    for name, (function, *arguments) in CASES.items():
        compiled = lw.jit(lambda *given, function=function: function(*given))
        # NumPy leaves the order of equal keys, and that within a partition, open.
        is_open = name.startswith(("argsort", "partition", "argpartition"))
        sides = partial(calling, {"lanewise": compiled, "numpy": function}, *arguments)
        yield Race(name, sides, UNCOMPARED if is_open else Tolerance(1e-9))
