"""Patterns serve any trace that allows inexact rewrites, and no other."""

import numpy as np
import pytest

import lanewise as lw
from lanewise.graph.nodes import current_graph

X = np.random.default_rng(0).standard_normal((2, 6, 6, 8), np.float32)
W = np.random.default_rng(1).standard_normal((3, 3, 8, 4), np.float32)


def steps(function, x=X):
    """Those with patterns, after a comparison with the function as it is written, in f64."""

    def inexact(x):
        current_graph().state.allows_inexact = True
        return function(x)

    primitive, expected = lw.jit(inexact).prepare(x), lw.jit(function)(x.astype(np.float64))
    error = 100 * np.finfo(np.float32).eps + 4 * np.finfo(x.dtype).eps
    np.testing.assert_allclose(primitive.run(), expected, rtol=error, atol=error)
    return " ".join(stage.title for stage in primitive.profile(1))


def mean(x, axis=-1):
    return np.mean(x, axis, keepdims=True)


def gelu(x):
    return x * (lw.erf(x / 2**0.5) + 1) / 2


def layer_norm(x, axis=-1):
    centred = x - mean(x, axis)
    return np.reciprocal(np.sqrt(1e-3 + mean(np.square(centred), axis))) * centred


SPELLED = {
    "gelu": ("gelu", gelu),
    "gelu of a product": ("gelu", lambda x: gelu(2 * x * x[0])),
    "gelu of a sum": ("gelu", lambda x: gelu(x + x[0] + 1)),
    "gelu with its half inside": ("gelu", lambda x: x * (0.5 + 0.5 * lw.erf(x * (1 / 2**0.5)))),
    "tanh form, multiplied out": (
        "gelu_tanh",
        lambda x: x / 2 * (np.tanh(x**2 * (0.7978845608 * 0.044715) * x + 0.7978845608 * x) + 1),
    ),
    "silu": ("silu", lambda x: lw.sigmoid(x * 1.702) * x),
    "layer norm": ("layer_norm", layer_norm),
    "layer norm of images": ("layer_norm", lambda x: layer_norm(x, (1, 2))),
    "layer norm of a broadcast": (
        "layer_norm",
        lambda x: layer_norm(np.broadcast_to(x[0], x.shape)),
    ),
    "rms norm by a sum": (
        "rms_norm",
        lambda x: x / np.sqrt(np.sum(x * x, -1, keepdims=True) * 0.125 + 1e-3),
    ),
    "attention": ("attention", lambda x: lw.softmax(x @ x.mT / 3 + x[..., :6]) @ x),
    "attention with shared weights": ("attention", lambda x: lw.softmax(x[0] @ x[0].mT / 8) @ x),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("name", SPELLED)
def test_what_is_spelled_out_is_recognised(name, dtype):
    operation, function = SPELLED[name]
    assert operation in steps(function, X.astype(dtype))


@pytest.mark.parametrize("name", SPELLED)
def test_jit_computes_what_is_written(name):
    operation, function = SPELLED[name]
    assert not [step for step in lw.jit(function).prepare(X).profile(1) if operation in step.title]


NEAR_MISSES = {
    "a short constant": ("gelu", lambda x: x * (lw.erf(x / 1.414) + 1) / 2),
    "another argument": ("gelu", lambda x: x * (lw.erf(x[0] / 2**0.5) + 1) / 2),
    "a divisor for a factor": ("silu", lambda x: x / lw.sigmoid(x)),
    "a negative slope": ("silu", lambda x: x * lw.sigmoid(-2 * x)),
    "an integer in between": ("silu", lambda x: x * lw.sigmoid(x.astype("i4").astype(x.dtype))),
    "a sum for a mean": ("norm", lambda x: x / np.sqrt(np.sum(x * x, -1, keepdims=True) + 1e-3)),
    "a dropped axis": ("norm", lambda x: x[0, ..., 0] / np.sqrt((x[0, ..., 0] ** 2).mean(1) + 1)),
    "a third power": ("norm", lambda x: x / np.sqrt(mean(x**3) + 99)),
    "an epsilon that varies": ("norm", lambda x: x / np.sqrt(mean(x * x) + np.abs(x))),
    "means over different axes": (
        "layer_norm",
        lambda x: (x - mean(x, 1)) / np.sqrt(mean((x - mean(x, 1)) ** 2, 2) + 1e-3),
    ),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_misses_are_left_alone(name):
    operation, function = NEAR_MISSES[name]
    assert operation not in steps(function)


@pytest.mark.parametrize("fill", [0, 1])
def test_a_frame_of_zeros_becomes_padding(fill):
    def framed(x):
        padded = np.pad(x, [(0, 0), (2, 0), (1, 3), (0, 0)], constant_values=fill)
        return lw.conv(padded, W, stride=2, padding=1)

    assert ("copy" in steps(framed)) == bool(fill)
