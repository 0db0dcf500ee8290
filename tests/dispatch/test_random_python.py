"""Seeded random functions of layers, identity, views and changing state, against plain Python."""

import collections
import logging
import random

import numpy as np
import pytest

import lanewise as lw
from lanewise.base.counters import counters

SETTINGS = {"offset": 1}
pytestmark = pytest.mark.filterwarnings("ignore::lanewise.base.errors.PerformanceWarning")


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


CLASSES = """
class Base:
    offset = 1
    def __init__(self, w): self.w = w
    def __call__(self, x): return self.forward(x)
    def forward(self, x): return self.helper(x) + self.offset
    def helper(self, x): return x + self.gain
    @property
    def gain(self): return self.w * 2 + settings["bias"]
class Child(Base):
    def forward(self, x):
        log.debug("child %s", x.shape)
        return super().forward(x) - self.w
class Group(Base):
    def __init__(self, *layers): self.w, self.layers = 1, list(layers)
    def forward(self, x):
        for layer in self.layers: x = layer(x)
        return x
"""
READS = [
    "for layer in layers: x = layer.forward(x)",
    "for i, layer in enumerate(reversed(layers)): x = layer(x) + i",
    "x = layers[-1].helper(x) + len(layers)",
    "x = x + sum(layer.w for layer in layers if isinstance(layer, Child))",
    "x = x + sum(getattr(layer, 'extra', 0) for layer in layers)",
    "x = x + (layers[0] is layers[-1]) + 2 * (model.layers[0] in layers)",
    "x = x + len(type(layers[0]).__name__)",
    "x = model(x)",
    "x = passed.forward(x) + (passed == layers[0])",
    "for key, layer in table.items(): x = layer(x) + key",
    "x = table[0](x) if 7 not in table else table[7].forward(x)",
    "x = x * settings['gain'] + settings.get('extra', 0)",
    "x = x - sum(sum(row) for row in settings['rows'])",
    "x = Child(x)(x) % 7",
    "logging.info('layers: %d', len(layers))",
]
MUTATIONS = [
    "history.append(len(history)); x = x + history[-1]",
    "settings['bias'] += 1",
    "layers[0].extra = getattr(layers[0], 'extra', 0) + 1",
    "layers.reverse()",
    "Base.offset += 1",
]
CHANGES = [
    "layers.append(Child(w))",
    "layers.insert(0, layers[-1])",
    "layers[0] = Base(w)",
    "len(layers) > 1 and layers.pop()",
    "layers[-1].w = w",
    "layers[0].extra = 3",
    "passed = Child(w)",
    "passed = layers[0]",
    "model.layers.append(Group(layers[0]))",
    "model.layers = [Base(w)]",
    "table[7] = Child(w)",
    "table[0] = table.pop(0)",
    "settings['gain'] = w",
    "settings['extra'] = w",
    "settings['rows'][0].append(w)",
    "Base.offset = w",
    "Child.offset = 5",
    "Base.helper = lambda self, x: x - self.w",
    "Child.forward = Base.helper",
    "Base.gain = property(lambda self: self.w + 3)",
    "layers[0].helper = lambda x: x + 9",
]
STATE = """
layers, model, passed = [Base(w), Child(2), Child(w + 1)], Group(Child(w), Group(Base(3))), Base(w)
table, history = Table({0: Base(1), 1: layers[1]}), []
settings = {"bias": 1, "gain": 2, "rows": [[w, w + 1], [w]], "unread": iter(())}
"""


def follows_its_state(seed):
    """Two copies of one program get the same changes between calls. One of them runs under jit."""
    rng = random.Random(seed)
    lines = rng.choices(READS, k=rng.randint(1, 3))
    mutates = rng.random() < 0.2
    lines.insert(rng.randint(0, len(lines)), rng.choice(MUTATIONS) if mutates else "pass")
    source = "def function(x, passed):\n" + "".join(f"    {line}\n" for line in lines)
    source += "    return x + 1\n"
    x, kind = np.arange(3), rng.choice([dict, collections.OrderedDict])
    given = {"logging": logging, "log": logging.getLogger("tests"), "Table": kind, "w": x}
    ours, plain = dict(given), dict(given)
    for namespace in ours, plain:
        exec(CLASSES + STATE + source, namespace)
    compiled = lw.jit(ours["function"], dynamic=rng.random() < 0.25)
    for change in ["pass", *rng.choices(CHANGES, k=5)]:
        source += f"# {change}\n"
        w = rng.choice([x + rng.randint(1, 5), rng.randint(1, 5)])
        for namespace in ours, plain:
            namespace["w"] = w
            exec(change, namespace)
        for call in range(3):
            before = lw.stats(), counters.traced
            result, expected = compiled(x, ours["passed"]), plain["function"](x, plain["passed"])
            np.testing.assert_array_equal(result, expected, err_msg=source, strict=True)
            if call and not mutates:
                assert (lw.stats()[:2], counters.traced) == (before[0][:2], before[1]), source


@pytest.mark.parametrize("first", range(0, 60, 20))
def test_random_functions_follow_their_state_and_are_traced_once_for_each(first):
    for seed in range(first, first + 20):
        follows_its_state(seed)
