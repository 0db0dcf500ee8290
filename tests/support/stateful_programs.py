"""Random programs that assign to arrays, loop and branch. They run in NumPy too, as a reference.

They compute with int32, which wraps, so every result is exact.
"""

import numpy as np

SIZE, VARIABLES = 6, 3


class PythonControl:
    """Lanewise's loops and branches, in Python. Like them, it copies what it passes on."""

    @staticmethod
    def fori_loop(start, stop, body, state):
        for i in range(start, stop):
            state = body(np.int64(i), tuple(each.copy() for each in state))
        return tuple(each.copy() for each in state)

    @staticmethod
    def cond(predicate, then, otherwise, *operands):
        results = (then if predicate else otherwise)(*(each.copy() for each in operands))
        return tuple(each.copy() for each in results)


def random_inputs(rng):
    return [rng.integers(-9, 10, (SIZE, SIZE), np.int32) for _ in range(VARIABLES)]


def random_program(rng):
    """`program(control, *arrays)`, where `control` is `lanewise` or `PythonControl`."""
    block = _block(rng, depth=2)
    returned = rng.permutation(VARIABLES)[: rng.integers(1, VARIABLES + 1)].tolist()

    def program(control, *arrays):
        v = [each.copy() for each in arrays]
        block(control, v, arrays[0][0, 0].astype(np.int64), arrays[1])
        return tuple(v[i] for i in returned)

    return program


def _block(rng, depth):
    statements = [_statement(rng, depth) for _ in range(rng.integers(1, 4 + 2 * depth))]

    def block(control, v, counter, outer):
        for statement in statements:
            statement(control, v, counter, outer)
        return tuple(v)

    return block


def _slices(rng):
    """Two of one length."""
    length = rng.integers(1, SIZE + 1)
    for _ in range(2):
        step = int(rng.choice([1, 1, 1, -1, 2 if 2 * length <= SIZE else 1]))
        start = int(rng.integers(SIZE - (length - 1) * abs(step)))
        last = start + int(length - 1) * abs(step)
        yield (
            slice(start, last + 1, step)
            if step > 0
            else slice(last, (start - 1) if start else None, -1)
        )


def _statement(rng, depth):
    a, b, c = rng.integers(VARIABLES, size=3).tolist()
    k, rows = int(rng.integers(1, SIZE)), rng.integers(-SIZE, SIZE, 3)
    to, source = zip(_slices(rng), _slices(rng), strict=True)

    def combine(control, v, i, outer):
        v[a] = v[b] * 3 + v[c]

    def transpose(control, v, i, outer):
        v[a] = v[b].T + outer

    def reduce(control, v, i, outer):
        v[a] = v[b] - v[c].sum(k % 2, np.int32)

    def keep(control, v, i, outer):
        v[a] = v[b].copy()

    def swap(control, v, i, outer):
        v[a], v[b] = v[b], v[a]

    def join(control, v, i, outer):
        top = v[b][:k] + 1
        v[a] = np.concatenate([top, v[c][k:]])
        v[a][0, 0] = 7
        v[b] = v[b] + top[0]

    def nest_joins(control, v, i, outer):
        flat = v[b].T.flatten()
        inner = np.concatenate([flat[:k] + 1, flat[k:]])
        whole = np.concatenate([inner, flat, flat * 2])
        whole[[k, SIZE**2 + k][k % 2]] = 99
        v[a] = (flat + whole.sum(dtype=np.int32) + inner * (k > 2)).reshape(SIZE, SIZE)

    def loop_over_a_join(control, v, i, outer):
        top = v[b][:k] + 1
        joined = np.concatenate([top, v[c][k:]])
        (v[a],) = control.fori_loop(0, 2, lambda j, s: (s[0] + top.max(),), (joined,))

    def set_through_a_view(control, v, i, outer):
        v[a].T[i % SIZE][k] = 3

    def move(control, v, i, outer):
        v[a][to] = v[b][source].copy()  # NumPy does not see every overlap of its own

    def compute_into(control, v, i, outer):
        part = v[b][source] * 2
        v[a][to] = part
        v[a][k, k] = 5
        v[c] = v[c] + part.max()

    def add_through_a_view(control, v, i, outer):
        v[a].T[to] += v[b][source] + 0

    def set_row(control, v, i, outer):
        v[a][i % SIZE] = v[b][(i + k) % SIZE] + 1

    def set_element(control, v, i, outer):
        v[a][i % SIZE, (i * k) % SIZE] = v[b][k, i % SIZE]

    def set_columns(control, v, i, outer):
        v[a][1:, (rows + i) % SIZE] = v[b][1:, :3].copy()

    kinds = [combine, transpose, reduce, keep, swap, join, move, compute_into, add_through_a_view]
    kinds += [nest_joins, loop_over_a_join]
    kinds += [set_row, set_element, set_columns, set_through_a_view]
    if not depth or rng.random() > 0.3:
        return kinds[rng.integers(len(kinds))]
    first, second = _block(rng, depth - 1), _block(rng, depth - 1)

    def loop(control, v, i, outer):
        captured = v[c] if k % 2 else outer
        v[:] = control.fori_loop(
            0, i % 4 if k < 3 else 3, lambda j, s: first(control, list(s), j, captured), tuple(v)
        )

    def branch(control, v, i, outer):
        captured = v[c] if k % 2 else outer
        v[:] = control.cond(
            v[a][0, k] % 2 == 0,
            lambda *s: first(control, list(s), i, captured),
            lambda *s: second(control, list(s), i, outer),
            *v,
        )

    return loop if rng.random() < 0.6 else branch
