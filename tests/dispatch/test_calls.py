"""Arrays in and out: kinds, byte orders, `out`, overlap, and bad input."""

import array
import inspect
import pickle
import threading

import numpy as np
import pytest

import lanewise as lw

X = np.linspace(-3, 3, 24, dtype=np.float32).reshape(4, 6)
SQUARE = np.arange(36, dtype=np.float32).reshape(6, 6) % 5


@lw.jit
def double(x):
    return x * 2


@lw.jit
def sum_and_difference(a, b):
    return a + b, a - b


def test_the_public_names_exist_and_are_documented():
    for name in lw.__all__:
        assert inspect.getdoc(getattr(lw, name)), name
    assert str(inspect.signature(lw.relu)) == "(x, slope=0, *, out=None)"
    assert double.__name__ == "double"
    with pytest.raises(AttributeError, match="relu6"):
        _ = lw.relu6


@pytest.mark.core
def test_repeated_calls_follow_their_arguments():
    for x in [X, X.T, X[::2], X.astype(np.float64), X + 1, X[0, 0, ...], X[:0]] * 2:
        for _ in range(3):
            np.testing.assert_array_equal(double(x), x * 2, strict=True)
            np.testing.assert_array_equal(double(x=x, out=None), x * 2, strict=True)


def test_repeated_calls_follow_the_options():
    for target in ("generic", "host", "generic"):
        with lw.options(target=target):
            for _ in range(3):
                double(X)
            assert double.prepare(X).impl.endswith("generic") == (
                target == "generic" or lw.relu.prepare(X).impl.endswith("generic")
            )
    tiny = np.full(8, 1e-40, np.float32)
    for flush in (False, False, False, True):
        with lw.options(flush_denormals=flush):
            assert double(tiny).any() != flush
    with pytest.raises(lw.ArgumentError, match="avx3"), lw.options(target="avx3"):
        pass


@pytest.mark.parametrize("dtype", [">f4", ">i2", ">f8"])
def test_either_byte_order_goes_in_and_out(dtype):
    x = (X * 10).astype(dtype)
    np.testing.assert_array_equal(double(x), x * 2, strict=True)
    out = np.empty_like(x)
    primitive = double.prepare(x, out=out)
    assert primitive.run() is out
    np.testing.assert_array_equal(out, x * 2)
    np.testing.assert_array_equal(primitive(x), x * 2)
    assert len(primitive.profile(1)) == 1


def test_swapped_operands_of_matmul():
    result = lw.matmul(SQUARE.astype(">f4"), lw.constant(SQUARE.astype(">f4")))
    np.testing.assert_array_equal(result, SQUARE @ SQUARE, strict=True)


def test_buffers_unaligned_and_read_only_arrays():
    unaligned = np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1)
    for _ in range(3):
        np.testing.assert_array_equal(double(unaligned), X.ravel() * 2)
        np.testing.assert_array_equal(double(array.array("f", [1, 2])), [2, 4])
        np.testing.assert_array_equal(double(b"\1\2"), np.array([2, 4], np.uint8), strict=True)
    out = bytearray(2)
    assert double(b"\1\2", out=out) is out
    assert out == b"\2\4"


def test_pytorch_in_gives_pytorch_out():
    torch = pytest.importorskip("torch")
    x, weights = torch.from_numpy(X), lw.constant(torch.from_numpy(SQUARE))
    for _ in range(3):
        assert torch.equal(double(x), x * 2)
        assert torch.equal(double(x.bfloat16()), x.bfloat16() * 2)
        assert [type(each) for each in sum_and_difference(x, X)] == [torch.Tensor] * 2
        assert type(sum_and_difference(X, x)[0]) is np.ndarray
        assert isinstance(x @ weights, torch.Tensor)
        out = torch.empty(4, 6)
        assert double(X, out=out) is out
    assert torch.equal(double.prepare(x).run(), x * 2)
    assert torch.equal(double.prepare(X)(x), x * 2)
    with pytest.raises(lw.ArgumentError, match="x is a tensor that requires a gradient"):
        double(x.clone().requires_grad_())


def test_results_keep_their_nesting():
    compiled = lw.jit(lambda x: {"a": (x + 1,), "b": [None, x * 2]})
    for _ in range(3):
        result = compiled(X)
        assert list(result) == ["a", "b"]
        assert result["b"][0] is None
        np.testing.assert_array_equal(result["a"], (X + 1,))
        np.testing.assert_array_equal(result["b"][1], X * 2)


OVERLAPS = {
    "shifted": (lambda a: (a[:-1],), lambda a: a[1:], double),
    "shifted back": (lambda a: (a[1:],), lambda a: a[:-1], double),
    "the same": (lambda a: (a,), lambda a: a, double),
    "transposed": (lambda a: (a.T,), lambda a: a, double),
    "reversed inside": (lambda a: (a,), lambda a: a, lw.jit(lambda x: x + x[::-1])),
    "broadcast row": (lambda a: (a, a[0]), lambda a: a, lw.jit(lambda x, y: x - y)),
    "read later": (lambda a: (a,), lambda a: a, lw.jit(lambda x: np.vstack([x[3:], x[:3]]))),
    "matmul left": (lambda a: (a, SQUARE), lambda a: a, lw.matmul),
    "matmul right": (lambda a: (SQUARE, a), lambda a: a, lw.matmul),
    "residual": (lambda a: (a,), lambda a: a, lw.jit(lambda x: SQUARE @ SQUARE + x)),
    "sum": (lambda a: (a, 0), lambda a: a[2], lw.sum),
}


@pytest.mark.parametrize("name", OVERLAPS)
def test_an_overlapping_out_gives_what_copied_inputs_would(name):
    inputs, output, function = OVERLAPS[name]
    expected = function(*inputs(SQUARE))
    for call in (function, function, function, lambda *a, out: function.prepare(*a, out=out).run()):
        memory = SQUARE.copy()
        out = output(memory)
        assert call(*inputs(memory), out=out) is out
        np.testing.assert_array_equal(out, expected)
    memory = SQUARE.copy()
    primitive = function.prepare(*inputs(SQUARE.copy()), out=output(SQUARE.copy()))
    np.testing.assert_array_equal(primitive(*inputs(memory), out=output(memory)), expected)


def test_exact_work_in_place_takes_no_copy():
    a, b = X.copy(), X + 1
    primitive = sum_and_difference.prepare(a, b, out=(b, a))
    assert "copy" not in primitive.explain()
    np.testing.assert_array_equal(primitive.run(), (X + (X + 1), X - (X + 1)))
    assert "out overlaps an input" in double.prepare(a[1:], out=a[:-1]).explain()


def test_outs_may_interleave_but_not_overlap():
    both = np.zeros((4, 6, 2), np.float32)
    sum_and_difference(X, X, out=(both[..., 0], both[..., 1]))
    np.testing.assert_array_equal(both, np.stack([2 * X, 0 * X], -1))
    with pytest.raises(lw.ArgumentError, match=r"out\[0\] overlaps out\[1\]"):
        sum_and_difference(X, X, out=(both[..., 0], both[::-1, :, 0]))


def read_only(out):
    view = out.view()
    view.flags.writeable = False
    return view


@pytest.mark.parametrize(
    ("spoil", "error", "cause"),
    [
        (lambda out: out[:3], ValueError, r"out has the shape \(3, 6\); expected \(4, 6\)"),
        (lambda out: out.view(np.int32), TypeError, "out has the element type int32; expected f"),
        (read_only, ValueError, "out is read-only"),
        (lambda out: np.lib.stride_tricks.as_strided(out, strides=(4, 4)), ValueError, "overlap"),
        (lambda out: (out, out), ValueError, "out holds 2 arrays; expected 1"),
        (lambda out: (), ValueError, r"out is \(\)"),
        (lambda out: 3, TypeError, "out is an? int"),
        (np.ma.masked_array, TypeError, "out is a masked array"),
    ],
)
def test_a_bad_out_raises_with_nothing_written(spoil, error, cause):
    for _ in range(3):
        double(X, out=np.empty_like(X))
    memory = np.full_like(X, 7)
    with pytest.raises(error, match=cause) as caught:
        double(X, out=spoil(memory))
    assert isinstance(caught.value, lw.Error)
    assert (memory == 7).all()


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (X.astype("m8[s]"), "x has the element type timedelta64"),
        (X.astype(object), "x has the element type object"),
        (X.astype("U3"), "x has the element type <U3"),
        (np.zeros(2, "f4,f4"), "x has the element type"),
        (np.zeros(2, "M8[s]"), "x has the element type datetime64"),
        (np.ma.masked_array(X), "x is a masked array"),
        ([1.0, 2.0], r"x is a list.*np\.asarray\(x\)"),
        ("text", "x is a str"),
        (None, "x is a NoneType"),
        (object(), "x is an? object"),
    ],
)
def test_what_is_no_array_of_numbers_is_named(value, cause):
    for call in (lw.relu, lw.relu.prepare):
        with pytest.raises(lw.DTypeError, match=cause):
            call(value)


def test_missing_and_unknown_arguments_raise_our_error():
    with pytest.raises(lw.DTypeError, match=r"relu.*'x'"):
        lw.relu()
    with pytest.raises(lw.DTypeError, match="slop"):
        lw.relu(X, slop=1)


def test_dtype_and_out_must_agree():
    out = np.empty(X.shape, np.uint8)
    np.testing.assert_array_equal(lw.quantize(X, 1.0, out=out), np.rint(X).clip(0))
    with pytest.raises(lw.DTypeError, match="expected int8, which dtype asks for"):
        lw.quantize(X, 1.0, 0, np.int8, out=out)


def test_a_constant_is_a_snapshot():
    source = SQUARE.copy()
    weights = lw.constant(source)
    source[...] = 0
    assert (weights.shape, weights.dtype, weights.T.shape) == ((6, 6), np.float32, (6, 6))
    np.testing.assert_array_equal(SQUARE @ weights, SQUARE @ SQUARE)
    np.testing.assert_array_equal(weights.T @ SQUARE, SQUARE.T @ SQUARE)
    np.testing.assert_array_equal(np.asarray(weights), SQUARE)
    with pytest.raises(lw.DTypeError, match="got a constant"):
        weights + 1


def test_functions_and_constants_pickle():
    weights = lw.constant(SQUARE)
    SQUARE @ weights  # packs it
    restored = pickle.loads(pickle.dumps((double, lw.jit(np.square), lw.gelu, weights.T)))
    assert restored[0] is double
    assert restored[2] is lw.gelu
    np.testing.assert_array_equal(restored[1](X), X * X)
    np.testing.assert_array_equal(SQUARE @ restored[3], SQUARE @ SQUARE.T)


def test_closures_pickle_by_value():
    cloudpickle = pytest.importorskip("cloudpickle")
    weights = lw.constant(SQUARE)
    restored = pickle.loads(cloudpickle.dumps(lw.jit(lambda x: lw.relu(x @ weights))))
    np.testing.assert_array_equal(restored(SQUARE), SQUARE @ SQUARE)


def test_threads_trace_and_call_at_once():
    weights, failures = lw.constant(SQUARE), []

    def work(rows):
        x, alpha = np.full((rows, 6), rows, np.float32), float(rows)
        try:
            for _ in range(50):
                result = lw.matmul(x, weights, post=lambda z: z * alpha)
                np.testing.assert_array_equal(result, x @ SQUARE * alpha)
        except Exception as error:
            failures.append(error)

    threads = [threading.Thread(target=work, args=(20 + i // 2,)) for i in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not failures


def test_a_container_that_contains_itself_is_refused():
    x = np.ones(3)
    items, named = [x], {"x": x}
    items.append((items,))
    named["all"] = named

    def returns_one(x):
        results = [x + 1]
        results.append(results)
        return results

    first = lw.jit(lambda items: items[0][0] + 1)
    for call, argument in [
        (first, items),
        (first.prepare, items),
        (lw.jit(lambda named: named["x"] + 1), named),
        (lw.relu, items),
        (lw.jit(returns_one), x),
    ]:
        with pytest.raises(lw.ArgumentError, match=r"is a (list|dict) that contains itself"):
            call(argument)
    assert first([[x]] * 2).tolist() == [2, 2, 2]  # one list twice is no circle
