"""One expression on 16M f32, into a given array: Lanewise, NumPy, numexpr and Numba."""

import numba
import numexpr
import numpy as np

import lanewise as lw
from benchmarks.runner.cases import Contenders, Race, Tolerance, calling

SIZE = 1 << 24


def expression(a, b, c):
    return a / (1 + np.exp(-a)) * b + 0.5 * np.tanh(c)


def in_numpy(a, b, c, out, spare):
    """Without a single allocation."""
    np.exp(np.negative(a, out=out), out=out)
    out += 1
    np.divide(a, out, out=out)
    out *= b
    np.tanh(c, out=spare)
    spare *= 0.5
    out += spare
    return out


@numba.njit(parallel=True, fastmath=True)
def in_numba(a, b, c, out):
    one, half = np.float32(1), np.float32(0.5)
    for i in numba.prange(a.size):
        out[i] = a[i] / (one + np.exp(-a[i])) * b[i] + half * np.tanh(c[i])
    return out


def _contenders() -> Contenders:
    a, b, c = np.random.default_rng(0).standard_normal((3, SIZE), np.float32)
    out, spare, fused = np.zeros_like(a), np.zeros_like(a), lw.jit(expression)
    names = {"a": a, "b": b, "c": c, "half": np.float32(0.5)}
    text = "a / (1 + exp(-a)) * b + half * tanh(c)"
    versions = {
        "lanewise": lambda: fused(a, b, c, out=out),
        "numpy": lambda: in_numpy(a, b, c, out, spare),
        "numexpr": lambda: numexpr.evaluate(text, names, out=out),
        "numba": lambda: in_numba(a, b, c, out),
    }
    return calling(versions)


def races() -> list[Race]:
    return [Race("a / (1 + exp(-a)) * b + 0.5 * tanh(c)", _contenders, Tolerance(1e-6))]
