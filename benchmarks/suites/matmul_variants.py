"""Matmul beyond f32 with constant weights: other types, sizes and layouts, and plain arrays."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any

import ml_dtypes
import numpy as np

import lanewise as lw
from benchmarks.runner.cases import UNCOMPARED, Contenders, Race, Tolerance, Trial, calling

NEIGHBOURHOODS = [
    (512, 512, 512),
    (128, 768, 768),
    (64, 64, 64),
    (2048, 64, 64),
    (8, 1024, 1024),
    (1, 1024, 1024),
    (4096, 256, 3),
]
_CLOSE = {"f4": Tolerance(3e-6), "f8": Tolerance(1e-12)}


def floats(*shape: int, dtype: Any = np.float32) -> np.ndarray:
    return np.random.default_rng(shape).standard_normal(shape, np.float32).astype(dtype)


def _bytes(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).integers(-128, 128, shape, np.int8)


def _product(*operands: Any, **options: Any) -> Trial:
    return Trial(lw.matmul.prepare(*operands, **options).run)


def _for_each(form: Callable[..., Contenders], sizes: list[tuple[int, int, int]]) -> list[Race]:
    return [Race("x".join(map(str, each)), partial(form, *each), UNCOMPARED) for each in sizes]


def types() -> Iterator[Race]:
    x, w = floats(128, 768), floats(768, 768)
    rows, weights = _bytes(128, 768).view(np.uint8), lw.constant(_bytes(768, 768))
    by_row = lw.quantized(rows, abs(floats(128, 1)))
    by_column = lw.quantized(weights, abs(floats(768)), _bytes(768) // 16)
    row, large = floats(1, 4096), _bytes(4096, 4096)
    halves = {
        name: (x.astype(name), lw.constant(w.astype(name))) for name in ("f2", ml_dtypes.bfloat16)
    }
    forms = {
        "128x768x768 in int8": (rows, weights),
        "The same, with row scales and column zero points": (by_row, by_column),
        **{f"128x768x768 in {np.dtype(name)}": operands for name, operands in halves.items()},
    }
    for name, operands in forms.items():
        sides = {
            "lanewise": partial(_product, *operands),
            "f32": partial(_product, x, lw.constant(w)),
        }
        yield Race(name, sides.copy, UNCOMPARED)
    sides = {
        "lanewise": partial(_product, row, lw.quantized(lw.constant(large), abs(floats(4096)))),
        "f32": partial(_product, row, lw.constant(large.astype(np.float32))),
    }
    yield Race("1x4096x4096 with int8 weights", sides.copy, UNCOMPARED)


def plain() -> Iterator[Race]:
    def contenders(dtype: str, name: str, size: int) -> Contenders:
        a, b = floats(2, size, size, dtype=dtype)
        return calling({"lanewise": lw.matmul, "numpy": np.matmul}, a, b if name == "b" else b.T)

    for case in product(("f4", "f8"), ("b", "b.T"), (16, 64, 256, 1024, 2048, 4096)):
        yield Race("{} a @ {} of {}".format(*case), partial(contenders, *case), _CLOSE[case[0]])


def cold() -> Iterator[Race]:
    """Plain weights that come from memory, each used once in 64 MB."""

    def with_each(multiply: Callable[..., Any], a: np.ndarray, weights: np.ndarray) -> Any:
        for b in weights:
            result = multiply(a, b)
        return result

    def contenders(dtype: str, name: str, sizes: tuple[int, int]) -> Contenders:
        a, size = floats(*sizes, dtype=dtype), sizes[1]
        weights = np.ones(((64 << 20) // (size * size * a.itemsize), size, size), dtype)
        weights[-1] = floats(size, size)  # whose product is compared
        sides = {"lanewise": partial(with_each, lw.matmul), "numpy": partial(with_each, np.matmul)}
        return calling(sides, a, weights if name == "b" else weights.mT)

    sizes = [(1, 256), (1, 2048), (16, 64), (16, 256), (16, 2048), (128, 1024)]
    for case in product(("f4", "f8"), ("b", "b.T"), sizes):
        yield Race("{} a @ {}, a of {}".format(*case), partial(contenders, *case), _CLOSE[case[0]])


def tenfold() -> list[Race]:
    def contenders(*sizes: int) -> Contenders:
        trials, factors = {}, [[1, 1, 1], *np.eye(3, dtype=int) * 9 + 1]
        for name, factor in zip(("as it is", "rows", "depth", "columns"), factors, strict=True):
            rows, depth, columns = map(int, np.multiply(sizes, factor))
            run = _product(floats(rows, depth), lw.constant(floats(depth, columns))).run
            trials[name] = Trial(run, work=math.prod(factor))
        return trials

    sizes = [(128, 768, 768), (1024, 1024, 1024), (8, 4096, 4096), (97, 301, 211)]
    return _for_each(contenders, sizes)


def _layouts_of(x: np.ndarray) -> dict[str, np.ndarray]:
    return {
        ".T": np.asfortranarray(x),
        "[::2]": np.repeat(x, 2, axis=0)[::2],
        "[:,::2]": np.repeat(x, 2, axis=1)[:, ::2],
        "[::-1]": x[::-1],
        "[:,::-1]": x[:, ::-1],
    }


def layouts() -> list[Race]:
    def contenders(rows: int, depth: int, columns: int) -> Contenders:
        shapes = {"a": (rows, depth), "b": (depth, columns), "out": (rows, columns)}
        arrays = {name: floats(*shape) for name, shape in shapes.items()}
        return {"C order": _product(**arrays)} | {
            name + layout: _product(**arrays | {name: view})
            for name, array in arrays.items()
            for layout, view in _layouts_of(array).items()
        }

    return _for_each(contenders, NEIGHBOURHOODS)


def broadcasts() -> list[Race]:
    def contenders(rows: int, depth: int, columns: int) -> Contenders:
        a, w = floats(rows, depth), lw.constant(floats(depth, columns))
        shapes = {"one": (), "column": (columns,), "row": (rows, 1), "full": (rows, columns)}
        operands = {name: floats(*shape) for name, shape in shapes.items()}
        return {
            name: _product(a, w, post=np.multiply, post_args=(operand,))
            for name, operand in (operands | _layouts_of(operands["full"])).items()
        }

    return _for_each(contenders, NEIGHBOURHOODS)
