"""Python loops become native ones, and give what they gave unrolled."""

import numpy as np
import pytest

import lanewise as lw
from lanewise.base.counters import counters
from lanewise.graph import nodes
from support.looping_programs import random_inputs, random_program

RNG = np.random.default_rng(0)


def whole_numbers(*shape):
    """Floats whose sums are exact in any order."""
    return RNG.integers(-4, 5, shape).astype(float)


def check(function, *arguments, most_stages, **options):
    """Compares results and written arguments with NumPy's, and gives the plan's text."""
    ours, theirs = ([np.copy(a) if np.ndim(a) else a for a in arguments] for _ in range(2))
    compiled = lw.jit(function, **options)
    got, expected = compiled(*ours), function(*theirs)
    got, expected = ((x,) if type(x) is not tuple else x for x in (got, expected))
    for a, b in zip([*got, *ours], [*expected, *theirs], strict=True):
        if b is not None:
            np.testing.assert_allclose(a, b, rtol=1e-10, atol=1e-12, strict=True)
    plan = compiled.prepare(*ours).explain()
    assert int(plan.split()[0]) <= most_stages, plan
    return plan


@pytest.mark.parametrize("seed", [*range(1, 20), 140])
def test_random_programs_agree_with_numpy(seed):
    rng = np.random.default_rng(seed)
    source, program = random_program(rng)
    ours = random_inputs(rng)
    theirs = [each.copy() for each in ours]
    with np.errstate(over="ignore"):
        expected = program(*theirs)
    for a, b in zip([*lw.jit(program)(*ours), *ours], [*expected, *theirs], strict=True):
        np.testing.assert_array_equal(a, b, source, strict=True)


def recurrence(a):
    y = a * 1
    for i in range(1, len(a)):
        y[i] = 0.5 * y[i - 1] + a[i]
    return y


def test_a_recurrence_is_one_stage_that_writes_in_place():
    plan = check(recurrence, whole_numbers(500, 40), most_stages=2)
    assert "a loop of 499 rounds" in plan


def heat(u, rate, steps):
    for _ in range(steps):
        u[1:-1] += rate / 2 * (u[2:] + u[:-2] - 2 * u[1:-1])


def test_time_steps_neither_reach_the_limit_nor_grow_the_plan():
    plan = check(heat, whole_numbers(300), 0.3, 6001, most_stages=12)
    assert "run-time floats: 1" in plan and "a result of a loop's body" not in plan


def test_two_arrays_that_take_turns_are_never_copied():
    def jacobi(a, b):
        for _ in range(100):
            b[1:-1] = (a[2:] + a[:-2]) / 2
            a, b = b, a

    plan = check(jacobi, whole_numbers(300), whole_numbers(300), most_stages=8)
    assert "copy" not in plan


def test_three_arrays_take_turns():
    def wave(old, now, new):
        for _ in range(100):
            new[1:-1] = now[2:] + now[:-2] - old[1:-1]
            old, now, new = now, new, old

    assert "copy" not in check(wave, *whole_numbers(3, 300), most_stages=12)


def test_sweeps_nest_inside_a_time_loop():
    def seidel(u):
        for _ in range(5):
            for i in range(1, 19):
                for j in range(18, 0, -1):
                    u[i, j] = (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]) / 4

    assert "copy" not in check(seidel, whole_numbers(20, 20), most_stages=10)


def test_numbers_and_offsets_that_are_not_evenly_spaced_come_from_tables():
    def scramble(x, dt):
        for t in range(300):
            x[t * t % 37] += x[t % 7] * 0.01 + t**0.5 + np.sin(t * dt)

    for dt in (0.1, 0.7):
        check(scramble, whole_numbers(40), dt, most_stages=8)
    compiled, x = lw.jit(scramble), np.zeros(40)
    compiled(np.zeros(40), 0.1)
    traced = counters.traced
    compiled(x, 0.3)
    scramble(expected := np.zeros(40), 0.3)
    np.testing.assert_allclose(x, expected)
    assert counters.traced == traced


def test_lists_are_collected_and_read_backwards():
    def two_passes(a):
        sums, s = [], a[0]
        for row in a:
            s = s[::-1] * 0.5 + row
            sums.append(s)
        out = [sums[-1]]
        for each in sums[::-1]:
            out.append(out[-1][::-1] * 0.25 + each)
        return np.stack(sums, 1), np.concatenate(out)

    check(two_passes, whole_numbers(200, 70), most_stages=16)


def test_probes_and_snapshots_take_only_their_own_memory():
    def simulate(u):
        probes, snapshots = [], []
        for t in range(1000):
            u = np.roll(u, 1) * 0.5 + u * 0.5
            probes.append(u[3])
            if t % 100 == 99:
                snapshots.append(u)
        return np.stack(probes), np.stack(snapshots)

    u = whole_numbers(2000)
    plan = check(simulate, u, most_stages=80)
    temporaries = int(plan.split("temporaries: ")[1].split()[0].replace(",", ""))
    assert temporaries < 30 * u.nbytes


def test_a_triangular_loop_rolls():
    def solve(lower, b):
        for i in range(len(b)):
            b[i] = (b[i] - lower[i, :i] @ b[:i]) / lower[i, i]

    check(solve, RNG.random((300, 300)) + 300 * np.eye(300), whole_numbers(300), most_stages=10)


@pytest.mark.parametrize("turn", [lambda a: a, np.transpose])
def test_triangular_products_with_a_matrix(turn):
    def products(a, x):
        y = np.zeros_like(a)
        for i in range(2, 38):
            y[i, i:] = x[:i] @ turn(a)[:i, i:]
            y[i, :i] += turn(a)[:i, i:] @ x[i:] + a[:i, :i].min()
        return y

    check(products, whole_numbers(40, 40), whole_numbers(40), most_stages=30)


@pytest.mark.parametrize("odd", ["array", "function", "carried", "step"])
def test_a_round_that_differs_is_not_taken_for_the_others(odd):
    def nearly(a, b):
        x, y, kept = a * 2, b * 3, a[0] * 5
        for i in range(1, 99):
            kind = odd if i == 41 else ""
            row = (y if kind == "array" else x)[i - 1, :: -1 if kind == "step" else 1]
            kept = row * 1 if kind == "carried" else kept
            x[i] = (np.subtract if kind == "function" else np.add)(row, kept)
        return x

    check(nearly, *whole_numbers(2, 100, 8), most_stages=100)


def test_known_exponents_keep_their_bits():
    x = RNG.random(50) + 0.5

    def powers(x, first, stop):
        y = np.zeros_like(x, shape=(stop - first, 50))
        for k in range(first, stop):
            y[k - first] = x ** (k % 4 + 1.5) + x[::-1]
        return y

    apart = np.concatenate([lw.jit(powers)(x, k, k + 2) for k in range(0, 8, 2)])
    np.testing.assert_array_equal(lw.jit(powers)(x, 0, 80), np.tile(apart, (10, 1)))


def test_short_loops_that_fuse_stay_one_stage():
    def newton(a):
        x = a
        for _ in range(60):
            x = 0.5 * (x + a / x)
        return x

    check(newton, RNG.random(1000) + 1, most_stages=1)
    check(lambda p: sum(k * p[k : k + 50] for k in range(40)), whole_numbers(90), most_stages=1)


def test_constant_layers_keep_their_packed_weights():
    weights = whole_numbers(40, 8, 8) / 8
    stacked = lw.constant(weights)

    def network(x, weights=stacked):
        for i in range(40):
            x = np.tanh(x @ weights[i])
        return x

    x = whole_numbers(4, 8)
    np.testing.assert_allclose(lw.jit(network)(x), network(x, weights), atol=1e-9)
    assert "a loop of" not in lw.jit(network).prepare(x).explain()


def test_a_gradient_passes_through_a_long_loop():
    dy = whole_numbers(200, 3)
    expected = dy.copy()
    for i in range(198, -1, -1):
        expected[i] += 0.5 * expected[i + 1]
    np.testing.assert_allclose(lw.vjp(recurrence)(whole_numbers(200, 3), dy), expected)


def test_loops_and_branches_nest_with_rolled_ones():
    def mixed(a):
        for k in range(20):
            a = lw.cond(a[k, 0] > 0, recurrence, lambda a: a[::-1] * 1, a)
            a[k] *= 0.5
        return a

    expected = a = whole_numbers(30, 4)
    for k in range(20):
        expected = recurrence(expected) if expected[k, 0] > 0 else expected[::-1] * 1
        expected[k] *= 0.5
    np.testing.assert_allclose(lw.jit(mixed)(a), expected)
    assert lw.jit(mixed).prepare(a).explain().count("a loop of") in (2, 3)


def test_an_index_out_of_range_in_a_late_round_raises():
    def follow(x, links):
        for i in range(60):
            x[i] = x[links[i]] + 1

    links = np.arange(60)[::-1].copy()
    check(follow, whole_numbers(60), links, most_stages=6)
    links[50] = 60
    with pytest.raises(IndexError):
        lw.jit(follow)(whole_numbers(60), links)


def test_run_time_sizes_stay_open_in_a_rolled_loop():
    def sweep(a):
        for t in range(100):
            a[t % 5 + 1, 1:] += a[t % 5, :-1] * 0.25 + t

    compiled, traced = lw.jit(sweep, dynamic=True), counters.traced
    for columns in (20, 33, 70, 301):
        ours = whole_numbers(9, columns)
        sweep(theirs := ours.copy())
        compiled(ours)
        np.testing.assert_allclose(ours, theirs)
    assert counters.traced == traced + 1
    for rows in (70, 90):
        a = whole_numbers(rows, 7)
        np.testing.assert_allclose(lw.jit(recurrence, dynamic=True)(a), recurrence(a))


def test_a_loop_that_does_not_roll_is_refused_early():
    rounds = []

    def erratic(x):
        while True:
            rounds.append(None)
            x = (np.sin, np.cos, np.tanh, np.abs)[RNG.integers(4)](x)

    with pytest.raises(lw.UnsupportedError, match="more than 20,000 operations"):
        lw.jit(erratic)(np.ones(3))
    assert len(rounds) <= 2 * nodes.MOST_NODES


def test_products_cancel_across_rounds_as_they_do_unrolled():
    def residuals(a):
        y = np.zeros_like(a)
        square = a[0] * a[0]
        for i in range(1, len(a)):
            y[i] = square - a[i] * a[i]
            square = a[i] * a[i]
        return y

    a = np.tile([0.1, 0.3, 0.7], (100, 1))
    assert "a loop of" in check(residuals, a, most_stages=12)
    assert not lw.jit(residuals)(a).any()


def test_threads_share_a_triangular_loop(monkeypatch):
    def eliminate(a):
        for k in range(len(a) - 1):
            a[k + 1 :, k] /= a[k, k]
            a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
            a[k, k + 1 :] = a[k + 1 :, k] @ a[k + 1 :, k + 1 :] + a[k + 1 :, : k + 1].sum(1)

    monkeypatch.setattr("lanewise.kernels.partition.work_per_thread", lambda settings: 10)
    with lw.options(threads=3):
        plan = check(eliminate, RNG.random((150, 150)) + 150 * np.eye(150), most_stages=40)
    assert "loops of up to" in plan and "on 3 threads" in plan


def test_what_an_inner_loop_collects_outlasts_the_outer_rounds():
    def table(a):
        rows = []
        for i in range(12):
            a[i] = a[::-1].sum(0) - a[i]
            for j in range(60):
                a[0, j] = a[1, j] - a[i, j - 1]
                rows.append(a[:3, j] * 2)
        return np.stack(rows[60:]) + 1

    assert check(table, whole_numbers(12, 60), most_stages=30).count("a loop of") >= 2


def test_searches_statistics_and_complex_numbers_in_triangular_loops():
    def expanding(a, z, y):
        for i in range(2, 58):
            y[i] = a[i, i:].argmax() + a[:i, i].std()
            z[i, :i] *= z[i - 1, :i]

    z = np.exp(1j * whole_numbers(60, 60))
    check(expanding, whole_numbers(60, 60), z, np.zeros(60), most_stages=24)
