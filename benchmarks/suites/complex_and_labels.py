"""Functions of complex arrays and of labelled ones, with and without `lw.jit`."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

import lanewise as lw
from benchmarks.runner.cases import Race, Tolerance, Trial


def escape_step(z, c):
    z = z**2 + c
    return z, abs(z) <= 2


def rotate(z, w):
    z *= w
    return z


def cases():
    rng = np.random.default_rng(0)
    z, w = np.exp(1j * rng.uniform(0, 6, (2, 600, 600)))
    table = pd.DataFrame(rng.random((1_000_000, 4)), columns=list("abcd"))
    coords = {"y": np.arange(1000), "x": np.arange(1000)}
    u, v = (xr.DataArray(each, coords) for each in rng.random((2, 1000, 1000)))
    return {
        "complex128 z**2 + c and abs": (escape_step, z, w),
        "complex64 z**2 + c and abs": (escape_step, z.astype("c8"), w.astype("c8")),
        "complex128 product": (lambda z, w: z * w, z, w),
        "complex128 product in place": (rotate, z.copy(), w),
        "complex128 quotient": (lambda z, w: z / w, z, w),
        "complex128 exp": (lambda z: np.exp(z), z),
        "complex128 matmul": (lambda z, w: z @ w, z, w),
        "complex128 matrix by vector": (lambda z, w: z @ w[0], z, w),
        "complex128 vdot": (lambda z, w: np.vdot(z, w), z, w),
        "pandas columns": (lambda t: np.exp(-t.a * t.a) * t.b + 1, table),
        "pandas assign": (lambda t: t.assign(e=t.a * t.b + t.c), table.assign(name="x")),
        "pandas z-scores": (lambda t: (t - t.mean()) / t.std(), table),
        "pandas z-scores of 10 rows": (lambda t: (t - t.mean()) / t.std(), table[:10]),
        "xarray speed": (lambda u, v: np.sqrt(u * u + v * v), u, v),
        "xarray anomalies": (lambda u: (u - u.mean("y")) / u.std("y"), u),
    }


def _trial(function: Callable[..., Any], arguments: list[Any]) -> Trial:
    untouched = [each.copy() for each in arguments]

    def results() -> Any:
        result = function(*untouched)
        return result.select_dtypes("number") if isinstance(result, pd.DataFrame) else result

    return Trial(partial(function, *arguments), results)


def races() -> Iterator[Race]:
    for name, (function, *arguments) in cases().items():
        versions = {"lanewise": lw.jit(function), "numpy": function}
        sides = {side: partial(_trial, each, arguments) for side, each in versions.items()}
        yield Race(name, sides.copy, Tolerance(1e-5, outliers=1e-3))  # ties of `abs(z) <= 2`
