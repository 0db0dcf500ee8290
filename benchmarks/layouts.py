#!/usr/bin/env python3
"""Element-wise work, reductions, softmax, layer norm and pooling over many layouts.

Each is timed against NumPy, and against the fastest layout of the same operation on as many
elements. A row is marked where it loses to NumPy, or takes over twice as long as that neighbour.

python layouts.py [REGEX] [--side 480] [--threads 1] [--marked]
"""

import argparse
import functools
import math
import re
import time

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import lanewise as lw

RNG = np.random.default_rng(0)
SHORT_AXES = (2, 3, 5, 8, 12, 20, 40)


def values(*shape, dtype=np.float32):
    return (RNG.random(shape, np.float32) * (4 if np.dtype(dtype).kind == "f" else 100)).astype(
        dtype
    )


def matrices(side, dtype=np.float32):
    """Makers of matrices that all have `side` squared elements."""
    make, size = functools.partial(values, dtype=dtype), side * side
    layouts = {
        "dense": lambda: make(side, side),
        "transposed": lambda: make(side, side).T,
        "reversed": lambda: make(side, side)[:, ::-1],
        "rows reversed": lambda: make(side, side)[::-1],
        "every 2nd column": lambda: make(side, 2 * side)[:, ::2],
        "every 5th column": lambda: make(side, 5 * side)[:, ::5],
        "3 of 4 columns": lambda: make(size // 3, 4)[:, :3],
        "3 columns reversed": lambda: make(size // 3, 3)[:, ::-1],
        "3 planes as columns": lambda: make(3, size // 3).T,
        "3 columns as planes": lambda: make(size // 3, 3).T,
        "3 rows": lambda: make(3, size // 3),
    }
    return layouts | {f"{n} columns": lambda n=n: make(size // n, n) for n in SHORT_AXES}


def elementwise(last, inner, side, dtype):
    """`last(*inner(a, b))`, into an array in C order. `b` is dense or broadcast."""
    ours = lw.jit(lambda a, b: last(*inner(a, b)))

    def case(first, second):
        a = first()
        b, (out, other) = values(*second(*a.shape), dtype=dtype), np.empty((2, *a.shape), dtype)
        return ours.prepare(a, b, out=out).run, lambda: last(*inner(a, b), out=other)

    seconds = {"": lambda m, n: (m, n), ", per row": lambda m, n: (m, 1)}
    seconds[", per column"] = lambda m, n: (n,)
    return {
        name + suffix: functools.partial(case, first, second)
        for name, first in matrices(side, dtype).items()
        for suffix, second in seconds.items()
        if not suffix or re.fullmatch(r"dense|transposed|\d+ columns", name)
    }


def along_axes(ours, theirs, side, axes, dtype=np.float32):
    def case(make, axis):
        x = make()
        return ours.prepare(x, axis).run, lambda: theirs(x, axis)

    return {
        f"{name}, axis {axis}": functools.partial(case, make, axis)
        for name, make in matrices(side, dtype).items()
        for axis in axes
    }


def numpy_softmax(x, axis):
    weights = np.exp(x - x.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


def layer_norms(side):
    def case(make):
        x = make()
        scale, shift = values(x.shape[-1]), values(x.shape[-1])

        def theirs():
            centred = x - x.mean(-1, keepdims=True)
            variance = (centred * centred).mean(-1, keepdims=True)
            return centred / np.sqrt(variance + 1e-3) * scale + shift

        return lw.layer_norm.prepare(x, scale, shift, 1e-3).run, theirs

    return {name: functools.partial(case, make) for name, make in matrices(side).items()}


def pools(kind, window, stride, side):
    def case(channels, arrange):
        pixels = round(side / math.sqrt(channels))
        x = arrange(pixels, channels)
        windows = sliding_window_view(x, (window, window), (1, 2))[:, ::stride, ::stride]
        taps = [windows[..., i, j] for i in range(window) for j in range(window)]

        def theirs():
            if kind == "max":
                return functools.reduce(np.maximum, taps)
            return functools.reduce(np.add, taps) / len(taps)

        return getattr(lw, f"{kind}_pool").prepare(x, window, stride=stride).run, theirs

    orders = {
        "last": lambda n, c: values(1, n, n, c),
        "first": lambda n, c: values(1, c, n, n).transpose(0, 2, 3, 1),
        "last, mirrored": lambda n, c: values(1, n, n, c)[:, :, ::-1],
        "first, transposed": lambda n, c: values(1, c, n, n).transpose(0, 3, 2, 1),
    }
    return {
        f"{channels} channels {name}": functools.partial(case, channels, arrange)
        for name, arrange in orders.items()
        for channels in ((3, 64) if "," in name else (1, 3, 4, 12, 64, 1024))
    }


def operations(side):
    every = (None, 0, 1)
    return {
        "add f32": elementwise(np.add, lambda a, b: (a, b), side, np.float32),
        "add u8": elementwise(np.add, lambda a, b: (a, b), side, np.uint8),
        "tanh f32": elementwise(np.tanh, lambda a, b: (a - b,), side, np.float32),
        "sum f32": along_axes(lw.sum, np.sum, side, every),
        "max f32": along_axes(lw.max, np.max, side, every),
        "sum u8": along_axes(lw.sum, np.sum, side, every, np.uint8),
        "softmax": along_axes(lw.softmax, numpy_softmax, side, (0, 1)),
        "layer_norm": layer_norms(side),
        "max_pool 3/2": pools("max", 3, 2, side),
        "avg_pool 2/2": pools("avg", 2, 2, side),
    }


def best_time(run, seconds=0.004):
    best, runs, end = math.inf, 0, time.perf_counter() + seconds
    while runs < 2 or time.perf_counter() < end:
        start = time.perf_counter()
        run()
        best, runs = min(best, time.perf_counter() - start), runs + 1
    return best


def measure(title, case):
    ours, theirs = case()
    np.testing.assert_allclose(ours(), theirs(), rtol=2e-3, atol=1e-3, err_msg=title)
    return best_time(ours), best_time(theirs)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("regex", nargs="?", default="", help="picks rows by their titles")
    parser.add_argument("--side", type=int, default=480, help="of a square with as many elements")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--marked", action="store_true", help="print only the marked rows")
    given = parser.parse_args()
    lw.configure(threads=given.threads)
    for operation, cases in operations(given.side).items():
        titles = {f"{operation}: {layout}": case for layout, case in cases.items()}
        times = {t: measure(t, case) for t, case in titles.items() if re.search(given.regex, t)}
        if not times:
            continue
        best = min(ours for ours, _ in times.values())
        for title, (ours, theirs) in times.items():
            mark = "  loses" * (ours > theirs) + "  over 2x" * (ours > 2 * best)
            if mark or not given.marked:
                print(
                    f"{title:46}{ours * 1e6:8.0f} us {ours / best:5.1f}x the best"
                    f"{theirs / ours:7.1f}x NumPy's speed{mark}"
                )
        gains = [theirs / ours for ours, theirs in times.values()]
        print(
            f"== {operation}: {len(times)} layouts, {best * 1e6:.0f} us at best; "
            f"{math.exp(np.log(gains).mean()):.1f}x NumPy in geometric mean, "
            f"{min(gains):.2f}x at the least",
            flush=True,
        )


if __name__ == "__main__":
    main()
