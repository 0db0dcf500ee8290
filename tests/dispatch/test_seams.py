"""Where the parts of the interface meet: kinds of operands, ways to trace, and errors."""

import collections
import copy
import types

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lanewise as lw
from support.processes import run_python

X = np.arange(6, dtype=np.float32).reshape(2, 3)
BYTES = np.arange(6, dtype=np.int8).reshape(3, 2)


def traced_each_call(function):
    holder = collections.deque([function])
    return lw.jit(lambda *args: holder[0](*args))


BOTH_WAYS = pytest.mark.parametrize("jit", [lw.jit, traced_each_call])


def test_a_power_and_a_python_float_keep_float32():
    x = np.arange(10, dtype=np.float32)
    assert_array_equal(lw.jit(lambda v: v**3 * 0.5)(x), x**3 * 0.5, strict=True)


@BOTH_WAYS
def test_a_traced_value_counts_as_an_array(jit):
    assert_array_equal(jit(lambda x: x + 1 if isinstance(x, np.ndarray) else x)(X), X + 1)


def test_a_float_that_is_compared_with_a_traced_value_is_not_compiled_in():
    prepared = lw.jit(lambda x, low: low < np.float32(2) * low * x).prepare(X, 1.5)
    assert_array_equal(prepared(X, -1.0), -1.0 < -2 * X)  # noqa: SIM300


@BOTH_WAYS
def test_a_constant_has_an_arrays_operators(jit):
    def function(x, w):
        return np.where((w == 2) | (w > 4), abs(w) % 4, x * len(w)) + (w != 0)

    weights = lw.constant(X)
    assert_array_equal(jit(lambda x: function(x, weights))(X), function(X, X))
    assert weights in {weights} and weights != lw.constant(X)


def test_each_use_of_an_array_sees_the_contents_that_it_had_then():
    def run(wrap):
        gain = np.ones(3, np.float32)

        def function(x):
            first = x * gain
            gain[1] += 1
            second = x * gain
            gain[2] += 1
            return first + 10 * second

        function = wrap(function)
        return [function(X) for _ in range(3)]

    assert_array_equal(run(lw.jit), run(lambda function: function))


def swap_two(array):
    array[7, [1, 2]] = array[7, [2, 1]]


CHANGES = {
    "one element": lambda array: array[5, 3:4].fill(-1),
    "the first": lambda array: array[0, :1].fill(-1),
    "the last": lambda array: array[-1, -1:].fill(-1),
    "two signs": lambda array: np.negative(array[9, 1:4:2], out=array[9, 1:4:2]),
    "a swap": swap_two,
}
LAYOUTS = {
    "dense": lambda array: array,
    "transposed and reversed": lambda array: array.T[::-1],
    "with gaps": lambda array: array[:, ::2],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_change_of_a_large_array_after_its_use_is_refused(layout):
    gain = LAYOUTS[layout](np.arange(401 * 403, dtype=np.float32).reshape(401, 403))

    @lw.jit
    def function(x, changes):
        y = x * state["gain"]
        for change in changes:
            CHANGES[change](state["gain"])
        return y

    state, two = types.MappingProxyType({"gain": gain}), np.float32([2])
    for change in CHANGES:
        assert_array_equal(function(two, ()), 2 * gain)
        with pytest.raises(lw.TraceError, match=rf"changed a plain array of shape \({len(gain)},"):
            function(two, (change,))
    with lw.options(target="neon", impl="map"):  # the check itself runs here all the same
        assert f"checksums {gain.nbytes:,} bytes" in function.prepare(two, ()).explain()


def test_a_large_array_may_change_before_its_use_and_beside_it():
    history = np.zeros((300, 600), np.float32)

    def function(x):
        history[:, :300] += 1
        y = x * history[:, :300]
        history[:, 300] += 1
        return y

    assert [lw.jit(function)(np.float32([2]))[7, 7] for _ in range(3)] == [2, 4, 6]


def add_to(total, x):
    total += x


def through_a_helper(x):
    total = np.zeros((2, 3), np.float32)
    add_to(total, x)
    return total * 2


def through_a_loop(x):
    totals = [np.zeros((2, 3), np.float32)]
    for total in totals:
        total += x
    return totals.pop() * 2


@pytest.mark.parametrize("function", [through_a_helper, through_a_loop])
def test_another_name_sees_a_change_in_place(function):
    assert_array_equal(lw.jit(function)(X), function(X))


def test_a_plain_array_with_one_name_accumulates():
    def function(x):
        total, others = np.ones((2, 3), np.float32), [np.ones((2, 3), np.float32)]
        total += x
        others[0] -= x
        return total * others[0]

    assert_array_equal(lw.jit(function)(X), function(X))


def test_the_order_of_keywords_is_seen():
    difference = lw.jit(lambda **named: np.subtract(*named.values()))
    for _ in range(3):
        assert_array_equal(difference(a=X, b=2 * X), -X)
    assert_array_equal(difference(b=2 * X, a=X), X)


def test_the_first_array_is_the_signatures_and_never_a_scale():
    torch = pytest.importorskip("torch")
    tensor, scale = torch.from_numpy(X), np.float32([0.5])
    weights = lw.quantized(lw.constant(BYTES), scale)
    for _ in range(3):
        for result, expected in [
            (lw.quantized(torch.from_numpy(BYTES), scale) @ X, 0.5 * BYTES @ X),
            (weights @ tensor, 0.5 * BYTES @ X),
            (lw.matmul(b=X.T, a=tensor), X @ X.T),
        ]:
            assert isinstance(result, torch.Tensor)
            assert_array_equal(result, expected)


def test_numpys_matmul_takes_a_quantized_operand():
    weights = lw.quantized(BYTES, 0.5)
    assert_array_equal(np.matmul(X, weights), 0.5 * X @ BYTES)
    assert_array_equal(lw.jit(lambda x: np.matmul(x, weights))(X), 0.5 * X @ BYTES)


def test_a_primitive_with_a_zero_point_also_takes_zero():
    prepared = lw.matmul.prepare(X, lw.quantized(BYTES, 1.0, 3))
    assert_array_equal(prepared(X, lw.quantized(BYTES, 1.0, 0)), X @ BYTES)


def test_the_result_of_a_post_can_be_changed_in_place():
    def function(x):
        y = lw.matmul(x, x.T, post=lw.relu)
        y += 1
        return y

    assert_array_equal(lw.jit(function)(X), X @ X.T + 1)


def test_take_accepts_nested_lists_and_is_charged_what_it_gathers():
    assert_array_equal(lw.take(X, [[1], [np.int64(0)]]), X[[[1], [0]], :])
    (step,) = lw.take.prepare(np.ones((1000, 4), np.float32), np.array([3])).profile(1)
    assert step.bytes == 16 + 8 + 16


def test_any_byte_but_zero_counts_as_one_true():
    mask = np.tile(np.uint8([0, 1, 2, 255]), (3, 25)).view(bool)
    assert lw.sum(mask) == 225
    assert_array_equal(lw.mean(mask, 0), np.tile([0.0, 1, 1, 1], 25))


@pytest.mark.parametrize("copied", [copy.copy, copy.deepcopy])
def test_a_copy_of_a_traced_view_is_apart_from_its_base(copied):
    def function(x):
        y = x + 1
        row = copied(y[0])
        row += 5
        return y.view() * row

    assert_array_equal(lw.jit(function)(X), function(X))


def test_layers_share_plans_whatever_was_packed_before():
    rng = np.random.default_rng(0)
    plain = tuple(rng.integers(-2, 3, (3, 32, 32)).astype(np.float32))
    weights, x = tuple(map(lw.constant, plain)), plain[0][:9]
    x @ weights[1], x @ weights[2].T

    def layers(x, w):
        return x @ w[0] @ w[1] @ w[2] @ w[0].T + x @ w[1][::-1] @ w[2][::-1]

    assert_array_equal(lw.jit(layers)(x, weights), layers(x, plain))


HUGE = np.broadcast_to(np.float32(1), (2**25, 2**25))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: lw.matmul(X, X.T, post=lambda z, r: z), TypeError, "post was given 1 .*'r'"),
        (lambda: lw.matmul(X, X.T, post=lw.gelu, post_args=(1.0,)), TypeError, "gelu.* takes 1"),
        (lambda: lw.jit(lambda x: lw.jit(divmod)(x, 2, out=x + 1))(X), ValueError, "out holds 1"),
        (lambda: lw.relu.prepare(HUGE), MemoryError, "out of memory"),
        (lambda: lw.constant(HUGE), MemoryError, "out of memory"),
        (lambda: lw.sum(X, dtype="f4,,"), TypeError, "dtype is 'f4,,'"),
        (lambda: lw.quantize(X, 0.5, 128), ValueError, "zero_point holds 128"),
        (lambda: lw.quantized(BYTES, [[1.0], [1.0, 2.0]]), ValueError, "scale is .* equal length"),
        (lambda: X * lw.quantized(BYTES, 1.0), TypeError, "np.multiply got a quantized"),
        (lambda: lw.take(np.ones((1,) * 40), np.zeros((1,) * 40, int)), ValueError, "79 axes"),
        (lambda: lw.relu.prepare(X).profile("5"), ValueError, "repeats is '5'"),
    ],
)
def test_errors_are_ours(call, error, message):
    with pytest.raises(error, match=message) as caught:
        call()
    assert isinstance(caught.value, lw.Error)


def test_every_lazy_import_holds_the_lock_that_a_fork_waits_for():
    code = """
        import sys
        import numpy as np
        import lanewise as lw
        from lanewise.runtime.system.locks import compile_lock

        unlocked = []

        def watch(event, details):
            if event == "import" and not compile_lock._is_owned():
                unlocked.append(details[0])

        x = np.ones((2, 2), np.float32)
        sys.addaudithook(watch)
        prepared = lw.jit(lambda a: np.sum(np.exp(a @ lw.constant(np.eye(2))))).prepare(x)
        prepared.run(), prepared(x), prepared.explain(), prepared.asm(), prepared.profile()
        lw.saturating_cast(lw.square(x, out=x.T), "int8"), lw.stats()
        with lw.options(threads=2, target="generic"):
            lw.sum(x, dtype="bfloat16")
        print(unlocked)
    """
    assert run_python(code) == "[]"
