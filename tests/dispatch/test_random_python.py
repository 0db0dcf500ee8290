"""Seeded random functions of layers, identity tests, views and copies, against plain Python."""

import random

import numpy as np
import pytest

import lanewise as lw

SETTINGS = {"offset": 1}


class Layer:
    def __init__(self, weight):
        self.weight = weight

    def __call__(self, x):
        return x + self.weight


class Disabled(Layer):
    def __bool__(self):
        return False


QUESTIONS = [
    "getattr(layer, 'bias', 0)",
    "hasattr(layer, 'bias')",
    "len(vars(layer))",
    "len(type(layer).__name__)",
    "(layer is last)",
    "(layer == last)",
    "(2 if layer else 3)",
    "(p is q)",
    "(type(alpha) is float)",
    "SETTINGS['offset']",
]
# Each makes a value from {a}, which may have any rank.
VALUES = [
    "{a}",
    "{a} * 2",
    "{a}.T",
    "{a}.T + 1",
    "{a}.copy()",
    "np.copy({a})",
    "np.zeros_like({a})",
    "{a}.astype(np.int64, copy=False)",
    "{a}.astype(np.int64)",
    "{a}.reshape(-1)",
    "{a}.ravel()",
    "{a}.flatten()",
    "{a}.squeeze()",
    "{a}[None]",
    "{a}[...]",
    "{a}.sum()",
    "np.where({a} > 3, {a}, 1)",
    "{a}[0] if {a}.ndim else {a}[()]",
    "{a}[0, ...] if {a}.ndim else {a}",
    "{a}[np.array(0)] if {a}.ndim else {a}",
    "{a}[p.min() * 0] if {a}.ndim else {a}",
    "{a}[..., ::2] if {a}.ndim else {a}",
    "{a}[..., [0, 0]] if {a}.ndim else {a}",
]


def random_source(rng):
    lines, names = ["v0, v1 = p + 0, q.T * 3"], ["v0", "v1"]
    for _ in range(rng.randint(4, 9)):
        a, b = rng.choice(names[-3:]), rng.choice(names)
        kind = rng.random()
        if kind < 0.55:
            names.append(f"v{len(names)}")
            lines.append(f"{names[-1]} = {rng.choice(VALUES).format(a=a)}")
        elif kind < 0.75:
            lines.append(f"{b} += {rng.randint(1, 9)}")
        elif kind < 0.85:
            lines.append(f"{b} += np.isscalar({a}) + 2 * isinstance({a}, np.ndarray)")
        else:
            lines.append(f"for layer in layers: {b} = layer({b}) + {rng.choice(QUESTIONS)}")
    lines.append(f"return {', '.join(names)}")
    return "def function(p, q, alpha):\n" + "".join(f"    {line}\n" for line in lines)


def random_function(rng):
    distinct = [rng.choice([Layer, Layer, Disabled])(rng.randint(1, 2)) for _ in range(3)]
    rng.choice(distinct).bias = 5
    layers = tuple(rng.choices(distinct, k=3))
    source = random_source(rng)
    namespace = {"np": np, "layers": layers, "last": layers[-1], "SETTINGS": SETTINGS}
    exec(source, namespace)
    return source, namespace["function"]


def agrees(seed):
    """False if the tracer refuses the function."""
    rng = random.Random(seed)
    source, function = random_function(rng)
    p = np.arange(6, dtype=np.int64).reshape(2, 3)
    p = np.asfortranarray(p) if rng.random() < 0.2 else p
    compiled = lw.jit(function)
    for arguments in [(p, p + 1, 0.5)] * 3 + [(p, p, 0.5)]:
        try:
            results = compiled(*arguments)
        except lw.TraceError:
            return False
        for result, expected in zip(results, function(*arguments), strict=True):
            np.testing.assert_array_equal(result, expected, err_msg=source, strict=True)
    return True


@pytest.mark.parametrize("first", range(0, 120, 40))
def test_random_functions_give_what_plain_python_gives(first):
    assert sum(map(agrees, range(first, first + 40))) >= 32
