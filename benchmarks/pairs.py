"""Reductions over all pairs: the time for each pair, and the temporaries, at two sizes.

python benchmarks/pairs.py
"""

import re

import numpy as np

import lanewise as lw


def nearest(x, centres):
    return ((x[:, None, :] - centres[None, :, :]) ** 2).sum(-1).argmin(1)


def forces(pos, mass):
    d = pos[None, :, :] - pos[:, None, :]
    inv_r3 = ((d**2).sum(-1) + 0.01) ** -1.5
    return (d * (mass * inv_r3)[:, :, None]).sum(1)


def log_likelihoods(x, centres):
    return np.logaddexp.reduce(-((x[:, None] - centres) ** 2).sum(-1), axis=1)


def report(function, *shapes):
    inputs = [np.random.default_rng(0).random(shape) for shape in shapes]
    call, pairs = lw.jit(function).prepare(*inputs), shapes[0][0] * shapes[1][0]
    temporaries = re.search(r"temporaries: (\S+)", call.explain())
    seconds = min(sum(row.seconds for row in call.profile()) for _ in range(3))
    print(
        f"{function.__name__:16}{shapes[0][0]:>10,} x {shapes[1][0]:<7,}"
        f"{seconds / pairs * 1e9:6.3f} ns a pair, {temporaries[1] if temporaries else 0} bytes"
    )


if __name__ == "__main__":
    for rows, centres in (100_000, 1000), (1_000_000, 1000), (100_000, 10_000):
        report(nearest, (rows, 3), (centres, 3))
    for bodies in 10_000, 32_000:
        report(forces, (bodies, 3), (bodies,))
    for centres in 1000, 10_000:
        report(log_likelihoods, (20_000, 3), (centres, 3))
