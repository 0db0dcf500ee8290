"""Gradients of operations that are not element-wise, against central differences of NumPy code."""

import numpy as np
import pytest

import lanewise as lw
from support.convolution import conv_reference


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
}


@pytest.mark.parametrize("name", CASES)
def test_against_central_differences(name):
    shapes, *functions = CASES[name]
    rng, reference = np.random.default_rng(0), functions[-1]
    inputs = [rng.standard_normal(shape) for shape in shapes]
    dy = rng.standard_normal(reference(*inputs).shape)
    found = lw.vjp(functions[0])(*inputs, dy)
    for x, gradient in zip(inputs, found if len(inputs) > 1 else [found], strict=True):
        expected = np.empty_like(x)
        for index in np.ndindex(x.shape):
            value, sides = x[index], []
            for x[index] in (value + 1e-6, value - 1e-6):
                sides.append((reference(*inputs) * dy).sum())
            x[index], expected[index] = value, (sides[0] - sides[1]) / 2e-6
        np.testing.assert_allclose(gradient, expected, atol=1e-7, rtol=1e-6, strict=True)


def test_equal_extremes_share_the_gradient():
    found = lw.vjp(np.max)(np.array([1, 3, 3], np.float16), 1.0)
    np.testing.assert_array_equal(found, np.array([0, 0.5, 0.5], np.float16), strict=True)


@pytest.mark.parametrize("kind", [np.asarray, lw.constant])
def test_a_loop_is_refused_and_not_taken_for_a_constant(kind):
    def power(x):
        return lw.fori_loop(0, 3, lambda i, s: s * x, np.ones_like(x))

    with pytest.raises(lw.TraceError, match="loop to its input, which has no gradient"):
        lw.vjp(power)(kind(np.ones(3)), np.ones(3))
