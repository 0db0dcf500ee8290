#!/usr/bin/env python3
"""Matmul beyond f32 with constant weights: other types, and plain arrays beside NumPy.

env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE python matmul_variants.py [PART ...]

The parts are types, plain, plain_large, cold, tenfold, layouts and broadcasts.
"""

from __future__ import annotations

import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np

import lanewise as lw
from race import burst

RNG = np.random.default_rng(0)
NEIGHBOURHOODS = [
    (512, 512, 512),
    (128, 768, 768),
    (64, 64, 64),
    (2048, 64, 64),
    (8, 1024, 1024),
    (1, 1024, 1024),
    (4096, 256, 3),
]


def times_as_fast(ours: Callable[[], Any], theirs: Callable[[], Any], rest: float = 0) -> float:
    """The median over turns. `rest` lets the other side's idle threads stop spinning."""

    def turn(run: Callable[[], Any]) -> float:
        time.sleep(rest)
        return burst(run, 0.02)

    return statistics.median(turn(theirs) / turn(ours) for _ in range(3 if rest else 15))


def floats(*shape: int, dtype: Any = np.float32) -> np.ndarray:
    return RNG.standard_normal(shape, np.float32).astype(dtype)


def types() -> None:
    x, w = RNG.integers(0, 256, (128, 768), np.uint8), RNG.integers(-128, 128, (768, 768), np.int8)
    weights = lw.constant(w)
    plain_int8 = lw.matmul.prepare(x, weights).run
    by_row = lw.quantized(x, abs(floats(128, 1)))
    by_column = lw.quantized(weights, abs(floats(768)), RNG.integers(-9, 9, 768, np.int8))
    extra = times_as_fast(plain_int8, lw.matmul.prepare(by_row, by_column).run) - 1
    print(f"128x768x768 int8: per-row scales and per-column zero points cost {extra:+.0%}")

    f32 = lw.matmul.prepare(floats(128, 768), lw.constant(floats(768, 768))).run
    print(f"128x768x768 int8: {times_as_fast(plain_int8, f32):.2f}x f32")
    for dtype in (np.float16, ml_dtypes.bfloat16):
        half = lw.matmul.prepare(
            floats(128, 768, dtype=dtype), lw.constant(floats(768, 768, dtype=dtype))
        )
        print(f"128x768x768 {np.dtype(dtype)}: {times_as_fast(half.run, f32):.2f}x f32")

    row, large = floats(1, 4096), RNG.integers(-128, 128, (4096, 4096), np.int8)
    narrow = lw.matmul.prepare(row, lw.quantized(lw.constant(large), abs(floats(4096)))).run
    wide = lw.matmul.prepare(row, lw.constant(large.astype(np.float32))).run
    print(f"1x4096x4096 with int8 weights: {times_as_fast(narrow, wide):.2f}x f32 weights")


def _show(title: str, ratios: dict[Any, float]) -> None:
    shown = "  ".join(f"{problem}: {ratio:.2f}x" for problem, ratio in ratios.items())
    mean = statistics.geometric_mean(ratios.values())
    print(f"{title} against NumPy  {shown}  geomean {mean:.2f}x", flush=True)


def plain(sizes: tuple[int, ...] = (16, 64, 256, 1024)) -> None:
    for dtype in (np.float32, np.float64):
        for name in ("b", "b.T"):
            ratios = []
            for size in sizes:
                a, b = floats(size, size, dtype=dtype), floats(size, size, dtype=dtype)
                operands = a, b if name == "b" else b.T
                np.testing.assert_allclose(lw.matmul(*operands), np.matmul(*operands), atol=1e-3)
                ours, theirs = partial(lw.matmul, *operands), partial(np.matmul, *operands)
                ratios.append(times_as_fast(ours, theirs, rest=0.15 if size > 64 else 0))
            _show(f"{np.dtype(dtype)} a @ {name:3}", dict(zip(sizes, ratios, strict=True)))


def plain_large() -> None:
    plain((2048, 4096))


def _with_each(multiply: Callable[..., Any], a: np.ndarray, weights: np.ndarray) -> None:
    for b in weights:
        multiply(a, b)


def cold() -> None:
    """Plain weights that come from memory, each used once in 64 MB."""
    for dtype in (np.float32, np.float64):
        for name in ("b", "b.T"):
            ratios = {}
            for rows, size in [(1, 256), (1, 2048), (16, 64), (16, 256), (16, 2048), (128, 1024)]:
                a = floats(rows, size, dtype=dtype)
                weights = np.ones(((64 << 20) // (size * size * a.itemsize), size, size), dtype)
                weights = weights if name == "b" else weights.mT
                sides = (partial(_with_each, f, a, weights) for f in (lw.matmul, np.matmul))
                ratios[f"{rows}x{size}"] = times_as_fast(*sides, rest=0.15)
            _show(f"{np.dtype(dtype)} a @ {name:3} cold", ratios)


def tenfold() -> None:
    """Time per multiply-add with one size ten times as large, over that at the usual size."""

    def pace(rows: int, depth: int, columns: int) -> float:
        product = lw.matmul.prepare(floats(rows, depth), lw.constant(floats(depth, columns)))
        return min(burst(product.run, 0.02) for _ in range(3)) / (rows * depth * columns)

    for sizes in [(128, 768, 768), (1024, 1024, 1024), (8, 4096, 4096), (97, 301, 211)]:
        grown = (np.multiply(sizes, factors) for factors in np.eye(3, dtype=int) * 9 + 1)
        shown = "  ".join(f"{pace(*larger) / pace(*sizes):.2f}" for larger in grown)
        print(f"{'x'.join(map(str, sizes)):16} with ten times the rows, depth, columns: {shown}")


def _against_the_best(title: str, runs: dict[str, Callable[[], Any]]) -> None:
    times = np.median([[burst(run, 0.004) for run in runs.values()] for _ in range(5)], axis=0)
    shown = "  ".join(f"{name} {t / times.min():.2f}" for name, t in zip(runs, times, strict=True))
    worst = times.max() / times.min()
    print(f"{title:26} best {times.min() * 1e6:7.1f} us, worst {worst:.2f}x: {shown}")


def _layouts_of(x: np.ndarray) -> dict[str, np.ndarray]:
    return {
        "T": np.asfortranarray(x),
        "[::2]": np.repeat(x, 2, axis=0)[::2],
        "[:,::2]": np.repeat(x, 2, axis=1)[:, ::2],
        "[::-1]": x[::-1],
        "[:,::-1]": x[:, ::-1],
    }


def layouts() -> None:
    """Each layout's time over the best one's, with one array at a time not in C order."""
    for rows, depth, columns in NEIGHBOURHOODS:
        arrays = {
            "a": floats(rows, depth),
            "b": floats(depth, columns),
            "out": floats(rows, columns),
        }
        runs = {"C": lw.matmul.prepare(**arrays).run}
        for name, array in arrays.items():
            for layout, view in _layouts_of(array).items():
                runs[f"{name}{layout}"] = lw.matmul.prepare(**arrays | {name: view}).run
        _against_the_best(f"layouts {rows}x{depth}x{columns}", runs)


def broadcasts() -> None:
    """The same for the operand of a `post`."""
    for rows, depth, columns in NEIGHBOURHOODS:
        a, w = floats(rows, depth), lw.constant(floats(depth, columns))
        shapes = {"one": (), "column": (columns,), "row": (rows, 1), "full": (rows, columns)}
        operands = {name: floats(*shape) for name, shape in shapes.items()}
        runs = {
            name: lw.matmul.prepare(a, w, post=np.multiply, post_args=(operand,)).run
            for name, operand in (operands | _layouts_of(operands["full"])).items()
        }
        _against_the_best(f"broadcasts {rows}x{depth}x{columns}", runs)


PARTS = {f.__name__: f for f in (types, plain, plain_large, cold, tenfold, layouts, broadcasts)}

if __name__ == "__main__":
    for part in sys.argv[1:] or ["types", "plain"]:
        {f.__name__: f for f in (types, plain, plain_large, cold, tenfold, layouts, broadcasts)}[
            part
        ]()
