#!/usr/bin/env python3
"""What a call costs beyond its kernels, and what planning a model for a new shape costs."""

from __future__ import annotations

import collections
import logging
import statistics
import time
import timeit
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import lanewise as lw


def microseconds(call: Callable[[], object], number: int = 1000) -> float:
    for _ in range(5):
        call()
    return min(timeit.repeat(call, number=number, repeat=9)) / number * 1e6


def call_overheads() -> None:
    a, w, bias = np.ones((32, 32), np.float32), np.ones((32, 32), np.float32), np.ones(32, "f4")
    constant, out, alpha, state = lw.constant(w), np.empty_like(a), 0.3, {"alpha": 0.3}
    layers = [lw.constant(w) for _ in range(10)]
    plain = lw.matmul.prepare(a, w)
    fused = lw.matmul.prepare(a, constant, bias=bias, post=lambda z: z * alpha)
    checked = lw.jit(lambda x: (x @ constant + bias) * alpha)
    recorded = lw.jit(lambda x: (x @ constant + bias) * state["alpha"])
    unchecked = collections.deque([0.3])
    retraced = lw.jit(lambda x: (x @ constant + bias) * unchecked[0])
    rows: dict[str, tuple[Callable[[], object], Any, int]] = {
        "lw.matmul(a, w)": (lambda: lw.matmul(a, w), plain, 1),
        "lw.matmul(a, w, out=out)": (lambda: lw.matmul(a, w, out=out), plain, 1),
        "primitive(a, w)": (lambda: plain(a, w), plain, 1),
        "ten constants in turn, each": (lambda: [lw.matmul(a, c) for c in layers], plain, 10),
        "with a bias and a new lambda": (
            lambda: lw.matmul(a, constant, bias=bias, post=lambda z: z * alpha),
            fused,
            1,
        ),
        "jit, with captured values": (lambda: checked(a), fused, 1),
        "jit, with a captured dict": (lambda: recorded(a), fused, 1),
        "jit, traced on each call": (lambda: retraced(a), fused, 1),
    }
    print(f"{'32 x 32 x 32':32} {'us':>8} {'beyond run()':>14}")
    for name, (call, primitive, count) in rows.items():
        total = microseconds(call, 50 if "traced" in name else 1000) / count
        print(f"{name:32} {total:8.2f} {total - microseconds(primitive.run):14.2f}")


class Dense:
    def __init__(self) -> None:
        self.w, self.b = np.ones((16, 16), np.float32), np.ones(16, np.float32)

    def __call__(self, x: Any) -> Any:
        return np.maximum(x @ self.w + self.b, 0)

    forward = __call__


class Derived(Dense):
    def forward(self, x: Any) -> Any:
        return super().forward(x)


def models_of_layers() -> None:
    x, log = np.ones((4, 16), np.float32), logging.getLogger("benchmark")
    a_tuple, a_list = (Dense(), Dense(), Dense()), [Dense(), Dense(), Dense()]
    derived = [Derived(), Derived(), Derived()]
    models: dict[str, Callable[[Any], Any]] = {
        "a tuple": lambda x: a_tuple[2](a_tuple[1](a_tuple[0](x))),
        "a list": lambda x: a_list[2](a_list[1](a_list[0](x))),
        "super().forward": lambda x: derived[2].forward(derived[1].forward(derived[0].forward(x))),
        "a disabled log.debug": lambda x: log.debug("called") or a_list[2](a_list[1](a_list[0](x))),
    }
    print(f"{'three layers of 16 x 16':32} {'us':>8} {'NumPy':>14}")
    for name, model in models.items():
        ours, theirs = (microseconds(partial(each, x)) for each in (lw.jit(model), model))
        print(f"{name:32} {ours:8.2f} {theirs:14.2f}")


def new_sequence_lengths(layers: int = 6, width: int = 384, heads: int = 12) -> None:
    def layer() -> tuple[Any, ...]:
        sizes = [(width, width)] * 4 + [(width, 4 * width), (4 * width, width)]
        return tuple(
            tuple(lw.constant(np.ones(s, "f4")) for s in (size, size[1])) for size in sizes
        )

    model = tuple(layer() for _ in range(layers))

    @lw.jit
    def encoder(x: Any) -> Any:
        for *projections, (wo, bo), (w1, b1), (w2, b2) in model:
            q, k, v = (
                (x @ w + b).reshape(len(x), heads, -1).transpose(1, 0, 2) for w, b in projections
            )
            mixed = lw.attention(q, k, v).transpose(1, 0, 2).reshape(x.shape)
            x = lw.layer_norm(x + mixed @ wo + bo, bo, bo)
            x = lw.layer_norm(x + lw.gelu(x @ w1 + b1) @ w2 + b2, b2, b2)
        return x

    seconds = []
    for length in range(100, 130):
        started = time.perf_counter()
        encoder.prepare(np.zeros((length, width), np.float32))
        seconds.append(time.perf_counter() - started)
    median = statistics.median(seconds[10:])
    print(f"tracing and planning {layers} encoder layers for a new length: {median * 1e3:.1f} ms")


if __name__ == "__main__":
    warnings.simplefilter("ignore", lw.PerformanceWarning)
    call_overheads()
    models_of_layers()
    new_sequence_lengths()
