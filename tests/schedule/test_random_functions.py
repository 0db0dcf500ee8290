"""Random traced functions against NumPy running the very same function."""

import math
import os

import numpy as np
import pytest

import lanewise as lw
from lanewise.ops.public import operation
from support.arrays import scrambled

# Values stay whole and small, so float32 is exact and any fusion must give NumPy's very result.
LIMIT = 40
SEEDS = range(int(os.environ.get("LANEWISE_TEST_SEEDS", "60")))


def random_shape(rng):
    return tuple(int(n) for n in rng.choice([1, 2, 3, 4, 4, 6, 9], rng.integers(1, 4)))


def factors(rng, size):
    shape = []
    for _ in range(rng.integers(0, 3)):
        shape.append(int(rng.choice([d for d in range(1, size + 1) if size % d == 0])))
        size //= shape[-1]
    return (*shape, size)


def random_slices(rng, shape):
    def part(size):
        start = int(rng.integers(0, max(size // 2, 1)))
        return [slice(None), slice(start, None), slice(None, None, -1), slice(start, None, 2), -1][
            rng.integers(5)
        ]

    return tuple(map(part, shape))


class Builder:
    """Grows a list of instructions, and runs each with NumPy to learn its shape."""

    def __init__(self, rng):
        self.rng, self.values, self.instructions, self.inputs = rng, [], [], []

    def new_input(self, shape):
        array = self.rng.integers(-3, 4, shape).astype(np.float32)
        self.inputs.append(array)
        self.values.append(array)
        self.instructions.append((None, ()))
        return len(self.values) - 1

    def add(self, function, *operands):
        value = np.asarray(function(*(self.values[i] for i in operands)))
        self.values.append(value)
        self.instructions.append((function, operands))
        if np.abs(value).max(initial=0) > LIMIT:
            self.add(lambda x: np.clip(x, -LIMIT, LIMIT), len(self.values) - 1)
            self.values[-2] = None

    def pick(self, accept=lambda value: True):
        found = [i for i, v in enumerate(self.values) if v is not None and accept(v)]
        return found[-min(self.rng.geometric(0.5), len(found))] if found else None

    def partner(self, shape):
        rng = self.rng
        if rng.random() < 0.7:
            return self.pick(lambda v: v.shape == shape or (rng.random() < 0.5 and fits(v, shape)))
        own = [n if rng.random() < 0.6 else 1 for n in shape]
        return self.new_input(own[rng.integers(len(own) + 1) // 2 :])

    def grow(self):
        rng, i = self.rng, self.pick(lambda value: value.size < 2000)
        shape = self.values[i].shape
        kind = rng.choice(KINDS if shape else ["unary", "binary"])
        axis = int(rng.integers(max(len(shape), 1)))
        if kind == "unary":
            self.add(rng.choice(UNARY), i)
        elif kind == "binary":
            self.add(rng.choice(BINARY), *rng.permutation([i, self.partner(shape)]))
        elif kind == "transpose":
            axes = tuple(rng.permutation(len(shape)).tolist())
            self.add(lambda x: x.transpose(axes), i)
        elif kind == "reshape":
            sizes = factors(rng, math.prod(shape))
            self.add(lambda x: x.reshape(sizes), i)
        elif kind == "slice":
            key = random_slices(rng, shape)
            self.add(lambda x: x[key], i)
        elif kind == "broadcast":
            self.add(lambda x: np.broadcast_to(x, (2, *shape)), i)
        elif kind == "join":
            other = self.pick(lambda value: value.shape == shape)
            join = rng.choice([np.concatenate, np.stack]) if len(shape) < 4 else np.concatenate
            self.add(lambda x, y: join([x, y], axis), i, other)
        elif kind == "reduce":
            function, keep = rng.choice([np.sum, np.max]), bool(rng.integers(2))
            self.add(lambda x: function(x, axis=axis, keepdims=keep), i)
        else:
            self.add(lambda x, w: x @ w, i, self.new_input((shape[-1], int(rng.choice([1, 4, 6])))))


def fits(value, shape):
    pairs = zip(reversed(value.shape), reversed(shape), strict=False)
    return value.ndim <= len(shape) and all(a in (1, b) for a, b in pairs)


KINDS = ["unary", "binary", "transpose", "reshape"] * 2 + ["binary", "matmul"] * 2
KINDS += ["slice", "broadcast", "join", "reduce"]
UNARY = [np.negative, np.abs, lambda x: x + 1, lambda x: x.astype(np.int32).astype(np.float32)]
BINARY = [np.add, np.subtract, np.multiply, np.maximum, lambda x, y: np.where(x > y, x, y * 2)]


def random_function(rng):
    builder = Builder(rng)
    builder.new_input(random_shape(rng))
    for _ in range(rng.integers(2, 13)):
        builder.grow()
    returned = [len(builder.values) - 1] + [builder.pick() for _ in range(rng.integers(3))]

    def function(*inputs):
        remaining, values = iter(inputs), []
        for step, operands in builder.instructions:
            values.append(next(remaining) if step is None else step(*(values[i] for i in operands)))
        return tuple(values[i] for i in returned)

    return function, builder.inputs


def is_dense(array):
    return array.transpose(np.argsort(array.strides, kind="stable")[::-1]).flags.c_contiguous


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_function_gives_numpys_result(seed, split_small_work):
    rng = np.random.default_rng(seed)
    function, inputs = random_function(rng)
    expected = function(*inputs)
    passed = [lw.constant(x) if rng.random() < 0.25 else scrambled(x, rng) for x in inputs]
    compiled = lw.jit(function) if seed % 2 else operation(function)
    out = None
    if rng.random() < 0.5:
        out = [scrambled(np.full_like(value, np.nan), rng) for value in expected]
        for array in passed:
            if isinstance(array, np.ndarray) and array.shape == out[0].shape:
                out[0] = (
                    array if rng.random() < 0.7 else np.flip(array)[...] if array.ndim else array
                )
                break
        out = tuple(out)
    with lw.options(threads=int(rng.integers(1, 4))):
        results = compiled(*passed, out=out)
    for result, value in zip(results, expected, strict=True):
        np.testing.assert_array_equal(result, value, strict=True)
        assert out is not None or (is_dense(result) and result.flags.writeable)
