"""What a call costs beyond its kernels."""

from __future__ import annotations

import collections
import logging
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import lanewise as lw
from benchmarks.runner.cases import Race, calling


class Dense:
    def __init__(self) -> None:
        self.w, self.b = np.ones((16, 16), np.float32), np.ones(16, np.float32)

    def __call__(self, x: Any) -> Any:
        return np.maximum(x @ self.w + self.b, 0)

    forward = __call__


class Derived(Dense):
    def forward(self, x: Any) -> Any:
        return super().forward(x)


def _race(name: str, ours: Callable[[Any], Any], theirs: Callable[[Any], Any], x: Any) -> Race:
    return Race(name, partial(calling, {"lanewise": ours, "numpy": theirs}, x))


def _products() -> Iterator[Race]:
    a, w, bias = np.ones((32, 32), np.float32), np.ones((32, 32), np.float32), np.ones(32, "f4")
    constant, out, alpha, state = lw.constant(w), np.empty_like(a), 0.3, {"alpha": 0.3}
    layers, unchecked = [lw.constant(w) for _ in range(10)], collections.deque([0.3])
    one, prepared = np.ones((1, 1), np.float32), lw.matmul.prepare(a, w)
    yield _race("`lw.matmul(a, a)` on 1x1", lambda a: lw.matmul(a, a), lambda a: a @ a, one)
    plain = {
        "`lw.matmul(a, w)` on 32x32": lambda a: lw.matmul(a, w),
        "With a constant": lambda a: lw.matmul(a, constant),
        "With `out`": lambda a: lw.matmul(a, w, out=out),
        "A prepared call": lambda a: prepared(a, w),
    }
    yield from (_race(name, call, lambda a: a @ w, a) for name, call in plain.items())
    yield _race(
        "Ten constants in turn",
        lambda a: [lw.matmul(a, each) for each in layers],
        lambda a: [a @ w for _ in layers],
        a,
    )
    fused = {
        "With a bias and a new lambda": (
            lambda a: lw.matmul(a, constant, bias=bias, post=lambda z: z * alpha)
        ),
        "`jit`, with captured values": lw.jit(lambda x: (x @ constant + bias) * alpha),
        "`jit`, with a captured dict": lw.jit(lambda x: (x @ constant + bias) * state["alpha"]),
        "`jit`, traced on each call": lw.jit(lambda x: (x @ constant + bias) * unchecked[0]),
    }
    yield from (_race(name, f, lambda a: (a @ w + bias) * alpha, a) for name, f in fused.items())


def _models() -> Iterator[Race]:
    x, log = np.ones((4, 16), np.float32), logging.getLogger("benchmark")
    a_tuple, a_list = (Dense(), Dense(), Dense()), [Dense(), Dense(), Dense()]
    derived = [Derived(), Derived(), Derived()]
    models: dict[str, Callable[[Any], Any]] = {
        "in a tuple": lambda x: a_tuple[2](a_tuple[1](a_tuple[0](x))),
        "in a list": lambda x: a_list[2](a_list[1](a_list[0](x))),
        "through `super()`": lambda x: derived[2].forward(
            derived[1].forward(derived[0].forward(x))
        ),
        "with `log.debug`": lambda x: log.debug("called") or a_list[2](a_list[1](a_list[0](x))),
    }
    for name, model in models.items():
        yield _race(f"Three tiny layers {name}", lw.jit(model), model, x)


def races() -> list[Race]:
    return [*_products(), *_models()]
