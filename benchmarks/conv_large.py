#!/usr/bin/env python3
"""Time convolutions whose padding or kernel is huge: compiling them, and running them."""

from __future__ import annotations

import os
import time

import numpy as np

os.environ["LANEWISE_CACHE_DIR"] = "off"

import lanewise as lw


def _gelu_twice(y):
    return lw.gelu(lw.gelu_tanh(y))


PROBLEMS = [
    ((2, 1000, 1000, 64), (3, 3, 64, 64), {"padding": 128, "dilation": 128, "post": lw.gelu_tanh}),
    ((1, 8, 1000, 1000), (2, 2, 1000, 1000), {"padding": ((0, 1), (0, 1)), "post": _gelu_twice}),
    ((2, 4096, 64), (511, 64, 64), {"padding": 255, "post": lw.gelu}),
]


def main() -> None:
    rng = np.random.default_rng(0)
    lw.relu(np.ones(3, np.float32))  # imports the compiler
    for x_shape, w_shape, options in PROBLEMS:
        x = np.empty(x_shape, np.float32)
        x[...] = rng.standard_normal(x_shape[-2:], np.float32)
        w = lw.constant(rng.standard_normal(w_shape, np.float32) * 0.01)
        start = time.perf_counter()
        primitive = lw.conv.prepare(x, w, **options)
        prepared = time.perf_counter() - start
        primitive.run()
        start = time.perf_counter()
        y = primitive.run()
        seconds = time.perf_counter() - start
        rate = 2 * y.size * np.prod(w_shape[:-1]) / seconds / 1e9
        print(
            f"x {x_shape} w {w_shape}: {primitive.impl}, {primitive.code_size} bytes of code in "
            f"{prepared:.2f} s; runs in {seconds:.3f} s, {rate:.0f} GFLOP/s"
        )


if __name__ == "__main__":
    main()
