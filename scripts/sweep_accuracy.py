#!/usr/bin/env python3
"""Find each function's largest error in f32, over all 2**32 inputs, against f64.

    python scripts/sweep_accuracy.py [NAME ...] [--variants host generic tables] [--every N]

It needs Numba, and fails if a function passes its bound or leaves its range. `--every N` looks
at one chunk of inputs in N.

The reference is the C library's f64. To save time, each run of 4096 neighbouring inputs is first
compared with a cubic through four of its reference values, which a fifth must confirm to
0.001 ULP; for sin and cos beyond 1, with the addition theorem. A run that might hold a new largest
error is then done input by input.
"""

from __future__ import annotations

import argparse
import math
import sys
from functools import cache
from pathlib import Path

import numba
import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from lanewise.ir.types import F32
from lanewise.kernels.formulas import apply_formula
from lanewise.runtime.memory.views import Argument, View
from lanewise.runtime.native.executable import run_steps
from lanewise.runtime.steps import Step
from support.accuracy import ABSOLUTE, UNARY
from support.formulas import VARIANTS, formula_of
from support.kernels import Built, vector_kernel

RUN, CHUNK = 4096, 1 << 20
THIRD = RUN // 3
ALLOWANCE = ABSOLUTE[np.dtype(np.float32)]
OVERFLOW, TINY = 2.0**128, 2.0**-126
POSITIONS = np.arange(RUN) / THIRD
ULPS = np.ldexp(1.0, np.maximum(np.arange(256), 1) - 150)  # by the exponent's bits
jit = numba.njit(error_model="numpy")


@jit
def gated(x, gate):
    return 0.0 if gate == 0 else x * gate


@jit
def sigmoid(x):
    return 1 / (1 + math.exp(-x))


@jit
def softplus(x):
    return (0 if x < 0 else x) + math.log1p(math.exp(-abs(x)))


@jit
def hardsigmoid(x):
    return 0.0 if x < -3 else 1.0 if x > 3 else (x + 3) / 6


REFERENCES = {
    "exp": lambda x: math.exp(x),
    "log": lambda x: math.log(x),
    "tanh": lambda x: math.tanh(x),
    "sigmoid": lambda x: sigmoid(x),
    "erf": lambda x: math.erf(x),
    "gelu": lambda x: gated(x, math.erfc(-x / math.sqrt(2)) / 2),
    "gelu_tanh": lambda x: gated(x, sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))),
    "mish": lambda x: gated(x, math.tanh(softplus(x))),
    "silu": lambda x: gated(x, sigmoid(x)),
    "softplus": lambda x: softplus(x),
    "elu": lambda x: x if x > 0 else math.expm1(x),
    "hardsigmoid": lambda x: hardsigmoid(x),
    "hardswish": lambda x: gated(x, hardsigmoid(x)),
    "sin": lambda x: math.sin(x),
    "cos": lambda x: math.cos(x),
}
LARGEST = dict.fromkeys(["tanh", "sigmoid", "erf", "hardsigmoid", "sin", "cos"], 1.0)


@jit
def ulp_of(exact):
    return math.ldexp(1.0, min(math.frexp(max(abs(exact), TINY))[1], 128) - 24)


@jit
def error_in_ulps(actual, exact, allowance):
    if actual == exact or (actual != actual and exact != exact):
        return 0.0
    if actual != actual or exact != exact:
        return math.inf
    difference = abs(min(max(actual, -OVERFLOW), OVERFLOW) - min(max(exact, -OVERFLOW), OVERFLOW))
    return 0.0 if difference <= allowance else difference / ulp_of(exact)


@jit
def is_clear(reference, xs, ys, ulps, allowance):
    """Whether every result of the run is known to be within `ulps`."""
    a, b = reference(np.float64(xs[0])), reference(np.float64(xs[THIRD]))
    c, d = reference(np.float64(xs[2 * THIRD])), reference(np.float64(xs[-1]))
    check, misses = reference(np.float64(xs[RUN // 8])), 0
    if math.isnan(a) and math.isnan(d):
        for i in range(RUN):
            misses += ys[i] == ys[i]
        return misses == 0
    if min(a, d) >= OVERFLOW:
        for i in range(RUN):
            misses += ys[i] != np.float32(np.inf)
        return misses == 0
    first, second, third = b - a, (c - 2 * b + a) / 2, (d - 3 * c + 3 * b - a) / 6
    ulp = ulp_of(min(abs(a), abs(b), abs(c), abs(d)))
    t = POSITIONS[RUN // 8]
    miss = abs(a + t * (first + (t - 1) * (second + (t - 2) * third)) - check)
    if a * d < 0 or not miss <= ulp / 1000:
        return False
    tolerance = max((ulps - 0.002) * ulp, allowance - ulp / 500)
    for i in range(RUN):
        t = POSITIONS[i]
        cubic = a + t * (first + (t - 1) * (second + (t - 2) * third))
        misses += not abs(ys[i] - cubic) <= tolerance
    return misses == 0


@jit
def wave_is_clear(is_cosine, xs, ys, ulps, step_sines, step_cosines):
    """The same for sin and cos, by the addition theorem."""
    sine, cosine = math.sin(np.float64(xs[0])), math.cos(np.float64(xs[0]))
    value, slope = (cosine, -sine) if is_cosine else (sine, cosine)
    bits, misses = ys.view(np.uint32), 0
    for i in range(RUN):
        tolerance = ulps * ULPS[(bits[i] - 8) >> 23 & 255] - 1e-15
        misses += not abs(ys[i] - (value * step_cosines[i] + slope * step_sines[i])) <= tolerance
    return misses == 0


@jit
def worst_in(reference, inputs, results, is_activation, wave, worst, where):
    is_wave, is_cosine, step_sines, step_cosines = wave
    for start in range(0, len(inputs), RUN):
        xs, ys = inputs[start : start + RUN], results[start : start + RUN]
        if is_wave:
            if wave_is_clear(is_cosine, xs, ys, worst, step_sines, step_cosines):
                continue
        elif is_clear(reference, xs, ys, worst, ALLOWANCE * (is_activation and xs[0] < -1)):
            continue
        for i in range(RUN):
            x = np.float64(xs[i])
            error = error_in_ulps(ys[i], reference(x), ALLOWANCE * (is_activation and x < -1))
            if error > worst:
                worst, where = error, x
    return worst, where


def wave_of(name, inputs):
    """What `wave_is_clear` needs. The steps are the same throughout a chunk."""
    if name not in ("sin", "cos") or not 1 <= abs(inputs[0]) < np.inf:
        return False, False, POSITIONS, POSITIONS
    steps = np.float64(inputs[:RUN]) - inputs[0]
    return True, name == "cos", np.sin(steps), np.cos(steps)


def chunk_starts(every):
    """From near 1 outwards: large errors come early, and then few runs can beat them."""
    return sorted(
        range(0, 1 << 32, CHUNK * every), key=lambda bits: abs(bits % 2**31 - (126 << 23))
    )


@cache
def compiled_reference(name):
    """With a signature, so that one compilation of `worst_in` serves them all."""
    return numba.cfunc("float64(float64)", error_model="numpy")(REFERENCES[name])


def sweep(name: str, variant: str, every: int) -> tuple[float, float, bool]:
    """The largest error, but at least 1; its input; and whether all results are in range."""
    accuracy, target, reference = UNARY[name], VARIANTS[variant], compiled_reference(name)
    offsets = np.arange(CHUNK, dtype=np.uint32)
    inputs, results = np.empty((2, CHUNK), np.float32)
    formula, lanes = formula_of([name], [inputs, *accuracy.parameters]), 4 * target.lanes(32)
    kernel = vector_kernel(lambda x: apply_formula(formula, [x], target), [F32.with_lanes(lanes)])
    source, result = (View(Argument(i), 0, (CHUNK,), (4,), inputs.dtype) for i in range(2))
    step = Step(Built(kernel), {"rounds": CHUNK // lanes, "in0": source, "out0": result}, 1)
    worst, where, in_range = 1.0, math.nan, True
    for start in chunk_starts(every):
        np.add(offsets, start, out=inputs.view(np.uint32))
        run_steps([step], target, [inputs, results])
        worst, where = worst_in(
            reference, inputs, results, accuracy.is_activation, wave_of(name, inputs), worst, where
        )
        if name in LARGEST:
            in_range &= not (np.abs(results, out=results) > LARGEST[name]).any()
    return worst, where, in_range


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=list(REFERENCES))
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=["host"])
    parser.add_argument("--every", type=int, default=1)
    args = parser.parse_args()
    failed = False
    for name in args.names:
        for variant in args.variants:
            worst, where, in_range = sweep(name, variant, args.every)
            passed = in_range and worst <= UNARY[name].ulps
            verdict = "ok" if passed else "FAILED" if in_range else "FAILED: out of range"
            place = "or less" if math.isnan(where) else f"at {where:.9g}"
            print(f"{name:12} {variant:8} {worst:6.2f} ULP {place:20} {verdict}", flush=True)
            failed |= not passed
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
