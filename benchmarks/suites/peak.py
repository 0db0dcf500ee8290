"""Large f32 products and attention, as shares of the peak of `lanewise bench --mode=P`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import lanewise as lw
from benchmarks.runner import timing
from benchmarks.runner.cases import Measure, Trial
from lanewise.cli.peak import peak_flops

PRODUCTS = [(128, 768, 3072), (128, 3072, 768), (384, 1024, 4096), (1024, 1024, 1024)]
HEADS = {"ViT-B": (12, 197, 64), "BERT": (12, 512, 64), "Whisper": (6, 1500, 64)}
RNG = np.random.default_rng(0)


def _shares(flops: int, runs: dict[str, Callable[[], Any]]) -> dict[str, str]:
    peak, rates = 0.0, dict.fromkeys(runs, 0.0)
    for _ in range(2):
        peak = max(peak, peak_flops())
        for name, run in runs.items():
            rates[name] = max(rates[name], flops / min(timing.samples(Trial(run), 0.05, 3)))
    return {name: f"{rate / peak:.0%}" for name, rate in rates.items()}


def _product(rows: int, depth: int, columns: int) -> dict[str, str]:
    x, w = (RNG.standard_normal(shape, np.float32) for shape in [(rows, depth), (depth, columns)])
    forms = {
        "Constant `w`": (x, lw.constant(w)),
        "`x @ w`": (x, w),
        "`x @ w.T`": (x, np.asfortranarray(w)),
        "`x.T @ w`": (np.asfortranarray(x), w),
    }
    runs = {name: lw.matmul.prepare(*operands).run for name, operands in forms.items()}
    return _shares(2 * rows * depth * columns, runs)


def _attention(heads: int, tokens: int, depth: int) -> dict[str, str]:
    """With the heads as they come out of one projection."""
    q, k, v = RNG.standard_normal((tokens, 3, heads, depth), np.float32).transpose(1, 2, 0, 3)
    runs = {}
    for precision in ("highest", "high", "low"):
        with lw.options(precision=precision):
            runs[f'`"{precision}"`'] = lw.attention.prepare(q, k, v).run
    return _shares(4 * heads * tokens * tokens * depth, runs)


def products() -> Iterator[Measure]:
    return (Measure("x".join(map(str, shape)), partial(_product, *shape)) for shape in PRODUCTS)


def attention() -> Iterator[Measure]:
    for name, shape in HEADS.items():
        yield Measure(f"{name}, {'x'.join(map(str, shape))}", partial(_attention, *shape))
