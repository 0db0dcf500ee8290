#!/usr/bin/env python3
"""Large f32 products and attention, as shares of the peak that `lanewise bench --mode=P` measures.

python of_peak.py [TARGET...]

Each figure compares the shortest times, from several rounds in which the two take turns.
"""

import sys

import numpy as np

import lanewise as lw
from lanewise.cli.peak import peak_flops
from lanewise.cli.timing import time_runs

ROUNDS, SECONDS = 5, 0.02
PRODUCTS = [(128, 768, 3072), (128, 3072, 768), (384, 1024, 4096), (1024, 1024, 1024)]
HEADS = {"ViT-B": (12, 197, 64), "BERT, 512 tokens": (12, 512, 64), "Whisper": (6, 1500, 64)}
RNG = np.random.default_rng(0)


def products(rows, depth, columns):
    x, w = (RNG.standard_normal(shape, np.float32) for shape in [(rows, depth), (depth, columns)])
    forms = {
        "constant": (x, lw.constant(w)),
        "x @ w": (x, w),
        "x @ w.T": (x, np.asfortranarray(w)),
        "x.T @ w": (np.asfortranarray(x), w),
    }
    runs = {name: lw.matmul.prepare(*operands).run for name, operands in forms.items()}
    return 2 * rows * depth * columns, runs


def attention(heads, tokens, depth):
    """With the heads as they come out of one projection."""
    q, k, v = RNG.standard_normal((tokens, 3, heads, depth), np.float32).transpose(1, 2, 0, 3)
    runs = {}
    for precision in ("highest", "high", "low"):
        with lw.options(precision=precision):
            runs[precision] = lw.attention.prepare(q, k, v).run
    return 4 * heads * tokens * tokens * depth, runs


def report():
    cases = {"x".join(map(str, shape)): products(*shape) for shape in PRODUCTS}
    cases |= {name: attention(*shape) for name, shape in HEADS.items()}
    peak, rates = 0, {title: dict.fromkeys(runs, 0) for title, (_, runs) in cases.items()}
    for _ in range(ROUNDS):
        peak = max(peak, peak_flops())
        for title, (flops, runs) in cases.items():
            for name, run in runs.items():
                rates[title][name] = max(rates[title][name], flops / time_runs(run, SECONDS).least)
    print(f"{'peak':20}{peak / 1e9:.0f} GFLOP/s")
    for title, row in rates.items():
        print(
            f"{title:20}" + "   ".join(f"{name} {rate / peak:4.0%}" for name, rate in row.items())
        )


if __name__ == "__main__":
    for target in sys.argv[1:] or ["host"]:
        print(target)
        with lw.options(target=target):
            report()
