"""Random programs with writes, aliases, masks, index arrays, complex numbers, loops and branches.

All values stay small whole numbers, so NumPy's results must be matched exactly.
"""

import os
import random

import numpy as np
import pytest

import lanewise as lw

pytestmark = pytest.mark.filterwarnings("ignore::lanewise.PerformanceWarning")
FIRST = int(os.environ.get("LANEWISE_TEST_FIRST_SEED", "0"))
SEEDS = range(FIRST, FIRST + int(os.environ.get("LANEWISE_TEST_SEEDS", "24")))

# In these, A, B and C stand for square arrays, N for a new one, and M for a mask of that shape.
NEW = [
    "np.zeros((n, n), a.dtype)",
    "np.eye(n, dtype=a.dtype)",
    "np.full((n, n), 2, a.dtype)",
    "(np.arange(n * n).reshape(n, n) % 3).astype(a.dtype)",
    "np.array(A)",
    "np.asarray(A)",
    "A.T",
    "A[::-1]",
    "A - B",
    "A[at]",
    "A[at[:, None], at]",
    "np.where(M, A, B.T)",
    "np.ascontiguousarray(A + 1)",
    "np.flip(A, 1)",
]
MASKS = ["A.real > 0", "A.real % 2 == 0", "A != B", "np.eye(n) > 0", "A.real > 99"]
STATEMENTS = [
    "A += B",
    "A[1:] = B[:-1]",
    "A[::2, 1::2] -= B[::2, 1::2]",
    "A[:, 0] = B[-1]",
    "A[1, 2] = B[2, 1] + C.sum(0)[0]",
    "A[...] = B[::-1, ::-1]",
    "A[0], B[1] = B[1].copy(), A[0].copy()",
    "np.subtract(B, C.T, out=A)",
    "np.copyto(A, B, where=M)",
    "A[M] = 3",
    "A[M] -= 1",
    "m = M; A[m] = B[m] + C[m]",
    "m = M; A[m] = B[m][::-1]",
    "m = M; A[m[0]] = B[m[0]] - C[0]",
    "m = M; A[m[:, 0], 1] += B[m[:, 0], 2]",
    "m = M; A[:, m[1]] = B[:, m[1]]",
    "A[0, 0] = B[M].sum()",
    "picked = B[M]; A[1] += len(picked) % 3; kept.append(picked)",
    "kept.append(np.nonzero(M)[1])",
    "kept.append(A.copy())",
    "kept.append(A[1])",
    "A[at] = B",
    "A[at, at[::-1]] += 1",
    "A[at[0]] = B[at[1]]",
    "A[at[0]][1:] = 2",
    "np.add.at(A, at, B)",
    "for i in range(1, n): A[i] = A[i - 1] - B[i]",
    "for i in range(n): A[i, :i] = B[:i, i]",
    "for i in range(20): A[i % n, 1:] = B[1, :-1] + i",
    "for t in range(12): A[1:-1] = B[2:]; B[1:-1] = A[:-2] + 1",
    "for row in A: row -= row[0]",
]
WITH_FALLBACK = [
    "if B[0, 1].real > 0: A += 1",
    "A[: int(B[1, 1].real) % n] = 1",
    "A[0] = np.linalg.inv(np.eye(n) + 0 * B)[0].real.round()",
    "while A[0, 0].real < 2: A += 3",
    "A[2, 2] = float(B[0, 0].real)",
]


def program(rng, fallback):
    names, lines = ["a", "b", "c"], []

    def filled(text):
        text = text.replace("M", f"({rng.choice(MASKS)})")
        for letter in "ABC":
            text = text.replace(letter, rng.choice(names))
        return text

    for _ in range(rng.randint(3, 8)):
        if rng.random() < 0.3:
            lines.append(f"v{len(names)} = {filled(rng.choice(NEW))}")
            names.append(f"v{len(names)}")
        else:
            lines.append(filled(rng.choice(STATEMENTS + WITH_FALLBACK * 2 * fallback)))
    lines = ["n, kept = len(a), []", *lines, f"return {', '.join(rng.sample(names, 2))}, *kept"]
    return "def function(a, b, c, at):\n" + "".join(f"    {line}\n" for line in lines)


def arguments(seed, dtype, sharing, n):
    rng = np.random.default_rng(seed)
    memory = rng.integers(-3, 4, (3, n + 1, n)).astype(dtype)
    memory += 1j * rng.integers(-2, 3, memory.shape) if memory.dtype.kind == "c" else 0
    a, b, c = memory[0, :n], memory[1, :n].T, memory[2, 1:]
    b = {"none": b, "same": a, "overlap": memory[0, 1:]}[sharing]
    return memory, (a, b, c, rng.permutation(n) - n * rng.integers(0, 2, n))


@pytest.mark.parametrize("fallback", [False, True])
@pytest.mark.parametrize("seed", SEEDS)
def test_like_numpy(seed, fallback):
    rng, scope = random.Random(2 * seed + fallback), {"np": np}
    exec(source := program(rng, fallback), scope)
    function, dtype = scope["function"], rng.choice(["f8", "f8", "i8", "c16"])
    fast = lw.jit(function, fallback=fallback, dynamic=rng.random() < 0.2)
    n = rng.choice([4, 6, 18])
    for call, sharing in enumerate(["none"] * 3 + [rng.choice(["same", "overlap"]), "none"]):
        (memory, given), (expected, theirs) = (arguments(call, dtype, sharing, n) for _ in range(2))
        for got, want in zip(fast(*given), function(*theirs), strict=True):
            np.testing.assert_array_equal(got, want, f"{sharing}\n{source}", strict=True)
        np.testing.assert_array_equal(memory, expected, f"{sharing}\n{source}")


VIEWS = [
    *(np.ravel, np.squeeze, np.transpose, np.flip, np.fliplr, np.flipud, np.rot90, np.real),
    *(np.atleast_1d, np.atleast_2d, np.atleast_3d, np.diagonal, np.diag, np.matrix_transpose),
    *(np.asarray, np.asanyarray, np.ascontiguousarray, np.asfortranarray, np.array, np.copy),
    *(np.positive, np.conj, np.round, np.nan_to_num, np.real_if_close, np.tril, np.sort),
    lambda x: np.einsum("ij->ji", x),
    lambda x: np.einsum("ii->i", x),
    lambda x: np.einsum("ij", x),
    lambda x: np.reshape(x, -1),
    lambda x: np.reshape(x.T, -1, order="F"),
    lambda x: np.expand_dims(x, 1),
    lambda x: np.moveaxis(x, 0, 1),
    lambda x: np.rollaxis(x, 1),
    lambda x: np.split(x, 2)[1],
    lambda x: np.array_split(x, 3, 1)[0],
    lambda x: np.hsplit(x, 2)[1],
    lambda x: np.unstack(x)[1],
    lambda x: np.broadcast_to(x, (2, 4, 4)),
    lambda x: np.broadcast_arrays(x, 1)[0],
    lambda x: np.meshgrid(x[0], x[1])[0],
    lambda x: np.lib.stride_tricks.sliding_window_view(x, 2, 0),
    lambda x: np.nan_to_num(x, copy=False),
    lambda x: np.astype(x, float, copy=False),
    lambda x: np.diff(x, 0),
    lambda x: np.roll(x, 0),
    lambda x: np.tile(x, 1),
    lambda x: np.pad(x, 0),
    lambda x: np.concatenate([x]),
    lambda x: np.clip(x, None, None),
    lambda x: np.sum(x, axis=()),
    lambda x: np.linalg.matrix_power(x, 1),
    lambda x: np.trim_zeros(x[1]),
    lambda x: x.view(),
    lambda x: x.flatten(),
    lambda x: x[np.array([0, 1])],
    lambda x: x[x > 3],
]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("changes_the_result", [False, True])
@pytest.mark.parametrize("made", VIEWS)
def test_a_result_is_a_view_just_where_numpys_is(made, changes_the_result):
    def function(x):
        y = made(x)
        (y if changes_the_result else x)[...] += 100
        return y * 1

    ours, theirs = (np.arange(16.0).reshape(4, 4) for _ in range(2))
    try:
        want = function(theirs)
    except ValueError:  # NumPy's view is read-only
        with pytest.raises((ValueError, lw.TraceError)):
            lw.jit(function, fallback=True)(ours)
    else:
        np.testing.assert_array_equal(lw.jit(function, fallback=True)(ours), want)
    np.testing.assert_array_equal(ours, theirs)
