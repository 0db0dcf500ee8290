"""References in a wider type for the inexact functions, their error bounds, and where to sample."""

import ctypes
import ctypes.util
import math
from typing import NamedTuple

import numpy as np

WIDER = {np.dtype(np.float32): np.float64, np.dtype(np.float64): np.longdouble}
ABSOLUTE = {np.dtype(np.float32): 5e-8, np.dtype(np.float64): 1e-16}


class _LongDouble(ctypes.c_longdouble):
    """ctypes would turn its own type into a Python float."""


def _by_libm(name):
    def apply(x):
        if x.dtype == np.float64:
            return np.frompyfunc(getattr(math, name), 1, 1)(x).astype(np.float64)
        function = getattr(ctypes.CDLL(ctypes.util.find_library("m")), f"{name}l")
        function.argtypes, function.restype = [_LongDouble], _LongDouble
        values = (_LongDouble * x.size).from_buffer_copy(x.tobytes())
        return np.frombuffer(b"".join(bytes(function(value)) for value in values), x.dtype)

    return apply


erf, erfc = _by_libm("erf"), _by_libm("erfc")


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def gated(x, gate):
    return np.where(gate == 0, 0, x * gate)


def gelu_tanh(x):
    wide = x.dtype.type
    inner = np.sqrt(2 / np.arccos(wide(-1))) * (x + wide("0.044715") * x**3)
    return gated(x, sigmoid(2 * inner))


class Accuracy(NamedTuple):
    reference: object
    ulps: float = 4  # in f32; 4 in f64
    parameters: tuple = ()
    is_activation: bool = False  # below -1 its error may be absolute instead


def _activation(reference, *parameters):
    return Accuracy(reference, 4, parameters, is_activation=True)


def _hardsigmoid(x):
    return np.clip((x + 3) / 6, 0, 1)


_UFUNCS = "sin cos tan exp2 expm1 log2 log10 log1p sinh cosh arcsinh arccosh arctanh cbrt"
UNARY = {
    "exp": Accuracy(np.exp, 3),
    "log": Accuracy(np.log, 3),
    "tanh": Accuracy(np.tanh, 3),
    "sigmoid": Accuracy(sigmoid, 3),
    "erf": Accuracy(erf, 3),
    "gelu": _activation(lambda x: gated(x, erfc(-x / np.sqrt(x.dtype.type(2))) / 2)),
    "gelu_tanh": _activation(gelu_tanh),
    "mish": _activation(lambda x: gated(x, np.tanh(np.logaddexp(0, x)))),
    "silu": _activation(lambda x: gated(x, sigmoid(x)), 1),
    "softplus": _activation(lambda x: np.logaddexp(0, x), 1),
    "elu": _activation(lambda x: np.where(x > 0, x, np.expm1(x)), 1),
    "hardsigmoid": _activation(_hardsigmoid, 1 / 6, 0.5),
    "hardswish": _activation(lambda x: gated(x, _hardsigmoid(x)), 1 / 6, 0.5),
    **{name: Accuracy(getattr(np, name)) for name in _UFUNCS.split()},
    **{name: Accuracy(getattr(np, name)) for name in ("arctan", "arcsin", "arccos")},
}


def special_values(dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, 0.5, 1, 2, 3, 4.5, info.max, np.inf, np.nan]
    return np.array(sizes + [-size for size in sizes], dtype)


def sample(rng, dtype, size):
    """Any bit pattern, the ranges where functions bend, overflow or underflow, and near 1."""
    dtype = np.dtype(dtype)
    reach = 1.2 * np.log(np.finfo(dtype).max)
    parts = [
        rng.integers(0, 256, size * dtype.itemsize, np.uint8).view(dtype),
        *(rng.uniform(-limit, limit, size) for limit in (0.5, 1.2, 2, 4, 12, reach)),
        rng.standard_normal(size) * 2.0 ** rng.uniform(-30, 40, size),
        rng.choice([-1, 1], size) + rng.standard_normal(size) * 2.0 ** rng.uniform(-30, -2, size),
        special_values(dtype),
    ]
    return np.concatenate([part.astype(dtype) for part in parts])


def errors_in_ulps(actual, exact):
    """Infinite where the two disagree on NaN, or on an infinity that no rounding explains."""
    info, wide = np.finfo(actual.dtype), exact.dtype.type
    with np.errstate(all="ignore"):
        past_largest = np.ldexp(wide(1), info.maxexp)
        ours, theirs = (np.clip(v, -past_largest, past_largest) for v in (wide(actual), exact))
        exponent = np.frexp(np.clip(abs(theirs), info.tiny, info.max))[1]
        errors = abs(ours - theirs) / np.ldexp(wide(1), exponent - 1 - info.nmant)
    errors = np.where(np.isinf(exact) & (actual != exact), np.nan, errors)
    return np.where(np.isnan(actual) & np.isnan(exact), 0, np.nan_to_num(errors, nan=np.inf))


def unary_errors(name, x, actual):
    """In ULPs, but 0 where an activation is within its absolute allowance."""
    accuracy = UNARY[name]
    with np.errstate(all="ignore"):
        exact = accuracy.reference(x.astype(WIDER[x.dtype]))
        allowed = accuracy.is_activation & (x < -1) & (abs(actual - exact) <= ABSOLUTE[x.dtype])
    return np.where(allowed, 0, errors_in_ulps(actual, exact))
