"""Functions of complex arrays and of labelled ones, with and without lw.jit.

python benchmarks/complex_and_labels.py [WORD ...]
"""

import sys

import numpy as np
import pandas as pd
import xarray as xr

import lanewise as lw
from numpy_products import best_ms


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


def main(words):
    print(f"{'':30}{'plain, ms':>10}{'Lanewise':>10}{'ratio':>8}")
    for name, (function, *arguments) in cases().items():
        if words and not any(word in name for word in words):
            continue
        compiled = lw.jit(function)
        got, want = (f(*[each.copy() for each in arguments]) for f in (compiled, function))
        if type(want) is pd.DataFrame:
            pd.testing.assert_frame_equal(got, want)
        else:
            got, want = (x[0] if type(x) is tuple else x for x in (got, want))
            np.testing.assert_allclose(got, want, 1e-5, 1e-6)
        theirs, ours = best_ms(function, arguments), best_ms(compiled, arguments)
        print(f"{name:30}{theirs:10.3f}{ours:10.3f}{theirs / ours:8.1f}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
