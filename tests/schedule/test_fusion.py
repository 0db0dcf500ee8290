"""Which operations share a pass over memory. The plans are only read, and the results checked."""

import numpy as np
import pytest

import lanewise as lw

RNG = np.random.default_rng(1)
X, Y = RNG.standard_normal((2, 6, 16), np.float32)
W, V = RNG.standard_normal((2, 16, 16), np.float32)
B = W[0].copy()


def steps(function, *arguments):
    """The first word of each fused step's title."""
    primitive = lw.jit(function).prepare(*arguments)
    results, expected = primitive.run(), function(*map(np.asarray, arguments))
    if not isinstance(expected, tuple):
        results, expected = (results,), (expected,)
    for result, value in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, value, rtol=1e-4, atol=1e-4)
    return [row.title.split()[0] for row in primitive.profile(repeats=1)]


def heads(x):
    return x.reshape(6, 4, 4).transpose(1, 0, 2)


CASES = {
    "one pass": (lambda x, y: x / (1 + np.exp(-x)) * y + np.tanh(y), ["element-wise"]),
    "two results": (lambda x, y: (x + y, x * y), ["element-wise"]),
    "shared value": (lambda x, y: ((e := np.exp(x)), e * y), ["element-wise"]),
    "residual": (lambda x, y: x + np.maximum(x @ W + B, 0) @ V + B, ["matmul", "matmul"]),
    "gate": (lambda x, y: np.tanh(x @ W) * (x @ V), ["matmul", "matmul"]),
    "late operand": (lambda x, y: (x @ W) * np.exp(B), ["element-wise", "matmul"]),
    "through views": (lambda x, y: (heads(x @ W + B) * 0.5 + heads(y)) @ V[:4], ["matmul"] * 2),
    "into a reshape": (
        lambda x, y: (heads(x) @ heads(y).mT).transpose(1, 0, 2).reshape(6, 24) @ np.ones((24, 4)),
        ["matmul", "matmul"],
    ),
    "into a join": (lambda x, y: np.concatenate([x @ W + B, -y], 1), ["matmul", "element-wise"]),
    "into a transpose": (lambda x, y: (x @ W).T, ["matmul"]),
    "views are strides": (lambda x, y: x.T[::2] * y.reshape(16, 6)[8:], ["element-wise"]),
    "around a sum": (lambda x, y: np.sqrt(((x - y) ** 2).sum(1) + 1), ["sum"]),
    "blocks of a sum": (lambda x, y: np.abs(x - y + B).reshape(3, 2, 4, 4).sum((1, 3)), ["sum"]),
    "no such strides": (lambda x, y: (x + B).reshape(-1, 3).max(0), ["element-wise", "max"]),
    "conversion in both": (
        lambda x, y: (z := x.astype(np.float64)) - z.max(1, keepdims=True),
        ["max", "element-wise"],
    ),
    "own transpose": (lambda x, y: (z := x @ y.T) + z.T, ["matmul", "element-wise"]),
    "own sum": (lambda x, y: (z := x @ W) - z.sum(0), ["matmul", "sum", "element-wise"]),
    "repeats merge": (lambda x, y: x @ W + x @ W, ["matmul"]),
    "dead code": (lambda x, y: (x @ W, x + y)[1], ["element-wise"]),
    "empty": (lambda x, y: (x @ W)[:0] + 1, []),
}


@pytest.mark.parametrize("name", CASES)
def test_fusion(name):
    function, expected = CASES[name]
    assert steps(function, X, Y) == expected


def test_work_on_constants_is_done_once_for_all_shapes():
    def layer(x, w, v):
        return x @ np.concatenate([np.tanh(w) @ v, w.T.reshape(16, 16)], 1)

    w, v = lw.constant(W), lw.constant(V)
    assert steps(layer, X, w, v) == ["matmul"]
    first, second = (lw.jit(layer).prepare(x, w, v) for x in (X, X[:3]))
    assert first._variant.program.folded == second._variant.program.folded
    assert "computed once from constants" in first.explain()


def test_a_result_that_is_an_input_or_a_constant_is_a_copy():
    weights = lw.constant(W)
    same, fixed = lw.jit(lambda x: (x, weights))(X)
    assert not np.shares_memory(same, X)
    fixed[...] = 0
    np.testing.assert_array_equal(np.asarray(weights), W)


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 2, 0)])
def test_results_lie_in_the_first_arrays_axis_order(order):
    x = np.ones((3, 4, 5), np.float32).transpose(order)
    other = np.ones(x.shape, np.float32)
    assert lw.jit(lambda x, y: y + x)(x, other).strides == x.strides
    assert lw.relu(x[::-1, :, ::-1]).strides == x.strides
    assert lw.matmul(x, np.ones((x.shape[-1], 2), np.float32)).flags.c_contiguous
    assert lw.sum(np.asfortranarray(x), axis=1).flags.f_contiguous


def test_layers_that_share_a_plan_keep_their_own_weights():
    weights = RNG.standard_normal((5, 16, 16), np.float32) / 4
    constants = tuple(map(lw.constant, weights))

    def network(x, layers):
        for w in layers:
            x = np.tanh(x @ w) + x
        return x

    for rows in (6, 5):  # the second time, all weights are packed already
        result = lw.jit(network)(X[:rows], constants)
        np.testing.assert_allclose(result, network(X[:rows], weights), rtol=1e-4, atol=1e-4)
