"""Random functions of complex numbers against NumPy running the very same function."""

import os

import numpy as np
import pytest

import lanewise as lw

# Parts stay whole and small, so any order of the arithmetic must give NumPy's very result.
LIMIT = 200
SEEDS = range(int(os.environ.get("LANEWISE_TEST_SEEDS", "40")))


def assigned(x, y):
    x = x + y
    x[::2] = y[::-1][::2] * 1j if x.dtype.kind == "c" else y.real[::2]
    return x


def parts_swapped(x, y):
    z = x * 1j
    z.real, z.imag = y.imag, z.real + 1
    z[1:] += z[:-1]
    return z


def scattered(x, y):
    z = x + 0j
    z[[0, -1]] = y[1:3]
    z[y.real > 0] = 2j
    return z


# Each takes two square matrices of any type, and gives one.
STEPS = [
    lambda x, y: x + y,
    lambda x, y: x - y[0],
    lambda x, y: x * y,
    lambda x, y: x[:, :1] * (1 - 2j),
    lambda x, y: x**2,
    lambda x, y: x.real + 1j * y.imag[:, :1],
    lambda x, y: x.conj().T,
    lambda x, y: x.imag - y.real,
    lambda x, y: x[::-1, ::-1],
    lambda x, y: x.T.reshape(-1)[::-1].reshape(x.shape),
    lambda x, y: np.where(x.real > y.imag, x, -y),
    lambda x, y: np.maximum(x, y) + (x == y),
    lambda x, y: np.concatenate([x[1:], y[:1]]),
    lambda x, y: np.stack([x, y], -1).reshape(len(x), -1)[:, : len(x)],
    lambda x, y: x.sum(0) - y.sum(1, keepdims=True),
    lambda x, y: x.cumsum(1),
    lambda x, y: x @ y,
    lambda x, y: (x @ y[:, :1]) + y[0] @ x,
    lambda x, y: x[np.arange(len(x)) * 2 % len(x)],
    lambda x, y: x.astype(np.complex64),
    lambda x, y: x.astype(np.complex128, order="C").view(float)[:, 1 : len(x) + 1],
    assigned,
    parts_swapped,
    scattered,
]


def random_input(rng, size):
    real, imag = rng.integers(-3, 4, (2, size, 2 * size))
    dtype = np.dtype(rng.choice(["c8", "c16", "c16", "f4", "f8"]))
    whole = (real + 1j * imag if dtype.kind == "c" else real).astype(dtype)
    return [whole[:, :size].copy(), whole[:, size:].T, whole[::-1, ::2]][rng.integers(3)]


def run(program, values):
    for step, first, second in program:
        shape = values[0].shape
        values.append(np.broadcast_to(step(values[first], values[second]), shape))
    return values


@pytest.mark.parametrize("seed", SEEDS)
def test_random_function(seed):
    rng = np.random.default_rng(seed)
    size = int(rng.choice([3, 4, 9, 21]))
    inputs = [random_input(rng, size) for _ in range(3)]
    program, values = [], list(inputs)
    while len(program) < 8:
        step = STEPS[rng.integers(len(STEPS))], len(values) - 1, rng.integers(len(values))
        if abs(run([step], list(values))[-1]).max() <= LIMIT:
            program.append(step)
            run([step], values)
    program, kept = tuple(program), (-1, *rng.integers(len(values), size=2).tolist())

    def function(*arrays):
        made = run(program, list(arrays))
        return [made[i] for i in kept]

    for got, i in zip(lw.jit(function, dynamic=seed % 4 == 3)(*inputs), kept, strict=True):
        np.testing.assert_array_equal(got, values[i], strict=True)
