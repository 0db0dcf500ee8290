"""Reductions over all pairs: the time for each pair, and the temporaries, at two sizes."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import lanewise as lw
from benchmarks.runner import timing
from benchmarks.runner.cases import Measure


def nearest(x, centres):
    return ((x[:, None, :] - centres[None, :, :]) ** 2).sum(-1).argmin(1)


def forces(pos, mass):
    d = pos[None, :, :] - pos[:, None, :]
    inv_r3 = ((d**2).sum(-1) + 0.01) ** -1.5
    return (d * (mass * inv_r3)[:, :, None]).sum(1)


def log_likelihoods(x, centres):
    return np.logaddexp.reduce(-((x[:, None] - centres) ** 2).sum(-1), axis=1)


def _figures(function: Callable[..., Any], *shapes: tuple[int, ...]) -> dict[str, str]:
    call = lw.jit(function).prepare(*map(np.random.default_rng(0).random, shapes))
    temporaries = re.search(r"temporaries: (\S+)", call.explain())
    return {
        "For each pair": timing.spelled(timing.median(call.run) / shapes[0][0] / shapes[1][0]),
        "Temporaries, bytes": temporaries[1] if temporaries else "0",
    }


def measures() -> Iterator[Measure]:
    sizes = (100_000, 1000), (1_000_000, 1000), (100_000, 10_000)
    cases = [(nearest, (rows, 3), (centres, 3)) for rows, centres in sizes]
    cases += [(forces, (bodies, 3), (bodies,)) for bodies in (10_000, 32_000)]
    cases += [(log_likelihoods, (20_000, 3), (centres, 3)) for centres in (1000, 10_000)]
    for function, first, second in cases:
        name = f"{function.__name__}, {first[0]:,} x {second[0]:,}"
        yield Measure(name, partial(_figures, function, first, second))
