"""NumPy's products under `lw.jit`, beside NumPy itself."""

from collections.abc import Iterator
from functools import partial

import numpy as np

import lanewise as lw
from benchmarks.runner.cases import Contenders, Race, Tolerance, calling


def matmul(a, b):
    return a @ b


def einsum(subscripts):
    return lambda *arrays: np.einsum(subscripts, *arrays, optimize=len(arrays) > 2)


def gray(img):
    return (img @ np.array([0.299, 0.587, 0.114])).astype(np.uint8)


# A function, and the type and the shape of each argument.
CASES = {
    "int16 square": (matmul, "i2 300 300", "i2 300 300"),
    "int32 square": (matmul, "i4 300 300", "i4 300 300"),
    "int64 square": (matmul, "i8 300 300", "i8 300 300"),
    "bool square": (matmul, "? 300 300", "? 300 300"),
    "int64 matrix by vector": (matmul, "i8 2000 2000", "i8 2000"),
    "int32 matrix by f64 vector": (matmul, "i4 2000 2000", "f8 2000"),
    "gray": (gray, "u1 1080 1920 3"),
    "colours by 3x3": (matmul, "u1 1080 1920 3", "f8 3 3"),
    "points by 3x3": (matmul, "f8 1000000 3", "f8 3 3"),
    "points by vector": (matmul, "f8 1000000 3", "f8 3"),
    "rows of 8 by vector": (matmul, "f8 400000 8", "f8 8"),
    "f64 matrix by vector": (matmul, "f8 2000 2100", "f8 2100"),
    "f64 vector by matrix": (matmul, "f8 2000", "f8 2000 2100"),
    "f64 small matrix by vector": (matmul, "f8 400 410", "f8 410"),
    "f64 vector by small matrix": (matmul, "f8 400", "f8 400 410"),
    "f64 dot": (np.dot, "f8 2000", "f8 2000"),
    "f64 long dot": (np.dot, "f8 2000000", "f8 2000000"),
    "f64 outer": (np.outer, "f8 2000", "f8 2000"),
    "einsum of a chain": (einsum("ij,kl,jk->il"), *["f8 150 150"] * 3),
    "einsum of rows": (einsum("ij,ij->i"), *["f8 100000 30"] * 2),
    "einsum of 3x3 by vectors": (einsum("bij,bj->bi"), "f8 200000 3 3", "f8 200000 3"),
    "einsum of 3x3 by 3x3": (einsum("bij,bjk->bik"), *["f8 100000 3 3"] * 2),
    "convolve by 9": (lambda a, v: np.convolve(a, v, "same"), "f8 1000000", "f8 9"),
    "convolve by 500": (np.convolve, "f8 100000", "f8 500"),
    "convolve of equals": (np.convolve, "f8 4000", "f8 4000"),
}


def argument(rng, description):
    dtype, *shape = description.split()
    return rng.integers(0, 2 if dtype == "?" else 100, list(map(int, shape))).astype(dtype)


def _contenders(name: str) -> Contenders:
    (function, *descriptions), rng = CASES[name], np.random.default_rng(0)
    arguments = [argument(rng, each) for each in descriptions]
    return calling({"lanewise": lw.jit(function), "numpy": function}, *arguments)


def races() -> Iterator[Race]:
    for name in CASES:
        yield Race(name, partial(_contenders, name), Tolerance(1e-12, step=name == "gray"))
