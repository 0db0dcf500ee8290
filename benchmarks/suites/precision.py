"""What a lower `precision` gains over our own f32, rounding included."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

import lanewise as lw
from benchmarks.peers.onednn import aligned
from benchmarks.runner.cases import Contenders, Race, Tolerance, Trial
from benchmarks.suites.kernels import inputs
from benchmarks.workloads.problems import Case, matmul
from benchmarks.workloads.random_problems import draw

TOLERANCES = {"high": Tolerance(2e-3), "low": Tolerance(0.15)}
TRANSFORMERS = [
    matmul(tokens, depth * width, columns * width)
    for tokens, width in [(128, 384), (128, 768), (512, 768), (1500, 384)]
    for depth, columns in [(1, 3), (1, 1), (1, 4), (4, 1)]
]


def _contenders(case: Case, precision: str, problems: str) -> Contenders:
    x, w, _ = inputs(case)
    operation, trials = getattr(lw, case.op), {}
    if problems == "transposed":
        w = np.asfortranarray(w)
    elif problems != "plain" and (case.op == "conv" or w.ndim == 2):
        w = lw.constant(w)
    for name in precision, "highest":
        with lw.options(precision=name):
            out = aligned(operation(x, w, **case.options).shape, np.float32)
            trials[name] = Trial(operation.prepare(x, w, out=out, **case.options).run)
    return trials


def races(precision: str, problems: str) -> Iterator[Race]:
    """`problems` are an operation's random ones, or the form of the transformers' weights."""
    for case in draw(problems, 1) if problems in ("matmul", "conv") else TRANSFORMERS:
        sides = partial(_contenders, case, precision, problems)
        yield Race(str(case), sides, TOLERANCES[precision])
