"""Gathers, scatters, sorts, searches and counts on a million elements, beside NumPy.

python benchmarks/indexing.py [PART OF A NAME ...]

Prints the least time of NumPy, and how many times as fast `jit` is on one thread and on all.
"""

import os
import sys
import timeit

import numpy as np

import lanewise as lw

N, TURNS = 1_000_000, 8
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


def least_ms(function, arguments, threads):
    with lw.options(threads=threads):
        return 1e3 * min(timeit.repeat(lambda: function(*arguments), number=1, repeat=2))


def main():
    for name, (function, *arguments) in CASES.items():
        if any(part in name for part in sys.argv[1:] or [""]):
            compiled = lw.jit(lambda *given, function=function: function(*given))
            contenders = (function, 1), (compiled, 1), (compiled, os.cpu_count())
            turns = [[least_ms(f, arguments, n) for f, n in contenders] for _ in range(TURNS)]
            numpy_ms, one, every = np.min(turns, 0)
            print(f"{name:26}{numpy_ms:8.2f} ms{numpy_ms / one:7.1f}x{numpy_ms / every:7.1f}x")


if __name__ == "__main__":
    main()
