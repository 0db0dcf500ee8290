"""`lanewise demo`: a fused layer, checked against NumPy and timed beside it."""

import argparse
import time
from typing import Any

import numpy as np

import lanewise as lw
from lanewise.cli.timing import time_runs

_ROWS, _INPUTS, _OUTPUTS = 256, 768, 3072
_SECONDS = 0.5
_TOLERANCE = 1e-5  # of the largest output


def add_command(parser: argparse.ArgumentParser) -> None:
    pass


def activation(z: Any) -> Any:
    """Plain NumPy, which both sides run: GELU in its tanh form."""
    return 0.5 * z * (1 + np.tanh(0.7978846 * (z + 0.044715 * z * z * z)))


def run_command(arguments: argparse.Namespace) -> int:
    random = np.random.default_rng(0)
    x = random.standard_normal((_ROWS, _INPUTS), np.float32)
    weights = random.standard_normal((_INPUTS, _OUTPUTS), np.float32) / _INPUTS**0.5
    bias = random.standard_normal(_OUTPUTS, np.float32)
    print(f"activation(x @ W + b) in float32, with x {x.shape} and W {weights.shape}\n")
    print("    lw.matmul(x, lw.constant(W), bias=b, post=activation)\n")

    packed = lw.constant(weights)
    start = time.perf_counter()
    layer = lw.matmul.prepare(x, packed, bias=bias, post=activation)
    preparation = time.perf_counter() - start
    print(f"Prepared in {preparation * 1e3:.0f} ms: {layer.impl}, {layer.code_size} bytes of code")
    result = layer.run()
    # Ours goes first: the threads of NumPy's BLAS spin for a while after each of its calls.
    ours = time_runs(lambda: lw.matmul(x, packed, bias=bias, post=activation), _SECONDS).least
    theirs = time_runs(lambda: activation(x @ weights + bias), _SECONDS).least

    exact = activation(x.astype(np.float64) @ weights + bias)
    error = float(np.abs(result - exact).max() / np.abs(exact).max())
    agrees = error <= _TOLERANCE
    verdict = "Agrees with" if agrees else "DIFFERS from"
    print(f"{verdict} NumPy in float64: the largest error is {error:.1e} of the largest output\n")
    operations = 2 * _ROWS * _INPUTS * _OUTPUTS
    for name, seconds in (("NumPy", theirs), ("Lanewise", ours)):
        print(f"{name:<9}{seconds * 1e3:8.2f} ms {operations / seconds / 1e9:7.1f} GFLOP/s")
    print(f"\nLanewise ran at {theirs / ours:.2f} times NumPy's speed.")
    return 0 if agrees else 1
