"""Element-wise work, reductions, softmax, layer norm and pooling over many layouts."""

import functools
import math
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import lanewise as lw
from benchmarks.runner.cases import UNCOMPARED, Contenders, Race, Tolerance, Trial

SIDE = 480  # of a square with as many elements as each array
SHORT_AXES = (2, 3, 5, 8, 12, 20, 40)


def values(*shape, dtype=np.float32, seed=0):
    numbers = np.random.default_rng((seed, *shape)).random(shape, np.float32)
    return (numbers * (4 if np.dtype(dtype).kind == "f" else 100)).astype(dtype)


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
        b = values(*second(*a.shape), dtype=dtype, seed=1)
        out, other = np.empty((2, *a.shape), dtype)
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
        scale, shift = values(x.shape[-1]), values(x.shape[-1], seed=1)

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
        for channels in ((64, 3) if "," in name else (64, 1, 3, 4, 12, 1024))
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


def _beside_numpy(case: Callable[[], Any]) -> Contenders:
    return dict(zip(("lanewise", "numpy"), map(Trial, case()), strict=True))


def _beside_each_other(cases: dict[str, Callable[[], Any]]) -> Contenders:
    return {layout: Trial(case()[0]) for layout, case in cases.items()}


def races() -> Iterator[Race]:
    for operation, cases in operations(SIDE).items():
        for layout, case in cases.items():
            sides = functools.partial(_beside_numpy, case)
            yield Race(f"{operation}: {layout}", sides, Tolerance(2e-3))


def forms() -> Iterator[Race]:
    for operation, cases in operations(SIDE).items():
        by_axis: dict[str, dict[str, Callable[[], Any]]] = {}
        for name, case in cases.items():
            layout, along, axis = name.partition(", axis")
            by_axis.setdefault(operation + along + axis, {})[layout] = case
        for title, layouts in by_axis.items():
            yield Race(title, functools.partial(_beside_each_other, layouts), UNCOMPARED)
