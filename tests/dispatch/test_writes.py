"""A jit function writes to its arguments as it does in NumPy."""

import copy
import warnings

import numpy as np
import pytest

import lanewise as lw


def numbers(*shape, dtype=np.float64):
    return np.arange(1, np.prod(shape, dtype=int) + 1).reshape(shape).astype(dtype)


def scale(a, b):
    a *= 3
    return a + b


def swap(a, b):
    old = a.copy()
    a[...] = b
    b[...] = old


def shift(a, b):
    a[1:] = a[:-1]
    b[::-2] -= a[::2]
    return a.sum()


def reverse(a, b):
    a[:] = a[::-1] + b


def old_value(a, b):
    old = a.copy()
    a += b
    return old, a[1:]


def through_views(a, b):
    a.T[0] = b.T[1]
    row = b[1]
    b += 1
    np.multiply(row, 2, out=a[2])


def overwrite(a, b):
    a[...] = b * 2
    b[0] = 7


def product(a, b):
    a[:] = a @ b
    b += b.T


FUNCTIONS = [scale, swap, shift, reverse, old_value, through_views, overwrite, product]
LAYOUTS = {
    "dense": lambda: numbers(6, 6),
    "transposed": lambda: numbers(6, 6).T,
    "gaps": lambda: numbers(12, 13)[::-2, 1::2],
    "swapped bytes": lambda: numbers(6, 6, dtype=">f8"),
}


def assert_same(got, want):
    assert (got is None) == (want is None)
    for a, b in zip(*(x if type(x) is tuple else (x,) for x in (got, want)), strict=True):
        np.testing.assert_array_equal(a, b)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("function", FUNCTIONS)
def test_the_caller_sees_writes(function, layout):
    fast = lw.jit(function)
    ours, theirs = ((LAYOUTS[layout](), numbers(6, 6) % 3) for _ in range(2))
    for _ in range(3):  # the last call goes through the guard
        assert_same(fast(*ours), function(*theirs))
        assert_same(ours, theirs)
        assert_same(ours[0].base, theirs[0].base)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_run_time_sizes(function):
    fast = lw.jit(function, dynamic=True)
    for n in (4, 8, 6, 10):
        ours, theirs = ((numbers(n, n), numbers(n, n) % 3) for _ in range(2))
        assert_same(fast(*ours), function(*theirs))
        assert_same(ours, theirs)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("function", FUNCTIONS)
def test_one_array_twice_is_still_compiled(function, dynamic):
    fast = lw.jit(function, dynamic=dynamic)
    for is_twice in (False, False, False, True, True, True, False):
        ours, theirs = ([numbers(4, 4), numbers(4, 4) % 3] for _ in range(2))
        if is_twice:
            ours[1], theirs[1] = ours[0], theirs[0]
        with warnings.catch_warnings(action="error"):
            assert_same(fast(*ours), function(*theirs))
        assert_same(tuple(ours), tuple(theirs))


def test_arguments_that_overlap():
    fast = lw.jit(scale)
    for _ in range(3):
        assert fast(np.ones(4), np.ones(4)).tolist() == [4] * 4
    z = np.ones(6)
    with pytest.warns(lw.PerformanceWarning, match="writes to a, which overlaps b"):
        assert fast(z[:4], z[2:]).tolist() == [6, 6, 4, 4]
    assert z.tolist() == [3, 3, 3, 3, 1, 1]
    with pytest.raises(lw.ArgumentError, match="overlaps b"):
        fast.prepare(z[:4], z[2:])


def test_interleaved_arguments_do_not_overlap():
    ours, theirs = numbers(8, 2), numbers(8, 2)
    for _ in range(3):
        with warnings.catch_warnings(action="error"):
            assert_same(lw.jit(scale)(*ours.T), scale(*theirs.T))
    assert_same(ours, theirs)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_read_only_argument_is_an_error_before_any_write(dynamic):
    fast = lw.jit(swap, dynamic=dynamic)
    for _ in range(4):
        a, b = np.zeros(5), np.ones(5)
        b.flags.writeable = False
        with pytest.raises(ValueError, match="b is read-only"):
            fast(a, b)
        assert not a.any()
        fast(a, np.ones(5))


def test_a_written_argument_is_returned_itself():
    @lw.jit
    def append(cache, rows, positions):
        cache[:, positions] = rows
        return cache, rows * 2

    cache = np.zeros((2, 1000, 3))
    for at in range(4):
        assert append(cache, np.ones((2, 1, 3)), np.array([at]))[0] is cache
    assert cache.sum() == cache[:, :4].sum() == 24
    prepared = append.prepare(cache, np.ones((2, 1, 3)), np.array([7]))
    assert prepared.run()[0] is cache
    assert max(stage.bytes for stage in prepared.profile()) < 1000
    other = np.zeros_like(cache)
    assert prepared(other)[0] is other
    assert other.sum() == 6


def test_an_index_out_of_range_writes_nothing_outside():
    def put(a, at):
        a[at] = -1

    whole = np.zeros(12)
    for at in (4, -5):
        with pytest.raises(IndexError):
            lw.jit(put)(whole[4:8], np.array([at]))
    assert not whole.any()


def test_out_beside_writes():
    for place in (0, 1, 2):
        arrays = [numbers(5), numbers(5) * 10, np.zeros(5)]
        want = copy.deepcopy(arrays)
        for _ in range(3):
            assert lw.jit(scale)(*arrays[:2], out=arrays[place]) is arrays[place]
            want[place][...] = scale(*want[:2])
        assert_same(tuple(arrays), tuple(want))


def test_captured_arrays_and_many_parameters():
    total = np.zeros(())

    def step(parameters, gradients):
        for p, g in zip(parameters, gradients, strict=True):
            p -= 0.5 * g
        total[...] += 1

    parameters = [np.ones(3) for _ in range(70)]
    for _ in range(4):
        assert lw.jit(step)(parameters, [np.full(3, 1.0) for _ in range(70)]) is None
    assert total == 4
    assert np.all(np.array(parameters) == -1)


def test_a_loop_that_does_not_run_returns_none():
    def count(a, steps):
        for _ in range(steps):
            a += 1

    a = np.zeros(2)
    assert [lw.jit(count)(a, steps) for steps in (0, 2)] == [None, None]
    assert a.tolist() == [2, 2]


def test_a_reshape_that_numpy_would_copy_is_not_written_through():
    def bump(a):
        flat = a.reshape(-1)
        flat += 1

    whole = np.zeros((4, 4))
    with pytest.raises(lw.TraceError):
        lw.jit(bump)(whole[:, :3])
    lw.jit(bump)(whole[1:])
    assert whole.sum() == 12


def test_explain_writes_nothing():
    a = np.ones(4)
    assert "multiply" in lw.jit(scale).explain(a, np.ones(4))
    assert "matmul" in lw.matmul.explain(np.ones((2, 2)), np.ones((2, 2)))
    assert a.tolist() == [1] * 4


def test_autograd_learns_of_a_write():
    torch = pytest.importorskip("torch")
    fast, x, w = lw.jit(scale), torch.ones(4), torch.ones(4, requires_grad=True)
    for _ in range(4):
        loss = (w * x).sum()
        fast(x, torch.ones(4))
        with pytest.raises(RuntimeError, match="inplace"):
            loss.backward()
    assert x.tolist() == [81] * 4


@pytest.mark.parametrize("dynamic", [False, True])
def test_changes_to_lists_and_dicts_that_are_passed(dynamic):
    def step(parameters, layers, x, rate):
        for name in ("w", "b"):
            parameters[name] = parameters[name] - rate * x
        parameters["note"] = "trained"
        layers.reverse()
        layers[0][0] = layers[0][0] + 1
        return x.sum()

    def state():
        return {"w": numbers(3), "b": numbers(3), "kept": numbers(2)}, [
            [numbers(2)],
            [numbers(2) * 5],
        ]

    fast, ours, theirs = lw.jit(step, dynamic=dynamic), state(), state()
    kept, inner = ours[0]["kept"], ours[1][0]
    for call in range(5):
        assert fast(*ours, numbers(3), 0.5 * call) == step(*theirs, numbers(3), 0.5 * call)
        np.testing.assert_equal(ours, theirs)
    assert ours[0]["kept"] is kept
    assert ours[1][1] is inner


def test_plain_python_changes_the_containers_that_hold_tensors():
    torch = pytest.importorskip("torch")

    def step(a, b, history, named):
        a[:-1] += b[1:]  # arguments that overlap run as plain Python
        history.append(history.pop(0))
        named["last"] = named.pop("first")

    memory, first, second = torch.ones(9), torch.zeros(2), torch.ones(2)
    history, named = [first, second], {"first": first}
    with pytest.warns(lw.PerformanceWarning, match="plain Python"):
        lw.jit(step)(memory[:8], memory[1:], history, named)
    assert history[0] is second and history[1] is first
    assert list(named) == ["last"] and named["last"] is first
    assert memory.tolist() == [2] * 7 + [1, 1]
