"""Updates, loops and branches reuse memory only where no old value is needed any more."""

from functools import partial

import numpy as np
import pytest

import lanewise as lw
from support.stateful_programs import PythonControl, random_inputs, random_program

F32 = np.float32


@pytest.mark.parametrize("seed", range(40))
def test_random_programs_agree_with_numpy(seed):
    rng = np.random.default_rng(seed)
    program = random_program(rng)
    compiled = lw.jit(partial(program, lw))
    for _ in range(3):
        inputs = random_inputs(rng)
        before, expected = np.array(inputs), program(PythonControl, *inputs)
        np.testing.assert_array_equal(compiled(*inputs), expected, strict=True)
        np.testing.assert_array_equal(inputs, before)
    outs = tuple(inputs[: len(expected)])
    np.testing.assert_array_equal(compiled(*inputs, out=outs), expected)


def traffic(function, *arrays):
    return sum(row.bytes for row in lw.jit(function).prepare(*arrays).profile(1))


def test_a_chain_of_assignments_touches_only_what_they_change():
    def recurrence(x):
        y = x * 2
        for i in range(1, len(x)):
            y[i] = y[i - 1] * 0.5 + y[i]
        return y

    x = np.random.default_rng(0).integers(8, size=(16, 1000)).astype(F32)
    np.testing.assert_allclose(lw.jit(recurrence)(x), recurrence(x), rtol=1e-6)
    assert traffic(recurrence, x) < 8 * x.nbytes


def test_an_assignment_to_most_of_an_array_is_computed_into_place():
    def smooth(u):
        new = u.copy()
        new[1:-1] = (u[:-2] + u[2:]) * 0.5
        return new

    u = np.arange(10_000, dtype=F32) ** 2
    np.testing.assert_array_equal(lw.jit(smooth)(u), smooth(u))
    assert traffic(smooth, u) < 3.1 * u.nbytes


@pytest.mark.parametrize("nested", [False, True])
def test_a_loop_does_not_copy_its_state_in_each_round(nested):
    def write(i, table):
        table[i] = table[i - 1] + 1
        return table

    def guarded(i, table):
        return lw.cond(i % 2 == 0, lambda t: write(i, t), lambda t: t, table)

    def fill(table):
        return lw.fori_loop(1, len(table), guarded if nested else write, table)

    table = np.zeros((1000, 64), F32)
    rows = np.arange(1000)
    np.testing.assert_array_equal(
        lw.jit(fill)(table)[:, 0], (rows % 2 == 0) & (rows > 0) if nested else rows
    )
    assert (
        traffic(fill, table) < 2.1 * table.nbytes
    )  # each stage counts once: one copy, at the start


def test_element_wise_work_overwrites_a_loops_state():
    x = np.ones(10_000, F32)
    primitive = lw.jit(lambda x: lw.fori_loop(0, 5, lambda i, s: s * 2 + 1, x)).prepare(x)
    np.testing.assert_array_equal(primitive.run(), 63 * x)
    assert "a result of a loop's body" not in primitive.explain()


def loop_reads_a_part_of_its_state(control, x):
    part = x + 1
    return control.fori_loop(0, 3, lambda i, s: (s[0] + part.sum(),), (np.concatenate([part, x]),))[
        0
    ]


def reshaped_part_outlives_its_join(control, x):
    part = x.T.reshape(-1)
    whole = np.concatenate([part, part * 2])
    whole[0] = 99
    return part + whole.sum()


def join_outlives_its_part(control, x):
    part = x + 1
    whole = np.concatenate([part, x])
    part[0, 0] = 99
    return whole + part.sum()


@pytest.mark.parametrize(
    "program",
    [loop_reads_a_part_of_its_state, reshaped_part_outlives_its_join, join_outlives_its_part],
)
def test_a_value_inside_a_join_is_not_changed_with_it(program):
    x = np.arange(6.0).reshape(2, 3)
    np.testing.assert_array_equal(lw.jit(partial(program, lw))(x), program(PythonControl, x))


@pytest.mark.parametrize(
    "view", [lambda s: s.reshape(-1), lambda s: s.T], ids=["flat", "transposed"]
)
def test_a_loop_assigns_through_a_reshape_or_a_transpose_in_place(view):
    def mark(i, table):
        view(table)[i] = 1
        return table

    table, fill = np.zeros((100, 100), F32), lambda table: lw.fori_loop(0, 7, mark, table)
    expected = table.copy()
    view(expected)[:7] = 1
    np.testing.assert_array_equal(lw.jit(fill)(table), expected)
    assert traffic(fill, table) < 2.1 * table.nbytes


def through_views(a):
    a[3][2:][::-1].T[1] = a[0, 2:, 0]


def through_a_reshape(a):
    a[1:].reshape(-1)[77] += 5


def at_indices_of_a_view(a):
    a[1:][np.array([0, 7]), 3, 2] = a[0, 0, :2]


def swapped(a):
    a[1, 1], a[2, 2] = a[2, 2].copy(), a[1, 1].copy()


def read_before_and_used_after(a):
    twice = a[0, 0] * 2
    a[0, 0] = 1
    a[1, 1] += twice


@pytest.mark.parametrize(
    "assign",
    [through_views, through_a_reshape, at_indices_of_a_view, swapped, read_before_and_used_after],
)
def test_an_assignment_costs_what_it_writes(assign):
    ours = np.arange(40.0**3).reshape(40, 40, 40)
    assign(theirs := ours.copy())
    lw.jit(assign)(ours)
    np.testing.assert_array_equal(ours, theirs)
    assert traffic(assign, ours) < ours.nbytes / 100


def test_most_of_an_argument_is_changed_in_one_pass():
    def relax(a, b):
        b[1:-1] = a[2:] + a[:-2]
        a[1:-1] += b[2:]

    a, b = np.arange(2000.0).reshape(2, -1)
    relax(*(expected := np.array([a, b])))
    lw.jit(relax)(a, b)
    np.testing.assert_array_equal([a, b], expected)
    assert len(lw.jit(relax).prepare(a, b).profile(1)) == 2
