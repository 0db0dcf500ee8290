"""Gradients of operations that are not element-wise, against central differences of NumPy code."""

import numpy as np
import pytest

import lanewise as lw
from support.convolution import conv_reference
from support.differences import central_differences


def softmax(x, axis=-1):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def standardized(x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


def causal_attention(q, k, v):
    return softmax(np.where(np.tri(3, dtype=bool), q @ k.mT / 2, -np.inf)) @ v


def assigned(x, row):
    y = x * x
    y[1, ::-2] = row
    return y


ROWS, TWICE = np.array([2, 0, 2, -1]), np.array([[1, 1], [0, 2]])
MASK = np.array([[True, False, True, True], [False] * 4, [True, True, False, True]])


def written(key, function=None):
    def write(x, values):
        y = np.sin(x)
        if function:
            function.at(y, key, values)
        else:
            y[key] = values
        return y * x

    return write


def in_place(x, w):
    x = x.copy()
    x[1:] += x[:-1] * w
    view = x.T[::2]
    view *= view
    np.fill_diagonal(x, w)
    return x


def recurrent(xs, w):
    h, out = np.zeros_like(xs[0]), np.zeros_like(xs)
    for t in range(len(xs)):
        out[t] = h = np.tanh(h @ w + xs[t])
    return out


def looped(fori_loop):
    def run(xs, w):
        def body(t, state):
            h, out, count = state
            h = np.tanh(h @ w + xs[t])
            out[t] = h * out[t - 1] + count
            return h, out, count + 1

        h, out, _ = fori_loop(1, len(xs), body, (xs[0], np.ones_like(xs), np.int32(0)))
        return out + h

    return run


def nested_loops(fori_loop):
    def run(x, w):
        def inner(j, state):
            return state[1], np.sin(state[0]) * w[j]

        return fori_loop(0, 2, lambda i, s: fori_loop(0, 3, inner, s), (x, np.ones(2)))[0]

    return run


def plain_loop(start, stop, body, state):
    for i in range(start, stop):
        state = body(i, state)
    return state


def branches(cond):
    def run(x, w):
        sides = [
            cond(test, lambda a: (a * w, a), lambda a: (np.exp(a), w * w), x)
            for test in (x[0] > 0, x[0] < 0)
        ]
        return sides[0][0] * sides[1][1] + sides[1][0]

    return run


def masked_attention(q, k, v, bias):
    scores = np.where(MASK, q @ k.mT * 0.7 + bias, -1e4)
    return np.where(MASK.any(1, keepdims=True), softmax(scores - scores.max(-1)[..., None]), 0) @ v


def grouped(attention):
    return lambda q, k, v: attention(q, np.repeat(k, 2, 0), np.repeat(v, 2, 0))


def in_groups(x, scale, shift):
    lines = np.moveaxis(x, -1, 1).reshape(2, 2, -1)
    return np.moveaxis(standardized(lines).reshape(2, 4, 3), 1, -1) * scale + shift


def batch_norm(x, scale):
    return (x - x.mean((0, 1))) / np.sqrt(x.var((0, 1)) + 1e-5) * scale


WINDOW = {"stride": 2, "padding": 1, "ceil_mode": True}
GROUPS = {"stride": (2, 1), "dilation": (1, 2), "groups": 2, "layout": "channels_first"}

# Where NumPy has no such function, the forward kernel serves: it shares no code with the rules.
# The shapes of the inputs, the function, and its reference if NumPy cannot run it.
CASES = {
    "centred": ([(3, 4)], lambda x: x - x.mean(1, keepdims=True)),
    "extremes": ([(3, 4)], lambda x: x.max(0) * x.min()),
    "broadcast and summed": ([(4,), (3, 4)], lambda b, x: (x + b) * b.sum() + b),
    "rearranged": ([(2, 3, 4)], lambda x: x.transpose(2, 0, 1).reshape(4, 6)[::-2, 1:] ** 2),
    "joined": ([(2, 3), (2, 1)], lambda a, b: np.concatenate([a, b, np.sin(a)], 1)),
    "assigned": ([(3, 4), (2,)], assigned),
    "batched product": ([(2, 3, 4), (4, 5)], lambda a, b: np.tanh(a @ b)),
    "vector product": ([(4,), (4, 5)], lambda a, b: a @ b),
    "softmax": ([(3, 4)], lambda x: lw.softmax(x, 0), lambda x: softmax(x, 0)),
    "log_softmax": ([(3, 4)], lw.log_softmax, lambda x: np.log(softmax(x))),
    "layer_norm": ([(3, 4), (4,), (4,)], lw.layer_norm, lambda x, a, b: standardized(x) * a + b),
    "rms_norm": ([(4,)], lw.rms_norm, lambda x: x / np.sqrt((x * x).mean() + 1e-5)),
    "attention": (
        [(2, 3, 4), (3, 4), (2, 3, 5)],
        lambda q, k, v: lw.attention(q, k, v, causal=True),
        causal_attention,
    ),
    "conv": (
        [(1, 5, 4, 2), (3, 2, 2, 3)],
        lambda x, w: lw.conv(x, w, stride=2, padding=1),
        lambda x, w: conv_reference(x, w, (2, 2), [(1, 1)] * 2, (1, 1)),
    ),
    "conv in groups": ([(2, 4, 5, 5), (6, 2, 2, 2)], lambda x, w: lw.conv(x, w, **GROUPS)),
    "transposed conv": (
        [(1, 3, 2), (3, 3, 2)],
        lambda y, w: lw.conv_backward_data(y, w, (1, 6, 3), stride=2, padding=1),
    ),
    "gradient of weights": (
        [(2, 5, 2), (2, 3, 3)],
        lambda x, dy: lw.conv_backward_weights(x, dy, (3, 2, 3)),
    ),
    "shared matrices": ([(2, 1, 3, 4), (3, 5, 4), (4, 3)], lambda a, b, c: c @ (a @ b.mT)),
    "shared twice": (
        [(2, 3, 4), (4, 4)],
        lambda x, w: x @ w.T @ w.T * np.broadcast_to(w, (2, 4, 4))[:, 1:],
    ),
    "einsum": ([(2, 3, 4), (4, 3), (2,)], lambda *xs: np.einsum("bij,ji,b->ib", *xs)),
    "trace": ([(3, 3)], lambda x: np.trace(x) * np.diag(x, 1) + np.triu(x).sum()),
    "norm": ([(3, 4)], lambda x: np.linalg.norm(x, axis=1) * x.std() * np.ptp(x)),
    "frexp": ([(5,)], lambda x: np.frexp(9 * x)[0]),
    "clip between its own": ([(6,)], lambda x: np.clip(x, x[0], x[1]) + np.clip(x, x[1], x[0])),
    "labels": ([(2, 3, 4)], lambda x: np.take_along_axis(x.swapaxes(0, 1), TWICE[None], 2)),
    "cumsum": ([(3, 4)], lambda x: np.cumsum(x, 1) * np.cumsum(x, 0)),
    "products": ([(3, 5)], lambda x: np.cumprod(x, 1) * x.prod(0)),
    "sort": ([(4, 3)], lambda x: np.sort(x, 0)),
    "median": ([(2, 7)], lambda x: np.median(x, 1) * np.quantile(x, 0.3)),
    "top_k": ([(2, 6)], lambda x: lw.top_k(x, 2)[0], lambda x: np.sort(x)[:, :-3:-1]),
    "interp": (
        [(9,), (4,), (4,)],
        lambda x, at, y: np.interp(x, np.linspace(-1, 1, 4) + at / 9, y),
    ),
    "take": ([(3, 4)], lambda x: np.take(x, ROWS, 1) * x[TWICE].sum((0, 1))),
    "gather": ([(3, 2, 4)], lambda x: x[TWICE, :, TWICE[0]]),
    "take_along_axis": ([(2, 1, 3)], lambda x: np.take_along_axis(x, TWICE[None], 2)),
    "selected": ([(3, 4)], lambda x: x[MASK]),
    "scatter": ([(3, 4), (4, 2)], written((ROWS, slice(None, None, -2)))),
    "scatter apart": ([(3, 2, 3), (2, 2, 2)], written((TWICE, slice(None), TWICE[0]))),
    "scatter at a mask": ([(3, 4), (6,)], written(MASK)),
    "add.at": ([(3, 4), (4,)], written((1, ROWS), np.add)),
    "subtract.at": ([(3, 4), (4,)], written(ROWS, np.subtract)),
    "maximum.at": ([(3, 4), (4, 4)], written(ROWS, np.maximum)),
    "bincount": ([(4,)], lambda w: np.bincount(ROWS % 3, w, 3)),
    "in place": ([(3, 3), (3,)], in_place),
    "split": ([(2, 6)], lambda x: (lambda a, b, c: a * b + c)(*np.split(x, 3, 1)) + x.sum()),
    "stencil": ([(4, 5)], lambda u: u[1:-1, 2:] * u[2:, 1:-1] - u[:-2, :-2] + np.flip(u)[:2, :3]),
    "pad": ([(2, 3)], lambda x: np.pad(np.pad(np.roll(x, 1), 2, "reflect"), 1, "edge") ** 2),
    "windows": ([(6,), (3,)], lambda x, w: np.convolve(np.repeat(x, 2), np.tile(w, 2))),
    "python loop": ([(12, 2, 3), (3, 3)], recurrent),
    "fori_loop": ([(4, 2, 3), (3, 3)], looped(lw.fori_loop), looped(plain_loop)),
    "nested loops": ([(2,), (3, 2)], nested_loops(lw.fori_loop), nested_loops(plain_loop)),
    "cond": (
        [(3,), (3,)],
        branches(lw.cond),
        branches(lambda test, then, otherwise, x: (then if test else otherwise)(x)),
    ),
    "masked attention": (
        [(2, 3, 4), (4, 4), (2, 4, 5), (3, 4)],
        lambda q, k, v, b: lw.attention(q, k, v, mask=np.where(MASK, b, -np.inf), scale=0.7),
        masked_attention,
    ),
    "grouped heads": (
        [(4, 3, 4), (2, 3, 4), (2, 3, 2)],
        grouped(lambda q, k, v: lw.attention(q, k, v, causal=True)),
        grouped(causal_attention),
    ),
    "key lengths": (
        [(2, 2, 4), (2, 5, 4), (2, 5, 2), ()],
        lambda q, k, v, s: lw.attention(q, k, v, scale=s, causal=True, key_lengths=ROWS[:2] + 2),
    ),
    "group_norm": ([(2, 3, 4), (4,), (4,)], lambda x, *v: lw.group_norm(x, 2, *v), in_groups),
    "epsilon": ([(2, 4), ()], lambda x, e: lw.layer_norm(x, eps=e * e) + lw.rms_norm(x, eps=e * e)),
    "batch norm": ([(2, 3, 4), (4,)], batch_norm),
    "max_pool": ([(2, 5, 4, 2)], lambda x: lw.max_pool(x, 3, **WINDOW)),
    "avg_pool": ([(2, 5, 4, 2)], lambda x: lw.avg_pool(x, 3, **WINDOW)),
    "resize": ([(1, 3, 5, 2)], lambda x: lw.resize(x, (5, 2), mode="cubic", antialias=True)),
    "nearest": ([(1, 3, 5, 2)], lambda x: lw.resize(x, (6, 3), mode="nearest")),
}


def check(name, gradient_of, rng):
    shapes, *functions = CASES[name]
    inputs = [rng.standard_normal(shape) for shape in shapes]
    dy = rng.standard_normal(np.shape(functions[-1](*inputs)))
    found = gradient_of(functions[0])(*inputs, dy)
    expected = central_differences(functions[-1], inputs, dy)
    for gradient, wanted in zip(found if len(inputs) > 1 else [found], expected, strict=True):
        np.testing.assert_allclose(gradient, wanted, atol=1e-7, rtol=1e-6, strict=True)


@pytest.mark.parametrize("name", CASES)
def test_against_central_differences(name):
    check(name, lw.vjp, np.random.default_rng(0))


@pytest.mark.parametrize("name", list(CASES)[::4])
def test_with_run_time_sizes(name):
    check(name, lambda f: lw.jit(lw.vjp(f), dynamic=True), np.random.default_rng(1))


SECOND = "softmax", "layer_norm", "attention", "conv", "max_pool", "avg_pool", "take", "sort"


@pytest.mark.parametrize("name", [*SECOND, "group_norm", "fori_loop", "cond", "split"])
def test_second_derivatives(name):
    shapes, function, *_ = CASES[name]
    rng = np.random.default_rng(2)
    inputs = [rng.standard_normal(shape) for shape in shapes]
    by_all = lw.grad(lambda xs: np.sin(function(*xs)).sum())

    def slope(*xs):
        return sum(np.cos(each).sum() for each in by_all(xs))

    found = lw.grad(lambda xs: slope(*xs))(inputs)
    for gradient, wanted in zip(found, central_differences(slope, inputs, 1.0), strict=True):
        np.testing.assert_allclose(gradient, wanted, atol=1e-6, rtol=1e-5, strict=True)


def test_a_second_derivative_behind_a_choice_where_the_first_is_zero():
    slope = lw.grad(lambda x: (lw.relu(3 * x) - 6) ** 2)
    assert slope(2.0) == 0 and lw.grad(slope)(2.0) == 18


def test_equal_extremes_share_the_gradient():
    found = lw.vjp(np.max)(np.array([1, 3, 3], np.float16), 1.0)
    np.testing.assert_array_equal(found, np.array([0, 0.5, 0.5], np.float16), strict=True)


def scattered_maxima(y):
    best = np.full_like(y[0], -99, np.float16)
    np.maximum.at(best, np.broadcast_to(np.arange(y.shape[1]), y.shape), y)
    return best


@pytest.mark.parametrize(
    "extremes",
    [
        lambda y: np.fmax(y, -99).max(0),
        lambda y: np.fmin(y, 99).min(0),
        lambda y: scattered_maxima(np.fmax(y, -99)),
        lambda y: scattered_maxima(y.astype(np.float32) * 1),
    ],
)
def test_an_extreme_that_is_rounded_to_16_bits_keeps_its_gradient(extremes):
    a, b, c = np.random.default_rng(0).standard_normal((3, 40, 50)).astype(np.float16)
    found = lw.grad(lambda c, a, b: extremes(a * b + c).sum())(c, a, b)
    np.testing.assert_allclose(found.sum(0), 1, atol=1e-3)


@pytest.mark.parametrize("kind", [np.asarray, lw.constant])
def test_a_loop_is_not_taken_for_a_constant(kind):
    def power(x):
        return lw.fori_loop(0, 3, lambda i, s: s * x, np.ones_like(x))

    assert lw.vjp(power)(kind(np.arange(3.0)), np.ones(3)).tolist() == [0, 3, 12]
